//! A run has one identity from its first sample to its last, and a service has none.

use std::collections::BTreeSet;

use support::{Driver, Finished, Scrape, Server, Value, json, uuid};

use crate::GIB;
use crate::api_server::{ApiServer, PODS, pod_object};
use crate::kubelet::{Behaviour, Kubelet, plugin, pod};
use crate::procfs::{Procfs, pod_cgroup, pod_uid};

const MIB: u64 = 1 << 20;

/// Each run's pod, container, user and id.
fn identities(scrape: &Scrape) -> BTreeSet<String> {
    let labels = ["workload_pod", "workload_container", "user", "workload_uid"];
    let all = scrape.all("cuda_workload_start_time_seconds");
    all.iter().map(|it| labels.map(|label| it.label(label)).join(" ")).collect()
}

fn run_process(driver: &Driver, pid: Option<u32>) {
    let processes = Vec::from_iter(pid.map(|pid| json!({"pid": pid, "memory": GIB})));
    let gpu = json!({"processes": processes, "utilization": pid.map_or(0, |_| 100)});
    driver.change(|scenario| scenario["gpus"][0] = gpu.clone());
}

fn report(server: &Server, query: &str) -> Value {
    serde_json::from_str(&server.get(&format!("/api/v1/report?{query}")).body).unwrap()
}

fn train_0() -> Vec<u8> {
    pod("ml", "train-0", &plugin("nvidia.com/gpu", &[&uuid(0)]))
}

#[test]
fn a_pod_is_one_owner_with_and_without_a_process_and_its_namesake_is_another() {
    let (driver, procfs) = (Driver::new(json!({"gpus": [{}]})), Procfs::of_the_host());
    procfs.add(1, "python", 1000, &pod_cgroup(1));
    let mut first = pod_object(1, "train-0");
    first["metadata"]["labels"] = json!({"example.com/team": "vision", "other": "secret"});
    first["metadata"]["ownerReferences"] =
        json!([{"kind": "StatefulSet", "name": "train", "controller": true}]);
    let (api, kubelet) = (ApiServer::new(vec![first.clone()]), Kubelet::new(&[train_0()]));
    let flags = ["--collector.workload", "--kubernetes.pod-labels=example.com/team, absent"];
    let server =
        Server::start(api.exporter(&driver).args(flags).arg(procfs.flag()).arg(kubelet.flag()));

    let info = "cuda_workload_info{controller_kind=StatefulSet,controller=train,\
                label_example_com_team=vision,label_absent=}";
    assert!(!server.wait_for_value(info, 1.0).text.contains("secret"));
    run_process(&driver, Some(1));
    server.wait_for("work", |it| it.sum("cuda_workload_busy_seconds_total") > 0.2);
    run_process(&driver, None);
    server.wait_for("its process to end", |it| !it.has("cuda_workload_memory_used_bytes"));
    let run = |number| format!("train-0 main  {}", pod_uid(number));
    assert_eq!(identities(&server.after_polls(0, 15)), [run(1)].into());

    api.send(PODS, "DELETED", first);
    api.send(PODS, "ADDED", pod_object(2, "train-0"));
    let idle = format!("cuda_workload_gpu_seconds_total{{mode=idle,workload_uid={}}}", pod_uid(2));
    let scrape = server.wait_for("the second pod", |it| it.get(&idle) > Some(0.3));
    assert_eq!(identities(&scrape), [run(1), run(2)].into());
    let (second, first) =
        (report(&server, "pod=ml/train-0"), report(&server, "pod=ml/train-0&since=0"));
    assert_eq!(second["gpus"][0]["bottleneck"], "idle");
    assert_eq!(second["other_runs"], json!([first["start"]]));
    assert_eq!(first["gpus"][0]["peak_memory_bytes"], GIB as f64);
    assert_eq!(report(&server, "controller=ml/train")["start"], first["start"]);
}

#[test]
fn without_the_api_a_break_in_its_allocation_ends_a_pods_run() {
    let (driver, kubelet) = (Driver::new(json!({"gpus": [{}]})), Kubelet::new(&[train_0()]));
    let server = driver.serve(&["--collector.workload", &kubelet.flag()]);
    server.wait_for("the first run", |it| identities(it).len() == 1);
    kubelet.behave(Behaviour::Answer(Vec::new()));
    server.wait_for("its end", |it| !it.has("cuda_allocation_info"));
    server.after_polls(0, 3);
    kubelet.behave(Behaviour::Answer(train_0()));
    server.wait_for("the second run", |it| identities(it).len() == 2);
}

#[test]
fn a_job_is_given_its_own_gpu_beside_a_display_server_but_not_beside_a_process() {
    let procfs = Procfs::of_the_host();
    procfs.add(1, "Xorg", 0, "0::/\n");
    let display = json!([{"pid": 1, "memory": 150 * MIB, "lists": ["graphics"]}]);
    let driver = Driver::new(json!({"gpus": [{"processes": display}]}));
    driver.write("slurm/0", "77 0\n");
    let mapping = format!("--slurm.mapping-dir={}/slurm", driver.folder().display());
    let pick = || {
        let flags = ["pick", &mapping, &procfs.flag()];
        Finished::run(driver.command().env("SLURM_JOB_ID", "77").args(flags))
    };
    assert_eq!(pick().success().trim(), uuid(0));
    driver.change(|it| it["gpus"][0]["processes"] = json!([{"pid": 2}]));
    pick().assert_fails(1, &["0 of 1 free"]);
}

#[test]
fn a_display_server_and_an_mps_server_hold_nothing_and_a_renderer_does() {
    let procfs = Procfs::of_the_host();
    for (pid, name) in (1..).zip(["Xorg", "gnome-shell", "nvidia-cuda-mps", "python", "glxgears"]) {
        procfs.add(pid, name, pid + 1_000_000, "0::/\n");
    }
    let services = json!([
        {"pid": 1, "memory": 150 * MIB, "lists": ["graphics"]},
        {"pid": 2, "memory": 90 * MIB, "lists": ["graphics", "compute"]},
        {"pid": 3, "memory": 30 * MIB},
    ]);
    let driver = Driver::new(json!({"gpus": [{"processes": services}]}));
    assert_eq!(driver.run(&["pick", &procfs.flag()]).success().trim(), uuid(0));

    let by_default = driver.serve(&[&procfs.flag(), "--state.dir=none"]);
    let seconds = |mode| format!("cuda_gpu_seconds_total{{mode={mode}}}");
    let scrape = by_default.wait_for("free time", |it| it.sum(&seconds("free")) > 0.3);
    assert_eq!(scrape.sum(&seconds("idle")), 0.0);
    let client = json!({"pid": 4, "memory": 20 * MIB, "lists": ["mps"]});
    driver.change(|it| it["gpus"][0]["processes"].as_array_mut().unwrap().push(client.clone()));
    by_default.wait_for("the client's idle time", |it| it.sum(&seconds("idle")) > 0.0);
    driver.change(|it| it["gpus"][0]["processes"] = services.clone());
    drop(by_default);

    let server = driver.serve(&["--collector.workload", &procfs.flag()]);
    let scrape =
        server.wait_for("free time", |it| it.sum("cuda_gpu_seconds_total{mode=free}") > 0.3);
    assert_eq!(identities(&scrape).len(), 0);
    let add = |process: Value| {
        driver
            .change(|it| it["gpus"][0]["processes"].as_array_mut().unwrap().push(process.clone()));
    };
    add(json!({"pid": 4, "memory": GIB}));
    let idle = "cuda_workload_gpu_seconds_total{mode=idle,user=1000004}";
    let scrape = server.wait_for("the job's idle time", |it| it.get(idle) > Some(1.0));
    assert_eq!(identities(&scrape).len(), 1);
    assert_eq!(report(&server, "pid=4")["gpus"][0]["shared_seconds"], 0.0);

    add(json!({"pid": 5, "memory": 5 * MIB, "lists": ["graphics"], "sm": 60}));
    server.wait_for_value("cuda_workload_memory_used_bytes{user=1000005}", (5 * MIB) as f64);
}
