//! One connection, from its first byte: the TLS handshake, then HTTP/1.1 or HTTP/2.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;

use axum::response::Response;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tracing::debug;

use super::config::Settings;
use super::gate::{Channel, Gate};
use super::limits;
use super::pace::{Pace, Paced};

/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 22;

pub struct Client {
    pub address: IpAddr,
    pub pace: Pace,
    /// Asks the connection to finish what is under way, and close.
    pub dismissal: Notify,
    /// Closes it at once.
    pub eviction: Notify,
}

impl Client {
    pub fn new(address: IpAddr) -> Self {
        Self { address, pace: Pace::new(), dismissal: Notify::new(), eviction: Notify::new() }
    }
}

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

pub async fn serve(stream: TcpStream, client: Arc<Client>, gate: Arc<Gate>) {
    let work = pin!(converse(Paced { stream, pace: &client.pace }, &client, &gate));
    let outcome = tokio::select! {
        biased;
        outcome = client.pace.enforce(work) => outcome,
        () = client.eviction.notified() => Some(Err("too many replies are waiting".into())),
    };
    // Any stranger can cause these, so they do not fill the log unless asked for.
    match outcome {
        Some(Ok(())) => {}
        Some(Err(error)) => debug!(client = %client.address, %error, "connection failed"),
        None => debug!(client = %client.address, "connection timed out"),
    }
}

async fn converse(socket: Paced<'_>, client: &Arc<Client>, gate: &Arc<Gate>) -> Outcome {
    let settings = gate.config.current();
    if let Some(tls) = &settings.tls {
        client.pace.allow(limits::HANDSHAKE_TIME);
        let mut first = [0];
        socket.stream.peek(&mut first).await?;
        if first == [HANDSHAKE_RECORD] {
            let acceptor = TlsAcceptor::from(Arc::clone(&tls.server));
            // Boxed, so that plain connections do not carry the state of TLS.
            return Box::pin(converse_over_tls(acceptor, socket, &settings, client, gate)).await;
        }
    }
    // Where TLS is required, the gate tells the client so.
    speak_http1(socket, Channel::Plain, client, gate).await
}

async fn converse_over_tls(
    acceptor: TlsAcceptor,
    socket: Paced<'_>,
    settings: &Settings,
    client: &Arc<Client>,
    gate: &Arc<Gate>,
) -> Outcome {
    let handshake = acceptor.accept(socket).await;
    let stream = handshake.map_err(|error| format!("TLS handshake: {error}"))?;
    client.pace.allow(limits::HEAD_TIME);
    let session = stream.get_ref().1;
    let chain = session.peer_certificates().unwrap_or_default().to_vec();
    let channel = Channel::Tls { chain, admitted_under: settings.edition.into() };
    if session.alpn_protocol() != Some(b"h2") {
        return speak_http1(stream, channel, client, gate).await;
    }
    client.pace.expect_http2();
    let connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(limits::STREAMS)
        .max_header_list_size(limits::HEAD_BYTES as u32)
        .serve_connection(TokioIo::new(stream), service(channel, client, gate));
    until_dismissed(pin!(connection), http2::Connection::graceful_shutdown, client).await
}

async fn speak_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    channel: Channel,
    client: &Arc<Client>,
    gate: &Arc<Gate>,
) -> Outcome {
    let connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(limits::HEAD_BYTES)
        .max_buf_size(2 * limits::HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service(channel, client, gate));
    until_dismissed(pin!(connection), http1::Connection::graceful_shutdown, client).await
}

async fn until_dismissed<C: Future<Output = hyper::Result<()>>>(
    mut connection: Pin<&mut C>,
    wind_up: fn(Pin<&mut C>),
    client: &Client,
) -> Outcome {
    tokio::select! {
        biased;
        result = connection.as_mut() => return Ok(result?),
        () = client.dismissal.notified() => wind_up(connection.as_mut()),
    }
    Ok(connection.await?)
}

fn service(
    channel: Channel,
    client: &Arc<Client>,
    gate: &Arc<Gate>,
) -> impl Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send + 'static>
+ use<> {
    let shared = Arc::new((channel, Arc::clone(client), Arc::clone(gate)));
    service_fn(move |request: Request<Incoming>| {
        shared.1.pace.request_arrived();
        let shared = Arc::clone(&shared);
        // No route takes a body.
        let (request, _) = request.into_parts();
        async move {
            let (channel, client, gate) = &*shared;
            Ok(gate.answer(request, channel, client).await)
        }
    })
}
