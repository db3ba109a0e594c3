//! Basic authentication against bcrypt hashes.
//!
//! A bcrypt check takes tens of milliseconds by design, and anyone can ask for one. So checks run
//! off the server's thread, one at a time, with a rest after each failure. Client addresses take
//! turns. A password that has been checked before skips all of that.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{Context, SHA256};
use tokio::time::{Instant, sleep_until, timeout};

use super::limits::PASSWORD_TIME;
use super::lock;

/// Wrong passwords get at most a fifth of a core, which also leaves most of a container's quota.
const REST_FACTOR: u32 = 4;
/// One mistyped password must not hold up the next for long, however dear the hash.
const LONGEST_REST: Duration = Duration::from_secs(5);
/// Enough for some scrapers that keep sending an old password.
const WRONG_REMEMBERED: usize = 64;

/// A bcrypt hash of the right form. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Hash {
    text: String,
    cost: u32,
}

impl Hash {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let cost = text.parse::<bcrypt::HashParts>().ok()?.get_cost();
        (4..=31).contains(&cost).then(|| Self { text: text.to_owned(), cost })
    }
}

pub type Users = BTreeMap<String, Hash>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Right,
    Wrong,
    /// Its turn did not come in time.
    Busy,
}

type Turn = tokio::sync::Mutex<()>;

#[derive(Default)]
pub struct Passwords {
    memory: Arc<Mutex<Memory>>,
    /// Held through a check. Holds when the next may start.
    checker: Arc<tokio::sync::Mutex<Option<Instant>>>,
    /// Each address has one place in the queue for `checker`.
    turns: Mutex<HashMap<IpAddr, Weak<Turn>>>,
}

/// Stands for a user, a hash and a password together, so a changed hash is checked afresh.
type Fingerprint = Vec<u8>;

/// Kept apart, so that wrong passwords cannot push out the right ones.
#[derive(Default)]
struct Memory {
    right: HashMap<String, Fingerprint>,
    wrong: VecDeque<Fingerprint>,
}

struct Attempt {
    user: String,
    is_known_user: bool,
    password: Vec<u8>,
    hash: Hash,
    fingerprint: Fingerprint,
}

impl Passwords {
    /// `header` is the value of `Authorization`. With no users, everyone is let in.
    pub async fn check(&self, users: &Users, header: Option<&[u8]>, from: IpAddr) -> Verdict {
        // An unknown user costs a check too, so that timing does not tell who exists.
        let Some(decoy) = users.values().min_by_key(|hash| hash.cost) else {
            return Verdict::Right;
        };
        let Some((user, password)) = header.and_then(credentials) else { return Verdict::Wrong };
        let attempt = Attempt::new(users.get(&user), decoy, user, password);
        if let Some(verdict) = lock(&self.memory).recall(&attempt) {
            return verdict;
        }

        let turn = self.turn_of(from);
        let queue = async {
            let place = turn.lock().await;
            let checker = Arc::clone(&self.checker).lock_owned().await;
            if let Some(rested) = *checker {
                sleep_until(rested).await;
            }
            (place, checker)
        };
        let Ok((_place, mut checker)) = timeout(PASSWORD_TIME, queue).await else {
            return Verdict::Busy;
        };
        if let Some(verdict) = lock(&self.memory).recall(&attempt) {
            return verdict;
        }
        // The thread owns the lock and records the result, so a client that hangs up neither
        // starts a second check beside this one nor wastes it.
        let memory = Arc::clone(&self.memory);
        let check = tokio::task::spawn_blocking(move || {
            let start = Instant::now();
            let verdict = attempt.verify();
            let rest = (start.elapsed() * REST_FACTOR).min(LONGEST_REST);
            *checker = (verdict == Verdict::Wrong).then(|| Instant::now() + rest);
            lock(&memory).note(attempt, verdict);
            verdict
        });
        check.await.unwrap_or(Verdict::Wrong)
    }

    fn turn_of(&self, address: IpAddr) -> Arc<Turn> {
        let mut turns = lock(&self.turns);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&address).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(address, Arc::downgrade(&turn));
        turn
    }
}

impl Attempt {
    fn new(own: Option<&Hash>, decoy: &Hash, user: String, password: Vec<u8>) -> Self {
        let (is_known_user, hash) = (own.is_some(), own.unwrap_or(decoy).clone());
        // The hash's salt is secret, so the time that a comparison takes tells a client nothing.
        let mut digest = Context::new(&SHA256);
        let known = [u8::from(is_known_user)];
        for part in [&known, hash.text.as_bytes(), user.as_bytes(), b":", &password] {
            digest.update(part);
        }
        Self { user, is_known_user, password, hash, fingerprint: digest.finish().as_ref().into() }
    }

    fn verify(&self) -> Verdict {
        let matches = bcrypt::verify(&self.password, &self.hash.text).unwrap_or(false);
        if matches && self.is_known_user { Verdict::Right } else { Verdict::Wrong }
    }
}

impl Memory {
    fn recall(&self, attempt: &Attempt) -> Option<Verdict> {
        if self.right.get(&attempt.user) == Some(&attempt.fingerprint) {
            return Some(Verdict::Right);
        }
        self.wrong.contains(&attempt.fingerprint).then_some(Verdict::Wrong)
    }

    fn note(&mut self, attempt: Attempt, verdict: Verdict) {
        if verdict == Verdict::Right {
            self.right.insert(attempt.user, attempt.fingerprint);
        } else {
            self.wrong.truncate(WRONG_REMEMBERED - 1);
            self.wrong.push_front(attempt.fingerprint);
        }
    }
}

/// The user and the password in a `Basic` header.
fn credentials(header: &[u8]) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = header.split_at_checked("Basic ".len())?;
    let decoded = BASE64_STANDARD.decode(encoded.trim_ascii()).ok()?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    let user = str::from_utf8(&decoded[..colon]).ok()?;
    scheme.eq_ignore_ascii_case(b"Basic ").then(|| (user.to_owned(), decoded[colon + 1..].into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn users(pairs: &[(&str, &str)]) -> Users {
        let hash = |password| Hash::parse(&bcrypt::hash(password, 4).unwrap()).unwrap();
        pairs.iter().map(|&(user, password)| (user.to_owned(), hash(password))).collect()
    }

    async fn check(passwords: &Passwords, users: &Users, pair: &str, host: u8) -> Verdict {
        let header = format!("Basic {}", BASE64_STANDARD.encode(pair));
        passwords.check(users, Some(header.as_bytes()), [127, 0, 0, host].into()).await
    }

    #[tokio::test]
    async fn the_decoys_password_lets_no_unknown_user_in() {
        let (passwords, mut users) = (Passwords::default(), users(&[("ann", "a")]));
        assert_eq!(check(&passwords, &users, "bob:a", 1).await, Verdict::Wrong);
        users.insert("bob".into(), users["ann"].clone());
        assert_eq!(check(&passwords, &users, "bob:a", 1).await, Verdict::Right);
        users.remove("bob");
        assert_eq!(check(&passwords, &users, "bob:a", 1).await, Verdict::Wrong);
    }

    #[tokio::test]
    async fn a_known_password_needs_no_turn_however_many_wrong_ones_came() {
        let (passwords, users) = (Passwords::default(), users(&[("ann", "a")]));
        assert_eq!(check(&passwords, &users, "ann:a", 1).await, Verdict::Right);
        for n in 0..=WRONG_REMEMBERED {
            assert_eq!(check(&passwords, &users, &format!("ann:{n}"), 1).await, Verdict::Wrong);
        }
        assert_eq!(lock(&passwords.memory).wrong.len(), WRONG_REMEMBERED);
        let checker = passwords.checker.lock().await;
        assert!(checker.is_some(), "a failure is followed by a rest");
        assert_eq!(check(&passwords, &users, "ann:a", 1).await, Verdict::Right);
    }

    #[tokio::test]
    async fn another_address_does_not_wait_behind_a_crowd() {
        let shared = Arc::new((Passwords::default(), users(&[("ann", "a")])));
        let mut crowd = tokio::task::JoinSet::new();
        let held = shared.0.checker.lock().await;
        for n in 0..30 {
            let shared = Arc::clone(&shared);
            crowd.spawn(async move { check(&shared.0, &shared.1, &format!("ann:{n}"), 1).await });
        }
        tokio::task::yield_now().await;
        drop(held);
        assert_eq!(check(&shared.0, &shared.1, "ann:a", 2).await, Verdict::Right);
        assert!(lock(&shared.0.memory).wrong.len() < 10);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_user_and_password_read_back(user in "[^:]{0,9}", password: Vec<u8>) {
            let encoded = BASE64_STANDARD.encode([user.as_bytes(), b":", &password].concat());
            let read = |scheme| credentials(format!("{scheme} {encoded}").as_bytes());
            prop_assert_eq!(read("Bearer"), None);
            prop_assert_eq!(read("basic"), Some((user, password)));
        }

        #[test]
        fn only_a_whole_hash_is_taken(text in r"\$2[aby]\$[0-3+][0-9]\$[.é]{50,54}") {
            if let Some(hash) = Hash::parse(&text) {
                prop_assert!(text.len() == 60 && (4..=31).contains(&hash.cost));
            }
        }
    }
}
