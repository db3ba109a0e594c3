//! What each path answers.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::get;
use hyper::StatusCode;
use hyper::header::{
    ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName,
    HeaderValue, VARY, X_CONTENT_TYPE_OPTIONS,
};

use super::exposition::{Encoding, Exposition};
use super::rhythm::Rhythm;
use super::{lock, page};
use crate::gpu::Named;
use crate::live::Live;
use crate::metrics::Scope;
use crate::text::printable;

pub const HEALTHY: &str = "/-/healthy";
pub const READY: &str = "/-/ready";
/// The metrics cannot be put at these.
pub const RESERVED_PATHS: [&str; 3] = ["/", HEALTHY, READY];

/// The page shows text from drivers and processes. It runs no script and fetches nothing.
const PAGE_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
                           base-uri 'none'; form-action 'none'";

struct Site {
    live: Arc<Live>,
    scope: Scope,
    metrics_path: String,
    exposition: Exposition,
    rhythm: Mutex<Rhythm>,
}

/// `metrics_path` is none of the reserved paths, and has no character that axum takes for a pattern.
pub fn router(live: Arc<Live>, scope: Scope, metrics_path: &str) -> Router {
    let (exposition, rhythm) = Default::default();
    Router::new()
        .route(metrics_path, get(metrics))
        .route("/", get(status))
        .route(HEALTHY, get(async || message(StatusCode::OK, "healthy")))
        .route(READY, get(readiness))
        .fallback(not_found)
        .with_state(Arc::new(Site {
            live,
            scope,
            metrics_path: metrics_path.into(),
            exposition,
            rhythm,
        }))
}

async fn metrics(State(site): State<Arc<Site>>, request: Request) -> Response {
    let scope = match narrow(&site.scope, request.uri().query().unwrap_or_default()) {
        Ok(scope) => scope,
        Err(reason) => return message(StatusCode::BAD_REQUEST, &printable(&reason)),
    };
    let offers = request.headers().get_all(ACCEPT_ENCODING).into_iter();
    let encoding = Encoding::choose(offers.filter_map(|offer| offer.to_str().ok()));
    let body = site.exposition.body(&site.live.snapshot(), &scope, encoding);
    let next = lock(&site.rhythm).beat(Instant::now());
    if let Some(moment) = next {
        tokio::spawn(async move {
            tokio::time::sleep_until(moment.into()).await;
            site.exposition.body(&site.live.snapshot(), &scope, encoding);
        });
    }
    let reply = content("text/plain; version=0.0.4; charset=utf-8", body);
    let reply = with_header(reply, VARY, "Accept-Encoding");
    match encoding {
        Encoding::Gzip => with_header(reply, CONTENT_ENCODING, "gzip"),
        Encoding::Identity => reply,
    }
}

async fn status(State(site): State<Arc<Site>>) -> Response {
    let page = page::render(&site.live.snapshot(), &site.metrics_path);
    with_header(content("text/html; charset=utf-8", page), CONTENT_SECURITY_POLICY, PAGE_POLICY)
}

async fn readiness(State(site): State<Arc<Site>>) -> Response {
    match site.live.is_ready() {
        true => message(StatusCode::OK, "ready"),
        false => message(StatusCode::SERVICE_UNAVAILABLE, "waiting for the driver"),
    }
}

async fn not_found(State(site): State<Arc<Site>>) -> Response {
    message(StatusCode::NOT_FOUND, &format!("not found; the metrics are at {}", site.metrics_path))
}

/// Applies `?collect[]=NAME`, which can be repeated.
fn narrow(scope: &Scope, query: &str) -> Result<Scope, String> {
    let pairs = form_urlencoded::parse(query.as_bytes());
    let mut wanted = Vec::new();
    for (_, name) in pairs.filter(|(key, _)| key == "collect[]") {
        let Some(collector) = scope.collectors.iter().find(|it| it.name() == name) else {
            let enabled = scope.collectors.iter().map(Named::name).collect::<Vec<_>>().join(", ");
            return Err(format!("collect[]: {name:?} is not an enabled collector: {enabled}"));
        };
        wanted.push(collector);
    }
    let mut scope = scope.clone();
    if !wanted.is_empty() {
        scope.collectors = wanted.into_iter().collect();
    }
    Ok(scope)
}

fn content(kind: &'static str, body: impl Into<Body>) -> Response {
    with_header(Response::new(body.into()), CONTENT_TYPE, kind)
}

/// One line of plain text.
pub fn message(status: StatusCode, text: &str) -> Response {
    let mut reply = content("text/plain; charset=utf-8", format!("{text}\n"));
    *reply.status_mut() = status;
    with_header(reply, X_CONTENT_TYPE_OPTIONS, "nosniff")
}

pub fn with_header(mut reply: Response, name: HeaderName, value: &'static str) -> Response {
    reply.headers_mut().insert(name, HeaderValue::from_static(value));
    reply
}
