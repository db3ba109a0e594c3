//! One short test for each fault that fits no scenario.

use support::{Driver, json, uuid, wait_until};

#[test]
fn an_xid_counts_once_after_its_gpu_has_moved_to_another_index() {
    let driver = Driver::new(json!({"gpus": [{}, {}, {}]}));
    let server = driver.serve(&[]);
    server.ready();
    driver.change(|scenario| scenario["gpus"][0]["removed"] = json!(true));
    server.wait_for_value(&format!("cuda_xid_watch_up{{gpu=1,uuid={}}}", uuid(2)), 1.0);
    driver.change(|scenario| scenario["gpus"][2]["xids"] = json!([31]));
    server.wait_for("the XID", |scrape| scrape.has("cuda_xid_errors_total"));
    assert_eq!(server.after_polls(1, 3).sum("cuda_xid_errors_total"), 1.0);
}

#[test]
fn throttle_counters_follow_each_numbering_of_the_field_ids() {
    let gpu = json!({"throttle_ns": {"power_brake": 3_000_000_000u64}});
    // Driver 570 has no such counter, so the exporter does the timing.
    for (version, seconds) in [("570.86.16", 0.0), ("575.51.03", 3.0), ("580.82.07", 3.0)] {
        let scrape = Driver::new(json!({"driver_version": version, "gpus": [gpu]})).once(&[]);
        assert_eq!(scrape.value("cuda_throttle_seconds_total{reason=power_brake}"), seconds);
    }
}

#[test]
fn driver_535_is_asked_for_processes_in_the_struct_that_it_kept() {
    let gpu =
        json!({"processes": [{"pid": 4_000_001, "memory": 1}, {"pid": 4_000_002, "memory": 2}]});
    let driver = Driver::new(json!({"driver_version": "535.54.03", "gpus": [gpu]}));
    let scrape = driver.once(&["--collector.process"]);
    assert_eq!(scrape.get("cuda_process_memory_used_bytes{pid=4000002}"), Some(2.0));
}

#[test]
fn the_boards_cores_return_when_mig_is_switched_off_in_a_pause() {
    let driver = Driver::new(json!({"gpus": [{"mig": true}]}));
    let server = driver.serve(&[]);
    server.ready();
    server.signal(libc::SIGUSR1);
    server.wait_for_value("cuda_exporter_paused", 1.0);

    // CUDA answers before NVML has said that MIG is off.
    let slow = json!([{"call": "nvmlDeviceGetMigMode", "hang": true}]);
    driver.change(|scenario| *scenario = json!({"gpus": [{}], "faults": slow}));
    server.signal(libc::SIGUSR2);
    server.wait_for_value("cuda_driver_up{library=cuda}", 1.0);
    driver.set_faults(json!([]));
    server.wait_for_value("cuda_multiprocessors", 132.0);
}

#[test]
fn the_newer_throttle_reasons_take_their_share_where_the_driver_has_them() {
    let limited = json!({"throttle": 0x204, "utilization": 100, "clocks": {"sm": 990}});
    let driver = Driver::new(json!({"gpus": [limited, {}]}));
    let lost = |reason| format!("cuda_throttle_lost_seconds_total{{gpu=0,reason={reason}}}");
    let server = driver.serve(&[]);
    let scrape = server.wait_for("a loss", |scrape| scrape.get(&lost("board_limit")) > Some(0.0));
    assert_eq!(scrape.value(&lost("board_limit")), scrape.value(&lost("power_cap")));
    scrape.assert_absent(&["{reason=reliability}", "{gpu=1,reason=board_limit}"]);
}

#[test]
fn a_failed_nvlink_read_does_not_switch_to_the_older_counters() {
    let faults = json!([{"call": "field:16", "fail": 999}]);
    let scrape = Driver::new(json!({"gpus": [{"nvlinks": [{}]}], "faults": faults})).once(&[]);
    scrape.assert_absent(&["cuda_nvlink_errors_total"]);
    assert_eq!(scrape.value("cuda_collector_success{collector=nvlink}"), 0.0);
}

#[test]
fn a_sigterm_to_the_whole_group_is_not_taken_for_a_crash() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let server = driver.serve(&[]);
    server.ready();
    wait_until("the probe has ended", || server.children().len() == 1);
    let worker = server.children()[0];
    // SAFETY: takes only numbers, and the process is a child of our own server.
    unsafe { libc::kill(worker.cast_signed(), libc::SIGTERM) };
    server.after_polls(0, 3);
    assert_eq!(server.children(), [worker]);
}

#[test]
fn a_yaml_error_speaks_of_the_file_and_not_of_the_parser() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    for text in ["architectures: []\narchitectures: []\n", "architectures: []\n---\nversion: 1\n"] {
        let run = driver.run(&["--once", "--architectures.file", &driver.write("rows.yaml", text)]);
        run.assert_fails(2, &["line "]);
        assert!(
            !run.stderr.contains("Options") && !run.stderr.contains("from_str"),
            "{}",
            run.stderr
        );
    }
}
