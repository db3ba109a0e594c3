//! Estimates the busy time of a job that works in bursts from its SM activity, which is cheap to
//! read, so that the buffer of samples need not be read at every poll. Each read checks the estimate.

use crate::model::Seconds;

/// The samples end up to this long before a poll, so they can differ from its span by as much.
const EDGE_ERROR: Seconds = 0.2;
const RELATIVE_ERROR: f64 = 0.1;
/// Busy time is never less than SM activity, so this also bounds how far too high an estimate can be.
const MAX_BUSY_PER_SM_SECOND: f64 = 1.5;
/// Spot checks of bursts scatter, but a sum this far from the estimate shows work of another kind.
const MAX_SPOT_DIFFERENCE: Seconds = 1.5;
/// With less of its usual SM activity, the job may have hung, or be about to leave.
const MIN_SHARE_OF_USUAL: f64 = 0.25;

#[derive(Default)]
pub struct BusyEstimate {
    /// The time since the estimate last missed, with its sampled busy time and its SM activity.
    seconds: Seconds,
    busy: Seconds,
    sm_seconds: Seconds,
    /// It doubles with each estimate that the samples confirm.
    polls_per_read: u32,
    unread: Unread,
}

/// The time since the buffer was last read.
#[derive(Default)]
struct Unread {
    polls: u32,
    seconds: Seconds,
    sm_seconds: Seconds,
    spot_difference: Seconds,
}

impl BusyEstimate {
    /// The busy share of a poll's span, or none if the buffer has to tell.
    pub fn see_poll(&mut self, seconds: Seconds, sm_active: Option<f64>, spot: f64) -> Option<f64> {
        self.unread.polls = self.unread.polls.saturating_add(1);
        self.unread.seconds += seconds;
        self.unread.sm_seconds += seconds * sm_active.unwrap_or(0.0);
        let least = MIN_SHARE_OF_USUAL * self.sm_seconds / self.seconds;
        let share = (self.scale()? * sm_active.filter(|&sm| sm > least)?).min(1.0);
        self.unread.spot_difference += seconds * (spot - share);
        let is_plausible = self.unread.spot_difference.abs() < MAX_SPOT_DIFFERENCE;
        (self.unread.polls < self.polls_per_read && is_plausible).then_some(share)
    }

    /// Takes the busy time in the samples of one read.
    pub fn see_samples(&mut self, busy: Seconds) {
        let Unread { seconds, sm_seconds, .. } = std::mem::take(&mut self.unread);
        let error = self.scale().map(|scale| (scale * sm_seconds - busy).abs());
        // A rest confirms nothing, and what follows it may be another job.
        if busy == 0.0 || !error.is_some_and(|error| error <= EDGE_ERROR + RELATIVE_ERROR * busy) {
            *self = Self::default();
        }
        self.seconds += seconds;
        self.busy += busy;
        self.sm_seconds += sm_seconds;
        self.polls_per_read = self.polls_per_read.saturating_mul(2).max(1);
    }

    fn scale(&self) -> Option<f64> {
        Some(self.busy / self.sm_seconds).filter(|scale| *scale <= MAX_BUSY_PER_SM_SECOND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each second has its busy share, SM activity and spot check. Gives the estimates, with none
    /// for each read.
    fn estimates(seconds: impl IntoIterator<Item = [f64; 3]>) -> Vec<Option<f64>> {
        let (mut estimate, mut unread) = (BusyEstimate::default(), 0.0);
        let poll = |[busy, sm, spot]: [f64; 3]| {
            unread += busy;
            let share = estimate.see_poll(1.0, Some(sm), spot);
            if share.is_none() {
                estimate.see_samples(std::mem::take(&mut unread));
            }
            share
        };
        seconds.into_iter().map(poll).collect()
    }

    /// ResNet-50 with 12 data loader workers, as an H100 gave it.
    fn starved_job() -> impl Iterator<Item = [f64; 3]> + Clone {
        let busy = [0.44, 0.25, 0.42, 0.27, 0.27, 0.39, 0.26, 0.38, 0.29];
        let sm = [0.35, 0.19, 0.32, 0.21, 0.21, 0.31, 0.21, 0.29, 0.23];
        busy.into_iter().zip(sm).map(|(busy, sm)| [busy, sm, busy])
    }

    #[test]
    fn a_real_starved_job_is_estimated_closely_and_soon_needs_few_reads() {
        let found = estimates(starved_job());
        assert_eq!(found.iter().flatten().count(), 5);
        for (share, [busy, ..]) in found.into_iter().zip(starved_job()) {
            assert!(share.is_none_or(|share| (share - busy).abs() < 0.02), "{share:?}, not {busy}");
        }
    }

    #[test]
    fn a_stop_and_a_hang_are_read_at_once_and_other_work_soon() {
        let after_work = |next| estimates(starved_job().chain([next; 4])).split_off(9);
        assert_eq!(after_work([0.0; 3]), [None; 4]);
        assert_eq!(after_work([1.0, 0.01, 1.0]), [None; 4]);
        assert!(matches!(after_work([1.0, 0.3, 1.0])[..], [Some(_), Some(_), None, None]));
    }

    #[test]
    fn a_job_after_a_rest_earns_its_own_estimate() {
        let found = estimates(starved_job().chain([[0.0; 3]; 3]).chain(starved_job()));
        assert_eq!(found[12..14], [None; 2]);
    }

    #[test]
    fn tiny_kernels_are_never_estimated() {
        assert_eq!(estimates([[0.26, 0.06, 0.26]; 20]), [None; 20]);
    }
}
