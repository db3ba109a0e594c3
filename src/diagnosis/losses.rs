//! Sets a job's start-up aside, and decides which of its losses are large.

use crate::model::{
    BUSY_IDLE, Cause, Consumption, HostFigures, JobRecord, Mode, Owner, Ratio, SM_FILLED, Seconds,
};
use crate::tracker::Gpu;

/// The shares of the held time from which a loss is large. Every kernel leaves some SMs empty as it
/// starts and ends, and dense tensor work loses up to a third of its clock at the default power cap.
const LARGE: f64 = 0.15;
const LARGE_SPINNING: f64 = 0.1;
const LARGE_SMALL_KERNELS: f64 = 1.0 / 3.0;
const LARGE_AT_DEFAULT_CAP: f64 = 0.4;
/// Any job idles for about this long as it exits, which is no large loss even of a short one.
const EXIT_SECONDS: Seconds = 1.5;
const MAX_WINDING_DOWN: Seconds = 5.0;
/// Where idle time is large, each cause with this share of it is named. The causes of a pause
/// follow one another, so there a smaller share is no noise.
const NAMED_PART: f64 = 0.2;
const NAMED_PART_OF_PAUSES: f64 = 0.08;
/// With less of its idle time outside its work, a job may just have ended in one of its pauses.
const OUTSIDE_WORK: f64 = 0.75;
/// Start-up dominates from this share of the time, or from the second if it is long too.
const START_UP_DOMINATES: [f64; 2] = [0.9, 0.5];
const LONG_START_UP: Seconds = 120.0;
/// A shorter one cannot be told from the wait between two steps.
const MIN_START_UP: Seconds = 1.0;

/// The time by which a job, or a GPU, is judged.
#[derive(Clone, Default)]
pub struct Losses {
    /// Without the start-up. All its lost time has a cause.
    pub used: Consumption,
    pub start_up: Seconds,
    pub host: HostFigures,
    pub has_tensor_cores: bool,
    pub has_untraced_work: bool,
    /// Idle time that lies between no two pieces of work.
    outside_work: Seconds,
    winding_down: Seconds,
    /// `EXIT_SECONDS` for a job, and none for a window.
    exit_seconds: Seconds,
    /// Beside a neighbour that is always busy, an owner that never works gets no seconds at all.
    pub unused_beside_others: Seconds,
}

impl Losses {
    pub fn of(records: &[&JobRecord]) -> Self {
        let mut sum = Self { exit_seconds: EXIT_SECONDS, ..Self::default() };
        records.iter().for_each(|record| sum.add(record));
        sum
    }

    /// Over `--poll.window`, of the whole GPU or of one who holds it now.
    pub(super) fn recent(gpu: &Gpu, owner: Option<&Owner>) -> Option<Self> {
        let used = match owner {
            Some(owner) => *gpu.recent_by_owner.get(owner)?,
            None => gpu.recent.with_causes_of(gpu.recent_by_owner.values()),
        };
        let mut host = HostFigures::default();
        let is_meant = |it: &&JobRecord| owner.is_none() || it.owner.as_ref() == owner;
        let running = gpu.owner_records.iter().filter(|it| it.is_running);
        running.filter(is_meant).for_each(|it| host.merge(&it.account.host));
        let used = Consumption { lost: used.losses(), ..used };
        let has_tensor_cores = gpu.readings.has_tensor_cores();
        Some(Self { used, host, has_tensor_cores, ..Self::default() })
    }

    fn add(&mut self, JobRecord { account, gpu, .. }: &JobRecord) {
        let mut used = Consumption { lost: account.total.losses(), ..account.total };
        let start_up = account.idle_phases.start_up(&used.seconds);
        let (seconds, after_work) = (start_up.total(), account.idle_phases.after_work);
        let most = START_UP_DOMINATES[usize::from(seconds > LONG_START_UP)] * used.seconds.held();
        if seconds > most {
            self.outside_work += seconds;
        } else if seconds >= MIN_START_UP * gpu.board_share.unwrap_or(1.0) {
            used.lost.add(&start_up, -1.0);
            used.seconds[Mode::Idle] -= seconds;
            self.start_up += seconds;
        }
        self.outside_work += after_work + (account.idle_phases.before_work() - seconds).max(0.0);
        if account.last_work.is_none() {
            self.unused_beside_others += account.shared_seconds;
        } else if after_work <= MAX_WINDING_DOWN {
            self.winding_down += after_work;
        }
        self.used.add(&used, 1.0);
        self.host.merge(&account.host);
        self.has_tensor_cores |= gpu.has_tensor_cores;
        self.has_untraced_work |= account.has_untraced_work;
    }

    /// Of the held time.
    pub fn share(&self, seconds: Seconds) -> f64 {
        let held = self.used.seconds.held();
        if held > 0.0 { seconds / held } else { 0.0 }
    }

    pub fn busy(&self) -> f64 {
        self.share(self.used.seconds.work())
    }

    pub fn is_unused(&self) -> bool {
        let seconds = &self.used.seconds;
        seconds.work() <= BUSY_IDLE * seconds.held().max(self.unused_beside_others)
    }

    /// Nearly all its idle time came before its work or after it, or had no process.
    pub fn idles_outside_work(&self) -> bool {
        let lost = &self.used.lost;
        self.outside_work.max(lost[Cause::NoProcess]) > OUTSIDE_WORK * lost.idle()
    }

    /// Its idle time comes in pauses, between which it keeps the GPU busy.
    pub fn has_pauses(&self) -> bool {
        let activity = &self.used.activity;
        activity.integral(Ratio::WellFed) > activity.integral(Ratio::Busy) / 2.0
    }

    pub fn has_tiny_kernels(&self) -> bool {
        let Consumption { seconds, lost, .. } = &self.used;
        lost[Cause::SmallKernels] > (1.0 - SM_FILLED) * (seconds.work() - seconds[Mode::Throttled])
    }

    /// The share of the throttled time that has this reason.
    pub fn throttled_by(&self, reason: Ratio) -> f64 {
        let activity = &self.used.activity;
        let throttled = self.used.seconds[Mode::Throttled] / self.used.seconds.work();
        let share = activity.integral(reason) / activity.integral(Ratio::Busy) / throttled;
        if share.is_finite() { share } else { 0.0 }
    }

    /// The large losses, with the largest first. Idle time counts as one, whatever its causes.
    pub fn large(&self) -> Vec<Cause> {
        let lost = &self.used.lost;
        let whole = |cause: Cause| if cause.is_idle() { lost.idle() } else { lost[cause] };
        let mut large = Vec::from_iter(lost.iter().map(|it| it.0).filter(|&it| self.is_large(it)));
        large.sort_by(|&a, &b| whole(b).total_cmp(&whole(a)).then(lost[b].total_cmp(&lost[a])));
        large
    }

    fn is_large(&self, cause: Cause) -> bool {
        let lost = &self.used.lost;
        let share = self.share(lost[cause]);
        match cause {
            Cause::SmallKernels => share >= LARGE_SMALL_KERNELS,
            Cause::Transfers => share >= LARGE,
            Cause::Spinning => share >= LARGE_SPINNING,
            Cause::Throttled => {
                // A shortfall with no reason given is usual under tensor work too.
                let faults =
                    [Ratio::ThrottledByHeat, Ratio::ThrottledBySetting, Ratio::ThrottledByHardware];
                let is_abnormal = faults.map(|it| self.throttled_by(it)).iter().sum::<f64>() >= 0.5;
                share >= if is_abnormal { LARGE } else { LARGE_AT_DEFAULT_CAP }
            }
            _ => {
                let idle = lost.idle() - self.winding_down;
                let is_of_pause = self.has_pauses() && cause != Cause::Unknown;
                let part = if is_of_pause { NAMED_PART_OF_PAUSES } else { NAMED_PART };
                let is_largest = lost.filter(Cause::is_idle).largest() == Some(cause);
                self.share(idle) >= LARGE
                    && (idle >= self.exit_seconds || self.share(idle) >= 0.5)
                    && (is_largest || lost[cause] >= part * lost.idle())
            }
        }
    }
}
