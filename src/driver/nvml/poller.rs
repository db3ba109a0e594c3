//! The life of one GPU's thread: open it, poll it until it fails, and try again.

use std::sync::atomic::Ordering;
use std::thread::sleep;

use nvml_wrapper::error::NvmlError;

use super::Worker;
use super::gpu::Gpu;
use super::raw::describe;
use super::reads::{self, Cadence, Read};
use super::sheet::{Sheet, is_lost};
use crate::clock;
use crate::driver::child::{send, send_at};
use crate::driver::crash;
use crate::gpu::{Event, Outcome, Poll, Report, Seconds, State};

const LONGEST_RETRY: Seconds = 30.0;
/// How soon a slow read that failed is tried again.
const FAILED_READ_RETRY: Seconds = 10.0;
/// GPM's counters refresh every 100 ms, and two samples must be further apart than that.
const SPACING: Seconds = 0.12;

struct Fault {
    state: State,
    message: String,
}

impl Fault {
    fn from_error(error: &NvmlError) -> Self {
        // A handle or an index that was good and is now invalid: the GPU has left.
        let gone = is_lost(error) || matches!(error, NvmlError::InvalidArg);
        Self { state: if gone { State::Lost } else { State::Failed }, message: describe(error) }
    }
}

pub(super) fn run(worker: &Worker, index: u32) {
    let settings = &worker.settings;
    if !settings.selection.may_include(index) {
        return send(Event::GpuIgnored { index });
    }
    if settings.avoided.contains(&index) {
        let message = "the driver crashed in a call for this GPU".to_owned();
        return send(Event::GpuDown { index, state: State::Failed, message });
    }
    crash::blame(index);
    let mut last_good = clock::now();
    loop {
        if index < worker.count.load(Ordering::Relaxed) {
            let fault = match Gpu::open(worker.nvml, index, settings.collectors) {
                // The GPUs have moved down, and no GPU has this index now.
                Err(_) if worker.nvml.device_count().is_ok_and(|count| index >= count) => None,
                Err(error) => Some(Fault::from_error(&error)),
                Ok(gpu) if !settings.selection.includes(index, &gpu.identity) => {
                    send(Event::GpuIgnored { index });
                    None
                }
                Ok(mut gpu) => {
                    send(Event::GpuFound { index, identity: gpu.identity.clone() });
                    Poller::new(worker, index).run(&mut gpu, &mut last_good)
                }
            };
            if let Some(Fault { state, message }) = fault {
                send(Event::GpuDown { index, state, message });
            }
        } else {
            // A GPU that takes this index has earned no backoff.
            last_good = clock::now();
        }
        let now = clock::now();
        let pause = ((now - last_good) / 4.0).max(settings.interval).min(LONGEST_RETRY);
        sleep(clock::until(now + pause));
    }
}

struct Poller<'a> {
    worker: &'a Worker,
    index: u32,
    /// Each enabled read, with when it is next due; none before its first run.
    schedule: Vec<(&'static Read, Option<Seconds>)>,
}

impl<'a> Poller<'a> {
    fn new(worker: &'a Worker, index: u32) -> Self {
        let enabled = reads::all().filter(|read| worker.settings.collectors.allows(read.collector));
        Self { worker, index, schedule: enabled.map(|read| (read, None)).collect() }
    }

    /// Ends with the GPU's fault, or with none if the GPU has only moved to another index.
    fn run(mut self, gpu: &mut Gpu, last_good: &mut Seconds) -> Option<Fault> {
        // The cheap readings go out first, so that they do not wait for the slow ones.
        let mut complete = false;
        loop {
            let alive = gpu.device.index();
            if alive.as_ref().is_ok_and(|&index| index != self.index) {
                self.worker.counter.unpark();
                return None;
            }
            if let Err(fault) = self.poll(gpu, alive.err(), complete) {
                return Some(fault);
            }
            *last_good = clock::now();
            if std::mem::replace(&mut complete, true) {
                self.sample_until_next_poll(gpu);
            }
        }
    }

    fn poll(
        &mut self,
        gpu: &mut Gpu,
        doubt: Option<NvmlError>,
        complete: bool,
    ) -> Result<(), Fault> {
        if let Some(fault) = doubt.as_ref().map(Fault::from_error)
            && fault.state == State::Lost
        {
            return Err(fault);
        }
        let (start, interval) = (clock::now(), self.worker.settings.interval);
        let mut reports = Vec::new();
        let mut answered = false;
        for (position, (read, due)) in self.schedule.iter_mut().enumerate() {
            let is_due = match read.cadence {
                Cadence::EachPoll => true,
                _ if !complete => false,
                Cadence::Spaced => due.is_none_or(|due| start >= due),
                Cadence::EveryOrWhen(_, wanted) if wanted(gpu) => true,
                Cadence::Every(_) | Cadence::EveryOrWhen(..) => {
                    due.is_none_or(|due| start + interval / 2.0 >= due)
                }
            };
            if !is_due {
                continue;
            }
            let mut sheet = Sheet::default();
            (read.run)(gpu, &mut sheet);
            if sheet.lost {
                return Err(Fault::from_error(&NvmlError::GpuLost));
            }
            answered |= sheet.answered;
            let phase = due.is_none().then(|| phase(self.index, position));
            *due = Some(clock::now() + wait(read.cadence, &sheet.outcome, phase));
            let Sheet { outcome, readings, .. } = sheet;
            let name = read.name.to_owned();
            reports.push(Report { name, collector: read.collector, outcome, readings });
        }

        // A GPU that supports nothing is up. One whose every supported call fails is not.
        let worst = reports.iter().map(|report| &report.outcome).max();
        match worst.filter(|_| !answered) {
            Some(Outcome::Failed(message)) => {
                Err(Fault { state: State::Failed, message: message.clone() })
            }
            Some(Outcome::Denied) => Err(Fault::from_error(&NvmlError::NoPermission)),
            _ => {
                let now = clock::now();
                let (activity, milliwatts) = gpu.sampler.take(now);
                let (index, processes) = (self.index, std::mem::take(&mut gpu.processes.news));
                let poll = Poll { index, complete, reports, activity, milliwatts, processes };
                send_at(now, Event::Poll(poll));
                Ok(())
            }
        }
    }

    fn sample_until_next_poll(&self, gpu: &mut Gpu) {
        let Worker { epoch, settings, .. } = self.worker;
        // Polls that were missed are skipped, not made up for.
        let polls = ((clock::now() - epoch) / settings.interval).floor() + 1.0;
        let next_poll = epoch + polls * settings.interval;
        while let Some(wake) = gpu.sampler.next_wake(next_poll) {
            sleep(clock::until(wake));
            gpu.sampler.sample(&gpu.device);
        }
        sleep(clock::until(next_poll));
    }
}

/// How long until a read is due again. Its first wait is cut to `phase` of its period.
fn wait(cadence: Cadence, outcome: &Outcome, phase: Option<f64>) -> Seconds {
    match cadence {
        Cadence::EachPoll => 0.0,
        Cadence::Spaced => SPACING,
        Cadence::Every(period) | Cadence::EveryOrWhen(period, _) => match outcome {
            Outcome::Failed(_) => period.min(FAILED_READ_RETRY),
            _ => period * phase.unwrap_or(1.0),
        },
    }
}

/// From 0 to 1, spread evenly over GPUs and reads so that slow calls do not land together.
fn phase(index: u32, position: usize) -> f64 {
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    1.0 - (f64::from(index) * GOLDEN_RATIO + position as f64 * std::f64::consts::SQRT_2).fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_read_of_eighty_gpus_is_spread_over_its_period() {
        let mut per_second = [0; 31];
        for index in 0..80 {
            let wait = wait(Cadence::Every(30.0), &Outcome::Works, Some(phase(index, 5)));
            per_second[wait as usize] += 1;
        }
        assert!(per_second.iter().all(|&reads| reads <= 4), "{per_second:?}");
    }

    #[test]
    fn a_fact_that_could_not_be_read_is_soon_tried_again() {
        let failed = Outcome::Failed(String::new());
        assert_eq!(wait(Cadence::Every(3600.0), &failed, None), 10.0);
    }
}
