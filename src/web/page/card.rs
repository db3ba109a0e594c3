//! One GPU's card. What the GPU does not report is left out.

use maud::{Markup, html};

use super::findings::{self, Finding, Level};
use super::units::{celsius, gibibytes, megahertz, percent, watts, whole};
use super::{dotted, list};
use crate::gpu::{Field, Named, Readings, State, Throttle};
use crate::text::printable;
use crate::track::Gpu;

pub fn render(gpu: &Gpu, findings: &[Finding]) -> Markup {
    let (level, state) = match (gpu.state, findings::worst(findings)) {
        (State::Ok, Level::Fine | Level::Note) => (Level::Fine, "healthy"),
        (State::Ok, level) => (level, "needs attention"),
        (State::Paused, _) => (Level::Note, State::Paused.name()),
        (state, _) => (Level::Fault, state.name()),
    };
    let identity = &gpu.identity;
    let about = dotted([
        Some(format!("GPU {}", gpu.index)),
        gpu.architecture.clone(),
        identity.capability.map(|capability| format!("compute capability {capability}")),
    ]);
    let uuid = Some(identity.uuid.clone()).filter(|uuid| !uuid.is_empty());
    html! {
        article id={ "gpu-" (gpu.index) } {
            div.title {
                h2 { (printable(identity.name.as_deref().unwrap_or("Unidentified GPU"))) }
                span class={ "state " (level.class()) } { (state) }
            }
            p.about { (about) }
            (list(findings))
            (product(gpu))
            (clock(&gpu.readings))
            (meters(&gpu.readings))
            (slices(&gpu.readings))
            footer { (dotted([uuid, identity.pci.map(|address| address.to_string())])) }
        }
    }
}

/// The board's figure, or under MIG, where it may have none, the sum over its slices.
fn whole_or_sliced(gpu: &Gpu, board: Field, slice: Field) -> Option<f64> {
    let sliced = gpu.readings.of(slice).iter().map(|reading| reading.value).reduce(|a, b| a + b);
    gpu.readings.value(board).or(sliced)
}

pub fn cores(gpu: &Gpu) -> Option<f64> {
    whole_or_sliced(gpu, Field::Cores, Field::MigCores)
}

fn product(gpu: &Gpu) -> Markup {
    let term = |value, name: &str| html! { span { b { (whole(value)) } " " small { (name) } } };
    let sms = whole_or_sliced(gpu, Field::Multiprocessors, Field::MigMultiprocessors);
    let (each, cores) = (gpu.readings.value(Field::CoresPerSm), cores(gpu));
    let is_sliced = gpu.readings.value(Field::Cores).is_none();
    html! {
        @if sms.or(cores).is_some() {
            p.product {
                @if let Some(sms) = sms {
                    (term(sms, "SMs"))
                    @if let Some(each) = each.filter(|each| Some(sms * each) == cores) {
                        " " i { "×" } " " (term(each, "cores each")) " " i { "=" }
                    }
                }
                @if let Some(cores) = cores {
                    " " (term(cores, if is_sliced { "CUDA cores in slices" } else { "CUDA cores" }))
                }
            }
        }
    }
}

fn clock(readings: &Readings) -> Markup {
    let [now, rated, peak, ceiling] =
        [Field::Clock, Field::ClockRated, Field::ClockPeak, Field::ClockMax]
            .map(|field| readings.get(field, &["sm"]));
    let scale = [now, rated, peak, ceiling].into_iter().flatten().fold(0.0, f64::max);
    let marks =
        [("rated", "Rated", rated), ("peak", "Peak seen", peak), ("max", "Ceiling", ceiling)];
    let marks = marks.into_iter().filter_map(|(class, name, hertz)| Some((class, name, hertz?)));
    let against = dotted([
        now.zip(rated.filter(|&rated| rated > 0.0))
            .map(|(now, rated)| format!("{} of rated", percent(now / rated))),
        holding(readings),
    ]);
    html! {
        @if now.or(rated).is_some() {
            section.clock {
                h3 { "SM clock" }
                @if let Some(now) = now {
                    p { b { (megahertz(now)) } " " small { (against) } }
                    div.bar {
                        span style={ "width:" (share(now, scale)) } {}
                        @for (class, _, hertz) in marks.clone() {
                            i class=(class) style={ "left:" (share(hertz, scale)) } {}
                        }
                    }
                }
                ul {
                    @for (class, name, hertz) in marks {
                        li class=(class) { (name) " " (megahertz(hertz)) }
                    }
                }
            }
        }
    }
}

/// What holds the clock down, if anything does.
fn holding(readings: &Readings) -> Option<String> {
    let is_active = |reason: &&Throttle| {
        readings.get(Field::ThrottleActive, &[reason.name()]).is_some_and(|active| active > 0.0)
    };
    let active: Vec<_> = Throttle::ALL.iter().filter(is_active).collect();
    let causes: Vec<_> = (active.iter().filter(|&&&reason| reason != Throttle::Idle))
        .map(|reason| reason.name().replace('_', " "))
        .collect();
    if causes.is_empty() {
        active.first().map(|idle| idle.name().to_owned())
    } else {
        Some(format!("held by {}", causes.join(", ")))
    }
}

fn meters(readings: &Readings) -> Markup {
    let ratio = |name, value: Option<f64>| {
        html! { @if let Some(value) = value { (meter(name, &percent(value), "", Some((value, 1.0)))) } }
    };
    let limited = |name, value: Option<f64>, limit: Option<f64>, word, unit: fn(f64) -> String| {
        let against = limit.map(|limit| format!("{word} {}", unit(limit))).unwrap_or_default();
        html! { @if let Some(now) = value { (meter(name, &unit(now), &against, value.zip(limit))) } }
    };
    let value = |field| readings.value(field);
    // Under MIG, NVML gives no utilisation.
    let busy = readings.get(Field::Utilization, &["gpu"]).or(value(Field::GraphicsActive));
    let heat = readings.get(Field::Temperature, &["gpu"]);
    let hottest = readings.get(Field::TemperatureLimit, &["slowdown"]);
    html! {
        div.meters {
            (ratio("Utilisation", busy))
            (ratio("SM activity", value(Field::SmActive)))
            (ratio("Tensor activity", readings.get(Field::PipeActive, &["tensor"])))
            (limited("Memory", value(Field::MemoryUsed), value(Field::MemoryTotal), "of", gibibytes))
            (limited("Power", value(Field::Power), value(Field::PowerLimit), "of", watts))
            (limited("Temperature", heat, hottest, "limit", celsius))
        }
    }
}

fn meter(name: &str, value: &str, against: &str, fill: Option<(f64, f64)>) -> Markup {
    html! {
        section {
            h3 { (name) }
            p { b { (value) } " " small { (against) } }
            @if let Some((part, all)) = fill {
                div.bar { span style={ "width:" (share(part, all)) } {} }
            }
        }
    }
}

fn slices(readings: &Readings) -> Markup {
    let rows = readings.of(Field::MigSlice).iter().filter_map(|slice| {
        let [uuid, instance, _, profile] = slice.labels.as_slice() else { return None };
        let count = |field| readings.get(field, &[uuid]).map(whole).unwrap_or_default();
        let used = readings.get(Field::MigMemoryUsed, &[instance]).map(gibibytes);
        let [sms, cores] = [Field::MigMultiprocessors, Field::MigCores].map(count);
        Some([printable(profile), printable(instance), sms, cores, used.unwrap_or_default()])
    });
    html! {
        @if !readings.of(Field::MigSlice).is_empty() {
            table {
                tr { @for name in ["MIG slice", "Instance", "SMs", "Cores", "In use"] { th { (name) } } }
                @for row in rows { tr { @for cell in row { td { (cell) } } } }
            }
        }
    }
}

/// As a CSS length. Power can pass its limit, but a bar cannot pass its end.
fn share(part: f64, all: f64) -> String {
    let ratio = if all > 0.0 { (part / all).clamp(0.0, 1.0) } else { 0.0 };
    format!("{:.1}%", ratio * 100.0)
}
