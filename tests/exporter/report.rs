//! `report`, from a recording and from a running exporter.

use support::{Driver, Scrape, Value, golden, json};

const VERSION_1: &str = include_str!("../golden/recording-v1.jsonl");

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn the_demo_has_several_owners_and_several_kinds_of_waste() {
    let driver = Driver::new(json!({})).without_nvml();
    golden::check("tests/golden/report.txt", &driver.run(&["report", "--demo"]).success());
    golden::check(
        "tests/golden/report-job.txt",
        &driver.run(&["report", "--demo", "--job=4102"]).success(),
    );
    for (job, kind) in (4101..).zip(["compute", "input", "idle", "small_kernels", "spinning"]) {
        let run = driver.run(&["report", "--demo", "--json", &format!("--job={job}")]);
        assert_eq!(parse(&run.success())["gpus"][0]["bottleneck"], kind, "job {job}");
    }
}

#[test]
fn a_released_recording_gives_a_report() {
    let driver = Driver::new(json!({})).without_nvml();
    let run = driver.run(&["report", &driver.write("old.jsonl", VERSION_1), "--json"]);
    let gpu = &parse(&run.success())["gpus"][0];
    let seconds = gpu["seconds"].as_object().unwrap();
    assert_eq!(seconds.len(), 9);
    assert!(seconds.values().map(|it| it.as_f64().unwrap()).sum::<f64>() > 0.0);
    assert!(gpu["joules"].as_f64() > Some(0.0) && gpu["flop"]["tensor_fp16"].is_number());
    for key in ["uuid", "name", "bottleneck", "peak_memory_bytes"] {
        assert!(!gpu[key].is_null(), "{key}");
    }
}

#[test]
fn a_job_is_scraped_as_it_is_and_can_be_reported_after_its_series_have_gone() {
    let driver =
        Driver::new(json!({"gpus": [{"utilization": 100, "gpm": {"sm": 90, "tensor": 80}}]}));
    driver.write("jobs/0", "");
    let mapping = format!("--slurm.mapping-dir={}", driver.folder().join("jobs").display());
    let server = driver.serve(&[&mapping, "--poll.window=200ms", "--state.dir=none"]);
    server.ready();
    let address = format!("--web.listen-address={}", server.address);
    let report = |subject| driver.run(&["report", "--json", &address, subject]);
    report("--job=7").assert_fails(1, &["job 7 has not been seen on a GPU", "24 hours"]);

    driver.write("jobs/0", "7\n");
    let compute = |report: &Value| report["gpus"][0]["seconds"]["compute"].as_f64().unwrap_or(0.0);
    support::wait_until("the job has worked", || {
        serde_json::from_str(&report("--job=7").stdout).is_ok_and(|it| compute(&it) > 0.5)
    });
    let series = "cuda_workload_gpu_seconds_total{slurm_job=7,mode=compute}";

    assert!(server.scrape().value(series) > 0.5);

    driver.write("jobs/0", "");
    server.wait_for("its series to go", |scrape: &Scrape| !scrape.has(series));
    let ended = parse(&report("--job=7").success());
    assert_eq!(
        (&ended["running"], &ended["gpus"][0]["bottleneck"]),
        (&json!(false), &json!("compute"))
    );
    assert!(compute(&ended) > 0.5 && ended["gpus"][0]["flop"]["tensor_fp16"].as_f64() > Some(0.0));
    report("--pod=ml/trainer").assert_fails(1, &["pod ml/trainer has not been seen on a GPU"]);
}

#[test]
fn a_report_that_cannot_be_made_says_why() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    driver.run(&["report"]).assert_fails(2, &["--job", "--pod"]);
    driver.run(&["report", "--pod=trainer"]).assert_fails(2, &["NAMESPACE/NAME"]);
    driver.run(&["report", "missing.jsonl"]).assert_fails(2, &["missing.jsonl"]);
    let server = driver.serve(&[]);
    let address = format!("--web.listen-address={}", server.address);
    driver.run(&["report", &address, "--job=7"]).assert_fails(1, &["--collector.workload"]);
    assert_eq!(server.get("/api/v1/report").status, 400);
}

#[test]
fn no_counter_falls_when_a_recording_starts_again() {
    let driver =
        Driver::new(json!({"gpus": [{"utilization": 100, "nvlinks": [{"kib_per_second": 1000}]}]}));
    let file = driver.folder().join("short.jsonl");
    let mut recorder = driver.command().arg("record").arg(&file).spawn().unwrap();
    let counts = || {
        std::fs::read_to_string(&file).unwrap_or_default().matches("nvlink_transmit_bytes").count()
    };
    support::wait_until("a few polls are recorded", || counts() >= 4);
    recorder.kill().unwrap();
    recorder.wait().unwrap();

    let server = driver.serve(&[&format!("--replay={}", file.display())]);
    let selector = "cuda_nvlink_transmit_bytes_total";
    let mut seen = Vec::new();
    server.wait_for("three rounds", |scrape| {
        seen.extend(scrape.get(selector));
        seen.dedup();
        seen.len() > 3 * counts()
    });
    assert!(seen.is_sorted(), "{seen:?}");
}

#[test]
fn nobody_is_told_to_release_a_gpu_that_nobody_held() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let path = driver.folder().join("free.jsonl").display().to_string();
    let report = support::try_until(|| {
        driver.run(&["record", &path, "--duration=1s", "--force"]).success();
        Some(driver.run(&["report", &path])).filter(|run| run.code == Some(0))
    });
    let text = report.unwrap().stdout;
    assert!(text.contains("held by nobody") && !text.contains("Release"), "{text}");
}
