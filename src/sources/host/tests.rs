//! The host source on a procfs and cgroups made of plain files, with a clock that the test sets.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::losing::{LosingGpus, Wanted};
use super::reader::Reader;
use crate::model::{CpuQuota, Frame, HostSample, HostUsage, HostView, MemoryLimit};

const BOOTED_FOR: u64 = 1000;

struct Host {
    folder: TempDir,
    reader: Reader,
    /// In whole seconds.
    now: u64,
}

/// Its rates are in percent of a core, for each thread, and have held since the test began.
#[derive(Clone, Default)]
struct Process {
    pid: u32,
    parent: u32,
    cgroup: String,
    /// CPU, wait and state.
    threads: Vec<(u64, u64, char)>,
    children_cpu: u64,
    /// The look after which it began, if it is younger than the test.
    born: Option<u64>,
}

fn process(pid: u32, parent: u32, cgroup: &str, cpu: u64) -> Process {
    let (cgroup, threads) = (cgroup.to_owned(), vec![(cpu, 0, 'S')]);
    Process { pid, parent, cgroup, threads, ..Process::default() }
}

impl Host {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let reader = Reader::new(folder.path().join("proc"), folder.path().join("cgroup"));
        Self { folder, reader, now: 0 }
    }

    fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// A second passes, in which CPU 0 is busy and CPUs 1 to 3 are idle.
    fn look(&mut self, processes: &[Process], on_gpu: &[u32]) -> Vec<HostSample> {
        self.now += 1;
        let now = self.now;
        self.write("proc/uptime", format!("{}.00 0.00\n", BOOTED_FOR + now));
        let cpu = |cpu: u64| format!("cpu{cpu} 0 0 0 {} 0 0\n", cpu.min(1) * now * 100);
        self.write(
            "proc/stat",
            format!("cpu  0 0 0 7 7 0\n{}", String::from_iter((0..4).map(cpu))),
        );
        for Process { pid, parent, cgroup, threads, children_cpu, born } in processes {
            let started = born.map_or(5, |born| (BOOTED_FOR + born) * 100);
            let now = now - born.unwrap_or(0);
            let stat = |state: char, cpu: u64| {
                let (cpu, children, count) = (cpu * now, children_cpu * now, threads.len());
                let faults = format!("0 0 {} 0", 3 * now);
                format!(
                    "1 (a) R b) {state} {parent} 0 0 0 0 0 {faults} {cpu} 0 {children} 0 20 0 {count} 0 {started} 0"
                )
            };
            let cpu = threads.iter().map(|thread| thread.0).sum();
            self.write(&format!("proc/{pid}/stat"), stat(threads[0].2, cpu));
            self.write(&format!("proc/{pid}/cgroup"), cgroup);
            self.write(&format!("proc/{pid}/status"), "Cpus_allowed_list:\t0-1,3,8-63\n");
            for (id, &(cpu, wait, state)) in (*pid..).zip(threads) {
                let [cpu_ns, wait_ns] = [cpu, wait].map(|rate| rate * now * 10_000_000);
                self.write(
                    &format!("proc/{pid}/task/{id}/schedstat"),
                    format!("{cpu_ns} {wait_ns} 1"),
                );
                self.write(&format!("proc/{pid}/task/{id}/stat"), stat(state, cpu));
            }
        }
        let losing = BTreeSet::from_iter(on_gpu.iter().copied());
        let visible =
            processes.iter().map(|it| it.pid).filter(|pid| losing.contains(pid)).collect();
        self.reader.look(&Wanted { visible, losing, is_fresh: false }, || now as f64)
    }

    fn usage(&mut self, processes: &[Process], on_gpu: &[u32]) -> HostUsage {
        match &self.look(processes, on_gpu)[..] {
            [HostSample { pids, seconds: 1.0, view: HostView::Seen(usage) }] if pids == on_gpu => {
                (**usage).clone()
            }
            samples => panic!("{samples:?}"),
        }
    }
}

#[test]
fn a_plain_process_has_its_descendants_and_no_stranger() {
    let session = "0::/user.slice/session-1.scope\n";
    let main = Process { threads: vec![(10, 5, 'S'), (20, 0, 'D')], ..process(100, 1, session, 0) };
    let stranger = process(400, 1, session, 100);
    let all = [main, process(200, 100, session, 99), process(300, 200, session, 40), stranger];
    let mut host = Host::new();
    host.write("cgroup/cgroup.controllers", "");
    host.write("cgroup/user.slice/session-1.scope/io.pressure", "some avg10=0 total=0\n");
    assert_eq!(host.look(&all, &[100]), []);

    let usage = host.usage(&all, &[100]);
    let HostUsage { own, helpers, .. } = &usage;
    assert_eq!((own.threads, own.cpu, own.wait, own.blocked), (2, 0.3, Some(0.05), 1));
    assert_eq!((helpers.processes, &helpers.working[..], helpers.full()), (2, &[0.99, 0.4][..], 1));
    assert_eq!((usage.cpus, usage.idle_cpus, usage.major_faults), (Some(3), Some(2.0), 9.0));
    // The session's pressure is the stranger's too.
    assert_eq!(usage.cgroup.unwrap().io_pressure, None);
}

#[test]
fn a_slurm_job_under_v1_has_all_its_steps_and_its_limits() {
    let step = |job: u32, step: u32| {
        let path = format!("/slurm/uid_1/job_{job}/step_{step}");
        format!("4:memory:{path}\n2:cpu,cpuacct:{path}\n0::/\n")
    };
    let all = [(100, 7, 0), (200, 7, 0), (300, 7, 1), (400, 8, 0)]
        .map(|(pid, job, number)| process(pid, 1, &step(job, number), 50));
    let mut host = Host::new();
    let (cpu, memory) = ("cgroup/cpu/slurm/uid_1/job_7", "cgroup/memory/slurm/uid_1/job_7");
    for (folder, quota) in [("", "150000\n"), ("/step_0", "-1\n")] {
        host.write(&format!("{cpu}{folder}/cpu.cfs_quota_us"), quota);
        host.write(&format!("{cpu}{folder}/cpu.cfs_period_us"), "100000\n");
    }
    host.write(&format!("{memory}/step_0/memory.limit_in_bytes"), "9223372036854771712\n");
    host.write(&format!("{memory}/memory.limit_in_bytes"), "4096\n");
    host.write(&format!("{memory}/memory.usage_in_bytes"), "1024\n");
    host.write(&format!("{cpu}/cpu.stat"), "nr_periods 10\nnr_throttled 10\n");
    host.look(&all, &[100, 200]);
    host.write(&format!("{cpu}/cpu.stat"), "nr_periods 20\nnr_throttled 19\n");

    let usage = host.usage(&all, &[100, 200]);
    assert_eq!((usage.own.processes, usage.helpers.processes), (2, 1));
    assert_eq!(usage.quota(), Some(CpuQuota { cores: 1.5, throttled: 0.9 }));
    let memory = usage.cgroup.unwrap().memory;
    assert_eq!(memory, Some(MemoryLimit { limit_bytes: 4096, used_bytes: 1024 }));
}

#[test]
fn a_pod_under_v2_is_found_from_the_host_and_from_another_pod() {
    let (pod, container) = (format!("pod{}", "a".repeat(32)), "c".repeat(64));
    for seen_as in ["/kubepods/burstable", "/../..", "/../../../burstable"] {
        let all = [process(100, 1, &format!("0::{seen_as}/{pod}/{container}\n"), 50)];
        let mut host = Host::new();
        let pod = format!("cgroup/kubepods/burstable/{pod}");
        let count = |host: &Host, n: u32| {
            host.write(
                &format!("{pod}/cpu.stat"),
                format!("nr_periods {}\nnr_throttled {n}\n", 2 * n),
            );
            let pressure = format!("some avg10=0.00 total={}\nfull total=0\n", n * 50_000);
            host.write(&format!("{pod}/{container}/io.pressure"), pressure);
        };
        host.write("cgroup/cgroup.controllers", "cpu io memory\n");
        host.write(&format!("{pod}/cpu.max"), "200000 100000\n");
        host.write(&format!("{pod}/{container}/cpu.max"), "max 100000\n");
        count(&host, 0);
        host.look(&all, &[100]);
        count(&host, 5);

        let cgroup = host.usage(&all, &[100]).cgroup.unwrap();
        assert_eq!(cgroup.quota, Some(CpuQuota { cores: 2.0, throttled: 0.5 }), "{seen_as}");
        assert_eq!((cgroup.io_pressure, cgroup.memory_pressure), (Some(0.25), None));
    }
}

#[test]
fn what_cannot_be_seen_is_said_to_be_so() {
    let all = [process(100, 1, &format!("0::/../{}\n", "c".repeat(64)), 50)];
    let mut host = Host::new();
    host.write("cgroup/cgroup.controllers", "");
    host.look(&all, &[100, 555]);
    let [seen, hidden] = &host.look(&all, &[100, 555])[..] else { panic!() };
    assert!(matches!(&seen.view, HostView::Seen(usage) if usage.cgroup.is_none()));
    assert_eq!(*hidden, HostSample { pids: vec![555], seconds: 1.0, view: HostView::Hidden });
}

#[test]
fn helpers_that_live_for_less_than_a_span_still_count() {
    let all = [Process { children_cpu: 90, ..process(100, 1, "", 5) }];
    let mut host = Host::new();
    host.look(&all, &[100]);
    assert_eq!(host.usage(&all, &[100]).helpers.working, [0.9]);
}

#[test]
fn the_programs_that_a_worker_starts_for_each_file_are_part_of_it() {
    // Each program takes 0.3 s of CPU before a look sees it, and 0.2 s more before it ends.
    let job = |look: u32| {
        let worker = |pid| Process { children_cpu: 50, ..process(pid, 100, "", 50) };
        let program = |parent| Process {
            born: Some(look.into()),
            ..process(1000 + 10 * parent + look, parent, "", 30)
        };
        [process(100, 1, "", 5), worker(101), worker(102), program(101), program(102)]
    };
    let mut host = Host::new();
    host.look(&job(0), &[100]);
    for ended in &job(0)[3..] {
        fs::remove_dir_all(host.folder.path().join(format!("proc/{}", ended.pid))).unwrap();
    }
    let helpers = host.usage(&job(1), &[100]).helpers;
    assert_eq!((helpers.cpu, helpers.working), (2.0, vec![1.0, 1.0]));
}

#[test]
fn new_workers_and_those_of_a_fork_server_each_count() {
    let new = |pid| Process { born: Some(1), ..process(pid, 100, "", 80) };
    let all = [
        process(100, 1, "", 5),
        process(101, 100, "", 0),
        process(102, 101, "", 90),
        process(103, 101, "", 90),
        new(104),
        new(105),
    ];
    let mut host = Host::new();
    host.look(&all[..4], &[100]);
    assert_eq!(host.usage(&all, &[100]).helpers.working, [0.9, 0.9, 0.8, 0.8]);
}

#[test]
fn a_thread_that_does_not_run_is_blocked_for_as_long_as_its_state_says() {
    let job =
        |state| [Process { threads: vec![(5, 0, 'S'), (0, 0, state)], ..process(100, 1, "", 0) }];
    let mut host = Host::new();
    host.look(&job('D'), &[100]);
    let blocked = ['D', 'D', 'S'].map(|state| host.usage(&job(state), &[100]).own.blocked);
    assert_eq!(blocked, [1, 1, 0]);
}

#[test]
fn past_the_limit_on_threads_the_wait_is_estimated_from_those_that_run() {
    let mut threads = vec![(0, 0, 'S'); 300];
    threads[200..].fill((10, 30, 'R'));
    let all = [Process { threads, ..process(100, 1, "", 0) }];
    let mut host = Host::new();
    (0..5).for_each(|_| drop(host.look(&all, &[100])));
    let usage = host.usage(&all, &[100]);
    assert!(usage.is_sampled);
    assert_eq!((usage.own.threads, usage.own.cpu, usage.own.wait), (300, 10.0, Some(30.0)));
}

fn poll(at: u32, readings: Value, processes: Value, buffer: &[f64]) -> Frame {
    let buffer = Vec::from_iter(buffer.iter().map(|ratio| json!({"seconds": 0.5, "ratio": ratio})));
    let reports = json!([{"name": "any", "outcome": "works", "readings": readings}]);
    let poll = json!({
        "index": 0, "complete": true, "reports": reports, "utilization": buffer,
        "processes": [{"listed": processes}],
    });
    serde_json::from_value(json!({"at": at, "event": {"poll": poll}})).unwrap()
}

#[test]
fn it_looks_only_while_a_held_gpu_is_losing_time() {
    let mut gpus = LosingGpus::default();
    let mut looks = |at, spot: f64, buffer: &[f64], is_held: bool| {
        let processes = if is_held { json!([{"pid": 7}]) } else { json!([]) };
        gpus.see(&poll(at, json!([["utilization", spot, ["gpu"]]]), processes, buffer), Some(1))
    };
    assert!(!looks(0, 0.0, &[], false));
    assert!(!looks(10, 0.99, &[], true));
    // The buffer decides over the spot check, as far back as the previous poll.
    assert!(!looks(11, 0.0, &[0.0, 1.0, 0.9], true));
    assert!(looks(12, 1.0, &[0.2, 1.0], true));
    assert!(looks(17, 1.0, &[], true));
    assert!(!looks(18, 1.0, &[], true));
}

#[test]
fn only_the_mig_slices_that_lose_time_are_looked_at() {
    let readings = json!([
        ["mig_slice", 1, ["MIG-a", "1", "0", "1g"]],
        ["mig_slice", 1, ["MIG-b", "2", "0", "1g"]],
        ["mig_graphics_active", 1.0, ["1"]],
        ["mig_graphics_active", 0.2, ["2"]],
        ["mig_sm_active", 0.5, ["1"]],
        ["mig_sm_active", 0.1, ["2"]],
    ]);
    let processes = json!([{"pid": 7, "mig_uuid": "MIG-a"}, {"pid": 8, "mig_uuid": "MIG-b"}]);
    let mut gpus = LosingGpus::default();
    assert!(gpus.see(&poll(0, readings, processes, &[]), Some(1)));
    assert_eq!(gpus.losing_pids(), BTreeSet::from([8]));
}
