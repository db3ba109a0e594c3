//! Keeps an NVML worker running.
//!
//! A worker that ends is started again. One that lives but misses a GPU is never killed on
//! suspicion, since a new process may hang on the same GPU, or find that it can no longer open
//! the devices. A trial worker runs beside it, and only one that reaches more GPUs ends it.
//! After a crash in a call for one GPU, the next worker leaves that GPU to the trials.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::backoff::Backoff;
use super::child::{Child, MOST_OF_A_KIND};
use super::supervisor::{Inventory, announce_failure};
use super::{Driver, Sink};
use crate::clock;
use crate::driver::Settings;
use crate::gpu::{Event, Failure, Frame, Library, Reason, Seconds};

/// A worker that lasted this many polls was sound, so its end starts a new series of attempts.
const POLLS_OF_A_SOUND_WORKER: f64 = 10.0;

/// What one worker has shown that it can do.
#[derive(Default)]
struct Reach {
    initialised: bool,
    count: Option<u32>,
    slots: BTreeMap<u32, Slot>,
    crashed_on: Option<u32>,
}

#[derive(Default)]
struct Slot {
    uuid: String,
    standing: Standing,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Standing {
    #[default]
    Unheard,
    Ignored,
    Down,
    Answered(Seconds),
}

impl Reach {
    fn see(&mut self, frame: &Frame) {
        let (index, standing) = match &frame.event {
            Event::NvmlUp { .. } => return self.initialised = true,
            Event::GpuCount(count) => {
                self.slots.retain(|index, _| index < count);
                return self.count = Some(*count);
            }
            Event::GpuFound { index, identity } => {
                return self.slots.entry(*index).or_default().uuid.clone_from(&identity.uuid);
            }
            Event::GpuCrashed { index } => return self.crashed_on = Some(*index),
            Event::GpuIgnored { index } => (index, Standing::Ignored),
            Event::GpuDown { index, .. } => (index, Standing::Down),
            Event::Poll(poll) if poll.complete => (&poll.index, Standing::Answered(frame.at)),
            _ => return,
        };
        self.slots.entry(*index).or_default().standing = standing;
    }

    fn answering(&self, driver: &Driver) -> BTreeSet<String> {
        let since = clock::now() - driver.settings.interval - driver.timeout;
        let is_fresh = |slot: &&Slot| matches!(slot.standing, Standing::Answered(at) if at > since);
        self.slots.values().filter(is_fresh).map(|slot| slot.uuid.clone()).collect()
    }

    fn count_of(&self, standing: impl Fn(Standing) -> bool) -> usize {
        self.slots.values().filter(|slot| standing(slot.standing)).count()
    }

    fn heard_from_all(&self) -> bool {
        let heard = self.count_of(|standing| standing != Standing::Unheard);
        self.count.is_some_and(|count| heard >= count as usize)
    }

    /// It lacks a GPU that NVML counts, or one of those that have been seen before.
    fn is_impaired(&self, driver: &Driver, ever_seen: usize) -> bool {
        self.expected().is_none_or(|count| self.answering(driver).len() < count.max(ever_seen))
    }

    fn expected(&self) -> Option<usize> {
        let ignored = self.count_of(|standing| standing == Standing::Ignored);
        Some((self.count? as usize).saturating_sub(ignored))
    }

    /// Adds the GPU that this worker crashed on. One is always left to be tried.
    fn blame(&self, avoided: &mut BTreeSet<u32>) {
        let (Some(index), Some(expected @ 2..)) = (self.crashed_on, self.expected()) else {
            return;
        };
        if avoided.len() + 1 >= expected {
            avoided.clear();
        }
        avoided.insert(index);
    }
}

pub async fn supervise(driver: &Driver, sink: Sink<'_>, inventory: &watch::Sender<Inventory>) -> ! {
    let mut backoff = Backoff::new();
    let mut settings = driver.settings.clone();
    loop {
        let started = clock::now();
        let reach = RefCell::new(Reach::default());
        let ending = tokio::select! {
            failure = forward(driver, &settings, sink, &reach, inventory) => Some(failure),
            ending = find_better(driver, sink, &reach, inventory) => ending,
        };
        let Some(failure) = ending else {
            settings.avoided.clear();
            continue;
        };
        reach.borrow().blame(&mut settings.avoided);

        inventory.send_modify(|inventory| inventory.started = true);
        announce_failure(sink, Library::Nvml, failure);
        let sound_life = (driver.settings.interval * POLLS_OF_A_SOUND_WORKER).min(60.0);
        if reach.borrow().initialised && clock::now() - started > sound_life {
            backoff = Backoff::new();
        }
        sleep(backoff.next()).await;
    }
}

/// Starts a worker, and passes its frames on until it ends.
async fn forward(
    driver: &Driver,
    settings: &Settings,
    sink: Sink<'_>,
    reach: &RefCell<Reach>,
    inventory: &watch::Sender<Inventory>,
) -> Failure {
    let mut worker = match Child::start(Library::Nvml, settings, &driver.children) {
        Ok(worker) => worker,
        Err(failure) => return failure,
    };
    loop {
        let frame = match worker.next().await {
            Ok(frame) => frame,
            Err(failure) => return failure,
        };
        reach.borrow_mut().see(&frame);
        inventory.send_if_modified(|inventory| match &frame.event {
            Event::NvmlUp { library, driver_version, .. } => {
                inventory.library = Some(library.clone());
                inventory.driver_version.clone_from(driver_version);
                true
            }
            Event::GpuFound { identity, .. } => inventory.uuids.insert(identity.uuid.clone()),
            Event::Poll(poll) => {
                let mig_changed = inventory.see_mig_mode(poll);
                !std::mem::replace(&mut inventory.started, true) || mig_changed
            }
            _ => false,
        });
        sink(frame);
    }
}

/// Ends when the worker should: with nothing if a new one would do better, or with the reason
/// why none can work at all.
async fn find_better(
    driver: &Driver,
    sink: Sink<'_>,
    reach: &RefCell<Reach>,
    inventory: &watch::Sender<Inventory>,
) -> Option<Failure> {
    let limit = Duration::from_secs_f64(driver.timeout);
    let is_impaired = || reach.borrow().is_impaired(driver, inventory.borrow().uuids.len());
    let first_polls = async {
        while !reach.borrow().heard_from_all() {
            sleep(Duration::from_millis(250)).await;
        }
    };
    if timeout(limit, first_polls).await.is_err() && !reach.borrow().initialised {
        announce_failure(sink, Library::Nvml, slow_start(driver));
    }
    let mut backoff = Backoff::new();
    loop {
        if !is_impaired() {
            backoff = Backoff::new();
            sleep(limit.min(Duration::from_secs(30))).await;
            continue;
        }
        sleep(backoff.next()).await;
        // One place is always left for a replacement.
        if !is_impaired() || driver.children.count(Library::Nvml) >= MOST_OF_A_KIND - 1 {
            continue;
        }
        let trial = try_new_worker(driver).await;
        let current = reach.borrow();
        let answering = current.answering(driver);
        match trial {
            Ok(_) if !current.initialised => return None,
            Ok(reached) if reached.len() > answering.len() && reached.is_superset(&answering) => {
                return None;
            }
            Err(failure) if current.initialised && answering.is_empty() => return Some(failure),
            _ => {}
        }
    }
}

/// The GPUs that a new process can poll.
async fn try_new_worker(driver: &Driver) -> Result<BTreeSet<String>, Failure> {
    let mut trial = Child::start(Library::Nvml, &driver.settings, &driver.children)?;
    let mut reach = Reach::default();
    let listen = async {
        while !reach.heard_from_all() {
            reach.see(&trial.next().await?);
        }
        Ok(())
    };
    match timeout(Duration::from_secs_f64(driver.timeout), listen).await {
        Ok(Err(failure)) => Err(failure),
        _ if !reach.initialised => Err(slow_start(driver)),
        _ => Ok(reach.answering(driver)),
    }
}

fn slow_start(driver: &Driver) -> Failure {
    Failure::new(Reason::Timeout, format!("nvmlInit gave no answer within {}s", driver.timeout))
}
