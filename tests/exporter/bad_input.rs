//! Flags, variables and files that are wrong, and how flags and variables combine.

use std::net::TcpListener;

use support::{Driver, Finished, Scrape, Server, Value, json};

fn driver() -> Driver {
    Driver::new(json!({"gpus": [{}]}))
}

#[test]
fn a_bad_flag_is_named_with_its_value() {
    for (flag, value) in [
        ("--poll.interval", "5"),
        ("--poll.interval", "10ms"),
        ("--poll.window", "-1s"),
        ("--driver.exit-after", "soon"),
        ("--web.listen-address", "10075"),
        ("--web.listen-address", "127.0.0.1:99999"),
        ("--web.telemetry-path", "metrics"),
        ("--web.telemetry-path", "/-/ready"),
        ("--gpu", "first"),
        ("--log.level", "loud"),
        ("--log.format", "xml"),
        ("--architectures.file", "/no/such/file"),
        ("--replay", "/no/such/file"),
    ] {
        driver().run(&["--once", &format!("{flag}={value}")]).assert_fails(2, &[flag, value]);
    }
    driver().run(&["--no-collector.nonsense"]).assert_fails(2, &["--no-collector.nonsense"]);
    driver().run(&["--demo", "--replay=x"]).assert_fails(2, &["not both"]);
}

#[test]
fn a_bad_architectures_file_is_named_with_its_line() {
    let driver = driver();
    let text = "architectures:\n  - compute_capability: 9.0\n    fp32_lanes_per_sm: lots\n";
    let path = driver.write("rows.yaml", text);
    let run = driver.run(&["--architectures.file", &path]);
    run.assert_fails(2, &[&path, "line 3", "lots"]);
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    driver.run(&["--architectures.file=/dev/zero"]).assert_fails(2, &["limit of 64 KiB"]);
}

#[test]
fn a_port_in_use_says_so() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    driver().run(&["--web.listen-address", &address]).assert_fails(1, &[&address, "in use"]);
}

#[test]
fn a_flag_beats_its_variable_and_an_empty_variable_is_none() {
    let driver = driver();
    let has_power = |variable: (&str, &str), flags: &[&str]| {
        let mut command = driver.command();
        command.env(variable.0, variable.1).env("CUDA_EXPORTER_POLL_WINDOW", "");
        let scrape = Finished::run(command.arg("--once").args(flags)).success();
        Scrape::parse(&scrape).has("cuda_power_watts")
    };
    assert!(!has_power(("CUDA_EXPORTER_NO_COLLECTOR_POWER", "true"), &[]));
    assert!(!has_power(("CUDA_EXPORTER_COLLECTOR_POWER", "0"), &[]));
    assert!(has_power(("CUDA_EXPORTER_NO_COLLECTOR_POWER", "1"), &["--collector.power"]));
    assert!(has_power(("CUDA_EXPORTER_GPU", "7"), &["--gpu=0"]));

    let run = Finished::run(driver.command().env("CUDA_EXPORTER_POLL_WINDOW", "wide"));
    run.assert_fails(2, &["--poll.window", "wide"]);
}

#[test]
fn the_log_can_be_json() {
    let driver = driver();
    let server = Server::start(driver.command().arg("--log.format=json"));
    let log = server.wait_for_log("found GPU");
    let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().any(|line| line["msg"] == "found GPU" && line["gpu"] == 0), "{log}");
}
