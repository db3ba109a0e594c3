//! What each path answers.

use std::sync::Arc;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{
    ACCEPT_ENCODING, ALLOW, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName,
    HeaderValue, VARY, X_CONTENT_TYPE_OPTIONS,
};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};

use super::exposition::{Encoding, Exposition};
use super::page;
use crate::gpu::{Collector, Named};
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

pub type Reply = Response<Full<Bytes>>;

pub struct Routes {
    live: Arc<Live>,
    scope: Scope,
    metrics_path: String,
    exposition: Exposition,
}

impl Routes {
    pub fn new(live: Arc<Live>, scope: Scope, metrics_path: &str) -> Self {
        let metrics_path = metrics_path.to_owned();
        Self { live, scope, metrics_path, exposition: Exposition::default() }
    }

    pub(super) fn answer(&self, request: &Parts) -> Reply {
        if !matches!(request.method, Method::GET | Method::HEAD) {
            let reply = message(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are allowed");
            return with_header(reply, ALLOW, "GET, HEAD");
        }
        match request.uri.path() {
            path if path == self.metrics_path => self.metrics(request),
            "/" => self.status(),
            HEALTHY => message(StatusCode::OK, "healthy"),
            READY if self.live.is_ready() => message(StatusCode::OK, "ready"),
            READY => message(StatusCode::SERVICE_UNAVAILABLE, "waiting for the driver"),
            _ => {
                let hint = format!("not found; the metrics are at {}", self.metrics_path);
                message(StatusCode::NOT_FOUND, &hint)
            }
        }
    }

    fn metrics(&self, request: &Parts) -> Reply {
        let scope = match narrow(&self.scope, request.uri.query().unwrap_or_default()) {
            Ok(scope) => scope,
            Err(reason) => return message(StatusCode::BAD_REQUEST, &printable(&reason)),
        };
        let offers = request.headers.get_all(ACCEPT_ENCODING).into_iter();
        let encoding = Encoding::choose(offers.filter_map(|offer| offer.to_str().ok()));
        let body = self.exposition.body(self.live.snapshot(), &scope, encoding);
        let reply = content("text/plain; version=0.0.4; charset=utf-8", body);
        let reply = with_header(reply, VARY, "Accept-Encoding");
        match encoding {
            Encoding::Gzip => with_header(reply, CONTENT_ENCODING, "gzip"),
            Encoding::Identity => reply,
        }
    }

    fn status(&self) -> Reply {
        let page = page::render(&self.live.snapshot(), &self.metrics_path);
        let reply = content("text/html; charset=utf-8", page.into());
        with_header(reply, CONTENT_SECURITY_POLICY, PAGE_POLICY)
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

fn content(kind: &'static str, body: Bytes) -> Reply {
    with_header(Response::new(Full::new(body)), CONTENT_TYPE, kind)
}

/// One line of plain text.
pub fn message(status: StatusCode, text: &str) -> Reply {
    let mut reply = content("text/plain; charset=utf-8", format!("{text}\n").into());
    *reply.status_mut() = status;
    with_header(reply, X_CONTENT_TYPE_OPTIONS, "nosniff")
}

pub fn with_header(mut reply: Reply, name: HeaderName, value: &'static str) -> Reply {
    reply.headers_mut().insert(name, HeaderValue::from_static(value));
    reply
}
