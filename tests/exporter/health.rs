//! XID events, memory errors and links.

use support::{Driver, json};

#[test]
fn every_xid_of_a_burst_is_counted_by_code() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let server = driver.serve(&[]);
    server.ready().assert_absent(&["cuda_xid_errors_total"]);
    let codes = [[31, 31, 79, 62, 45].as_slice(), &[13; 1000], &[250]].concat();
    driver.change(|scenario| scenario["gpus"][0]["xids"] = json!(codes));

    let scrape = server.wait_for_value("cuda_xid_errors_total{xid=250,severity=unknown}", 1.0);
    scrape.assert_values(&[
        ("cuda_xid_errors_total{xid=31,severity=application}", 2.0),
        ("cuda_xid_errors_total{xid=79,severity=critical}", 1.0),
        ("cuda_xid_errors_total{xid=62,severity=critical}", 1.0),
        ("cuda_xid_errors_total{xid=45,severity=application}", 1.0),
        ("cuda_xid_errors_total{xid=13,severity=application}", 1000.0),
    ]);
    let started = scrape.value("process_start_time_seconds");
    let last = scrape.value("cuda_xid_last_timestamp_seconds{xid=79}");
    assert!((started - 2.0..started + 600.0).contains(&last), "{last} against {started}");
    assert_eq!(server.wait_for_log("xid=250").matches("xid=13 ").count(), 1);
}

#[test]
fn a_gpu_without_events_does_not_silence_the_others() {
    let driver = Driver::new(json!({
        "gpus": [{}, {}],
        "faults": [{"call": "nvmlDeviceRegisterEvents", "gpu": 0, "fail": 3}],
    }));
    let server = driver.serve(&[]);
    server.ready();
    driver.change(|scenario| scenario["gpus"][1]["xids"] = json!([48]));
    let scrape = server.wait_for_value("cuda_xid_errors_total{gpu=1,xid=48}", 1.0);
    scrape.assert_values(&[("cuda_xid_watch_up{gpu=0}", 0.0), ("cuda_xid_watch_up{gpu=1}", 1.0)]);
}

#[test]
fn the_xid_that_follows_a_loss_is_counted() {
    let driver = Driver::new(json!({"gpus": [{}, {}]}));
    let server = driver.serve(&[]);
    server.ready();
    driver.set_faults(json!([{"gpu": 1, "fail": 15}]));
    server.wait_for_value("cuda_gpu_state{gpu=1,state=lost}", 1.0);
    driver.change(|scenario| scenario["gpus"][1]["xids"] = json!([79]));
    server.wait_for_value("cuda_xid_errors_total{gpu=1,xid=79}", 1.0);
}

#[test]
fn a_watch_that_fails_says_so_and_is_replaced() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let server = driver.serve(&[]);
    server.ready();
    driver.set_faults(json!([{"call": "nvmlEventSetWait", "fail": 999}]));
    server.wait_for_value("cuda_xid_watch_up", 0.0);
    driver.set_faults(json!([]));
    server.wait_for_value("cuda_xid_watch_up", 1.0);
    server.after_polls(0, 5);
    driver.change(|scenario| scenario["gpus"][0]["xids"] = json!([31, 43]));
    let scrape = server.wait_for_value("cuda_xid_errors_total{xid=43}", 1.0);
    assert_eq!(scrape.value("cuda_xid_errors_total{xid=31}"), 1.0);
}

#[test]
fn each_error_count_is_under_its_own_name() {
    let driver = Driver::new(json!({"gpus": [
        {
            "ecc": {
                "volatile": [1, 2], "lifetime": [3, 4], "remapped_rows": [5, 6],
                "remap_pending": true,
            },
            "recovery_action": 2,
            "pcie": {"generation": 6, "max_generation": 7, "lanes": 8, "replays": 9, "errors": [10, 11, 12]},
            "throttle_ns": {"software_thermal": 1e9 as u64, "power_brake": 2e9 as u64},
        },
        {"ecc": {"retired_pages": [13, 14]}},
    ]}));
    let scrape = driver.once(&[]);
    scrape.assert_values(&[
        ("cuda_ecc_errors_total{gpu=0,kind=correctable}", 1.0),
        ("cuda_ecc_errors_total{gpu=0,kind=uncorrectable}", 2.0),
        ("cuda_ecc_lifetime_errors_total{gpu=0,kind=correctable}", 3.0),
        ("cuda_ecc_lifetime_errors_total{gpu=0,kind=uncorrectable}", 4.0),
        ("cuda_remapped_rows_total{kind=correctable}", 5.0),
        ("cuda_remapped_rows_total{kind=uncorrectable}", 6.0),
        ("cuda_row_remap_pending", 1.0),
        ("cuda_row_remap_failed", 0.0),
        ("cuda_recovery_action{gpu=0,action=node_reboot}", 1.0),
        ("cuda_pcie_generation{gpu=0}", 6.0),
        ("cuda_pcie_max_generation{gpu=0}", 7.0),
        ("cuda_pcie_lanes{gpu=0}", 8.0),
        ("cuda_pcie_max_lanes{gpu=0}", 16.0),
        ("cuda_pcie_replays_total{gpu=0}", 9.0),
        ("cuda_pcie_errors_total{gpu=0,kind=correctable}", 10.0),
        ("cuda_pcie_errors_total{gpu=0,kind=non_fatal}", 11.0),
        ("cuda_pcie_errors_total{gpu=0,kind=fatal}", 12.0),
        ("cuda_retired_pages_total{gpu=1,kind=correctable}", 13.0),
        ("cuda_retired_pages_total{gpu=1,kind=uncorrectable}", 14.0),
        ("cuda_throttle_seconds_total{gpu=0,reason=software_thermal}", 1.0),
        ("cuda_throttle_seconds_total{gpu=0,reason=power_brake}", 2.0),
    ]);
}

#[test]
fn each_generation_of_nvlink_has_its_own_counters() {
    let link = json!({"transmit_kib": 1u64 << 40, "receive_kib": 2, "errors": 3});
    let mut fifth = link.clone();
    fifth["fifth_generation"] = json!(true);
    let driver = Driver::new(json!({
        "gpus": [
            {"nvlinks": [{"down": true}, link], "fabric": [3, 999]},
            {"nvlinks": [{"fifth_generation": true}, fifth], "fabric": [2, 0]},
            {"nvlinks": [{}, link]},
        ],
        "faults": [{"call": "field:16", "gpu": 2, "fail": 3}],
    }));
    let scrape = driver.once(&[]);
    for (gpu, kind, kinds) in [(0, "replay", 3), (1, "symbol", 8), (2, "crc_data", 4)] {
        let of_link = |metric: &str| format!("cuda_nvlink_{metric}{{gpu={gpu},link=1");
        scrape.assert_values(&[
            (&of_link("up"), 1.0),
            (&of_link("transmit_bytes_total"), 2f64.powi(50)),
            (&of_link("receive_bytes_total"), 2048.0),
            (&(of_link("errors_total") + ",kind=" + kind), 3.0),
        ]);
        assert_eq!(scrape.all(&of_link("errors_total")).len(), kinds);
    }
    scrape.assert_values(&[
        ("cuda_nvlink_up{gpu=0,link=0}", 0.0),
        ("cuda_fabric_state{gpu=0,state=failed}", 1.0),
        ("cuda_fabric_state{gpu=1,state=in_progress}", 1.0),
    ]);
    scrape.assert_absent(&["cuda_fabric_state{gpu=2}"]);
}
