//! Answers that are missing, impossible, unknown or hostile.

use support::{Driver, Scrape, Value, json};

fn once(gpu: Value) -> Scrape {
    Driver::new(json!({"gpus": [gpu]})).once(&[])
}

#[test]
fn a_vgpu_guest_is_up_without_what_it_lacks() {
    let scrape = once(json!({"model": "vgpu"}));
    scrape.assert_values(&[
        ("cuda_gpu_up", 1.0),
        ("cuda_cores", 6912.0),
        ("cuda_vgpu_licensed", 1.0),
    ]);
    scrape.assert_absent(&[
        "cuda_temperature_celsius",
        "cuda_power_watts",
        "cuda_energy_joules_total",
        "cuda_pcie_lanes",
        "cuda_collector_success{collector=power}",
        "cuda_collector_success{collector=thermal}",
    ]);
}

#[test]
fn no_value_is_absent_and_a_true_zero_is_zero() {
    let driver = Driver::new(json!({
        "gpus": [{"model": "rtx4090"}],
        "faults": [{"call": "field:179", "fail": 3}],
    }));
    let scrape = driver.once(&[]);
    scrape.assert_absent(&[
        "cuda_pcie_errors_total{kind=non_fatal}",
        "cuda_temperature_celsius{sensor=memory}",
    ]);
    scrape.assert_values(&[
        ("cuda_pcie_errors_total{kind=fatal}", 0.0),
        ("cuda_fan_speed_ratio{fan=0}", 0.3),
        ("cuda_fan_speed_ratio{fan=1}", 0.0),
        ("cuda_collector_success{collector=pcie}", 1.0),
        ("cuda_rejected_readings_total", 0.0),
    ]);
}

#[test]
fn impossible_values_are_dropped_and_counted() {
    for (gpu, selector) in [
        (json!({"utilization": 2619}), "cuda_utilization_ratio{engine=gpu}"),
        (json!({"utilization": u32::MAX}), "cuda_busy_seconds_total"),
        (json!({"gpm": {"nan": [2]}}), "cuda_sm_active_ratio"),
        (json!({"power": {"milliwatts": 593_000, "limit": 150_000}}), "cuda_power_watts"),
        (json!({"clocks": {"sm": u32::MAX}}), "cuda_clock_peak_hertz{clock=sm}"),
        (json!({"temperature": u32::MAX}), "cuda_temperature_celsius{sensor=gpu}"),
        (json!({"memory": {"used": 1u64 << 60}}), "cuda_memory_used_bytes"),
    ] {
        let driver = Driver::new(json!({"gpus": [gpu]}));
        let server = driver.serve(&[]);
        let scrape = server.wait_for("GPM", |scrape| scrape.has("cuda_dram_active_ratio"));
        scrape.assert_absent(&[selector]);
        assert!(scrape.value("cuda_rejected_readings_total") >= 1.0, "{selector}");
        assert_eq!(scrape.value("cuda_gpu_up"), 1.0);
    }
}

#[test]
fn power_a_little_above_its_limit_is_real() {
    once(json!({"power": {"milliwatts": 787_000}})).assert_values(&[
        ("cuda_power_watts", 787.0),
        ("cuda_power_window_max_watts", 787.0),
        ("cuda_rejected_readings_total", 0.0),
    ]);
}

#[test]
fn an_unknown_flag_state_or_code_costs_only_itself() {
    let driver = Driver::new(json!({
        "gpus": [{"throttle": (1u64 << 40) + (1 << 20) + 4, "pstate": 32, "recovery_action": 99}],
        "faults": [{"call": "nvmlDeviceGetPowerUsage", "fail": 4242}],
    }));
    let scrape = driver.once(&[]);
    assert_eq!(scrape.sum("cuda_throttle_active"), 1.0);
    scrape.assert_values(&[
        ("cuda_throttle_active{reason=power_cap}", 1.0),
        ("cuda_recovery_action{action=unknown}", 1.0),
        ("cuda_power_limit_watts", 700.0),
        ("cuda_collector_success{collector=power}", 0.0),
        ("cuda_collector_success{collector=clocks}", 1.0),
    ]);
    scrape.assert_absent(&["cuda_performance_state", "cuda_power_watts"]);
}

#[test]
fn an_old_library_loses_only_the_values_that_need_its_missing_symbols() {
    let scenario = json!({
        "driver_version": "470.82.01",
        "gpus": [{"throttle": 4, "throttle_ns": {"power_cap": 3_000_000_000u64}}],
    });
    let driver = Driver::new(scenario).without_symbols(&[
        "nvmlGpm",
        "nvmlEventSet",
        "nvmlShutdown",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetNumGpuCores",
        "nvmlDeviceGetCurrentClocksEventReasons",
        "nvmlDeviceGetMarginTemperature",
        "nvmlDeviceGetJpgUtilization",
        "cuDeviceGetUuid_v2",
    ]);
    let scrape = driver.once(&[]);
    scrape.assert_values(&[
        ("cuda_cores", 16896.0),
        ("cuda_memory_used_bytes", 503_316_480.0),
        ("cuda_throttle_active{reason=power_cap}", 1.0),
        ("cuda_throttle_seconds_total{reason=power_cap}", 3.0),
        ("cuda_xid_watch_up", 0.0),
    ]);
    scrape.assert_absent(&[
        "cuda_memory_reserved_bytes",
        "cuda_cores_mismatch",
        "cuda_temperature_margin_celsius",
        "cuda_utilization_ratio{engine=jpeg}",
        "cuda_collector_success{collector=gpm}",
    ]);
}

#[test]
fn a_library_with_next_to_nothing_is_no_crash() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let scrape = driver.without_symbols(&["nvmlDevice", "cuDeviceGetAttribute"]).once(&[]);
    assert_eq!(scrape.all("cuda_driver_failure_info{reason=not_found}").len(), 2);
}

#[test]
fn an_integrated_gpu_is_marked_as_unified_and_keeps_its_domain() {
    let scrape = once(json!({
        "name": "NVIDIA GB10", "capability": [12, 1], "sms": 48, "nvml_cores": 6144,
        "integrated": true, "memory": null, "pci_domain": 15,
    }));
    scrape.assert_values(&[
        ("cuda_memory_unified", 1.0),
        ("cuda_gpu_info{pci_bus_id=0000000F:10:00.0}", 1.0),
    ]);
    scrape.assert_absent(&[
        "cuda_memory_used_bytes",
        "cuda_memory_total_bytes",
        "cuda_rated_memory_bandwidth_bytes_per_second",
    ]);
}

#[test]
fn a_hostile_name_stays_text() {
    let driver = Driver::new(json!({"gpus": [
        {"name": "\u{F8}GPU \"a\\b\"\n<script>\u{1B}[2J"},
        {"name": "endless", "name_unterminated": true},
    ]}));
    let scrape = driver.once(&[]);
    let names: Vec<_> = scrape.all("cuda_gpu_info").iter().map(|info| info.label("name")).collect();
    assert_eq!(names[0], "\u{FFFD}GPU \"a\\b\"\u{FFFD}<script>\u{FFFD}[2J");
    assert!(names[1].starts_with("endlessxxx"));

    for command in ["devices", "doctor"] {
        let run = driver.run(&[command, "--log.level=info"]);
        for output in [&run.stdout, &run.stderr] {
            assert!(output.contains("\u{FFFD}<script>\u{FFFD}[2J"), "{output}");
        }
    }
}
