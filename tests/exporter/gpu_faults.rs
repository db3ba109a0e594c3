//! One GPU is lost, fails or hangs, beside healthy ones.

use support::{Driver, Scrape, Server, json, uuid, wait_until};

fn four_gpus(flags: &[&str]) -> (Driver, Server) {
    let driver = Driver::new(json!({"gpus": [{}, {}, {}, {}]}));
    let server = driver.serve(flags);
    server.wait_for("four GPUs", |scrape| scrape.all("cuda_multiprocessors").len() == 4);
    (driver, server)
}

/// The first scrape that has GPU 2 of the scenario in `state` and the other three whole.
#[track_caller]
fn wait_until_down(server: &Server, state: &str) -> Scrape {
    let sick = format!("uuid={}", uuid(2));
    let scrape = server.wait_for(state, |scrape| {
        scrape.get(&format!("cuda_gpu_state{{{sick},state={state}}}")) == Some(1.0)
            && scrape.all("cuda_energy_joules_total").len() == 3
    });
    assert_eq!((scrape.value("cuda_gpus"), scrape.sum("cuda_gpu_up")), (4.0, 3.0));
    assert_eq!(scrape.sum("cuda_gpu_state"), 4.0);
    assert_eq!(scrape.sum("cuda_cores"), 4.0 * 16896.0);
    assert!(scrape.has(&format!("cuda_gpu_info{{{sick},name=NVIDIA H100 80GB HBM3}}")));
    for metric in ["clock_hertz", "power_watts", "temperature_celsius", "memory_used_bytes"] {
        scrape.assert_absent(&[&format!("cuda_{metric}{{{sick}}}")]);
    }
    scrape
}

#[test]
fn a_gpu_that_starts_failing_is_down_until_it_recovers_and_is_logged_twice() {
    for (code, state) in [(15, "lost"), (999, "failed")] {
        let (driver, server) = four_gpus(&[]);
        driver.set_faults(json!([{"gpu": 2, "fail": code}]));
        wait_until_down(&server, state);
        server.after_polls(0, 5);

        driver.set_faults(json!([]));
        server.wait_for("recovery", |scrape| scrape.all("cuda_clock_hertz{clock=sm}").len() == 4);
        let log = server.wait_for_log("GPU is back");
        assert_eq!(log.matches("GPU is down").count(), 1, "{log}");
    }
}

#[test]
fn a_gpu_that_is_dead_at_the_start_is_listed_as_down() {
    let driver = Driver::new(json!({"gpus": [{}, {}, {}, {}], "faults": [{"gpu": 2, "fail": 15}]}));
    let server = driver.serve(&[]);
    let scrape = server.ready();
    scrape.assert_values(&[("cuda_gpus", 4.0), ("cuda_gpu_state{gpu=2,state=lost}", 1.0)]);
    assert_eq!(scrape.all("cuda_power_watts").len(), 3);

    driver.set_faults(json!([]));
    let scrape = server.wait_for_value(&format!("cuda_multiprocessors{{uuid={}}}", uuid(2)), 132.0);
    assert_eq!(scrape.value("cuda_gpus"), 4.0);
}

#[test]
fn when_the_count_drops_each_reading_stays_with_its_own_gpu() {
    let (driver, server) = four_gpus(&[]);
    driver.change(|scenario| {
        scenario["gpus"][2]["removed"] = json!(true);
        scenario["gpus"][3]["temperature"] = json!(63);
    });
    let moved = format!("cuda_temperature_celsius{{gpu=2,uuid={},sensor=gpu}}", uuid(3));
    server.wait_for_value(&moved, 63.0);
    wait_until_down(&server, "lost");

    driver.change(|scenario| scenario["gpus"][2]["removed"] = json!(false));
    let scrape = server.wait_for("all four", |scrape| scrape.sum("cuda_gpu_up") == 4.0);
    assert_eq!(scrape.value("cuda_gpus"), 4.0);
    server.wait_for_value(&moved.replace("gpu=2", "gpu=3"), 63.0);
}

#[test]
fn a_call_that_never_returns_stalls_only_its_gpu() {
    let (driver, server) = four_gpus(&["--poll.timeout=1s"]);
    driver.change(|scenario| {
        scenario["faults"] = json!([{"call": "nvmlDeviceGetPowerUsage", "gpu": 2, "hang": true}]);
        scenario["log_calls"] = json!("nvmlInit");
    });
    wait_until_down(&server, "stalled");
    let worker = server.children()[0];

    // Trial workers meet the same hang, and neither pile up nor replace the one that works.
    wait_until("two trials", || driver.calls().len() >= 2);
    assert!(server.children().len() <= 3 && server.children().contains(&worker));
    server.after_polls(3, 3);
    wait_until_down(&server, "stalled");

    driver.set_faults(json!([]));
    server.wait_for_value("cuda_gpu_up{gpu=2}", 1.0);
}

#[test]
fn a_reading_expires_while_its_call_fails_and_then_returns() {
    let driver = Driver::new(json!({"gpus": [{"temperature": 60}]}));
    let server = driver.serve(&[]);
    let temperature = "cuda_temperature_celsius{sensor=gpu}";
    server.wait_for_value(temperature, 60.0);
    server.ready();

    driver.change(|scenario| {
        scenario["faults"] = json!([{"call": "nvmlDeviceGetTemperature", "fail": 999}]);
        scenario["gpus"][0]["temperature"] = json!(70);
    });
    let failing = server.after_polls(0, 10);
    failing.assert_absent(&[temperature]);
    failing
        .assert_values(&[("cuda_gpu_up", 1.0), ("cuda_collector_success{collector=thermal}", 0.0)]);

    driver.set_faults(json!([]));
    server.wait_for_value(temperature, 70.0);
    let log = server.wait_for_log("read works again");
    assert_eq!(log.matches("read=thermal").count(), 2, "{log}");
}

#[test]
fn a_gpu_that_crashes_the_library_does_not_take_the_healthy_ones_with_it() {
    let (driver, server) = four_gpus(&[]);
    driver.set_faults(json!([{"call": "nvmlDeviceGetPowerUsage", "gpu": 2, "crash": true}]));
    server.wait_for_log("crashed");
    wait_until_down(&server, "failed");
    server.after_polls(0, 10);
    wait_until_down(&server, "failed");
    let log = server.wait_for_log("crashed in a call for this GPU");
    assert_eq!(log.matches("is down").count(), 2, "{log}");

    driver.set_faults(json!([]));
    server.wait_for("all four", |scrape| scrape.sum("cuda_gpu_up") == 4.0);
}
