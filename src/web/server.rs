//! Accepts connections and keeps their number within the limit.
//!
//! At the limit an old connection makes way for the new one. Refusing the new one instead would
//! let stalled clients lock the scraper out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use axum::Router;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::{self, AbortHandle, JoinHandle, JoinSet};
use tracing::warn;

use super::connection::{self, Client};
use super::gate::Gate;
use super::{Config, limits};

const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_GAP: Duration = Duration::from_secs(60);

pub struct Server {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Server {
    pub fn start(listeners: Vec<TcpListener>, config: Config, routes: Router) -> Self {
        let (stop, stopped) = oneshot::channel();
        let connections = Connections::new(Gate::new(config, routes));
        Self { stop, task: tokio::spawn(connections.run(listeners, stopped)) }
    }

    /// Closes the ports, and gives the replies that are under way a moment to finish.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = tokio::time::timeout(limits::STOP_TIME, self.task).await;
    }
}

struct Connections {
    gate: Arc<Gate>,
    limit: usize,
    tasks: JoinSet<()>,
    open: HashMap<task::Id, (Arc<Client>, AbortHandle)>,
    full_warning: Seldom,
    accept_warning: Seldom,
}

impl Connections {
    fn new(gate: Gate) -> Self {
        // Clients must not take the descriptors that starting a driver child needs.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            gate: Arc::new(gate),
            limit: (descriptors / 2).min(limits::CONNECTIONS as u64) as usize,
            tasks: JoinSet::new(),
            open: HashMap::new(),
            full_warning: Seldom::default(),
            accept_warning: Seldom::default(),
        }
    }

    async fn run(mut self, mut listeners: Vec<TcpListener>, mut stopped: oneshot::Receiver<()>) {
        loop {
            tokio::select! {
                biased;
                _ = &mut stopped => break,
                Some(ended) = self.tasks.join_next_with_id() => {
                    self.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                accepted = accept(&mut listeners) => match accepted {
                    Ok((stream, peer)) => self.admit(stream, peer).await,
                    Err(error) => self.recover(&error).await,
                },
            }
        }
        drop(listeners);
        self.open.values().for_each(|(client, _)| client.dismissal.notify_one());
        while self.tasks.join_next().await.is_some() {}
    }

    async fn admit(&mut self, stream: TcpStream, peer: SocketAddr) {
        if self.open.len() >= self.limit {
            if self.full_warning.is_due() {
                warn!(limit = self.limit, "too many connections; closing the least used");
            }
            self.make_room().await;
        }
        let client = Arc::new(Client::new(peer.ip().to_canonical()));
        let serve = connection::serve(stream, Arc::clone(&client), Arc::clone(&self.gate));
        let task = self.tasks.spawn(serve);
        self.open.insert(task.id(), (client, task));
    }

    async fn make_room(&mut self) {
        let clients = self.open.iter().map(|(id, (client, _))| (*id, &**client));
        if let Some((_, task)) = least_deserving(clients).and_then(|id| self.open.remove(&id)) {
            task.abort();
        }
        // Lets that connection close, and the newer ones be answered before their own turn comes.
        task::yield_now().await;
    }

    /// The port stays readable while accepting fails, so trying again at once would spin.
    async fn recover(&mut self, error: &io::Error) {
        if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) {
            return;
        }
        if self.accept_warning.is_due() {
            warn!(%error, "cannot accept a connection");
        }
        let lacks_descriptors =
            matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE));
        // A lone connection may be the scrape that has only just come in.
        if lacks_descriptors && self.open.len() > 1 {
            self.make_room().await;
        } else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
    }
}

async fn accept(listeners: &mut [TcpListener]) -> io::Result<(TcpStream, SocketAddr)> {
    // Each port is first in turn, so that a busy one cannot shut out the others.
    listeners.rotate_left(listeners.len().min(1));
    poll_fn(|context| {
        let mut polls = listeners.iter().map(|listener| listener.poll_accept(context));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await
}

/// Of the address with the most connections, the one that has gone longest without a request.
fn least_deserving<'a, K>(clients: impl Iterator<Item = (K, &'a Client)> + Clone) -> Option<K> {
    let mut counts = HashMap::new();
    for (_, client) in clients.clone() {
        *counts.entry(client.address).or_insert(0) += 1;
    }
    let rank = |client: &Client| (counts[&client.address], Reverse(client.pace.last_used()));
    clients.max_by_key(|(_, client)| rank(client)).map(|(key, _)| key)
}

/// Keeps clients from filling the log.
#[derive(Default)]
struct Seldom(Option<Instant>);

impl Seldom {
    fn is_due(&mut self) -> bool {
        let is_due = self.0.is_none_or(|last| last.elapsed() >= WARNING_GAP);
        if is_due {
            self.0 = Some(Instant::now());
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_from_one_address_displaces_only_itself() {
        let clients = [1, 2, 2, 2].map(|host| {
            // A coarse clock could give two clients the same time.
            let start = Instant::now();
            while Instant::now() == start {}
            Client::new([127, 0, 0, host].into())
        });
        assert_eq!(least_deserving(clients.iter().enumerate()), Some(1));
        clients[1].pace.request_arrived();
        assert_eq!(least_deserving(clients.iter().enumerate()), Some(2));
    }
}
