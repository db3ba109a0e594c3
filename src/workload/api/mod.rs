//! Lists and then watches this node's pods and ResourceSlices.

mod client;
mod objects;

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use client::Cluster;
use client::Reply;
use objects::{Kind, Metadata, Object, PodStatus, SliceSpec};

use super::{Finding, Health, Sink, describe, timed};
use crate::source::Backoff;

const PAGE_SIZE: &str = "50";
const MOST_OBJECTS: usize = 10_000;
/// The server ends each watch after this long. One that outlasts it has lost its connection.
const WATCH_SPAN: Duration = Duration::from_secs(300);
/// So that a server or proxy that ends watches at once is not asked in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// How often a cluster with no DRA is asked again.
const UNSERVED_RETRY: Duration = Duration::from_secs(600);

pub async fn follow(cluster: &Cluster, with_slices: bool, patience: Duration, sink: Sink<'_>) {
    let slices = async {
        if with_slices {
            Watcher { cluster, patience, sink }.run::<SliceSpec>().await
        }
    };
    let pods = Watcher { cluster, patience, sink };
    tokio::join!(pods.run::<PodStatus>(), slices);
}

struct Watcher<'a> {
    cluster: &'a Cluster,
    patience: Duration,
    sink: Sink<'a>,
}

/// The objects of one kind, as of `version`.
struct Mirror<K> {
    path: &'static str,
    version: String,
    /// By UID.
    objects: BTreeMap<String, Object<K>>,
}

#[derive(Deserialize)]
#[serde(bound = "K: DeserializeOwned")]
struct Page<K> {
    metadata: Metadata,
    items: Option<Vec<Object<K>>>,
}

#[derive(Deserialize)]
struct Event<T> {
    #[serde(rename = "type")]
    kind: String,
    object: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    code: u16,
    message: String,
}

enum Change<K> {
    Put(Object<K>),
    Delete(Metadata),
    Bookmark(Metadata),
    /// The server no longer has the history since our version.
    Expired,
}

impl Watcher<'_> {
    async fn run<K: Kind>(&self) {
        let mut backoff = Backoff::new();
        loop {
            let (listed, health) = timed(self.patience, self.list::<K>()).await;
            match listed {
                None => (self.sink)(Finding::Health(K::LOOKUP, health)),
                Some(None) => {
                    (self.sink)(Finding::Unserved(K::LOOKUP));
                    sleep(UNSERVED_RETRY).await;
                }
                Some(Some(mut mirror)) => {
                    (self.sink)(K::finding(mirror.objects.values()));
                    let listed_at = Instant::now();
                    self.keep_current(&mut mirror, health).await;
                    // Not at each list: a role that may list and not watch would never back off.
                    if listed_at.elapsed() > Duration::from_secs(60) {
                        backoff = Backoff::new();
                    }
                }
            }
            sleep(backoff.next()).await;
        }
    }

    async fn get<K: Kind>(&self, path: &str, query: &[(&str, &str)]) -> Result<Reply, String> {
        let node = self.cluster.node.as_ref().ok_or("NODE_NAME is not set")?;
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("fieldSelector", &K::selector(node))
            .extend_pairs(query.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        self.cluster.get(&format!("{path}?{query}")).await
    }

    /// None if the cluster serves no version of the kind.
    async fn list<K: Kind>(&self) -> Result<Option<Mirror<K>>, String> {
        for &path in K::PATHS {
            // Version 0 is answered from the server's cache, which is indexed by node. Any other
            // may read every pod of the cluster from etcd, once for each node.
            let query = [("resourceVersion", "0"), ("limit", PAGE_SIZE)];
            let mut reply = self.get::<K>(path, &query).await?;
            if reply.status == StatusCode::NOT_FOUND && K::OPTIONAL {
                continue;
            }
            let mut mirror = Mirror { path, version: String::new(), objects: BTreeMap::new() };
            loop {
                let body = reply.accepted().await?.whole().await?;
                let parse = move || serde_json::from_slice::<Page<K>>(&body).map_err(describe);
                let Page { metadata, items } = spawn_blocking(parse).await.map_err(describe)??;
                for object in items.unwrap_or_default() {
                    mirror.put(object)?;
                }
                mirror.version = metadata.resource_version;
                if metadata.next_page.is_empty() {
                    return Ok(Some(mirror));
                }
                let query = [("continue", metadata.next_page.as_str()), ("limit", PAGE_SIZE)];
                reply = self.get::<K>(path, &query).await?;
            }
        }
        Ok(None)
    }

    /// Watches until a new list is needed. The lookup is up only once a watch has been accepted.
    async fn keep_current<K: Kind>(&self, mirror: &mut Mirror<K>, listing: Health) {
        let span = WATCH_SPAN.as_secs().to_string();
        let mut seconds = listing.seconds;
        loop {
            let started = Instant::now();
            let query = [
                ("watch", "true"),
                ("allowWatchBookmarks", "true"),
                ("timeoutSeconds", &span),
                ("resourceVersion", &mirror.version),
            ];
            let open = async { self.get::<K>(mirror.path, &query).await?.accepted().await };
            let (reply, health) = timed(self.patience, open).await;
            seconds = seconds.max(health.seconds);
            (self.sink)(Finding::Health(K::LOOKUP, Health { seconds, ..health }));
            let Some(reply) = reply else { return };

            let silent = |_| Err("the watch has outlasted its time".to_owned());
            let watch = timeout(WATCH_SPAN + self.patience, self.apply_events(reply, mirror));
            match watch.await.unwrap_or_else(silent) {
                Ok(true) => sleep_until(started + SHORTEST_WATCH).await,
                Ok(false) => return,
                Err(error) => {
                    let health = Health { seconds, error: Some(error) };
                    return (self.sink)(Finding::Health(K::LOOKUP, health));
                }
            }
            seconds = 0.0;
        }
    }

    /// Says whether the next watch can go on from where this one ended.
    async fn apply_events<K: Kind>(
        &self,
        mut reply: Reply,
        mirror: &mut Mirror<K>,
    ) -> Result<bool, String> {
        while let Some(line) = reply.line().await? {
            let change =
                spawn_blocking(move || parse_event::<K>(&line)).await.map_err(describe)??;
            let changed = match change {
                Change::Put(object) => {
                    mirror.version.clone_from(&object.metadata.resource_version);
                    mirror.put(object)?
                }
                Change::Delete(metadata) => {
                    mirror.version = metadata.resource_version;
                    mirror.objects.remove(&metadata.uid).is_some()
                }
                Change::Bookmark(metadata) => {
                    mirror.version = metadata.resource_version;
                    false
                }
                Change::Expired => return Ok(false),
            };
            if changed {
                (self.sink)(K::finding(mirror.objects.values()));
            }
        }
        Ok(true)
    }
}

impl<K: Kind> Mirror<K> {
    /// Says whether anything that we keep has changed.
    fn put(&mut self, object: Object<K>) -> Result<bool, String> {
        let before = self.objects.get(&object.metadata.uid);
        let is_same =
            before.is_some_and(|old| old.spec == object.spec && old.status == object.status);
        self.objects.insert(object.metadata.uid.clone(), object);
        if self.objects.len() > MOST_OBJECTS {
            return Err(format!("more than {MOST_OBJECTS} objects on this node"));
        }
        Ok(!is_same)
    }
}

fn parse_event<K: Kind>(line: &[u8]) -> Result<Change<K>, String> {
    // An error's object has another shape, so the type is read first.
    let Event::<Refusal> { kind, object: refusal } =
        serde_json::from_slice(line).map_err(describe)?;
    let object = || {
        let event = serde_json::from_slice::<Event<Object<K>>>(line);
        event.map(|event| event.object).map_err(describe)
    };
    Ok(match kind.as_str() {
        "ADDED" | "MODIFIED" => Change::Put(object()?),
        "DELETED" => Change::Delete(object()?.metadata),
        "BOOKMARK" => Change::Bookmark(object()?.metadata),
        _ if refusal.code == StatusCode::GONE => Change::Expired,
        _ => return Err(format!("the watch ended with {}: {}", refusal.code, refusal.message)),
    })
}
