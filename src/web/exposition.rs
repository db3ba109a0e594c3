//! The body of a scrape, rendered at most once for each snapshot however many scrapers ask.

use std::sync::{Arc, Mutex, PoisonError};

use axum::body::Bytes;

use crate::metrics::{self, Scope};
use crate::track::Snapshot;

/// Different `collect[]` choices that are kept for one snapshot.
const MOST_SCOPES: usize = 4;

#[derive(Default)]
pub struct Exposition(Mutex<Vec<Rendered>>);

struct Rendered {
    snapshot: Arc<Snapshot>,
    scope: Scope,
    body: Bytes,
}

impl Exposition {
    pub fn body(&self, snapshot: Arc<Snapshot>, scope: &Scope) -> Bytes {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cache.retain(|rendered| Arc::ptr_eq(&rendered.snapshot, &snapshot));
        if let Some(rendered) = cache.iter().find(|rendered| rendered.scope == *scope) {
            return rendered.body.clone();
        }
        cache.truncate(MOST_SCOPES - 1);
        let body = Bytes::from(metrics::render(&snapshot, scope));
        cache.push(Rendered { snapshot, scope: scope.clone(), body: body.clone() });
        body
    }
}
