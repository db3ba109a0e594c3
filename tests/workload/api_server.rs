//! As much of a Kubernetes API server as a list and a watch need, over TLS on loopback.
//! .ci/checks/kube-api.sh tests against a real one.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use support::{Driver, Value, json, wait_until};
use tempfile::TempDir;

use crate::procfs::{container_id, pod_uid};

pub const PODS: &str = "/api/v1/pods";
pub const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";

/// Pod `number` in the namespace `ml`, with container `number`.
pub fn pod_object(number: u32, name: &str) -> Value {
    let id = format!("containerd://{}", container_id(number));
    json!({
        "metadata": {"uid": pod_uid(number), "namespace": "ml", "name": name, "resourceVersion": "7"},
        "status": {"containerStatuses": [{"name": "main", "containerID": id}]},
    })
}

#[derive(Default)]
pub struct State {
    /// By path. Any other is not found.
    pub objects: BTreeMap<String, Vec<Value>>,
    pub forbidden: Vec<&'static str>,
    pub token: String,
    /// The path and query of each request so far.
    pub requests: Vec<String>,
    watches: BTreeMap<String, Sender<String>>,
}

pub struct ApiServer {
    port: u16,
    account: TempDir,
    state: Arc<Mutex<State>>,
}

fn certificate() -> rcgen::CertifiedKey<rcgen::KeyPair> {
    rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap()
}

impl ApiServer {
    pub fn new(pods: Vec<Value>) -> Self {
        let identity = certificate();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[expect(deprecated, reason = "ring has no post-quantum key exchange")]
        let config = ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(vec![identity.cert.der().clone()], key.into());
        let config = Arc::new(config.unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();

        let server = Self { port, account: TempDir::new().unwrap(), state: Arc::default() };
        server.write("ca.crt", &identity.cert.pem());
        server.issue_token("first");
        server.state().objects.insert(PODS.to_owned(), pods);
        let state = Arc::clone(&server.state);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let stream =
                    StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket);
                let state = Arc::clone(&state);
                std::thread::spawn(move || answer(stream, &state));
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A file of the service account.
    pub fn write(&self, name: &str, contents: &str) {
        std::fs::write(self.account.path().join(name), contents).unwrap();
    }

    pub fn remove_token(&self) {
        std::fs::remove_file(self.account.path().join("token")).unwrap();
    }

    /// The one before stops working.
    pub fn issue_token(&self, token: &str) {
        self.write("token", &format!("{token}\n"));
        token.clone_into(&mut self.state().token);
    }

    pub fn trust_another_authority(&self) {
        self.write("ca.crt", &certificate().cert.pem());
    }

    /// The exporter, in a pod on `node-1` of this cluster.
    pub fn exporter(&self, driver: &Driver) -> Command {
        let mut command = driver.command();
        command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        command.env("KUBERNETES_SERVICE_PORT", self.port.to_string()).env("NODE_NAME", "node-1");
        command.arg("--kubernetes.service-account").arg(self.account.path());
        command
    }

    pub fn send(&self, path: &str, kind: &str, object: Value) {
        wait_until("a watch is open", || self.state().watches.contains_key(path));
        let line = json!({"type": kind, "object": object}).to_string() + "\n";
        self.state().watches[path].send(line).unwrap();
    }

    pub fn end_watch(&self, path: &str) {
        wait_until("a watch is open", || self.state().watches.remove(path).is_some());
    }
}

fn answer(
    mut stream: StreamOwned<ServerConnection, TcpStream>,
    state: &Mutex<State>,
) -> io::Result<()> {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let Some(target) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let (path, query) = target.split_once('?').unwrap();
    let query: BTreeMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();

    let (sender, chunks) = channel();
    let status = {
        let mut state = state.lock().unwrap();
        state.requests.push(target.to_owned());
        let refusal = match state.objects.get(path) {
            _ if !head.contains(&format!("authorization: Bearer {}", state.token)) => Some(401),
            _ if state.forbidden.contains(&path) => Some(403),
            None => Some(404),
            Some(_) if query.contains_key("watch") => {
                state.watches.insert(path.to_owned(), sender.clone());
                None
            }
            // Two objects a page.
            Some(objects) => {
                let start = query.get("continue").map_or(0, |start| start.parse().unwrap());
                let end = objects.len().min(start + 2);
                let next = if end < objects.len() { end.to_string() } else { String::new() };
                let metadata = json!({"resourceVersion": "5", "continue": next});
                let page = json!({"metadata": metadata, "items": objects[start..end]});
                sender.send(page.to_string()).unwrap();
                None
            }
        };
        if refusal.is_some() {
            sender.send(json!({"message": format!("{path} is refused")}).to_string()).unwrap();
        }
        drop(sender);
        refusal.unwrap_or(200)
    };
    write!(stream, "HTTP/1.1 {status} \r\nTransfer-Encoding: chunked\r\n\r\n")?;
    stream.flush()?;
    for chunk in chunks {
        // In two, because an event need not arrive whole.
        for part in <[&str; 2]>::from(chunk.split_at(chunk.len() / 2)) {
            write!(stream, "{:x}\r\n{part}\r\n", part.len())?;
            stream.flush()?;
        }
    }
    write!(stream, "0\r\n\r\n")?;
    stream.conn.send_close_notify();
    stream.flush()
}
