//! One metric family on its way to the encoder.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::text::printable;

pub struct Family<'a> {
    name: &'a str,
    help: &'a str,
    is_counter: bool,
    series: Vec<Metric>,
}

impl<'a> Family<'a> {
    pub fn new(name: &'a str, help: &'a str, is_counter: bool) -> Self {
        Self { name, help, is_counter, series: Vec::new() }
    }

    /// Prometheus treats an empty label as none, so those are left out.
    pub fn add<'b>(&mut self, labels: impl Iterator<Item = (&'b str, &'b str)>, value: f64) {
        if !value.is_finite() {
            return;
        }
        let pair = |(name, text): (&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(printable(text));
            pair
        };
        let labels = labels.filter(|(_, text)| !text.is_empty());
        let mut series = Metric::from_label(labels.map(pair).collect());
        if self.is_counter {
            let mut counter = Counter::default();
            counter.set_value(value);
            series.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            series.set_gauge(gauge);
        }
        self.series.push(series);
    }

    pub fn write(self, text: &mut String) {
        if self.series.is_empty() {
            return;
        }
        let mut family = MetricFamily::default();
        family.set_name(self.name.to_owned());
        family.set_help(self.help.to_owned());
        family.set_field_type(if self.is_counter {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        });
        family.set_metric(self.series);
        // The encoder refuses only a family with no name or no series.
        let _ = TextEncoder::new().encode_utf8(&[family], text);
    }
}
