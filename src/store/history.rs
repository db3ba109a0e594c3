//! The page's history: the table of its buckets.

use rusqlite::{Connection, Result};

use super::queue::Write;
use crate::tracker::history::{RINGS, SavedBucket};

/// A bucket covers `step` seconds from the Unix time `number * step`.
pub const TABLES: &str = "
    CREATE TABLE history (
        step INTEGER, number INTEGER, uuid TEXT, sums BLOB NOT NULL,
        PRIMARY KEY (step, number, uuid)) WITHOUT ROWID;";

/// Also deletes the buckets that these have pushed out of their ring.
pub fn save(buckets: Vec<SavedBucket>) -> Write {
    Write::new(move |database| {
        let mut replace = database.prepare_cached("REPLACE INTO history VALUES (?, ?, ?, ?)")?;
        for SavedBucket { step, number, uuid, sums } in &buckets {
            replace.execute((step, number, uuid, sums))?;
        }
        for (step, length) in RINGS {
            let newest = buckets.iter().filter(|it| it.step == step).map(|it| it.number).max();
            let delete = "DELETE FROM history WHERE step = ? AND number <= ? - ?";
            database.prepare_cached(delete)?.execute((step, newest, length))?;
        }
        Ok(())
    })
}

pub fn load(database: &Connection) -> Result<Vec<SavedBucket>> {
    let mut statement = database.prepare("SELECT step, number, uuid, sums FROM history")?;
    let buckets = statement.query_map([], |row| {
        let (step, number, uuid, sums) = row.try_into()?;
        Ok(SavedBucket { step, number, uuid, sums })
    })?;
    buckets.collect()
}
