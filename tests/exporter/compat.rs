//! dcgm-exporter's names. tests/golden/dcgm.prom has them all.

use support::{Driver, Finished, Scrape, json, uuid};

fn dcgm_names(scrape: &Scrape) -> Vec<&str> {
    let names = scrape.series.iter().map(|series| series.name.as_str());
    names.filter(|name| name.starts_with("DCGM_")).collect()
}

#[test]
fn it_is_off_by_default_and_makes_no_calls_of_its_own() {
    let run = |flags: &[&str]| {
        let driver = Driver::new(json!({"gpus": [{}], "log_calls": "nvmlDevice"}));
        let scrape = driver.once(&[flags, &["--poll.interval=1h"]].concat());
        (dcgm_names(&scrape).len(), driver.calls())
    };
    let ((without, usual_calls), (with, calls)) = (run(&[]), run(&["--compat=dcgm,dcgm-4.9"]));
    assert!(without == 0 && with > 40);
    assert_eq!(calls, usual_calls);
}

#[test]
fn each_generation_has_its_own_units_and_labels() {
    let gpu =
        json!({"utilization": 29, "memory": {"used": (5 << 20) - 1}, "memory_temperature": 0});
    let driver = Driver::new(json!({"gpus": [gpu]}));
    let scrape = |generations| {
        let mut command = driver.command();
        command.env("NODE_NAME", "node-1").args(["--once", "--compat", generations]);
        Scrape::parse(&Finished::run(&mut command).success())
    };
    let labels = |scrape: &Scrape, name: &str| {
        let [series] = scrape.all(name)[..] else { panic!("{name} is not one series") };
        assert_eq!((series.label("UUID"), series.label("hostname")), (&*uuid(0), "node-1"));
        series.labels.keys().filter(|key| key.contains(['H', 'V'])).cloned().collect::<Vec<_>>()
    };
    let (old, new, both) = (scrape("dcgm"), scrape("dcgm-4.9"), scrape("dcgm,dcgm-4.9"));
    old.assert_values(&[("DCGM_FI_DEV_GPU_UTIL", 29.0), ("DCGM_FI_DEV_FB_USED", 4.0)]);
    old.assert_absent(&["DCGM_FI_DEV_GPU_UTIL_RATIO", "DCGM_FI_DEV_MEMORY_TEMP"]);
    new.assert_values(&[("DCGM_FI_DEV_GPU_UTIL_RATIO", 0.29)]);
    new.assert_absent(&["DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_XID_ERROR"]);

    let [version, system] = ["DCGM_FI_DRIVER_VERSION", "DCGM_FI_SYSTEM_DRIVER_VERSION"];
    let shared = "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL";
    assert_eq!(labels(&old, shared), [version, "Hostname"]);
    assert_eq!(labels(&new, shared), [system]);
    assert_eq!(labels(&both, shared), [version, system, "Hostname"]);
    assert_eq!(labels(&both, "DCGM_FI_DEV_GPU_UTIL"), [version, "Hostname"]);
    assert_eq!(labels(&both, "DCGM_FI_DEV_GPU_UTIL_RATIO"), [system]);
}

#[test]
fn the_xid_series_is_the_latest_code_and_a_lost_gpu_has_no_other() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let server = driver.serve(&["--compat=dcgm"]);
    server.ready();
    driver.change(|scenario| {
        scenario["gpus"][0]["xids"] = json!([45, 62, 79, 62, 48]);
        scenario["faults"] = json!([{"gpu": 0, "fail": 15}]);
    });
    server.wait_for_value("cuda_gpu_up", 0.0);
    let scrape = server.wait_for_value("DCGM_FI_DEV_XID_ERRORS{err_code=48}", 48.0);
    assert_eq!(dcgm_names(&scrape), ["DCGM_FI_DEV_XID_ERRORS"]);
}

#[test]
fn under_mig_sums_stay_right() {
    let slice = |gpu_instance, compute_instance, profile| {
        json!({
            "gpu_instance": gpu_instance, "compute_instance": compute_instance, "profile": profile,
            "sms": 16, "memory": {"total": 1 << 30, "used": 100 << 20},
        })
    };
    let slices = [slice(1, 0, "1c.3g.40gb"), slice(1, 1, "2c.3g.40gb"), slice(9, 0, "1g.10gb")];
    let board = json!({"mig": true, "slices": slices, "power": {"milliwatts": 300_000}});
    let scrape = Driver::new(json!({"gpus": [board]})).once(&["--compat=dcgm"]);
    assert_eq!(scrape.sum("DCGM_FI_DEV_POWER_USAGE"), 300.0);
    assert_eq!(scrape.sum("DCGM_FI_DEV_FB_USED"), 200.0);
    let instance = format!("{{GPU_I_ID=1,GPU_I_PROFILE=3g.40gb,UUID={}}}", uuid(0));
    assert_eq!(scrape.value(&format!("DCGM_FI_DEV_FB_FREE{instance}")), 924.0);
}

#[test]
fn nvlink_traffic_is_a_rate_over_all_links_and_both_ways() {
    let link = json!({"kib_per_second": 1_000_000});
    let driver = Driver::new(json!({"gpus": [{"nvlinks": [link, link]}]}));
    let server = driver.serve(&["--compat=dcgm,dcgm-4.9", "--poll.interval=1s"]);
    let scrape = server.wait_for("4096 MB/s", |scrape| {
        scrape
            .get("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL")
            .is_some_and(|mb| (mb - 4096.0).abs() < 99.0)
    });
    let bytes = scrape.value("DCGM_FI_DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND");
    assert_eq!((bytes / 1e6).round(), scrape.value("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL"));
}
