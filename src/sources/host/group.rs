//! One group of processes from look to look: what their totals gained makes a `HostUsage`.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::path::Path;

use super::cgroup::{Cgroup, CgroupTotals, rounded};
use super::process_table::MAX_ANCESTORS;
use super::procfs::{self, Stat};
use super::threads::{ThreadReading, Threads};
use crate::model::{CgroupUsage, HostUsage, ProcessSet, Seconds};

/// A running job can be given another quota, cgroup or set of CPUs.
const REFRESH: Seconds = 10.0;
/// Two of the kernel's ticks in a second. Any process can be charged one for waking up.
const WORKING: f64 = 0.015;
/// Threads that ran for less than this many cores cannot speak for those that were not read.
const MIN_SAMPLED_CPU: f64 = 0.05;

/// What all groups share at one look.
pub struct Machine<'a> {
    pub procfs: &'a Path,
    pub cgroupfs: &'a Path,
    pub now: Seconds,
    pub uptime: Option<Seconds>,
    /// For each CPU, the share of the time since the previous look in which it was idle.
    pub idle_shares: BTreeMap<u32, f64>,
    pub threads_per_group: usize,
}

#[derive(Default)]
pub struct Group {
    last_look: Option<Seconds>,
    processes: BTreeMap<u32, Stat>,
    threads: Threads,
    cgroup: Option<(Cgroup, CgroupTotals)>,
    next_cgroup_search: Seconds,
    cpus: BTreeSet<u32>,
    next_cpus_read: Seconds,
}

/// One process, with its totals at the start of the span where those are known.
struct Member {
    pid: u32,
    now: Stat,
    before: Option<Stat>,
    /// It began within the span.
    is_new: bool,
}

impl Member {
    fn gain(&self, total: impl Fn(&Stat) -> f64) -> f64 {
        self.before.map_or(0.0, |before| (total(&self.now) - total(&before)).max(0.0))
    }
}

impl Group {
    pub fn processes(&self) -> usize {
        self.processes.len()
    }

    /// The first look only notes the totals. `own` are those of `pids` that are on a GPU.
    pub fn look(&mut self, machine: &Machine<'_>, pids: &[u32], own: &[u32]) -> Option<HostUsage> {
        let last_look = self.last_look.replace(machine.now);
        let (members, gone) = self.read_processes(machine, pids, last_look);
        let threads = self.threads.read(machine.procfs, machine.threads_per_group, machine.now);
        let cgroup = self.read_cgroup(machine, *own.first()?, last_look);
        let span = machine.now - last_look?;

        let is_sampled = self.threads.count() > machine.threads_per_group;
        let worker_cpu = worker_cpu(&members, &gone, own);
        let (own, helpers): (Vec<_>, Vec<_>) = members.iter().partition(|it| own.contains(&it.pid));
        if own.iter().all(|member| member.before.is_none()) {
            return None;
        }
        if machine.now >= self.next_cpus_read {
            self.next_cpus_read = machine.now + REFRESH;
            self.cpus = allowed_cpus(machine, &own, &helpers);
        }
        let cpus = &self.cpus;
        let idle_shares = cpus.iter().filter_map(|cpu| machine.idle_shares.get(cpu));
        let major_faults: f64 = members.iter().map(|it| it.gain(|it| it.major_faults as f64)).sum();
        let own_cpu = own.iter().map(|member| member.gain(|it| it.cpu)).collect();
        Some(HostUsage {
            own: process_set(&own, own_cpu, &threads, span, is_sampled),
            helpers: process_set(&helpers, worker_cpu, &threads, span, is_sampled),
            is_sampled,
            cpus: Some(cpus.len() as u32).filter(|&count| count > 0),
            idle_cpus: idle_shares.copied().reduce(|sum, share| sum + share).map(rounded),
            major_faults: rounded(major_faults / span),
            cgroup,
        })
    }

    /// Also gives the last totals of those that have gone.
    fn read_processes(
        &mut self,
        machine: &Machine<'_>,
        pids: &[u32],
        last_look: Option<Seconds>,
    ) -> (Vec<Member>, BTreeMap<u32, Stat>) {
        let span_start = machine.uptime.zip(last_look).map(|(up, last)| up - (machine.now - last));
        let mut gone = std::mem::take(&mut self.processes);
        let mut members = Vec::new();
        for &pid in pids {
            let Some(now) = procfs::stat(&machine.procfs.join(pid.to_string())) else { continue };
            let is_new = span_start.is_some_and(|start| now.started >= start);
            let known = gone.remove(&pid).filter(|before| before.started == now.started);
            let before = known.or(is_new.then(Stat::default));
            self.threads.update(machine.procfs, pid, now.threads, before.and(last_look));
            self.processes.insert(pid, now);
            members.push(Member { pid, now, before, is_new: is_new && known.is_none() });
        }
        self.threads.retain_processes(|pid| self.processes.contains_key(&pid));
        (members, gone)
    }

    fn read_cgroup(
        &mut self,
        machine: &Machine<'_>,
        pid: u32,
        last_look: Option<Seconds>,
    ) -> Option<CgroupUsage> {
        let usage = self.cgroup.as_mut().zip(last_look).map(|((cgroup, totals), last)| {
            let before = std::mem::replace(totals, cgroup.totals());
            cgroup.usage(&before, totals, machine.now - last)
        });
        if machine.now >= self.next_cgroup_search {
            self.next_cgroup_search = machine.now + REFRESH;
            let of = |process: &str| {
                procfs::read(&machine.procfs.join(process).join("cgroup")).unwrap_or_default()
            };
            let found = Cgroup::find(machine.cgroupfs, &of(&pid.to_string()), &of("self"));
            self.cgroup = found.map(|cgroup| {
                let totals = cgroup.totals();
                (cgroup, totals)
            });
        }
        usage
    }
}

/// Each worker's CPU time within the span. A process that begins or ends in it works for the helper
/// that started it, as a decoder that is run for each file does. The children that the GPU's own
/// processes have waited for count together, as one more worker.
fn worker_cpu(members: &[Member], gone: &BTreeMap<u32, Stat>, own: &[u32]) -> Vec<Seconds> {
    let by_pid = BTreeMap::from_iter(members.iter().map(|member| (member.pid, member)));
    let parent_if_brief = |pid: &u32| match by_pid.get(pid) {
        Some(member) => member.is_new.then_some(member.now.parent),
        None => gone.get(pid).map(|stat| stat.parent),
    };
    let lasting = |pid| successors(Some(pid), parent_if_brief).take(MAX_ANCESTORS).last();
    let is_helper = |pid: &u32| by_pid.contains_key(pid) && !own.contains(pid);
    let worker = |pid: u32| lasting(pid).filter(is_helper).or(Some(pid).filter(is_helper));

    let mut seconds: BTreeMap<Option<u32>, Seconds> = BTreeMap::new();
    for member in members {
        let cpu = if is_helper(&member.pid) { member.gain(|it| it.cpu) } else { 0.0 };
        *seconds.entry(worker(member.pid)).or_default() += cpu + member.gain(|it| it.children_cpu);
    }
    // A parent is credited with a child's whole life, of which earlier spans have had a part.
    for (&pid, stat) in gone {
        *seconds.entry(worker(pid)).or_default() -= stat.cpu + stat.children_cpu;
    }
    seconds.into_values().map(|seconds| seconds.max(0.0)).collect()
}

/// Those of the GPU's own processes and of the busiest helper, since either may be bound apart.
fn allowed_cpus(machine: &Machine<'_>, own: &[&Member], helpers: &[&Member]) -> BTreeSet<u32> {
    let cpu = |member: &Member| member.gain(|it| it.cpu);
    let working = helpers.iter().filter(|helper| cpu(helper) > 0.0);
    let busiest = working.max_by(|a, b| cpu(a).total_cmp(&cpu(b)));
    let allowed = |it: &&Member| procfs::allowed_cpus(&machine.procfs.join(it.pid.to_string()));
    let mut cpus: BTreeSet<u32> = own.iter().chain(busiest).filter_map(allowed).flatten().collect();
    // The list can have CPUs that are offline.
    cpus.retain(|cpu| machine.idle_shares.is_empty() || machine.idle_shares.contains_key(cpu));
    cpus
}

fn process_set(
    members: &[&Member],
    cpu_seconds: Vec<Seconds>,
    threads: &[ThreadReading],
    span: Seconds,
    is_sampled: bool,
) -> ProcessSet {
    let pids: BTreeSet<u32> = members.iter().map(|member| member.pid).collect();
    let threads: Vec<_> = threads.iter().filter(|thread| pids.contains(&thread.pid)).collect();
    let cores = cpu_seconds.iter().map(|seconds| seconds / span);
    let cpu = cores.clone().fold(0.0, |sum, cores| sum + cores);
    let mut working: Vec<f64> = cores.filter(|&cores| cores >= WORKING).map(rounded).collect();
    working.sort_by(|a, b| b.total_cmp(a));

    let rates = threads.iter().filter_map(|thread| thread.rates).map(|it| (it.cpu, it.wait));
    let read = rates.reduce(|sum, rates| (sum.0 + rates.0, sum.1 + rates.1));
    // Threads that were not read are taken to wait as long, for their CPU time, as those that were.
    let wait = read.map(|(read_cpu, wait)| {
        if is_sampled && read_cpu >= MIN_SAMPLED_CPU { wait * cpu / read_cpu } else { wait }
    });
    let blocked = members.iter().filter(|member| member.now.is_blocked).count()
        + threads.iter().filter(|thread| thread.is_blocked).count();
    ProcessSet {
        processes: members.len() as u32,
        threads: members.iter().fold(0, |sum, member| sum.saturating_add(member.now.threads)),
        cpu: rounded(cpu),
        wait: wait.map(rounded),
        blocked: blocked as u32,
        working,
    }
}
