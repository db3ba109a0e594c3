//! The processes on one GPU, each with its owner.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::facts::{GpuProcesses, MAX_SERIES, ProcessUse};
use super::names::OwnerResolver;
use crate::model::{
    DISPLAY_SERVERS, MIN_PROCESS_BYTES, MPS_SERVER, Owner, Process, ProcessFacts, Seconds,
    add_known,
};

/// How long a new process is held back while procfs is read, so that it does not show first
/// with no owner.
const LOOKUP_TIMEOUT: Seconds = 2.0;

/// A service that the driver times at this percentage renders, and is an owner for a while.
const MIN_RENDERING_PERCENT: u32 = 5;
const RENDERING_HOLD: Seconds = 30.0;

#[derive(Default)]
pub struct ProcessTable {
    /// None while the driver gives no list.
    listed: Option<Vec<Process>>,
    /// The listed PIDs, and those that have left but may be in the next timing.
    pids: BTreeMap<u32, Entry>,
    /// Of the latest list.
    at: Seconds,
}

struct Entry {
    /// Until when it is held back; none once procfs has answered.
    awaited: Option<Seconds>,
    is_listed: bool,
    first_listed: Seconds,
    facts: Option<ProcessFacts>,
    owner: Owner,
    /// When the driver last timed it as busy.
    worked_at: Option<Seconds>,
}

impl Entry {
    fn name(&self) -> &str {
        self.facts.as_ref().map_or("", |facts| &facts.name)
    }
}

/// The processes of one owner.
#[derive(Clone, Copy, Default)]
pub struct ProcessGroup {
    pub bytes: Option<f64>,
    /// One of them is no client of MPS, whose work the driver may put down to the MPS server.
    pub can_have_utilization: bool,
    /// Procfs could not find them, or found a pod whose name is not known.
    pub lacks_name: bool,
}

impl ProcessTable {
    pub fn see_list(&mut self, at: Seconds, processes: Vec<Process>, awaits_facts: bool) {
        self.at = at;
        let listed: BTreeSet<u32> = processes.iter().map(|process| process.pid).collect();
        self.pids.retain(|pid, entry| {
            // A PID that left and has come back may be another process.
            let has_returned = !entry.is_listed && listed.contains(pid);
            entry.is_listed = listed.contains(pid);
            !has_returned
        });
        for pid in listed {
            self.pids.entry(pid).or_insert_with(|| Entry {
                awaited: awaits_facts.then_some(at + LOOKUP_TIMEOUT),
                is_listed: true,
                first_listed: at,
                facts: None,
                owner: Owner::default(),
                worked_at: None,
            });
        }
        self.listed = Some(processes);
    }

    pub fn lose_list(&mut self) {
        self.listed = None;
    }

    pub fn forget_departed(&mut self) {
        self.pids.retain(|_, entry| entry.is_listed);
    }

    pub fn see_facts(
        &mut self,
        found: &BTreeMap<u32, Option<ProcessFacts>>,
        names: &OwnerResolver,
    ) {
        for (pid, entry) in self.pids.iter_mut().filter(|(_, entry)| entry.is_listed) {
            let Some(facts) = found.get(pid) else { continue };
            entry.awaited = None;
            // A process that is ending leaves procfs before it leaves the driver's list.
            let Some(facts) = facts.as_ref().filter(|&it| Some(it) != entry.facts.as_ref()) else {
                continue;
            };
            // A new name is no new owner, whose pod may have left the API by now.
            let before = entry.facts.replace(facts.clone());
            if before.is_none_or(|old| (old.uid, &old.placement) != (facts.uid, &facts.placement)) {
                entry.owner = names.owner(facts);
            }
        }
    }

    pub fn rename(&mut self, names: &OwnerResolver) {
        for entry in self.pids.values_mut() {
            let Some(facts) = &entry.facts else { continue };
            let (owner, before) = (names.owner(facts), &entry.owner);
            // A process can outlive its pod's record, its container's place in that, or its job's
            // line in the mapping.
            let knows_less = (owner.pod.is_empty() && !before.pod.is_empty())
                || (owner.container.is_empty() && owner.pod == before.pod && !owner.pod.is_empty())
                || (before.pod_uid.is_empty()
                    && !before.slurm_job.is_empty()
                    && names.mapped_job(facts).is_none());
            if !knows_less {
                entry.owner = owner;
            }
        }
    }

    /// The listed processes that are not being held back.
    fn present(&self) -> impl Iterator<Item = (&Process, &Entry)> {
        let listed = self.listed.iter().flatten();
        let entries = listed.filter_map(|process| Some((process, self.pids.get(&process.pid)?)));
        entries.filter(|(_, entry)| entry.awaited.is_none_or(|until| self.at >= until))
    }

    pub fn see_utilization(&mut self, percents: &[(u32, u32)]) {
        // The MPS server is timed with the work of its clients, even of those that have just left.
        let is_alone = self.pids.len() == 1;
        for (pid, _) in percents.iter().filter(|it| (MIN_RENDERING_PERCENT..=100).contains(&it.1)) {
            if let Some(entry) = self.pids.get_mut(pid)
                && (is_alone || entry.name() != MPS_SERVER)
            {
                entry.worked_at = Some(self.at);
            }
        }
    }

    /// A display server or an MPS server sits on a GPU for others, and does not hold it.
    fn is_service(&self, process: &Process) -> bool {
        let Some(entry) = self.pids.get(&process.pid) else { return false };
        let name = entry.name();
        let is_working = entry.worked_at.is_some_and(|then| self.at - then < RENDERING_HOLD);
        if name == MPS_SERVER {
            // Its work is that of its clients, unless the driver does not list them.
            return !is_working || self.listed.iter().flatten().any(|it| it.mps);
        }
        let is_small = process.bytes.is_some_and(|bytes| (bytes as f64) < MIN_PROCESS_BYTES);
        is_small && !is_working && (process.graphics_only || DISPLAY_SERVERS.contains(&name))
    }

    pub fn lists_only_services(&self) -> bool {
        let listed = self.listed.as_deref().unwrap_or_default();
        !listed.is_empty() && listed.iter().all(|it| self.is_service(it))
    }

    /// Each process that holds the GPU, with its owner on its slice.
    fn owned(&self) -> impl Iterator<Item = (&Process, &Entry, Owner)> {
        self.present().filter(|(process, _)| !self.is_service(process)).map(|(process, entry)| {
            let mig_uuid = process.mig_uuid.clone().unwrap_or_default();
            (process, entry, Owner { mig_uuid, ..entry.owner.clone() })
        })
    }

    pub fn pids(&self) -> impl Iterator<Item = (u32, Owner)> {
        self.owned().map(|(process, _, owner)| (process.pid, owner))
    }

    pub fn by_owner(&self) -> BTreeMap<Owner, ProcessGroup> {
        let mut groups: BTreeMap<Owner, ProcessGroup> = BTreeMap::new();
        for (process, entry, owner) in self.owned() {
            let group = groups.entry(owner).or_default();
            add_known(&mut group.bytes, process.bytes.map(|bytes| bytes as f64));
            group.can_have_utilization |= !process.mps;
            let is_unnamed_pod =
                |it: &ProcessFacts| it.placement.pod_uid.is_some() && entry.owner.pod.is_empty();
            group.lacks_name |= entry.facts.as_ref().is_none_or(is_unnamed_pod);
        }
        groups
    }

    /// How long ago the driver first listed it.
    pub fn age_of(&self, pid: u32) -> Option<Seconds> {
        self.pids.get(&pid).map(|entry| self.at - entry.first_listed)
    }

    pub fn owner_of(&self, pid: u32) -> Option<&Owner> {
        self.pids.get(&pid).map(|entry| &entry.owner)
    }

    /// Whether any process but a service is listed on this slice, or with an empty UUID, on the whole GPU.
    pub fn lists_any_on(&self, mig_uuid: &str) -> bool {
        let mut listed = self.listed.iter().flatten();
        listed.any(|it| {
            it.mig_uuid.as_deref().unwrap_or_default() == mig_uuid && !self.is_service(it)
        })
    }

    /// The memory of all listed processes, if each one's is known.
    pub fn listed_bytes(&self) -> Option<f64> {
        self.listed.as_ref()?.iter().map(|process| process.bytes.map(|bytes| bytes as f64)).sum()
    }

    pub fn has_list(&self) -> bool {
        self.listed.is_some()
    }

    pub fn awaits_procfs(&self) -> bool {
        self.pids.values().any(|entry| entry.is_listed && entry.awaited.is_some())
    }

    pub fn has_identified(&self) -> bool {
        self.pids.values().any(|entry| entry.facts.is_some())
    }

    pub fn has_unidentified(&self) -> bool {
        self.present().any(|(_, entry)| entry.facts.is_none())
    }

    /// Past the limit on series, the owners that `has_account` keep theirs, and the rest share one.
    pub fn snapshot(
        &self,
        aliases: &BTreeMap<Owner, Owner>,
        has_account: impl Fn(&Owner) -> bool,
    ) -> Option<GpuProcesses> {
        self.listed.as_ref()?;
        let groups = self.by_owner();
        let is_over_limit = groups.len() > MAX_SERIES;
        let (mut memory, mut owners_omitted) = (BTreeMap::new(), 0);
        for (owner, group) in groups {
            let mut owner = aliases.get(&owner).cloned().unwrap_or(owner);
            if is_over_limit && !has_account(&owner) {
                owners_omitted += usize::from(std::mem::take(&mut owner) != Owner::default());
            }
            add_known(memory.entry(owner).or_default(), group.bytes);
        }

        let mut by_pid: BTreeMap<u32, (Option<f64>, &Entry)> = BTreeMap::new();
        for (process, entry) in self.present() {
            let (bytes, _) = by_pid.entry(process.pid).or_insert((None, entry));
            add_known(bytes, process.bytes.map(|bytes| bytes as f64));
        }
        let mut processes: Vec<_> = by_pid.iter().collect();
        processes.sort_by_key(|(_, (bytes, _))| Reverse(bytes.map(|bytes| bytes as u64)));
        let process = |(&pid, &(bytes, entry)): (&u32, &(Option<f64>, &Entry))| ProcessUse {
            pid,
            name: entry.facts.as_ref().map(|facts| facts.name.clone()),
            owner: entry.owner.clone(),
            bytes,
        };
        Some(GpuProcesses {
            memory,
            owners_omitted,
            largest: processes.into_iter().take(MAX_SERIES).map(process).collect(),
            count: by_pid.len(),
            unidentified: by_pid.values().filter(|(_, entry)| entry.facts.is_none()).count(),
        })
    }
}
