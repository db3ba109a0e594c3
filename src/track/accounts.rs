//! The running totals: cycles, busy and throttled time, FLOP, traffic and energy.
//! docs/compute.md gives each formula.

use std::collections::BTreeSet;

use super::energy::Energy;
use crate::arch::Precision;
use crate::gpu::{Activity, Field, Named, Readings, Seconds, Throttle};

/// What one poll brings.
pub struct Step<'a> {
    pub at: Seconds,
    /// Everything now known of the GPU, facts included.
    pub now: &'a Readings,
    pub activity: &'a [Activity],
    pub has_new_gpm: bool,
    pub has_new_energy: bool,
}

/// The state of the GPU at one instant, with the time in `at`.
#[derive(Clone, Copy)]
struct Point {
    at: Seconds,
    hertz: Option<f64>,
    throttle: Option<u32>,
    busy: Option<f64>,
}

/// What has passed since the previous GPM sample.
#[derive(Clone, Copy)]
struct Span {
    seconds: Seconds,
    /// None if the clock was unknown for any of it.
    cycles: Option<f64>,
}

#[derive(Default)]
pub struct Accounts {
    totals: Readings,
    /// Rates over the latest span.
    rates: Readings,
    energy: Energy,
    last: Option<Point>,
    gpm_span: Option<Span>,
    /// The reasons that the driver has ever timed. Our own timing never stands in for those, or
    /// the series would jump between two counters.
    timed_by_driver: BTreeSet<Throttle>,
    last_nvlink: Option<(Seconds, usize, f64)>,
}

impl Accounts {
    /// Nothing is counted for the time until the next poll.
    pub fn interrupt(&mut self) {
        (self.last, self.gpm_span, self.last_nvlink) = (None, None, None);
        self.rates = Readings::default();
        self.energy.interrupt();
    }

    pub fn advance(&mut self, step: &Step<'_>, longest_step: Seconds) {
        let now = step.now;
        if self.last.is_some_and(|last| !(0.0..=longest_step).contains(&(step.at - last.at))) {
            self.interrupt();
        }
        let seconds = self.last.map_or(0.0, |last| step.at - last.at);
        let polled = Point::polled(step.at, now);
        if let Some(mut last) = self.last {
            for point in step.activity.iter().map(|sample| polled.with(sample)).chain([polled]) {
                if (last.at..=step.at).contains(&point.at) {
                    self.integrate(last, point, now.get(Field::ClockRated, &["sm"]));
                    last = point;
                }
            }
        }
        self.last = Some(polled);

        if step.has_new_gpm {
            self.count_gpm(now);
        }
        let counter = now.value(Field::DriverEnergy).filter(|_| step.has_new_energy);
        self.energy.advance(seconds, now.value(Field::Power), counter);
        self.follow_nvlink(step.at, now);
        let timed = now.of(Field::DriverThrottleSeconds).iter();
        self.timed_by_driver.extend(timed.filter_map(|timed| Throttle::from_name(timed.label())));
    }

    /// By the trapezoid rule: a change between two points is as likely early as late.
    fn integrate(&mut self, from: Point, to: Point, rated_hertz: Option<f64>) {
        let seconds = to.at - from.at;
        let area = |value: &dyn Fn(Point) -> Option<f64>| {
            Some((value(from)? + value(to)?) / 2.0 * seconds)
        };
        let mut add = |field, labels: &[&str], amount: Option<f64>| {
            if let Some(amount) = amount.filter(|&amount| amount > 0.0) {
                self.totals.add(field, labels, amount);
            }
        };
        let cycles = area(&|point| point.hertz);
        add(Field::SmCycles, &[], cycles);
        add(Field::BusySeconds, &[], area(&|point| point.busy));
        for &reason in Throttle::ALL {
            let active = area(&|point| Some(f64::from(reason.is_in(point.throttle?))));
            add(Field::ThrottleSeconds, &[reason.name()], active);
            let lost = area(&|point| point.loss(reason, rated_hertz?));
            add(Field::ThrottleLostSeconds, &[reason.name()], lost);
        }
        if let Some(span) = &mut self.gpm_span {
            span.seconds += seconds;
            span.cycles = span.cycles.zip(cycles).map(|(so_far, more)| so_far + more);
        }
    }

    fn count_gpm(&mut self, now: &Readings) {
        self.rates.retain(|rate| rate.field != Field::AchievedFlops);
        let ended = self.gpm_span.replace(Span { seconds: 0.0, cycles: Some(0.0) });
        let Some(span) = ended.filter(|span| span.seconds > 0.0) else { return };

        for (rate, total) in GPM_INTEGRALS {
            if let Some(rate) = now.value(rate) {
                self.totals.add(total, &[], rate * span.seconds);
            }
        }
        for &precision in Precision::ALL {
            let label = &[precision.name()];
            let active = now.get(Field::PipeActive, &[precision.pipe()]);
            if let (Some(active), Some(per_clock), Some(cycles)) =
                (active, now.get(Field::FlopPerClock, label), span.cycles)
            {
                let flop = active * per_clock * cycles;
                self.totals.add(Field::AchievedFlop, label, flop);
                self.rates.set(Field::AchievedFlops, label, flop / span.seconds);
            }
        }
    }

    fn follow_nvlink(&mut self, at: Seconds, now: &Readings) {
        let counters = [Field::NvlinkTransmitBytes, Field::NvlinkReceiveBytes].map(|f| now.of(f));
        let count = counters.iter().map(|counters| counters.len()).sum();
        let bytes: f64 = counters.into_iter().flatten().map(|counter| counter.value).sum();
        // Over a second or so, because a faster poll does not read the counters every time.
        if self.last_nvlink.is_some_and(|(then, links, _)| links == count && at - then < 0.9) {
            return;
        }
        self.rates.retain(|rate| rate.field != Field::NvlinkRate);
        if let Some((then, links, before)) = self.last_nvlink.replace((at, count, bytes))
            && (count > 0 && links == count && bytes >= before)
        {
            self.rates.set(Field::NvlinkRate, &[], (bytes - before) / (at - then));
        }
    }

    /// Adds to `out` each total whose source is still being read. A flat line would say "none".
    pub fn show(&self, out: &mut Readings) {
        let Some(last) = self.last else { return };
        for rate in self.rates.iter() {
            out.insert(rate.clone());
        }
        let total = |out: &mut Readings, field, labels: &[&str], is_read: bool| {
            out.set(field, labels, is_read.then(|| self.totals.get(field, labels).unwrap_or(0.0)));
        };
        total(out, Field::SmCycles, &[], last.hertz.is_some());
        total(out, Field::BusySeconds, &[], last.busy.is_some());
        for (rate, field) in GPM_INTEGRALS {
            total(out, field, &[], out.value(rate).is_some());
        }
        for &precision in Precision::ALL {
            let label = &[precision.name()];
            total(out, Field::AchievedFlop, label, out.get(Field::AchievedFlops, label).is_some());
        }
        let rated = out.get(Field::ClockRated, &["sm"]);
        for &reason in Throttle::ALL {
            let label = &[reason.name()];
            let is_read = out.get(Field::ThrottleActive, label).is_some();
            if self.timed_by_driver.contains(&reason) {
                out.set(
                    Field::ThrottleSeconds,
                    label,
                    out.get(Field::DriverThrottleSeconds, label),
                );
            } else {
                total(out, Field::ThrottleSeconds, label, is_read);
            }
            let has_loss = rated.and_then(|rated| last.loss(reason, rated)).is_some();
            let is_shown = is_read && has_loss && reason != Throttle::Idle;
            total(out, Field::ThrottleLostSeconds, label, is_shown);
        }
        if out.value(Field::Power).or(out.value(Field::DriverEnergy)).is_some() {
            out.set(Field::Energy, &[], self.energy.total());
        }
    }
}

/// Each GPM rate with its total.
const GPM_INTEGRALS: [(Field, Field); 3] = [
    (Field::SmActive, Field::SmActiveSeconds),
    (Field::PcieTransmitRate, Field::PcieTransmitBytes),
    (Field::PcieReceiveRate, Field::PcieReceiveBytes),
];

impl Point {
    fn polled(at: Seconds, now: &Readings) -> Self {
        let under_mig = now.value(Field::MigMode) == Some(1.0);
        let graphics = now.value(Field::GraphicsActive).filter(|_| under_mig);
        Self {
            at,
            hertz: now.get(Field::Clock, &["sm"]),
            throttle: now.value(Field::ThrottleMask).map(|mask| mask as u32),
            busy: now.get(Field::Utilization, &["gpu"]).or(graphics),
        }
    }

    /// A fast sample from before this poll. Under MIG, GPM's figure covers the whole span.
    fn with(self, sample: &Activity) -> Self {
        Self {
            at: self.at - sample.ago,
            hertz: sample.sm_hertz.or(self.hertz),
            throttle: sample.throttle.or(self.throttle),
            busy: sample.utilization.or(self.busy),
        }
    }

    /// The share of rated speed that `reason` is costing.
    fn loss(self, reason: Throttle, rated_hertz: f64) -> Option<f64> {
        let shortfall = (1.0 - self.hertz? / rated_hertz).max(0.0);
        Some(f64::from(self.busy? >= 0.01) * shortfall * reason.share_of_loss(self.throttle?))
    }
}
