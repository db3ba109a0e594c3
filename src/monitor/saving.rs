//! Carries what was saved from the store to the tracker, and what is to be saved the other way.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::Notify;
use tokio::time::{interval, timeout};

use super::Monitor;
use crate::platform::blocking::spawn_blocking;
use crate::platform::locks::lock;
use crate::store::{Store, StoreError, health, history, recall, records};
use crate::tracker::history::SavedBucket;
use crate::tracker::{SaveReason, Saved, Tracker};

/// The most that a slow disk adds to the start, and to the stop.
const MAX_DISK_WAIT: Duration = Duration::from_secs(1);
/// With the time that a write takes, a crash costs less than 10 s.
const SAVE_PERIOD: Duration = Duration::from_secs(8);
const RECALL_PERIOD: Duration = Duration::from_secs(1);

fn load(database: &Connection) -> rusqlite::Result<(Saved, Vec<SavedBucket>)> {
    Ok((Saved { records: records::to_resume(database)? }, history::load(database)?))
}

impl Monitor {
    /// Runs `work` with the tracker's memory kept in `store`. It starts once what was saved has
    /// been restored, or the store has failed or had its time.
    pub async fn with_store<T>(
        &self,
        store: &Arc<Store>,
        boot_id: Option<String>,
        work: impl Future<Output = T>,
    ) -> T {
        let is_restored = Cell::new(false);
        let was_looked_at = Notify::new();
        lock(&self.inner).health.store = Some(Arc::clone(store));
        self.set_doubt(Some(recall::unreadable(&store.folder, &StoreError::Hung)));
        let restore = async {
            let (health, saved) = tokio::select! {
                loaded = store.load(|database| Ok((health::load(database)?, load(database)?))) => loaded,
                never = self.recall_until_owned(store, &boot_id, &was_looked_at) => never,
            };
            self.restore_health(health, boot_id.clone());
            self.restore_accounts(store, saved);
            lock(&self.inner).health.is_restored = true;
            is_restored.set(true);
            self.see_store(store);
        };
        let mut restore = std::pin::pin!(restore);
        let first_attempt = async {
            tokio::select! { () = &mut restore => {}, () = was_looked_at.notified() => {} }
        };
        let _ = timeout(MAX_DISK_WAIT, first_attempt).await;

        let keep_saving = async {
            if !is_restored.get() {
                restore.await;
            }
            let mut ticks = interval(SAVE_PERIOD);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                self.save_accounts(SaveReason::Routine);
            }
        };
        let result = tokio::select! {
            biased;
            never = self.follow_store(store) => never,
            never = keep_saving => never,
            result = work => result,
        };
        if is_restored.get() {
            lock(&self.inner).reviewed(Tracker::snapshot_without_owners);
        }
        if let Some(batch) = self.save_accounts(SaveReason::Stop) {
            let _ = timeout(MAX_DISK_WAIT, store.written(batch)).await;
        }
        result
    }

    /// A store that cannot be written, or is another exporter's, may still be read for its faults.
    async fn recall_until_owned(
        &self,
        store: &Store,
        boot_id: &Option<String>,
        was_looked_at: &Notify,
    ) -> ! {
        let mut progress = store.progress();
        while store.status().is_none_or(|status| status.is_up()) {
            let _ = progress.changed().await;
        }
        loop {
            let folder = store.folder.clone();
            if let Ok(recalled) = spawn_blocking(move || recall::read(&folder)).await {
                let is_whole = recalled.doubt.is_none();
                self.recall(recalled, boot_id.clone());
                was_looked_at.notify_one();
                if is_whole {
                    std::future::pending::<()>().await;
                }
            }
            tokio::time::sleep(RECALL_PERIOD).await;
        }
    }

    async fn follow_store(&self, store: &Store) -> ! {
        let mut progress = store.progress();
        loop {
            self.see_store(store);
            let _ = timeout(store.status_holds_for(), progress.changed()).await;
        }
    }

    pub(super) fn see_store(&self, store: &Store) {
        let inner = &mut *lock(&self.inner);
        let damaged = store.progress().borrow().damaged.as_deref().map(recall::set_aside);
        let is_new_doubt = inner.health.is_restored && inner.tracker.set_doubt(damaged);
        if inner.tracker.see_store(store.status()) || is_new_doubt {
            inner.snapshot = None;
            self.publish(&mut inner.tracker);
        }
    }
}
