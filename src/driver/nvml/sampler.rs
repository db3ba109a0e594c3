//! What is read between polls: activity while the GPU is busy, and the power sample buffer.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::Clock;

use super::raw;
use super::reads::throttle_mask;
use super::sheet::{from_mega, from_percent, outcome_of};
use crate::clock;
use crate::gpu::{Activity, Collector, Collectors, Outcome, Seconds};

/// The driver refreshes the SM clock about this often, so sampling faster gains nothing.
const ACTIVITY_PERIOD: Seconds = 0.1;
/// Sampling outlasts the work. Otherwise each burst of a stop-and-go job would have its end
/// timed closely and its start not at all.
const BUSY_LINGER: Seconds = 3.0;
/// The driver's buffer holds 2.36 s.
const DRAIN_PERIOD: Seconds = 2.0;
/// Work due this close to another wake-up shares it.
const SLACK: Seconds = 0.05;

#[derive(Default)]
pub struct Sampler {
    collectors: Collectors,
    busy_until: Seconds,
    last_activity: Seconds,
    activity: Vec<(Seconds, Activity)>,
    /// The throttle reasons seen since the previous poll, and in the span before that.
    throttled: [u32; 2],
    next_drain: Option<Seconds>,
    power_cursor: u64,
    milliwatts: Vec<u32>,
    drain_outcome: Outcome,
}

impl Sampler {
    pub fn new(collectors: Collectors) -> Self {
        Self { collectors, ..Self::default() }
    }

    pub fn saw_utilization(&mut self, ratio: f64) {
        if ratio > 0.0 {
            self.busy_until = clock::now() + BUSY_LINGER;
        }
    }

    pub fn saw_throttle(&mut self, mask: u32) {
        self.throttled[0] |= mask;
    }

    pub fn was_throttled_by(&self, mask: u32) -> bool {
        (self.throttled[0] | self.throttled[1]) & mask != 0
    }

    fn next_activity(&self) -> Option<Seconds> {
        let next = self.last_activity + ACTIVITY_PERIOD;
        (next < self.busy_until).then_some(next)
    }

    /// When to call `sample`, if that is before the next poll.
    pub fn next_wake(&self, next_poll: Seconds) -> Option<Seconds> {
        let wanted = self.next_activity().into_iter().chain(self.next_drain).reduce(f64::min);
        wanted.filter(|&wake| wake < next_poll - SLACK)
    }

    /// A call that fails here is left for the poll to meet and report.
    pub fn sample(&mut self, device: &Device<'_>) {
        let now = clock::now();
        if let Some(due) = self.next_activity().filter(|&due| now >= due - SLACK) {
            self.last_activity = due.max(now - SLACK);
            let mut sample = Activity::default();
            if self.collectors.contains(Collector::Clocks) {
                sample.sm_hertz = device.clock_info(Clock::SM).ok().map(from_mega);
                sample.throttle = throttle_mask(device).ok();
            }
            if self.collectors.contains(Collector::Utilization) {
                let rates = device.utilization_rates().ok();
                sample.utilization = rates.map(|rates| from_percent(rates.gpu));
            }
            self.saw_throttle(sample.throttle.unwrap_or(0));
            self.saw_utilization(sample.utilization.unwrap_or(0.0));
            self.activity.push((now, sample));
        }
        if self.next_drain.is_some() {
            self.drain_power(device);
        }
    }

    /// Drains the buffer if that is due, and says how the latest drain went.
    pub fn drain_power(&mut self, device: &Device<'_>) -> Outcome {
        let now = clock::now();
        if self.next_drain.is_none_or(|due| now >= due - SLACK) {
            self.next_drain = Some(now + DRAIN_PERIOD);
            let samples = raw::power_samples(device, self.power_cursor);
            self.drain_outcome = samples.as_ref().map_or_else(outcome_of, |_| Outcome::Works);
            // The newest time and not the greatest: these are wall-clock times, which can step
            // back. After an empty drain, start again from whatever the driver has.
            let samples = samples.unwrap_or_default();
            self.power_cursor = samples.last().map_or(0, |&(time, _)| time);
            self.milliwatts.extend(samples.iter().map(|&(_, milliwatts)| milliwatts));
        }
        self.drain_outcome.clone()
    }

    /// Hands over what has been gathered, for a poll made at `now`.
    pub fn take(&mut self, now: Seconds) -> (Vec<Activity>, Vec<u32>) {
        self.last_activity = now;
        self.throttled = [0, self.throttled[0]];
        let stamp = |(at, sample): (Seconds, Activity)| Activity {
            ago: ((now - at) * 1e4).round() / 1e4,
            ..sample
        };
        (self.activity.drain(..).map(stamp).collect(), std::mem::take(&mut self.milliwatts))
    }
}
