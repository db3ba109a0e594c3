//! Generates docs/metrics.md from the declarations, and checks them.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{SUBJECTS, Values};
use crate::gpu::Named;

const INTRODUCTION: &str = "\
# Metrics

<!-- Generated from src/metrics. To refresh it: UPDATE_GOLDEN=1 cargo test -->

Everything is a gauge, except running totals: those are counters, and end in `_total`. A clock, a
temperature or a core count is a state that can fall as well as rise, and its latest value means
something. Energy, FLOP and lost time accumulate, and a gauge of them would miss what happens
between scrapes; as counters, their `rate()` is right at any scrape interval.

- Units are base units, and ratios run from 0 to 1.
- Per-GPU series also carry `gpu` and `uuid`. Join on `uuid`: `gpu` is NVML's index (CUDA's when
  only CUDA works), and shifts when a GPU leaves. A GPU that has never answered has no `uuid`.
- What a GPU does not support has no series; `cuda-exporter doctor` says why.
- A GPU that is down keeps its identity, state, cores and XID events. Its readings, peaks and
  totals come back with it, and nothing is counted for the time between.
- No label is named `pod`, `namespace`, `container`, `job` or `instance`; Prometheus adds those.
";

fn reference() -> String {
    let mut page = INTRODUCTION.to_owned();
    for subject in SUBJECTS {
        let switch = subject.collector.map_or("Always on.".to_owned(), |collector| {
            let default = if collector.on_by_default() { "" } else { ", off by default" };
            format!("Collector `{}`{default}.", collector.name())
        });
        write!(page, "\n## {}\n\n{switch}\n\n", subject.title).unwrap();
        page += "| Metric | Per | Labels | Meaning |\n|---|---|---|---|\n";
        for metric in subject.metrics {
            let per = if matches!(metric.values, Values::Host(_)) { "host" } else { "GPU" };
            let labels: Vec<_> = metric.labels.iter().map(|label| format!("`{label}`")).collect();
            let (name, labels, help) = (metric.name, labels.join(", "), metric.help);
            writeln!(page, "| `{name}` | {per} | {labels} | {help} |").unwrap();
        }
    }
    page
}

#[test]
fn the_reference_is_current() {
    support::golden::check("docs/metrics.md", &reference());
}

#[test]
fn declarations_follow_the_conventions() {
    let is_snake_case = |name: &str| name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    let reserved = ["gpu", "uuid", "pod", "namespace", "container", "job", "instance"];
    let mut names = BTreeSet::new();
    for metric in SUBJECTS.iter().flat_map(|subject| subject.metrics) {
        let name = metric.name;
        assert!(names.insert(name), "{name} is declared twice");
        assert!(is_snake_case(name) && (name.starts_with("cuda_") || name.starts_with("process_")));
        assert!(metric.help.ends_with('.'), "{name}");
        for label in metric.labels {
            assert!(is_snake_case(label) && !reserved.contains(label), "{name}: {label}");
        }
    }
}
