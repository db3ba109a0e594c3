//! Applies the web configuration to each request: who may ask, how often, and the added headers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::response::Response;
use hyper::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::service::Service;
use hyper::{Method, Request, StatusCode};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::CertificateDer;

use super::config::{Config, Settings};
use super::connection::Client;
use super::passwords::{Passwords, Verdict};
use super::rate::Bucket;
use super::routes::{HEALTHY, READY, message, with_header};
use super::unsent::Unsent;

/// How a client came in.
pub enum Channel {
    Plain,
    Tls {
        /// The client's own certificate first. Empty if it showed none.
        chain: Vec<CertificateDer<'static>>,
        /// The edition of the settings that last accepted the chain.
        admitted_under: AtomicU64,
    },
}

pub struct Gate {
    pub config: Config,
    routes: TowerToHyperService<Router>,
    passwords: Passwords,
    bucket: Bucket,
    unsent: Unsent,
}

impl Gate {
    pub fn new(config: Config, routes: Router) -> Self {
        let routes = TowerToHyperService::new(routes);
        let (passwords, bucket, unsent) = Default::default();
        Self { config, routes, passwords, bucket, unsent }
    }

    pub async fn answer(
        &self,
        request: Parts,
        channel: &Channel,
        client: &Arc<Client>,
    ) -> Response {
        let settings = self.config.current();
        let is_head = request.method == Method::HEAD;
        let mut reply = if let Some(refusal) = refuse_channel(channel, &settings) {
            client.dismissal.notify_one();
            refusal
        } else if let Some(refusal) = self.refuse_request(&request, client, &settings).await {
            refusal
        } else {
            let Ok(reply) = self.routes.call(Request::from_parts(request, Body::empty())).await;
            reply
        };
        for (name, value) in &settings.headers {
            reply.headers_mut().insert(name, value.clone());
        }
        // Every body is in memory already. Over HTTP/2, hyper would send one even for HEAD.
        let body = to_bytes(std::mem::take(reply.body_mut()), usize::MAX).await;
        if let (Ok(body), false) = (body, is_head) {
            *reply.body_mut() = self.unsent.track(body, client).into();
        }
        reply
    }

    async fn refuse_request(
        &self,
        request: &Parts,
        client: &Client,
        settings: &Settings,
    ) -> Option<Response> {
        // The probes tell nothing about the host, and a kubelet cannot keep a password secret.
        if matches!(request.uri.path(), HEALTHY | READY) {
            return None;
        }
        let offered = request.headers.get(AUTHORIZATION).map(|value| value.as_bytes());
        match self.passwords.check(&settings.users, offered, client.address).await {
            Verdict::Right => {}
            Verdict::Wrong => {
                let reply = message(StatusCode::UNAUTHORIZED, "a user and password are needed");
                let challenge = r#"Basic realm="cuda-exporter", charset="UTF-8""#;
                return Some(with_header(reply, WWW_AUTHENTICATE, challenge));
            }
            Verdict::Busy => {
                let reason = "too many passwords are waiting to be checked";
                return Some(message(StatusCode::TOO_MANY_REQUESTS, reason));
            }
        }
        // After the password, so that strangers cannot use up the scrapers' allowance.
        let is_over = settings.rate.is_some_and(|rate| !self.bucket.take(rate, Instant::now()));
        is_over.then(|| message(StatusCode::TOO_MANY_REQUESTS, "over the rate_limit"))
    }
}

/// A connection can outlive the settings that let it in.
fn refuse_channel(channel: &Channel, settings: &Settings) -> Option<Response> {
    let tls = settings.tls.as_ref()?;
    let Channel::Tls { chain, admitted_under } = channel else {
        return Some(message(StatusCode::BAD_REQUEST, "this port needs HTTPS"));
    };
    if admitted_under.load(Ordering::Relaxed) != settings.edition {
        if !tls.clients.admits(chain) {
            return Some(message(StatusCode::FORBIDDEN, "an accepted certificate is needed"));
        }
        admitted_under.store(settings.edition, Ordering::Relaxed);
    }
    None
}
