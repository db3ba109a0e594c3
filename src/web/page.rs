//! The page at `/`.

use crate::track::Snapshot;

pub fn render(snapshot: &Snapshot, metrics_path: &str) -> String {
    let count = snapshot.gpus.len();
    format!(
        "<!doctype html><title>cuda-exporter</title><h1>cuda-exporter</h1>\
         <p>GPUs: {count}. <a href=\".{metrics_path}\">Metrics</a></p>\n"
    )
}
