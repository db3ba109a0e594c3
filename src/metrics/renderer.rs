//! Renders one scrape after another. While the series stay the same, it writes the numbers that
//! have changed into the previous text, which costs a fraction of encoding it all.

use std::fmt::Write;
use std::ops::Range;

use hyper::body::Bytes;

use super::output::{Heading, Output};
use super::{Scope, render, write_families};
use crate::track::Snapshot;

/// These bytes are in no UTF-8 text, so two different lists of series cannot have one shape.
const END_OF_TEXT: u8 = 0xFD;
const END_OF_SERIES: u8 = 0xFE;
const END_OF_FAMILY: u8 = 0xFF;

#[derive(Default)]
struct Outline {
    /// Every name and label, in order.
    shape: Vec<u8>,
    values: Vec<f64>,
}

impl Output for Outline {
    fn add<'a>(&mut self, labels: impl Iterator<Item = (&'a str, &'a str)>, value: f64) {
        for text in labels.flat_map(<[&str; 2]>::from) {
            self.shape.extend_from_slice(text.as_bytes());
            self.shape.push(END_OF_TEXT);
        }
        self.shape.push(END_OF_SERIES);
        self.values.push(value);
    }

    fn end_family(&mut self, heading: Heading<'_>) {
        self.shape.extend_from_slice(heading.name.as_bytes());
        self.shape.push(END_OF_FAMILY);
    }
}

#[derive(Default)]
pub struct Renderer {
    outline: Outline,
    text: Bytes,
    /// Where each of the outline's values stands in the text.
    numbers: Vec<Range<usize>>,
}

impl Renderer {
    /// The same text as `render` gives.
    pub fn render(&mut self, snapshot: &Snapshot, scope: &Scope) -> Bytes {
        let mut outline = Outline {
            shape: Vec::with_capacity(self.outline.shape.len()),
            values: Vec::with_capacity(self.outline.values.len()),
        };
        write_families(snapshot, scope, &mut outline);
        if outline.shape == self.outline.shape {
            self.text = self.refill(&outline.values).into();
        } else {
            let text = render(snapshot, scope);
            (self.numbers, self.text) = (find_numbers(&text), text.into());
        }
        self.outline = outline;
        self.text.clone()
    }

    fn refill(&mut self, values: &[f64]) -> Vec<u8> {
        let mut text = Vec::with_capacity(self.text.len() + self.text.len() / 16);
        let (mut copied, mut digits) = (0, String::new());
        for ((number, old), new) in self.numbers.iter_mut().zip(&self.outline.values).zip(values) {
            let (start, mut length) = (text.len() + number.start - copied, number.len());
            if old.to_bits() != new.to_bits() {
                digits.clear();
                let _ = write!(digits, "{new}");
                text.extend_from_slice(&self.text[copied..number.start]);
                text.extend_from_slice(digits.as_bytes());
                (copied, length) = (number.end, digits.len());
            }
            *number = start..start + length;
        }
        text.extend_from_slice(&self.text[copied..]);
        text
    }
}

/// The last word of each line that is no comment.
fn find_numbers(text: &str) -> Vec<Range<usize>> {
    let mut end = 0;
    let number = |line: &str| {
        end += line.len();
        let (_, digits) = line.rsplit_once(' ').filter(|_| !line.starts_with('#'))?;
        Some(end - digits.len()..end - 1)
    };
    text.split_inclusive('\n').filter_map(number).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::gpu::{Collector, Field, Identity, Named, Reading, State};
    use crate::metrics::{Compat, Generation};
    use crate::track::Gpu;

    fn snapshot(name: &str, values: &[Option<f64>]) -> Snapshot {
        let clock = |(clock, value): (&str, &Option<f64>)| {
            Some(Reading::new(Field::Clock, &[clock], (*value)?))
        };
        let clocks = ["sm", "memory", name].into_iter().zip(values);
        let gpu = Gpu {
            index: 0,
            identity: Identity { name: Some(name.to_owned()), ..Identity::default() },
            architecture: None,
            state: State::Ok,
            problem: None,
            last_poll: values[0],
            rejected_readings: 0,
            collectors: Default::default(),
            readings: std::sync::Arc::new(clocks.filter_map(clock).collect()),
            xids: Default::default(),
            last_xid: None,
            allocations: Vec::new(),
            allocations_omitted: None,
            observed: None,
        };
        Snapshot { gpus: vec![gpu], ..Snapshot::default() }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_refilled_scrape_is_the_one_that_encoding_gives(
            steps in prop::collection::vec((
                prop_oneof![9 => Just("a".to_owned()), 1 => "[a #\n\"é]{0,3}"],
                prop::collection::vec(prop::option::weighted(0.95, prop_oneof![Just(1.0), any::<f64>()]), 3),
            ), 1..8),
        ) {
            let compat = Compat { generations: vec![Generation::Old], host: "node".to_owned() };
            let scope = Scope { collectors: Collector::ALL.iter().copied().collect(), compat };
            let mut renderer = Renderer::default();
            for (name, values) in steps {
                let snapshot = snapshot(&name, &values);
                prop_assert_eq!(renderer.render(&snapshot, &scope), render(&snapshot, &scope));
            }
        }
    }
}
