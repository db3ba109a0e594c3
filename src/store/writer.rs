//! The exporter's hold on the store: one thread that does all its writing, so that nothing else
//! waits for the disk, and that tries again after any failure.

use std::fs::File;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{oneshot, watch};

use super::error::StoreError;
use super::folder::Folder;
use super::prune::{self, Limits};
use super::queue::{Queue, Write};
use super::schema;
use crate::model::{Seconds, SourceStatus};
use crate::platform::clock;
use crate::platform::locks::lock;

const RETRY_PERIOD: Duration = Duration::from_secs(1);
/// With nothing to write, the thread still looks this often at whether its file is there.
const IDLE_PERIOD: Duration = Duration::from_secs(10);
const HUNG_AFTER: Seconds = 5.0;

pub struct Settings {
    pub folder: Folder,
    pub retention: Seconds,
    /// Every local user may read it, as they may over HTTP.
    pub is_public: bool,
}

/// What the writer's thread has done so far.
#[derive(Clone, Default, PartialEq)]
pub struct Progress {
    /// The number that `save` gave for the latest batch on the disk.
    pub written: u64,
    /// Changes with the file. A new one lacks what was written to the one before.
    pub file_id: Option<(u64, u64)>,
    /// A store that was set aside, and has not been cleared.
    pub damaged: Option<std::path::PathBuf>,
    /// None until its first attempt has ended.
    status: Option<SourceStatus>,
}

pub struct Store {
    pub folder: Folder,
    shared: Arc<Shared>,
}

type Load = Box<dyn FnMut(&Connection) -> rusqlite::Result<()> + Send>;

#[derive(Default)]
struct Shared {
    inbox: Mutex<Inbox>,
    wake: Condvar,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Inbox {
    queue: Queue,
    loads: Vec<Load>,
    batches: u64,
    dropped: usize,
    busy_since: Option<Seconds>,
    is_woken: bool,
    is_closed: bool,
}

impl Store {
    /// Returns at once, whatever the state of the disk.
    pub fn start(settings: Settings) -> Self {
        let store = Self { folder: settings.folder.clone(), shared: Arc::default() };
        let shared = Arc::clone(&store.shared);
        let writer = Writer { settings, shared, lock: None, open: None, next_prune: 0.0 };
        if let Err(error) = std::thread::Builder::new().name("store".into()).spawn(|| writer.run())
        {
            let status = SourceStatus::down(&format!("cannot start its thread: {error}"));
            store.shared.progress.send_modify(|progress| progress.status = Some(status));
        }
        store
    }

    /// Writes a batch, whole or not at all, and gives its number for `written`.
    pub fn save(&self, batch: impl IntoIterator<Item = Write>) -> u64 {
        self.send(|inbox| {
            inbox.dropped += inbox.queue.extend(batch);
            inbox.batches += 1;
            inbox.batches
        })
    }

    pub async fn written(&self, batch: u64) {
        // The sender is in `self`, so the wait cannot fail.
        let _ = self.progress().wait_for(|progress| progress.written >= batch).await;
    }

    /// Reads once the store is this exporter's own, which may be never.
    pub async fn load<T: Send + 'static>(
        &self,
        query: impl Fn(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> T {
        let (sender, receiver) = oneshot::channel();
        let mut sender = Some(sender);
        let load = move |database: &Connection| {
            let found = query(database)?;
            sender.take().map(|sender| sender.send(found));
            Ok(())
        };
        self.send(|inbox| inbox.loads.push(Box::new(load)));
        match receiver.await {
            Ok(found) => found,
            Err(_) => std::future::pending().await,
        }
    }

    pub fn progress(&self) -> watch::Receiver<Progress> {
        self.shared.progress.subscribe()
    }

    /// None until the first attempt to open it has ended, or has had its time.
    pub fn status(&self) -> Option<SourceStatus> {
        match lock(&self.shared.inbox).busy_since {
            Some(since) if clock::now() - since > HUNG_AFTER => {
                Some(SourceStatus::down(&StoreError::Hung.to_string()))
            }
            _ => self.shared.progress.borrow().status.clone(),
        }
    }

    /// How long `status` stays as it is, unless there is progress. A hung disk shows only in the time
    /// that passes, and its recovery need not count as progress.
    pub fn status_holds_for(&self) -> Duration {
        let now = clock::now();
        match lock(&self.shared.inbox).busy_since.unwrap_or(now) + HUNG_AFTER {
            hung_at if hung_at >= now => clock::until(hung_at),
            _ => RETRY_PERIOD,
        }
    }

    fn send<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let mut inbox = lock(&self.shared.inbox);
        inbox.is_woken = true;
        self.shared.wake.notify_one();
        change(&mut inbox)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.send(|inbox| inbox.is_closed = true);
    }
}

struct Writer {
    settings: Settings,
    shared: Arc<Shared>,
    lock: Option<File>,
    /// With the id of its file.
    open: Option<(Connection, Option<(u64, u64)>)>,
    next_prune: Seconds,
}

impl Writer {
    fn run(mut self) {
        let (mut queue, mut loads) = (Queue::default(), Vec::new());
        let shared = Arc::clone(&self.shared);
        loop {
            let (batch, dropped) = {
                let inbox = &mut *lock(&shared.inbox);
                (inbox.busy_since, inbox.is_woken) = (Some(clock::now()), false);
                loads.append(&mut inbox.loads);
                let dropped = queue.extend(std::mem::take(&mut inbox.queue).0);
                (inbox.batches, dropped + std::mem::take(&mut inbox.dropped))
            };
            if dropped > 0 {
                tracing::error!(dropped, "too many writes wait for the store; the oldest are lost");
            }
            let result = self.attempt(&mut queue, &mut loads);
            let is_up = result.is_ok();
            shared.progress.send_if_modified(|progress| {
                let before = progress.clone();
                progress.status = Some(match &result {
                    Ok(()) => SourceStatus::Up,
                    Err(error) => SourceStatus::down(&error.to_string()),
                });
                progress.written = if is_up { batch } else { progress.written };
                *progress != before
            });
            if let Err(error) = result {
                self.open = None;
                if matches!(error, StoreError::Damaged(_)) && self.set_aside(&error) {
                    continue;
                }
            }

            let mut inbox = lock(&shared.inbox);
            inbox.busy_since = None;
            let period = if is_up { IDLE_PERIOD } else { RETRY_PERIOD };
            let waited = shared.wake.wait_timeout_while(inbox, period, |inbox| !inbox.is_woken);
            if waited.is_ok_and(|(inbox, _)| inbox.is_closed) {
                return;
            }
        }
    }

    fn attempt(&mut self, queue: &mut Queue, loads: &mut Vec<Load>) -> Result<(), StoreError> {
        let damaged = self.settings.folder.damaged()?;
        let progress = &self.shared.progress;
        progress.send_if_modified(|it| std::mem::replace(&mut it.damaged, damaged) != it.damaged);
        let file_id = self.settings.folder.file_id()?;
        let (mut database, file_id) = match self.open.take() {
            Some(open) if open.1 == file_id => open,
            _ => self.reopen()?,
        };
        while let Some(load) = loads.last_mut() {
            load(&database)?;
            loads.pop();
        }
        let is_prune_due = clock::now() >= self.next_prune;
        if is_prune_due || !queue.0.is_empty() {
            let mut transaction =
                database.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for write in &queue.0 {
                let savepoint = transaction.savepoint()?;
                match (write.run)(&savepoint) {
                    Ok(()) => savepoint.commit()?,
                    Err(error) if is_refusal(&error) => {
                        tracing::error!(%error, "the store refused a write, which is dropped");
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            if is_prune_due {
                let retention = self.settings.retention;
                let limits =
                    Limits { retention, max_bytes: prune::MAX_BYTES, tables: schema::AGING };
                prune::prune(&transaction, &limits, clock::now() + clock::unix_offset())?;
            }
            transaction.commit()?;
            *queue = Queue::default();
        }
        if is_prune_due {
            self.next_prune = clock::now() + prune::PERIOD.min(self.settings.retention);
        }
        self.open = Some((database, file_id));
        Ok(())
    }

    fn reopen(&mut self) -> Result<(Connection, Option<(u64, u64)>), StoreError> {
        let folder = &self.settings.folder;
        // The lock's file is gone too if the folder was removed.
        if self.lock.as_ref().is_none_or(|lock| !is_linked(lock)) {
            self.lock = Some(folder.lock()?);
        }
        let database = folder.open()?;
        folder.set_readable_by_all(self.settings.is_public)?;
        let file_id = folder.file_id()?;
        let progress = &self.shared.progress;
        progress.send_if_modified(|it| std::mem::replace(&mut it.file_id, file_id) != file_id);
        Ok((database, file_id))
    }

    fn set_aside(&self, error: &StoreError) -> bool {
        let moved = self.settings.folder.set_aside().inspect(|aside| {
            tracing::error!(
                %error,
                kept_in = %aside.display(),
                remedy = "It may hold open faults. Check the GPUs, then run cuda-exporter clear --all.",
                "the store is set aside, and a new one is begun"
            );
        });
        moved.is_ok()
    }
}

fn is_linked(file: &File) -> bool {
    file.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::nlink(&file) > 0)
}

/// The fault is the write's own, so trying again would only hold up all the others.
fn is_refusal(error: &rusqlite::Error) -> bool {
    use ErrorCode::{ConstraintViolation, TooBig, TypeMismatch};
    matches!(error.sqlite_error_code(), Some(ConstraintViolation | TooBig | TypeMismatch))
        || matches!(error, rusqlite::Error::ToSqlConversionFailure(_))
}
