//! The whole driver is missing, refuses, hangs or crashes.

use std::fs;

use support::{Driver, Finished, Scrape, Server, json, wait_until};

fn failure(reason: &str) -> String {
    format!("cuda_driver_failure_info{{library=nvml,reason={reason}}}")
}

#[test]
fn with_no_driver_it_serves_says_why_once_and_keeps_trying() {
    let driver = Driver::new(json!({"gpus": [{}]})).without_nvml().without_cuda();
    let server = driver.serve(&[]);
    server.ready().assert_values(&[
        ("cuda_driver_up{library=nvml}", 0.0),
        ("cuda_driver_up{library=cuda}", 0.0),
        (&failure("not_found"), 1.0),
        ("cuda_gpus", 0.0),
        ("cuda_exporter_replay", 0.0),
    ]);
    assert_eq!(server.get("/-/healthy").status, 200);

    fs::remove_file(driver.folder().join("libcuda.so")).unwrap();
    driver.install();
    server.wait_for_value("cuda_cores_info{source=table}", 1.0);
    server.wait_for_value("cuda_driver_up{library=nvml}", 1.0);
    let log = server.wait_for_log("is back\" library=nvml");
    assert_eq!(log.matches("is down\" library=nvml").count(), 1, "{log}");
    assert!(log.contains("--demo"), "{log}");
}

#[test]
fn each_refusal_has_its_reason() {
    for (code, reason) in [(9, "not_loaded"), (4, "denied"), (28, "no_device"), (999, "other")] {
        let scenario = json!({"gpus": [{}], "faults": [{"call": "nvmlInit", "fail": code}]});
        assert!(Driver::new(scenario).once(&[]).has(&failure(reason)), "{reason}");
    }
    assert!(Driver::new(json!({"gpus": []})).once(&[]).has(&failure("no_device")));
}

#[test]
fn places_are_tried_in_order_and_an_empty_file_is_passed_over() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let empty = driver.write("first/libnvidia-ml.so.1", "");
    let absent = format!("{}/absent.so", driver.folder().display());
    let bad = format!("--nvml.library={empty},{absent}");

    let log = driver.run(&["--once", &bad]).stderr;
    assert!(log.contains(&empty) && log.contains(&absent), "{log}");
    let scrape = driver.once(&[&format!("{bad},{}", driver.folder().display())]);
    assert_eq!(scrape.sum("cuda_driver_up"), 2.0);
}

#[test]
fn the_loaders_path_is_searched_by_default() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let mut command = driver.command();
    command.env_remove("CUDA_EXPORTER_NVML_LIBRARY").env("LD_LIBRARY_PATH", driver.folder());
    let scrape = Scrape::parse(&Finished::run(command.arg("--once")).success());
    assert!(scrape.has(&format!("cuda_multiprocessors{{uuid={}}}", support::uuid(0))));
}

#[test]
fn a_mismatch_is_logged_once_with_both_versions_and_the_new_library_is_picked_up() {
    let driver = Driver::new(json!({
        "gpus": [{}], "driver_version": "590.44.01", "log_calls": "nvmlInit",
        "faults": [{"call": "nvmlInit", "fail": 18}],
    }));
    let module = "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release\n";
    driver.write("proc/driver/nvidia/version", module);
    let server = driver.serve(&[&format!("--path.procfs={}/proc", driver.folder().display())]);
    assert!(server.ready().has(&failure("version_mismatch")));
    wait_until("three attempts", || driver.calls().len() >= 3);

    driver.change(|scenario| *scenario = json!({"gpus": [{}]}));
    server.wait_for_value("cuda_driver_info{driver_version=580.178.04}", 1.0);
    let log = server.wait_for_log("library is back");
    assert_eq!(log.matches("590.44.01, kernel module 580.178.04").count(), 1, "{log}");
}

#[test]
fn the_port_opens_before_a_slow_driver_answers() {
    let scenario = json!({"gpus": [{}], "faults": [{"call": "nvmlInit", "hang": true}]});
    let driver = Driver::new(scenario);
    let patient = driver.serve(&["--poll.timeout=1h"]);
    assert_eq!(patient.get("/-/healthy").status, 200);
    assert_eq!(patient.get("/-/ready").status, 503);
    patient.scrape().assert_absent(&["cuda_gpus", "cuda_driver_up{library=nvml}"]);

    let hasty = driver.serve(&["--poll.timeout=500ms"]);
    assert!(hasty.ready().has(&failure("timeout")));

    driver.set_faults(json!([]));
    for server in [patient, hasty] {
        server.wait_for_value("cuda_clock_hertz{clock=sm}", 1980e6);
    }
}

fn working(flags: &[&str]) -> (Driver, Server) {
    let driver = Driver::new(json!({"gpus": [{"utilization": 100}, {}]}));
    let server = driver.serve(flags);
    server.wait_for("busy time", |scrape| {
        scrape.get("cuda_busy_seconds_total{gpu=0}") > Some(0.0)
            && scrape.has("cuda_multiprocessors")
    });
    (driver, server)
}

#[test]
fn when_every_call_blocks_scrapes_report_the_stall() {
    let (driver, mut server) = working(&["--poll.timeout=500ms"]);
    driver.set_faults(json!([{"hang": true}]));
    let scrape = server.wait_for("a stall", |s| s.sum("cuda_gpu_state{state=stalled}") == 2.0);
    scrape.assert_absent(&["cuda_clock_hertz", "cuda_power_watts"]);
    server.wait_for_value(&failure("timeout"), 1.0);

    driver.set_faults(json!([]));
    server.wait_for("recovery", |scrape| scrape.sum("cuda_gpu_up") == 2.0);

    driver.set_faults(json!([{"hang": true}]));
    server.wait_for("a stall", |scrape| scrape.sum("cuda_gpu_up") == 0.0);
    server.signal(libc::SIGTERM);
    assert_eq!(server.wait_for_exit(), Some(0));
}

#[test]
fn after_a_segfault_the_worker_restarts_and_peaks_and_counters_are_kept() {
    let (driver, server) = working(&[]);
    let before = server.after_polls(0, 5);
    driver.change(|scenario| {
        scenario["faults"] = json!([{"call": "nvmlDeviceGetClockInfo", "crash": true}]);
        scenario["gpus"][0]["clocks"] = json!({"sm": 1320});
        scenario["log_calls"] = json!("nvmlInit");
    });
    server.wait_for_value(&failure("crashed"), 1.0).assert_absent(&["cuda_clock_hertz"]);
    wait_until("two restarts", || driver.calls().len() >= 2);

    driver.set_faults(json!([]));
    let after = server.wait_for("counters", |s| s.all("cuda_busy_seconds_total").len() == 2);
    assert_eq!(after.value("cuda_clock_peak_hertz{gpu=0,clock=sm}"), 1980e6);
    for counter in ["busy_seconds", "sm_cycles", "energy_joules"] {
        let selector = format!("cuda_{counter}_total{{gpu=0}}");
        assert!(after.value(&selector) >= before.value(&selector), "{selector}");
    }
    let log = server.wait_for_log("library is back");
    assert!(log.contains("SIGSEGV") && log.matches("library is down").count() == 1, "{log}");
}

#[test]
fn a_working_worker_is_kept_when_no_new_one_could_open_the_devices() {
    let (driver, server) = working(&["--poll.timeout=1s"]);
    wait_until("the probe has ended", || server.children().len() == 1);
    let worker = server.children()[0];
    // The lost GPU is what prompts trials of a new worker.
    driver.change(|scenario| {
        scenario["faults"] = json!([{"call": "nvmlInit", "fail": 999}, {"gpu": 1, "fail": 15}]);
        scenario["log_calls"] = json!("nvmlInit");
    });
    wait_until("two trials", || driver.calls().len() >= 2);
    assert_eq!(server.after_polls(0, 3).value("cuda_driver_up{library=nvml}"), 1.0);
    assert!(server.children().contains(&worker));
}

#[test]
fn a_sustained_loss_names_the_remedy_and_can_end_the_process() {
    let (driver, mut server) = working(&["--driver.exit-after=1s"]);
    driver.set_faults(json!([{"fail": 999}]));
    assert_eq!(server.wait_for_exit(), Some(1));
    let log = server.wait_for_log("no GPU has answered for 1s");
    assert!(log.contains("systemd was reloaded"), "{log}");
}

#[test]
fn one_lost_gpu_or_a_pause_does_not_end_the_process() {
    let (driver, server) = working(&["--driver.exit-after=200ms"]);
    driver.set_faults(json!([{"gpu": 1, "fail": 15}]));
    server.wait_for_value("cuda_gpu_up{gpu=1}", 0.0);
    server.after_polls(0, 5);

    server.signal(libc::SIGUSR1);
    server.wait_for_value("cuda_exporter_paused", 1.0);
    // Another exporter's polls measure out more than the flag's span.
    driver.serve(&[]).after_polls(0, 5);
    assert_eq!(server.get("/-/healthy").status, 200);
}
