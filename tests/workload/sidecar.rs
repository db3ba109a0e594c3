//! `--gpu.pod`: a sidecar reports its own pod's GPUs, or says why it cannot.

use std::process::Command;

use support::{Driver, Finished, Scrape, Server, json, uuid};

use crate::GIB;
use crate::kubelet::{Behaviour, Kubelet, claim, plugin, pod};
use crate::procfs::{Procfs, pod_cgroup};

const BY_PROCESSES: &str = "--gpu.pod=processes";

fn eight_gpus() -> Driver {
    Driver::new(json!({"gpus": [{}, {}, {}, {}, {}, {}, {}, {}]}))
}

fn start_process(driver: &Driver, gpu: usize, pid: u32) {
    let process = json!([{"pid": pid, "memory": GIB}]);
    driver.change(|scenario| scenario["gpus"][gpu]["processes"] = process);
}

#[track_caller]
fn assert_only(scrape: &Scrape, gpu: usize) {
    scrape.assert_values(&[("cuda_gpus", 1.0), ("cuda_pod_selection_success", 1.0)]);
    scrape.assert_absent(&["cuda_pod_selection_failure_info"]);
    assert!(scrape.series.iter().all(|series| ["", &uuid(gpu)].contains(&series.label("uuid"))));
}

#[track_caller]
fn assert_none(scrape: &Scrape, reason: &str) {
    scrape.assert_values(&[
        ("cuda_gpus", 0.0),
        ("cuda_pod_selection_success", 0.0),
        (&format!("cuda_pod_selection_failure_info{{reason={reason}}}"), 1.0),
    ]);
    assert!(scrape.series.iter().all(|series| series.label("uuid").is_empty()));
}

#[test]
fn of_eight_gpus_the_one_that_the_pod_has_used_is_reported() {
    let (driver, procfs) = (eight_gpus(), Procfs::new());
    let server = driver.serve(&[BY_PROCESSES, &procfs.flag()]);
    server.wait_for_log("no process in this pod has used a GPU yet");
    assert_none(&server.scrape(), "no_process");

    // A neighbour's, as a driver that gives the host's PIDs lists it.
    procfs.add_unrelated(9, "sh", &pod_cgroup(1));
    start_process(&driver, 2, 9);
    let reason = "cuda_pod_selection_failure_info{reason=foreign_pids}";
    assert_none(&server.wait_for_value(reason, 1.0), "foreign_pids");

    procfs.add(10, "python", 0, &pod_cgroup(1));
    start_process(&driver, 5, 10);
    let scrape = server.wait_for_value("cuda_gpus", 1.0);
    assert_only(&scrape, 5);
    assert!(!scrape.text.contains("cuda_process"));

    driver.change(|scenario| scenario["gpus"][5]["processes"] = json!([]));
    assert_only(&server.after_polls(5, 5), 5);
}

#[test]
fn one_off_commands_wait_for_the_answer_and_the_pod_names_its_own_work() {
    let (driver, procfs) = (eight_gpus(), Procfs::new());
    procfs.add(10, "python", 0, "0::/\n");
    start_process(&driver, 3, 10);
    let mut command = driver.command();
    command.args(["--once", BY_PROCESSES, "--collector.workload", &procfs.flag()]);
    let run = Finished::run(command.env("POD_NAMESPACE", "ml").env("POD_NAME", "trainer"));
    assert_eq!(run.stderr, "");
    let scrape = Scrape::parse(&run.success());
    assert_only(&scrape, 3);
    assert!(
        scrape.has("cuda_workload_memory_used_bytes{workload_namespace=ml,workload_pod=trainer}")
    );

    let fastest = driver.run(&["devices", "--fastest", BY_PROCESSES, &procfs.flag()]);
    assert_eq!(fastest.success().trim(), uuid(3));
}

#[test]
fn a_sidecar_that_sees_no_gpu_says_so_everywhere() {
    let procfs = Procfs::new();
    for driver in [Driver::new(json!({"gpus": []})), eight_gpus().without_nvml().without_cuda()] {
        let run = driver.run(&["--once", BY_PROCESSES, &procfs.flag()]);
        assert!(run.stderr.contains("NVIDIA_VISIBLE_DEVICES=all"), "{}", run.stderr);
        assert_none(&Scrape::parse(&run.success()), "no_gpu_visible");
        let doctor = driver.run(&["doctor", BY_PROCESSES, &procfs.flag()]);
        assert!(doctor.stdout.contains("(no_gpu_visible): this container can see no GPU"));
        driver.run(&["devices", BY_PROCESSES, &procfs.flag()]).assert_fails(1, &["can see no GPU"]);
    }
}

#[test]
fn with_the_hosts_processes_in_view_no_gpu_is_taken_for_the_pods() {
    let driver = eight_gpus();
    start_process(&driver, 0, 10);
    let (shared_with_host, mounted_from_host) = (Procfs::of_the_host(), Procfs::new());
    mounted_from_host.write("self/status", "NSpid:\t4321\t7\n");
    for procfs in [shared_with_host, mounted_from_host] {
        procfs.add(10, "neighbour", 0, &pod_cgroup(2));
        assert_none(&driver.once(&[BY_PROCESSES, &procfs.flag()]), "host_pids");
    }
}

#[test]
fn a_namespace_that_is_not_shared_and_a_driver_with_no_list_are_named() {
    let (driver, alone) = (eight_gpus(), Procfs::new());
    alone.write("self/status", "NSpid:\t1\n");
    assert_none(&driver.once(&[BY_PROCESSES, &alone.flag()]), "pids_not_shared");

    driver.set_faults(json!([{"call": "nvmlDeviceGetComputeRunningProcesses", "fail": 4}]));
    assert_none(&driver.once(&[BY_PROCESSES, &Procfs::new().flag()]), "no_process_list");
}

#[test]
fn the_kubelet_method_names_what_it_lacks() {
    let driver = eight_gpus();
    let socket = format!("--kubelet.socket={}/none", driver.folder().display());
    driver.run(&["--gpu.pod=kubelet"]).assert_fails(2, &["--kubelet.socket"]);
    driver.run(&["--gpu.pod=kubelet", &socket]).assert_fails(2, &["POD_NAMESPACE", "POD_NAME"]);
    driver.run(&["--gpu.pod=cgroup"]).assert_fails(2, &["processes", "kubelet"]);
}

fn by_kubelet(driver: &Driver, kubelet: &Kubelet) -> Command {
    let mut command = driver.command();
    command.args(["--gpu.pod=kubelet", &kubelet.flag()]);
    command.env("POD_NAMESPACE", "ml").env("POD_NAME", "trainer");
    command
}

#[test]
fn the_kubelet_picks_the_pods_gpu_and_its_failure_does_not_take_it_away() {
    let driver = eight_gpus();
    let gpu = |index| plugin("nvidia.com/gpu", &[&uuid(index)]);
    let kubelet = Kubelet::new(&[
        pod("other", "trainer", &gpu(1)),
        pod("ml", "trainer", &gpu(6)),
        pod("ml", "neighbour", &gpu(6)),
    ]);
    let scrape = Finished::run(by_kubelet(&driver, &kubelet).arg("--once")).success();
    assert_only(&Scrape::parse(&scrape), 6);

    let flags = ["--collector.workload", "--poll.timeout=2s"];
    let server = Server::start(by_kubelet(&driver, &kubelet).args(flags));
    // There is one, so the neighbour on the same GPU is not named.
    server.wait_for_value("cuda_allocation_info", 1.0);
    kubelet.behave(Behaviour::Refuse);
    let scrape = server.wait_for("the allocation to expire", |scrape| {
        !scrape.has("cuda_allocation_info") && scrape.has("cuda_power_watts")
    });
    assert_only(&scrape, 6);
}

#[test]
fn what_the_kubelet_cannot_settle_is_named() {
    let (driver, kubelet) = (eight_gpus(), Kubelet::new(&[]));
    let once = || Finished::run(by_kubelet(&driver, &kubelet).arg("--once")).success();
    for (pods, reason) in [
        (pod("ml", "other", &plugin("nvidia.com/gpu", &[&uuid(0)])), "not_allocated"),
        (pod("ml", "trainer", &plugin("nvidia.com/gpu", &[&uuid(9)])), "unknown_device"),
        (pod("ml", "trainer", &claim("gpu.nvidia.com", "gpu-0")), "unknown_device"),
    ] {
        kubelet.behave(Behaviour::Answer(pods));
        assert_none(&Scrape::parse(&once()), reason);
    }
    kubelet.vanish();
    assert_none(&Scrape::parse(&once()), "kubelet_down");
}
