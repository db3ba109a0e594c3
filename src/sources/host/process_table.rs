//! The machine's processes, and the group to which each belongs.
//!
//! They come from procfs and not from `cgroup.procs`, which a pod may not have, and which gives
//! the PIDs of the reader's namespace in place of procfs's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::procfs;
use crate::model::{Placement, Seconds};

/// Where the machine has more processes than this, it is listed less often than once a second.
const LISTED_PER_SECOND: f64 = 1000.0;
/// PIDs are reused, so the parents that were read at different times can form a loop.
pub const MAX_ANCESTORS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GroupKey {
    /// A Slurm job or a container, or one within the other.
    Cgroup { slurm_job: Option<String>, container_id: Option<String> },
    /// A process on a GPU that is in neither, with its descendants.
    Tree(u32),
}

impl GroupKey {
    pub fn of_placement(Placement { slurm_job, container_id, .. }: Placement) -> Option<Self> {
        (slurm_job.is_some() || container_id.is_some())
            .then_some(Self::Cgroup { slurm_job, container_id })
    }
}

#[derive(Default)]
pub struct ProcessTable {
    entries: BTreeMap<u32, Entry>,
    on_gpus: BTreeSet<u32>,
    next_listing: Seconds,
}

struct Entry {
    inode: u64,
    parent: u32,
    cgroup: Option<GroupKey>,
}

impl ProcessTable {
    /// A process is read when it first appears, and again when it comes onto a GPU.
    pub fn update(&mut self, root: &Path, on_gpus: &BTreeSet<u32>, now: Seconds) {
        if now < self.next_listing && *on_gpus == self.on_gpus {
            return;
        }
        let listed = procfs::list(root);
        self.next_listing = now + listed.len() as f64 / LISTED_PER_SECOND;
        self.entries.retain(|pid, entry| {
            listed.get(pid) == Some(&entry.inode)
                && on_gpus.contains(pid) == self.on_gpus.contains(pid)
        });
        self.on_gpus.clone_from(on_gpus);
        for (pid, inode) in listed {
            if !self.entries.contains_key(&pid)
                && let Some(entry) = Entry::read(&root.join(pid.to_string()), inode)
            {
                self.entries.insert(pid, entry);
            }
        }
    }

    /// The members of each group that has one of `pids`.
    pub fn groups_of(&self, pids: &BTreeSet<u32>) -> BTreeMap<GroupKey, Vec<u32>> {
        let keys = pids.intersection(&self.on_gpus).filter_map(|&pid| self.key_on_gpu(pid));
        let mut groups: BTreeMap<_, _> = keys.map(|key| (key, Vec::new())).collect();
        for (&pid, entry) in &self.entries {
            let parent = |pid: &u32| Some(self.entries.get(pid)?.parent);
            let mut line = std::iter::successors(Some(pid), parent).take(MAX_ANCESTORS);
            let by_descent = line.find(|pid| self.on_gpus.contains(pid));
            let key = by_descent.and_then(|pid| self.key_on_gpu(pid));
            let key = key.as_ref().or(entry.cgroup.as_ref());
            if let Some(members) = key.and_then(|key| groups.get_mut(key)) {
                members.push(pid);
            }
        }
        groups
    }

    fn key_on_gpu(&self, pid: u32) -> Option<GroupKey> {
        Some(self.entries.get(&pid)?.cgroup.clone().unwrap_or(GroupKey::Tree(pid)))
    }
}

impl Entry {
    fn read(folder: &Path, inode: u64) -> Option<Self> {
        let parent = procfs::stat(folder)?.parent;
        let cgroups = procfs::read(&folder.join("cgroup")).unwrap_or_default();
        Some(Self { inode, parent, cgroup: GroupKey::of_placement(Placement::parse(&cgroups)) })
    }
}
