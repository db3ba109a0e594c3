//! Job records: their tables, saving one with its sums by the hour, and finding them again.

use std::cell::RefCell;
use std::io::Write as _;

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::queue::Write;
use crate::model::{Account, Consumption, JobRecord, RunName, SavedRecord, Seconds};

pub const HOUR: Seconds = 3600.0;
/// Owners that left within this time of their GPU's last poll may still be served.
const RESUMED_SPAN: Seconds = 900.0;
/// More than one GPU serves at once.
const MAX_RESUMED: u32 = 512;
/// An open record that has not been saved for longer is not known to be running.
const MAX_RUNNING_AGE: Seconds = 30.0;
/// Digits take room, and these are more than the readings have.
const EVIDENCE_DIGITS: usize = 6;
const HOURLY_DIGITS: usize = 10;

/// Times are Unix times, and text is JSON, apart from `uuid`, `node` and `run`. A GPU's own record
/// has no owner. An account is most of a record's size, so it is packed with zlib and kept apart.
pub const TABLES: &str = "
    CREATE TABLE gpus (
        id INTEGER PRIMARY KEY, uuid TEXT NOT NULL, node TEXT NOT NULL, description TEXT NOT NULL,
        UNIQUE (node, description));
    CREATE TABLE records (
        id INTEGER PRIMARY KEY, gpu INTEGER NOT NULL, owner TEXT, run TEXT NOT NULL,
        info TEXT NOT NULL, pids TEXT NOT NULL, start_time REAL NOT NULL, end_time REAL NOT NULL,
        unobserved_seconds REAL NOT NULL, state TEXT NOT NULL);
    CREATE INDEX records_by_start ON records (start_time);
    CREATE INDEX records_by_end ON records (end_time);
    CREATE INDEX records_of_gpus ON records (gpu) WHERE owner IS NULL;
    CREATE TABLE accounts (record INTEGER PRIMARY KEY, packed BLOB NOT NULL);
    CREATE TABLE hours (
        hour_end INTEGER, record INTEGER, start_time REAL NOT NULL, end_time REAL NOT NULL,
        used TEXT NOT NULL, PRIMARY KEY (hour_end, record)) WITHOUT ROWID;
    CREATE TRIGGER delete_record AFTER DELETE ON records BEGIN
        DELETE FROM accounts WHERE record = old.id;
        DELETE FROM hours WHERE record = old.id
            AND hour_end BETWEEN old.end_time AND old.end_time + 3600;
    END;";

const SELECT: &str = "
    SELECT node, description, owner, run, info, pids, start_time, end_time, unobserved_seconds,
        state, packed, records.id
    FROM records CROSS JOIN gpus ON gpus.id = gpu CROSS JOIN accounts ON record = records.id";

pub fn save(saved: SavedRecord) -> Write {
    let JobRecord { gpu, owner, run, start, .. } = &saved.record;
    let key = format!("record {} {owner:?} {run} {start}", gpu.uuid);
    Write::new(move |database| write(database, &saved)).replacing(key)
}

/// What the record has gained since it was last written goes to the hours of that time, so writing
/// it twice adds nothing.
pub(super) fn write(
    database: &Connection,
    SavedRecord { record, state }: &SavedRecord,
) -> Result<()> {
    let owner = record.owner.as_ref().map(to_json).transpose()?;
    let same = format!("{SELECT} WHERE start_time = ? AND uuid = ? AND owner IS ? AND run = ?");
    let key = params![record.start, record.gpu.uuid, owner, record.run];
    let with_id = |row: &Row<'_>| Ok((row.get::<_, i64>("id")?, read(row)?.record));
    let (id, before) = database.prepare_cached(&same)?.query_row(key, with_id).optional()?.unzip();

    let upsert = "
        INSERT INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (id)
        DO UPDATE SET info = ?5, pids = ?6, end_time = ?8, unobserved_seconds = ?9, state = ?10,
            gpu = ?2
        RETURNING id";
    let values = params![
        id,
        gpu_id(database, record)?,
        owner,
        record.run,
        to_json(&record.info)?,
        to_json(&record.pids)?,
        record.start,
        record.end,
        record.unobserved_seconds,
        to_json(state)?,
    ];
    let id: i64 = database.prepare_cached(upsert)?.query_row(values, |row| row.get(0))?;
    let account = params![id, pack(&record.account).map_err(refusal)?];
    database.prepare_cached("REPLACE INTO accounts VALUES (?, ?)")?.execute(account)?;
    add_to_hours(
        database,
        id,
        &before.unwrap_or(JobRecord { end: record.start, ..JobRecord::default() }),
        record,
    )
}

fn gpu_id(database: &Connection, record: &JobRecord) -> Result<i64> {
    let values = params![record.node, to_json(&record.gpu)?, record.gpu.uuid];
    let insert = "INSERT OR IGNORE INTO gpus (node, description, uuid) VALUES (?, ?, ?)";
    database.prepare_cached(insert)?.execute(values)?;
    let select = "SELECT id FROM gpus WHERE node = ? AND description = ? AND uuid = ?";
    database.prepare_cached(select)?.query_row(values, |row| row.get(0))
}

fn add_to_hours(database: &Connection, id: i64, before: &JobRecord, now: &JobRecord) -> Result<()> {
    let mut gained = now.account.total;
    gained.add(&before.account.total, -1.0);
    if gained.seconds.total() + gained.lost.total() <= 0.0 {
        return Ok(());
    }
    // A restart's gap comes before what was counted after it.
    let gap = (now.unobserved_seconds - before.unobserved_seconds).max(0.0);
    let start = (before.end + gap).min(now.end);
    let last = (now.end / HOUR).ceil() as i64;
    for hour in ((start / HOUR).floor() as i64 + 1).min(last)..=last {
        let hour_end = hour as f64 * HOUR;
        let (from, to) = (start.max(hour_end - HOUR), now.end.min(hour_end));
        let share = if now.end > start { (to - from) / (now.end - start) } else { 1.0 };
        let select = "SELECT used FROM hours WHERE hour_end = ? AND record = ?";
        let so_far = database.prepare_cached(select)?.query_row((hour_end, id), |row| json(row, 0));
        let mut used: Consumption = so_far.optional()?.unwrap_or_default();
        used.add(&gained, share);
        // Only a whole record's report has a use for these.
        (used.flop, used.activity) = Default::default();
        let mut used = serde_json::to_value(used).map_err(refusal)?;
        shorten(&mut used, Some(HOURLY_DIGITS));
        let upsert = "
            INSERT INTO hours VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
            SET start_time = min(start_time, ?3), end_time = max(end_time, ?4), used = ?5";
        database.prepare_cached(upsert)?.execute((hour_end, id, from, to, used.to_string()))?;
    }
    Ok(())
}

/// Each GPU's latest record, and its owners' that were served at that time, oldest first.
pub fn to_resume(database: &Connection) -> Result<Vec<SavedRecord>> {
    let latest = "
        WHERE records.id IN (SELECT max(records.id) FROM records JOIN gpus ON gpus.id = gpu
            WHERE owner IS NULL GROUP BY uuid)";
    let mut all = Vec::new();
    for gpu in select(database, latest, [])? {
        let of_gpu = "WHERE end_time BETWEEN ?1 - ?2 AND ?1 + ?2 AND uuid = ?3
            AND owner IS NOT NULL ORDER BY end_time DESC LIMIT ?4";
        let values = (gpu.record.end, RESUMED_SPAN, &gpu.record.gpu.uuid, MAX_RESUMED);
        all.extend(select(database, of_gpu, values)?.into_iter().rev());
        all.push(gpu);
    }
    Ok(all)
}

/// All the records that go by this name.
pub fn find(database: &Connection, name: &RunName, now: Seconds) -> Result<Vec<JobRecord>> {
    // Text that each of them holds, so that few others are unpacked.
    let (column, text) = match name {
        RunName::Job(id) => match id.split_once('_') {
            Some((array, _)) => ("info", to_json(&array)?),
            None => ("owner", to_json(id)?),
        },
        RunName::Pod(pod) => ("owner", to_json(&pod.name)?),
        RunName::Controller(it) => ("info", to_json(&it.name)?),
        RunName::User(name) => ("owner", to_json(name)?),
        RunName::Run(run) => ("run", run.clone()),
        RunName::Pid(pid) => ("replace(replace(pids, '[', ','), ']', ',')", format!(",{pid},")),
    };
    let found = select(database, &format!("WHERE instr({column}, ?)"), [text])?;
    Ok(found.into_iter().map(|it| as_of(it, now)).filter(|it| name.matches(it)).collect())
}

/// The owners' records that were counted most recently, the latest first.
pub fn most_recent(database: &Connection, count: u32, now: Seconds) -> Result<Vec<JobRecord>> {
    let found = select(database, "WHERE run != '' ORDER BY end_time DESC LIMIT ?", [count])?;
    Ok(found.into_iter().map(|it| as_of(it, now)).collect())
}

fn as_of(SavedRecord { record, state }: SavedRecord, now: Seconds) -> JobRecord {
    JobRecord { is_running: state.is_open && now - record.end < MAX_RUNNING_AGE, ..record }
}

fn select(database: &Connection, clause: &str, values: impl Params) -> Result<Vec<SavedRecord>> {
    database.prepare(&format!("{SELECT} {clause}"))?.query_map(values, read)?.collect()
}

fn read(row: &Row<'_>) -> Result<SavedRecord> {
    let packed = row.get_ref(10)?.as_blob()?;
    let account = serde_json::from_reader(std::io::BufReader::new(ZlibDecoder::new(packed)));
    let record = JobRecord {
        cluster: String::new(),
        node: row.get(0)?,
        gpu: json(row, 1)?,
        owner: json(row, 2)?,
        run: row.get(3)?,
        info: json(row, 4)?,
        pids: json(row, 5)?,
        start: row.get(6)?,
        end: row.get(7)?,
        is_running: false,
        unobserved_seconds: row.get(8)?,
        account: account.map_err(|error| damage(10, error))?,
    };
    Ok(SavedRecord { record, state: json(row, 9)? })
}

pub(super) fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    let text = row.get_ref(column)?.as_str_or_null()?.unwrap_or("null");
    serde_json::from_str(text).map_err(|error| damage(column, error))
}

fn to_json(value: &impl Serialize) -> Result<String> {
    let mut value = serde_json::to_value(value).map_err(refusal)?;
    shorten(&mut value, None);
    Ok(value.to_string())
}

thread_local! {
    /// Setting one up takes several times as long as packing an account.
    static ENCODER: RefCell<ZlibEncoder<Vec<u8>>> =
        RefCell::new(ZlibEncoder::new(Vec::new(), Compression::default()));
}

/// The sums are exact, since they are served as counters.
fn pack(account: &Account) -> std::io::Result<Vec<u8>> {
    let mut value = serde_json::to_value(account)?;
    for evidence in ["/total/activity", "/idle_phases", "/host", "/seconds_without_flop"] {
        value.pointer_mut(evidence).into_iter().for_each(|it| shorten(it, Some(EVIDENCE_DIGITS)));
    }
    shorten(&mut value, None);
    ENCODER.with_borrow_mut(|encoder| {
        encoder.write_all(value.to_string().as_bytes())?;
        encoder.reset(Vec::new())
    })
}

/// Leaves out the fields that are empty, and rounds numbers to so many significant digits.
fn shorten(value: &mut Value, digits: Option<usize>) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            shorten(field, digits);
            !field.is_null() && field.as_object().is_none_or(|it| !it.is_empty())
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| shorten(item, digits)),
        Value::Number(number) if number.is_f64() => {
            if let Some((number, digits)) = number.as_f64().zip(digits) {
                *value = format!("{number:.*e}", digits - 1).parse().unwrap_or(number).into();
            }
        }
        _ => {}
    }
}

fn refusal(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

fn damage(column: usize, error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
}
