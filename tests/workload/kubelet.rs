//! A kubelet's pod-resources service on a unix socket. Its replies are encoded here, field by
//! field, so that they share nothing with the exporter's decoder.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::net::UnixListener;

pub fn field(number: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = vec![number << 3 | 2];
    let mut length = contents.as_ref().len();
    while length >= 0x80 {
        encoded.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&encoded, &[length as u8][..], contents.as_ref()].concat()
}

/// Devices from a device plugin, as fields of a container.
pub fn plugin(resource: &str, ids: &[&str]) -> Vec<u8> {
    let ids = ids.iter().flat_map(|id| field(2, id));
    field(2, field(1, resource).into_iter().chain(ids).collect::<Vec<u8>>())
}

/// A DRA device of the pool `node-1`, as a field of a container.
pub fn claim(driver: &str, device: &str) -> Vec<u8> {
    let resource = [field(2, driver), field(3, "node-1"), field(4, device)].concat();
    field(5, [field(2, "claim"), field(4, resource)].concat())
}

/// A pod with one container, `main`.
pub fn pod(namespace: &str, name: &str, devices: &[u8]) -> Vec<u8> {
    let container = [&field(1, "main"), devices].concat();
    field(1, [field(1, name), field(2, namespace), field(3, container)].concat())
}

#[derive(Clone)]
pub enum Behaviour {
    Answer(Vec<u8>),
    Refuse,
    /// Takes the request and never answers.
    Hang,
    /// Takes the connection and never speaks.
    Freeze,
}

pub struct Kubelet {
    folder: TempDir,
    state: Arc<Mutex<State>>,
}

struct State {
    behaviour: Behaviour,
    connections: usize,
}

impl Kubelet {
    pub fn new(pods: &[Vec<u8>]) -> Self {
        let state = State { behaviour: Behaviour::Answer(pods.concat()), connections: 0 };
        let kubelet = Self { folder: TempDir::new().unwrap(), state: Arc::new(state.into()) };
        kubelet.listen();
        kubelet
    }

    fn socket(&self) -> PathBuf {
        self.folder.path().join("kubelet.sock")
    }

    pub fn flag(&self) -> String {
        format!("--kubelet.socket={}", self.socket().display())
    }

    pub fn behave(&self, behaviour: Behaviour) {
        self.state.lock().unwrap().behaviour = behaviour;
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }

    pub fn vanish(&self) {
        std::fs::remove_file(self.socket()).unwrap();
    }

    /// On a new socket, as after a restart.
    pub fn listen(&self) {
        let listener = std::os::unix::net::UnixListener::bind(self.socket()).unwrap();
        listener.set_nonblocking(true).unwrap();
        let serving = serve(listener, Arc::clone(&self.state));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(serving));
    }
}

async fn serve(listener: std::os::unix::net::UnixListener, state: Arc<Mutex<State>>) {
    let listener = UnixListener::from_std(listener).unwrap();
    let mut frozen = Vec::new();
    while let Ok((stream, _)) = listener.accept().await {
        let behaviour = {
            let mut state = state.lock().unwrap();
            state.connections += 1;
            state.behaviour.clone()
        };
        if matches!(behaviour, Behaviour::Freeze) {
            frozen.push(stream);
            continue;
        }
        let service = service_fn(move |request| answer(request, behaviour.clone()));
        let server = http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
    }
}

type Body = http_body_util::combinators::BoxBody<Bytes, Infallible>;

async fn answer(
    request: Request<Incoming>,
    behaviour: Behaviour,
) -> hyper::http::Result<Response<Body>> {
    assert_eq!(request.uri().path(), "/v1.PodResourcesLister/List");
    let response = Response::builder().header("content-type", "application/grpc");
    match behaviour {
        Behaviour::Answer(message) => {
            let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", 0.into());
            let body = Full::from(framed).with_trailers(std::future::ready(Some(Ok(trailers))));
            response.body(body.boxed())
        }
        Behaviour::Refuse => response
            .header("grpc-status", 8)
            .header("grpc-message", "rejected by rate limit")
            .body(Full::default().boxed()),
        Behaviour::Hang | Behaviour::Freeze => std::future::pending().await,
    }
}
