//! Requests to the API server, as the pod's service account.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::header::{ACCEPT, AUTHORIZATION, HOST, USER_AGENT};
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_rustls::TlsConnector;

use crate::cryptography;
use crate::text::{read_file, variable};
use crate::workload::describe;

const LARGEST_CREDENTIAL: u64 = 1 << 20;
/// Of a page of a list, or one event. etcd stores no object over 1.5 MiB.
const LARGEST_DOCUMENT: usize = 32 << 20;

pub struct Cluster {
    host: String,
    port: String,
    account: PathBuf,
    pub(super) node: Option<String>,
}

impl Cluster {
    /// None outside a pod, and in one that has been given no token.
    pub fn of_this_pod(account: &Path) -> Option<Self> {
        let cluster = Self {
            host: variable("KUBERNETES_SERVICE_HOST")?,
            port: variable("KUBERNETES_SERVICE_PORT")?,
            account: account.to_owned(),
            node: variable("NODE_NAME"),
        };
        account.join("token").exists().then_some(cluster)
    }

    pub fn knows_node(&self) -> bool {
        self.node.is_some()
    }

    pub(super) async fn get(&self, path: &str) -> Result<Reply, String> {
        let Self { host, port, .. } = self;
        let address =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        // Read for each request, because the kubelet replaces both while the pod runs.
        let account = self.account.clone();
        let (token, tls) =
            spawn_blocking(move || credentials(&account)).await.map_err(describe)??;
        let request = Request::get(path)
            .header(HOST, &address)
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("cuda-exporter/", env!("CARGO_PKG_VERSION")))
            .header(AUTHORIZATION, format!("Bearer {}", token.trim()))
            .body(Empty::<Bytes>::new())
            .map_err(|error| {
                format!("cannot make a request with this token and address: {error}")
            })?;

        let unreachable = |error| format!("{address}: {error}");
        let name = ServerName::try_from(host.clone()).map_err(describe)?;
        let stream = TcpStream::connect(&address).await.map_err(unreachable)?;
        let stream = tls.connect(name, stream).await.map_err(unreachable)?;
        let (mut sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(describe)?;
        let mut task = JoinSet::new();
        task.spawn(connection);
        let (head, body) = sender.send_request(request).await.map_err(describe)?.into_parts();
        Ok(Reply { status: head.status, body, buffer: Vec::new(), _connection: task })
    }
}

fn credentials(account: &Path) -> Result<(String, TlsConnector), String> {
    let (token, authority) = (account.join("token"), account.join("ca.crt"));
    let read = |path: &Path| {
        read_file(path, LARGEST_CREDENTIAL).map_err(|error| format!("{}: {error}", path.display()))
    };
    let mut roots = RootCertStore::empty();
    let pem = read(&authority)?;
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    if roots.is_empty() {
        return Err(format!("{}: no certificate in PEM form", authority.display()));
    }
    let config = ClientConfig::builder_with_provider(cryptography::provider().into())
        .with_safe_default_protocol_versions()
        .map_err(describe)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok((read(&token)?, Arc::new(config).into()))
}

/// Dropping this closes the connection.
pub struct Reply {
    pub status: StatusCode,
    body: Incoming,
    buffer: Vec<u8>,
    _connection: JoinSet<hyper::Result<()>>,
}

impl Reply {
    /// Says whether there was more.
    async fn fill(&mut self) -> Result<bool, String> {
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        self.buffer.extend_from_slice(&frame.map_err(describe)?.into_data().unwrap_or_default());
        if self.buffer.len() > LARGEST_DOCUMENT {
            return Err(format!("the reply is over the limit of {} MiB", LARGEST_DOCUMENT >> 20));
        }
        Ok(true)
    }

    pub async fn whole(mut self) -> Result<Vec<u8>, String> {
        while self.fill().await? {}
        Ok(self.buffer)
    }

    /// The next whole line of a watch, or none at its end.
    pub async fn line(&mut self) -> Result<Option<Vec<u8>>, String> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..].iter().position(|&byte| byte == b'\n') {
                let rest = self.buffer.split_off(searched + end + 1);
                return Ok(Some(std::mem::replace(&mut self.buffer, rest)));
            }
            searched = self.buffer.len();
            if !self.fill().await? {
                return Ok(None);
            }
        }
    }

    /// Passes a successful reply on, and turns another into the server's own words.
    pub async fn accepted(self) -> Result<Self, String> {
        let status = self.status;
        if status.is_success() {
            return Ok(self);
        }
        let body = self.whole().await.unwrap_or_default();
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let message: String = body["message"].as_str().unwrap_or("").chars().take(400).collect();
        Err(format!("HTTP {status}: {message}"))
    }
}
