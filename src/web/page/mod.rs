//! The status page at `/`: one document, with no script and nothing else to fetch.
//!
//! maud escapes all text. What came from a driver also goes through `printable`, since a browser
//! obeys direction characters.

mod card;
mod findings;
mod units;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::findings::{Finding, Level};
use crate::gpu::State;
use crate::text::printable;
use crate::track::Snapshot;

const REFRESH_SECONDS: u32 = 5;

pub fn render(snapshot: &Snapshot, metrics_path: &str) -> String {
    let of_host = findings::of_host(snapshot);
    let of_gpus: Vec<_> = snapshot.gpus.iter().map(findings::of_gpu).collect();
    let (level, verdict) = verdict(snapshot, &of_host, &of_gpus);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content=(REFRESH_SECONDS);
                // Or the browser asks for /favicon.ico, outside any proxy's prefix.
                link rel="icon" href="data:,";
                title { (verdict) " · cuda-exporter" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    span { b { "cuda-exporter" } " " (env!("CARGO_PKG_VERSION")) }
                    a href={ "." (metrics_path) } { "Metrics" }
                }
                @if snapshot.replay {
                    p.replay { b { "This is a replay" } " of a recording, not a GPU in this machine." }
                }
                main {
                    h1 class=(level.class()) { (verdict) }
                    p.summary { (summary(snapshot)) }
                    (list(&of_host))
                    div.cards {
                        @for (gpu, findings) in snapshot.gpus.iter().zip(&of_gpus) {
                            (card::render(gpu, findings))
                        }
                    }
                }
            }
        }
    };
    page.into_string()
}

fn verdict(snapshot: &Snapshot, of_host: &[Finding], of_gpus: &[Vec<Finding>]) -> (Level, String) {
    let levels = || of_gpus.iter().map(|findings| findings::worst(findings));
    let troubled = levels().filter(|&level| level > Level::Note).count();
    let worst = levels().fold(findings::worst(of_host), Level::max);
    let total = snapshot.gpus.len();
    let text = match (troubled, total) {
        _ if snapshot.paused => return (Level::Note, "Paused".to_owned()),
        _ if findings::driver_failure(snapshot).is_some() => "The driver is not working".to_owned(),
        (_, 0) if !snapshot.ready => return (Level::Note, "Waiting for the driver".to_owned()),
        (_, 0) => "No GPU to show".to_owned(),
        (0, _) if snapshot.gpus.iter().any(|gpu| gpu.state != State::Ok) => {
            return (Level::Note, "Resuming".to_owned());
        }
        (0, 1) => "The GPU is healthy".to_owned(),
        (0, 2) => "Both GPUs are healthy".to_owned(),
        (0, _) => format!("All {total} GPUs are healthy"),
        (_, 1) => "The GPU needs attention".to_owned(),
        (1, _) => format!("1 of {total} GPUs needs attention"),
        _ => format!("{troubled} of {total} GPUs need attention"),
    };
    (if worst == Level::Note { Level::Fine } else { worst }, text)
}

fn summary(snapshot: &Snapshot) -> String {
    // With one GPU unknown, a sum would pass for the total.
    let cores: Option<f64> = snapshot.gpus.iter().map(card::cores).sum();
    let cores = cores.filter(|_| snapshot.gpus.len() > 1);
    dotted([
        cores.map(|cores| format!("{} CUDA cores", units::whole(cores))),
        snapshot.driver_version.as_ref().map(|version| format!("Driver {version}")),
        snapshot.cuda_version.as_ref().map(|version| format!("CUDA {version}")),
    ])
}

/// The parts that are known, on one line.
fn dotted<const N: usize>(parts: [Option<String>; N]) -> String {
    printable(&parts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
}

fn list(findings: &[Finding]) -> Markup {
    html! {
        @for finding in findings {
            div class={ "finding " (finding.level.class()) } {
                b { (printable(&finding.title)) }
                @if let Some(said) = &finding.said {
                    samp { (printable(said)) }
                }
                p {
                    // A browser would break a flag after its dashes.
                    @for word in finding.remedy.split_inclusive(' ') {
                        @if word.starts_with("--") { code { (word.trim_end()) } " " } @else { (word) }
                    }
                }
            }
        }
    }
}
