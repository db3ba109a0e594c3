//! From a `Snapshot` to Prometheus's text format. Each metric is declared once, by subject.

mod clocks;
mod compute;
mod cores;
mod dcgm;
mod declare;
mod encode;
mod health;
mod identity;
mod links;
mod mig;
mod output;
mod own_usage;
mod readings;
#[cfg(test)]
mod reference;
mod renderer;
mod workloads;

pub use dcgm::{Compat, Generation};
use declare::{Metric, Subject, Values};
use encode::Encoder;
use output::{Heading, Output};
pub use renderer::Renderer;

use smallvec::SmallVec;

use crate::gpu::Collectors;
use crate::track::Snapshot;

const SUBJECTS: &[Subject] = &[
    identity::IDENTITY,
    cores::CORES,
    clocks::CLOCKS,
    readings::UTILIZATION,
    readings::MEMORY,
    readings::POWER,
    readings::THERMAL,
    compute::GPM,
    health::XID,
    health::ECC,
    links::PCIE,
    links::NVLINK,
    mig::MIG,
    workloads::WORKLOADS,
    workloads::PROCESSES,
    workloads::SIDECAR,
    own_usage::OWN_USAGE,
];

/// What one scrape is to hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub collectors: Collectors,
    pub compat: Compat,
}

pub fn render(snapshot: &Snapshot, scope: &Scope) -> String {
    let mut encoder = Encoder::default();
    write_families(snapshot, scope, &mut encoder);
    encoder.text
}

/// Families are built afresh from the snapshot, so a series that has gone cannot linger.
fn write_families(snapshot: &Snapshot, scope: &Scope, out: &mut impl Output) {
    let indexes: Vec<String> = snapshot.gpus.iter().map(|gpu| gpu.index.to_string()).collect();
    let subjects = SUBJECTS.iter().filter(|subject| scope.collectors.allows(subject.collector));
    for metric in subjects.flat_map(|subject| subject.metrics) {
        write_series(metric, snapshot, &indexes, scope, out);
        let Metric { name, help, .. } = *metric;
        out.end_family(Heading { name, help, is_counter: metric.is_counter() });
    }
    dcgm::write(snapshot, &scope.compat, scope.collectors, out);
}

fn write_series(
    metric: &Metric,
    snapshot: &Snapshot,
    indexes: &[String],
    scope: &Scope,
    out: &mut impl Output,
) {
    let mut add = |common: &[(&str, &str)], labels: &[&str], value: Option<f64>| {
        // A recording could hold a reading with the wrong labels, or two that differ only there.
        if let Some(value) =
            value.filter(|value| value.is_finite() && labels.len() == metric.labels.len())
        {
            let own = metric.labels.iter().copied().zip(labels.iter().copied());
            out.add(common.iter().copied().chain(own), value);
        }
    };
    if let Values::Host(values) = metric.values {
        values(snapshot, &mut |labels, value| add(&[], labels, value));
    }
    for (gpu, index) in snapshot.gpus.iter().zip(indexes) {
        let common = [("gpu", index.as_str()), ("uuid", &gpu.identity.uuid)];
        match metric.values {
            Values::Host(_) => break,
            Values::Gpu(values) => values(gpu, &mut |labels, value| add(&common, labels, value)),
            Values::Collectors(values) => {
                values(gpu, scope.collectors, &mut |labels, value| add(&common, labels, value));
            }
            Values::Field(field) => {
                for reading in gpu.readings.of(field) {
                    let labels: SmallVec<[&str; 4]> =
                        reading.labels.iter().map(|it| &**it).collect();
                    add(&common, &labels, Some(reading.value));
                }
            }
        }
    }
}
