//! The causes of lost time and the findings, for the real jobs in tests/recordings and for the fake
//! driver.

use std::collections::BTreeSet;

use support::{Driver, Value, golden, json};

const INDEX: &str = include_str!("../recordings/index.json");
const LOST: &str = "cuda_workload_lost_seconds_total";

fn jobs() -> serde_json::Map<String, Value> {
    serde_json::from_str(INDEX).unwrap()
}

fn run_report(name: &str, flags: &[&str]) -> String {
    let path = format!("{}/tests/recordings/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
    Driver::new(json!({})).without_nvml().run(&[&["report", &path], flags].concat()).success()
}

fn report(name: &str) -> Value {
    serde_json::from_str(&run_report(name, &["--json"])).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str().unwrap()).collect()
}

#[test]
fn each_real_job_gets_its_right_answer_first() {
    for (name, job) in jobs() {
        let report = report(&name);
        let causes = job["causes"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
        let mut expected = BTreeSet::from_iter(causes);
        if expected.is_empty() {
            expected.insert("compute");
        }
        let first = BTreeSet::from_iter(kinds(&report).into_iter().take(expected.len()));
        assert_eq!(first, expected, "{name}: {:#}", report["findings"]);
    }
}

#[test]
fn the_bottleneck_and_the_advice_fit_the_job() {
    for (name, bottleneck, advice) in [
        ("workers_2", "input", "Try about 13 workers"),
        ("workers_12", "input", "run out of cores"),
        ("workers_0", "input", "to data loader workers"),
        ("decoders", "input", "Try about 13 workers"),
        ("scoring", "input", "Its workers keep up"),
        ("neighbours", "input", "Other programs take its CPUs"),
        ("offloading", "transfers", "Keep the data on the GPU"),
        ("cpus_2", "input", "More workers alone would not help"),
        ("quota_2", "input", "Raise the CPU limit to about"),
        ("slow_disk", "input", "faster or local storage"),
        ("remote_store", "input", "a network or a remote store"),
        ("quiet_server", "input", "Share the GPU"),
        ("generate", "small_kernels", "CUDA graphs"),
        ("checkpoints", "input", "to the background"),
        ("pauses", "input", "in the pauses"),
        ("hang", "spinning", "Look for a hang"),
        ("train", "compute", "well used"),
    ] {
        let report = report(name);
        let given = report["findings"][0]["advice"].as_str().unwrap();
        assert!(given.contains(advice), "{name}: {given}");
        assert_eq!(report["gpus"][0]["bottleneck"], bottleneck, "{name}");
    }
}

#[test]
fn following_the_advice_made_each_job_faster_and_by_no_more_than_the_bound() {
    let (jobs, mut fixed) = (jobs(), Vec::new());
    for after in jobs.values() {
        for name in after["fixes"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()) {
            let gain = number(&after["speed"]) / number(&jobs[name]["speed"]);
            let finding = &report(name)["findings"][0];
            assert!((2.0..=number(&finding["max_speedup"])).contains(&gain), "{gain}: {finding}");
            fixed.push(finding["kind"].as_str().unwrap().to_owned());
        }
    }
    fixed.sort();
    assert_eq!(fixed, ["cpu_quota", "cpu_shortage", "main_process", "workers"]);
}

#[test]
fn the_text_has_a_verdict_findings_and_a_timeline() {
    for name in ["workers_2", "checkpoints", "hang"] {
        golden::check(&format!("tests/golden/report-{name}.txt"), &run_report(name, &[]));
    }
}

#[test]
fn tensor_work_is_stated_as_a_ceiling_on_its_16_bit_equivalent() {
    for (name, flop_for_each_16_bit_one) in [("tf32", 0.5), ("fp8", 2.0)] {
        let gpu = &report(name)["gpus"][0];
        let stated = number(&gpu["flop"]["tensor_fp16"]) * flop_for_each_16_bit_one;
        let excess = stated / number(&jobs()[name]["flop"]);
        assert!(
            (0.99..1.13).contains(&excess) && gpu["flop_is_ceiling"] == true,
            "{name}: {excess}"
        );
        let text = run_report(name, &[]).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("of the time. That is at most the equivalent of"), "{text}");
    }
}

#[test]
fn a_lowered_clock_is_a_loss_unless_it_is_the_usual_one_at_the_power_cap() {
    let gpu = |megahertz, throttle| json!({"utilization": 100, "gpm": {"sm": 99, "tensor": 90}, "clocks": {"sm": megahertz}, "throttle": throttle});
    let driver = Driver::new(json!({"gpus": [gpu(600, 0x20), gpu(1400, 0x20), gpu(1400, 4)]}));
    let server = driver.serve(&["--poll.window=1s"]);
    for (gpu, kind) in ["throttled", "throttled", "compute"].iter().enumerate() {
        server.wait_for_value(&format!("cuda_bottleneck{{gpu={gpu},kind={kind}}}"), 1.0);
    }
}

#[test]
fn work_on_the_encoder_is_work() {
    let gpu = json!({"encoder": 80, "gpm": {"sm": 0}, "processes": [{"pid": 1}]});
    let server = Driver::new(json!({"gpus": [gpu]}));
    let server = server.serve(&["--poll.window=1s"]);
    server.wait_for_value("cuda_bottleneck{kind=video}", 1.0);
    let scrape = server.after_polls(0, 10);
    let seconds = |mode| scrape.value(&format!("cuda_gpu_seconds_total{{mode={mode}}}"));
    assert!(seconds("busy") > 3.0 * seconds("idle") && seconds("empty_sms") < 1e-9);
}

#[test]
fn an_allocation_with_no_process_loses_its_time_to_that() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    driver.write("jobs/0", "7\n");
    let mapping = format!("--slurm.mapping-dir={}", driver.folder().join("jobs").display());
    let cause = format!("{LOST}{{slurm_job=7,cause=no_process}}");
    let scrape = driver.serve(&[&mapping]).wait_for("lost time", |it| it.get(&cause) > Some(0.3));
    let idle = scrape.value("cuda_workload_gpu_seconds_total{slurm_job=7,mode=idle}");
    assert!((scrape.value(&cause) - idle).abs() < 1e-9);
}
