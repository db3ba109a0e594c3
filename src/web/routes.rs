//! What each path answers.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;

use super::exposition::Exposition;
use super::page;
use crate::gpu::{Collector, Named};
use crate::live::Live;
use crate::metrics::Scope;
use crate::text::printable;

const HEALTHY: &str = "/-/healthy";
const READY: &str = "/-/ready";
/// The metrics cannot be put at these.
pub const RESERVED_PATHS: [&str; 3] = ["/", HEALTHY, READY];

struct Site {
    live: Arc<Live>,
    scope: Scope,
    metrics_path: String,
    exposition: Exposition,
}

pub fn router(live: Arc<Live>, scope: Scope, metrics_path: &str) -> Router {
    let exposition = Exposition::default();
    Router::new()
        .route(metrics_path, get(metrics))
        .route("/", get(status))
        .route(HEALTHY, get("healthy\n"))
        .route(READY, get(ready))
        .with_state(Arc::new(Site {
            live,
            scope,
            metrics_path: metrics_path.to_owned(),
            exposition,
        }))
}

async fn metrics(State(site): State<Arc<Site>>, RawQuery(query): RawQuery) -> Response {
    match narrow(&site.scope, query.as_deref().unwrap_or_default()) {
        Ok(scope) => {
            let body = site.exposition.body(site.live.snapshot(), &scope);
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], body).into_response()
        }
        Err(message) => {
            let headers = [(X_CONTENT_TYPE_OPTIONS, "nosniff")];
            (StatusCode::BAD_REQUEST, headers, printable(&message) + "\n").into_response()
        }
    }
}

/// Applies `?collect[]=NAME`, which can be repeated.
fn narrow(scope: &Scope, query: &str) -> Result<Scope, String> {
    let pairs = form_urlencoded::parse(query.as_bytes());
    let mut wanted = Vec::new();
    for (_, name) in pairs.filter(|(key, _)| key == "collect[]") {
        let collector = Collector::from_name(&name);
        wanted.push(
            collector.filter(|&collector| scope.collectors.contains(collector)).ok_or_else(
                || {
                    let enabled: Vec<_> = scope.collectors.iter().map(Named::name).collect();
                    format!(
                        "collect[]: {name:?} is not an enabled collector: {}",
                        enabled.join(", ")
                    )
                },
            )?,
        );
    }
    let mut scope = scope.clone();
    if !wanted.is_empty() {
        scope.collectors = wanted.into_iter().collect();
    }
    Ok(scope)
}

async fn status(State(site): State<Arc<Site>>) -> Html<String> {
    Html(page::render(&site.live.snapshot(), &site.metrics_path))
}

async fn ready(State(site): State<Arc<Site>>) -> (StatusCode, &'static str) {
    if site.live.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "waiting for the driver\n")
    }
}
