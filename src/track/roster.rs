//! Which GPU holds which of NVML's indexes, as GPUs fail, leave and return.

use std::collections::BTreeSet;

use super::history::History;
use super::{Notice, Settings};
use crate::gpu::{Identity, MOST_GPUS, Seconds, State};

#[derive(Default)]
pub struct Roster {
    pub gpus: Vec<History>,
    count: Option<u32>,
    ignored: BTreeSet<u32>,
}

impl Roster {
    pub fn holder(&mut self, index: u32) -> Option<&mut History> {
        self.gpus.iter_mut().find(|gpu| gpu.holds_index && gpu.index == index)
    }

    pub fn by_uuid(&mut self, uuid: &str) -> Option<&mut History> {
        self.gpus.iter_mut().find(|gpu| gpu.identity.uuid == uuid && !uuid.is_empty())
    }

    /// Every GPU that NVML counts has given its first full poll, or has failed to.
    pub fn is_settled(&self) -> bool {
        self.count.is_some() && self.gpus.iter().all(|gpu| gpu.settled || !gpu.holds_index)
    }

    /// Each of the `count` indexes must be heard from by `deadline`.
    pub fn expect(
        &mut self,
        count: u32,
        deadline: Seconds,
        settings: &Settings,
        notices: &mut Vec<Notice>,
    ) {
        let count = count.min(MOST_GPUS);
        self.count = Some(count);
        self.release(|gpu| gpu.index >= count, notices);
        for index in 0..count {
            if !self.ignored.contains(&index)
                && let Some(gpu) = self.fill(index, settings)
                && !matches!(gpu.state, Some(State::Lost | State::Stalled))
            {
                gpu.deadline.get_or_insert(deadline);
            }
        }
    }

    /// The holder of an index, or else the GPU that last held it, or else a nameless one.
    pub fn fill(&mut self, index: u32, settings: &Settings) -> Option<&mut History> {
        if index >= self.count? {
            return None;
        }
        if self.holder(index).is_none() {
            match self.gpus.iter_mut().find(|gpu| gpu.index == index) {
                Some(former) => former.holds_index = true,
                None => self.gpus.push(History::new(index, settings)),
            }
        }
        self.holder(index)
    }

    pub fn identify(
        &mut self,
        index: u32,
        identity: Identity,
        deadline: Seconds,
        settings: &Settings,
        notices: &mut Vec<Notice>,
    ) -> Option<&mut History> {
        if index >= self.count? {
            return None;
        }
        self.ignored.remove(&index);
        let uuid = identity.uuid.clone();
        let is_new = self.by_uuid(&uuid).is_none();
        // A nameless holder becomes this GPU, and keeps its state until it has been polled.
        let names_holder =
            is_new && self.holder(index).is_some_and(|gpu| gpu.identity.uuid.is_empty());
        if !names_holder {
            self.release(|gpu| gpu.index == index && gpu.identity.uuid != uuid, notices);
            match self.by_uuid(&uuid) {
                Some(gpu) => (gpu.index, gpu.holds_index) = (index, true),
                None => self.gpus.push(History::new(index, settings)),
            }
        }
        let gpu = self.holder(index)?;
        gpu.reopen(identity, &settings.table);
        if matches!(gpu.state, None | Some(State::Ok | State::Paused)) {
            gpu.deadline = Some(deadline);
        }
        Some(gpu)
    }

    pub fn ignore(&mut self, index: u32, notices: &mut Vec<Notice>) {
        self.ignored.insert(index);
        self.release(|gpu| gpu.index == index, notices);
    }

    /// GPUs that no longer hold their index are lost. The nameless are forgotten.
    fn release(&mut self, leaves: impl Fn(&History) -> bool, notices: &mut Vec<Notice>) {
        self.gpus.retain(|gpu| !(leaves(gpu) && gpu.identity.uuid.is_empty()));
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.holds_index && leaves(gpu)) {
            gpu.holds_index = false;
            gpu.set_state(State::Lost, Some("NVML no longer lists it"), notices);
        }
    }
}
