//! Families in Prometheus's text format.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::output::{Heading, Output};
use crate::text::printable;

#[derive(Default)]
pub struct Encoder {
    pub text: String,
    /// Of the family that is under way.
    series: Vec<(Vec<LabelPair>, f64)>,
}

impl Output for Encoder {
    /// Prometheus treats an empty label as none, so those are left out.
    fn add<'a>(&mut self, labels: impl Iterator<Item = (&'a str, &'a str)>, value: f64) {
        let pair = |(name, text): (&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(printable(text));
            pair
        };
        self.series.push((labels.filter(|(_, text)| !text.is_empty()).map(pair).collect(), value));
    }

    fn end_family(&mut self, Heading { name, help, is_counter }: Heading<'_>) {
        if self.series.is_empty() {
            return;
        }
        let typed = |(labels, value)| {
            let mut series = Metric::from_label(labels);
            if is_counter {
                let mut counter = Counter::default();
                counter.set_value(value);
                series.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                series.set_gauge(gauge);
            }
            series
        };
        let mut family = MetricFamily::default();
        family.set_name(name.to_owned());
        family.set_help(help.to_owned());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(self.series.drain(..).map(typed).collect());
        // The encoder refuses only a family with no name or no series.
        let _ = TextEncoder::new().encode_utf8(&[family], &mut self.text);
    }
}
