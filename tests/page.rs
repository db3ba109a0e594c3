//! The status page, as the real binary serves it.

use support::{Driver, Server, Value, json, try_until, uuid};

struct Page {
    html: String,
    /// What a reader sees: the body without its tags, on one line.
    text: String,
}

impl Page {
    fn get(server: &Server) -> Self {
        let reply = server.get("/");
        assert_eq!(reply.status, 200);
        let body = reply.body.split_once("<body>").unwrap().1;
        let pieces = body.split('<').map(|piece| piece.split_once('>').map_or(piece, |cut| cut.1));
        let text = pieces.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        Self { html: reply.body, text }
    }

    /// The first page that says all of `phrases`.
    #[track_caller]
    fn saying(server: &Server, phrases: &[&str]) -> Self {
        let says_all = |page: &Self| phrases.iter().all(|phrase| page.text.contains(phrase));
        match try_until(|| Some(Self::get(server)).filter(says_all)) {
            Some(page) => page,
            None => panic!("not all of {phrases:#?} are in: {}", Self::get(server).text),
        }
    }

    #[track_caller]
    fn assert_omits(&self, phrases: &[&str]) {
        for phrase in phrases {
            assert!(!self.text.contains(phrase), "{phrase:?} is in: {}", self.text);
        }
    }
}

fn serve(gpus: Value) -> (Driver, Server) {
    let driver = Driver::new(json!({"gpus": gpus}));
    let server = driver.serve(&[]);
    server.ready();
    (driver, server)
}

#[test]
fn a_gpu_at_its_power_cap_is_healthy() {
    let (driver, server) = serve(json!([{"clocks": {"sm": 1965}}]));
    driver.change(|scenario| {
        scenario["gpus"][0] = json!({
            "clocks": {"sm": 1320}, "throttle": 4, "utilization": 100, "temperature": 67,
            "memory": {"used": 3u64 << 30}, "power": {"milliwatts": 705_000}, "gpm": {"sm": 96},
        });
    });
    let page = Page::saying(
        &server,
        &[
            "The GPU is healthy Driver 580.178.04",
            "NVIDIA H100 80GB HBM3 healthy GPU 0 · Hopper · compute capability 9.0",
            "132 SMs × 128 cores each = 16,896 CUDA cores",
            "1,320 MHz 67% of rated · held by power cap",
            "Rated 1,980 MHz Peak seen 1,965 MHz Ceiling 1,980 MHz",
            "Utilisation 100% SM activity 96%",
            "Memory 3.0 GiB of 79.6 GiB Power 705 W of 700 W Temperature 67 °C",
            &uuid(0),
        ],
    );
    page.assert_omits(&["replay"]);
    assert!(page.html.contains("width:66.7%") && !page.html.contains("width:100.7%"));
}

#[test]
fn it_refreshes_itself_and_needs_nothing_else() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    let server = driver.serve(&["--web.telemetry-path=/gpu/metrics"]);
    let html = Page::saying(&server, &["healthy"]).html;
    assert!(html.contains(r#"<meta http-equiv="refresh" content="5">"#));
    let links = html.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    assert_eq!(links.collect::<Vec<_>>(), ["data:,", "./gpu/metrics"]);
    for fetches in ["<script", "src=", "url(", "@import"] {
        assert!(!html.contains(fetches), "{fetches}");
    }
}

#[test]
fn what_a_gpu_does_not_report_is_left_out() {
    let (_driver, server) = serve(json!([{"model": "vgpu"}]));
    Page::saying(&server, &["The GPU is healthy", "6,912 CUDA cores", "Memory"]).assert_omits(&[
        "Power",
        "Temperature",
        "SM activity",
        "Ceiling",
        "NaN",
    ]);
}

#[test]
fn a_mig_board_shows_its_slices() {
    let slice = |id, profile, sms| json!({"gpu_instance": id, "profile": profile, "sms": sms});
    let slices = [slice(1, "1g.10gb", 14), slice(2, "3g.40gb", 42)];
    let (_driver, server) = serve(json!([{"model": "a100", "mig": true, "slices": slices}]));
    let total = "56 SMs × 64 cores each = 3,584 CUDA cores in slices";
    Page::saying(&server, &[total, "1g.10gb 1 14 896", "3g.40gb 2 42 2,688"]);
}

#[test]
fn a_mig_board_takes_its_utilisation_from_gpm() {
    let (_driver, server) = serve(json!([{"mig": true, "gpm": {"graphics": 40}}]));
    Page::saying(&server, &["Utilisation 40%"]);
}

#[test]
fn a_lost_gpu_keeps_its_name_and_loses_its_readings() {
    let (driver, server) = serve(json!([{}, {"model": "rtx4090"}]));
    Page::saying(&server, &["Both GPUs are healthy 33,280 CUDA cores", "Power 55 W"]);
    driver.set_faults(json!([{"call": "nvml", "gpu": 1, "fail": 15}]));
    let lost = ["1 of 2 GPUs needs attention", "RTX 4090 lost", "Look for Xid 79", "Power 124 W"];
    Page::saying(&server, &lost).assert_omits(&["55 W", "2,655 MHz"]);
    driver.set_faults(json!([]));
    Page::saying(&server, &["Both GPUs are healthy"]);
}

#[test]
fn each_fault_of_a_gpu_that_still_answers_is_named() {
    let cases = [
        (json!({"ecc": {"volatile": [0, 1]}}), "Uncorrectable memory errors"),
        (json!({"ecc": {"remap_pending": true}}), "Bad memory is waiting to be retired"),
        (json!({"ecc": {"remap_failed": true}}), "A bad memory row could not be replaced"),
        (json!({"recovery_action": 2}), "The driver asks for recovery: node_reboot"),
        (json!({"throttle": 8 | 64}), "Slowed down by heat"),
        (json!({"throttle": 8 | 128}), "Slowed down by the power brake"),
        (json!({"throttle": 8}), "Slowed down by the hardware"),
        (json!({"fabric": [3, 999]}), "Could not join the NVSwitch fabric"),
        (json!({"model": "vgpu", "vgpu_licensed": false}), "No vGPU licence"),
    ];
    let (_driver, server) = serve(cases.iter().map(|(gpu, _)| gpu.clone()).collect());
    let page = Page::saying(&server, &["9 of 9 GPUs need attention"]);
    for (card, (_, title)) in page.html.split("<article").skip(1).zip(cases) {
        assert!(card.contains(title) && card.matches("finding").count() == 1, "{title}: {card}");
    }
}

#[test]
fn a_programs_xid_is_noted_and_a_critical_one_needs_attention() {
    let (driver, server) = serve(json!([{}]));
    server.wait_for_value("cuda_xid_watch_up", 1.0);
    driver.change(|scenario| scenario["gpus"][0]["xids"] = json!([31, 31]));
    Page::saying(&server, &["The GPU is healthy", "XID 31 (2 times) A program faulted"]);
    driver.change(|scenario| scenario["gpus"][0]["xids"] = json!([31, 31, 79]));
    Page::saying(&server, &["The GPU needs attention", "XID 79 Drain the GPU"]);
}

#[test]
fn an_unknown_architecture_shows_no_product() {
    let (_driver, server) = serve(json!([{"capability": [99, 0]}]));
    Page::saying(&server, &["132 SMs 16,896 CUDA cores", "not in the table", "measure --row"]);
}

#[test]
fn without_a_driver_it_gives_the_cause_and_the_remedy() {
    let faults = json!([{"call": "nvmlInit", "fail": 9}, {"call": "cuInit", "fail": 100}]);
    let driver = Driver::new(json!({"faults": faults}));
    let server = driver.serve(&[]);
    server.ready();
    Page::saying(&server, &["The driver is not working", "NVML is down: not loaded", "modprobe"])
        .assert_omits(&["healthy", "CUDA is down"]);
}

#[test]
fn while_the_driver_starts_nothing_is_called_healthy() {
    let driver = Driver::new(json!({"gpus": [{}], "faults": [{"hang": true}]}));
    Page::saying(&driver.serve(&[]), &["Waiting for the driver"]).assert_omits(&["healthy"]);
}

#[test]
fn without_cuda_the_cores_come_from_nvml() {
    let driver = Driver::new(json!({"gpus": [{}]})).without_cuda();
    let phrases = ["The GPU is healthy", "CUDA is down", "16,896 CUDA cores"];
    Page::saying(&driver.serve(&[]), &phrases).assert_omits(&["SMs", "Rated"]);
}

#[test]
fn an_empty_page_says_why() {
    let driver = Driver::new(json!({"gpus": [{}]}));
    Page::saying(&driver.serve(&["--gpu=7"]), &["No GPU to show", "Check --gpu"]);
    let sidecar = driver.serve(&["--gpu.pod=processes"]);
    Page::saying(&sidecar, &["No GPU to show", "This pod's GPUs are not known"]);
}

#[test]
fn a_pause_is_not_a_fault() {
    let (driver, server) = serve(json!([{}]));
    driver.run(&["pause", &server.pid().to_string()]).success();
    let page = Page::saying(&server, &["Paused", "cuda-exporter resume", "HBM3 paused"]);
    page.assert_omits(&["attention", "healthy", "Power"]);
}

#[test]
fn a_replay_says_that_it_is_one() {
    let driver = Driver::new(json!({}));
    Page::saying(&driver.serve(&["--demo"]), &["This is a replay", "CUDA cores"]);
}

#[test]
fn driver_text_stays_text() {
    let hostile = "\u{F8}\"><script>alert(1)</script>&amp;\n\u{1B}";
    let slices = [json!({"gpu_instance": 1, "profile": "<img/x>", "sms": 14})];
    let gpus = json!([{"name": hostile}, {"uuid": "GPU-<i>", "mig": true, "slices": slices}]);
    let driver = Driver::new(json!({"driver_version": "<u>580", "gpus": gpus}));
    let shown = [
        "\u{FFFD}&quot;&gt;&lt;script&gt;alert(1)&lt;/script&gt;&amp;amp;\u{FFFD}\u{FFFD}",
        "GPU-&lt;i&gt;",
        "&lt;img/x&gt;",
        "Driver &lt;u&gt;580",
    ];
    let html = Page::saying(&driver.serve(&[]), &shown).html;
    for markup in ["<script", "<img", "<u>", "GPU-<", "\u{1B}"] {
        assert!(!html.contains(markup), "{markup}");
    }
}
