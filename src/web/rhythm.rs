//! Foresees the next scrape of a scraper that keeps time, as Prometheus does, so that its body can
//! be rendered just before it asks. That moves the work and does not add to it.

use std::time::{Duration, Instant};

/// More than a punctual scraper's jitter, and seldom long enough for a poll to fall within it.
const LEAD: Duration = Duration::from_millis(5);
/// A client that asks faster than any poll mostly finds its body rendered already.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Rhythm {
    last: Option<Instant>,
    period: Duration,
}

impl Rhythm {
    /// Notes a scrape. If it came when it was expected, says when to prepare for the next.
    pub fn beat(&mut self, now: Instant) -> Option<Instant> {
        let period = now - self.last.replace(now)?;
        let earlier = std::mem::replace(&mut self.period, period);
        let is_steady = period >= SHORTEST_PERIOD && period.abs_diff(earlier) < LEAD;
        is_steady.then(|| now + period.min(earlier) - LEAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn foresee(milliseconds: &[u64]) -> Option<u128> {
        let (start, mut rhythm) = (Instant::now(), Rhythm::default());
        let beat = |next, &ms| rhythm.beat(start + Duration::from_millis(ms)).or(next);
        milliseconds.iter().fold(None, beat).map(|at| (at - start).as_millis())
    }

    #[test]
    fn only_a_steady_scraper_is_prepared_for() {
        assert_eq!(foresee(&[0, 15_000, 30_001]), Some(44_996));
        assert_eq!(foresee(&[0, 15_000]), None);
        assert_eq!(foresee(&[0, 4_000, 15_000, 19_000, 30_000]), None);
        assert_eq!(foresee(&[0, 1, 2, 3]), None);
    }
}
