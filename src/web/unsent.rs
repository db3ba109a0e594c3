//! Replies that their clients have not yet taken. Each keeps a body in memory, so their sum has a
//! limit. Past it the oldest is given up, which is never the scrape that has just come in.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use hyper::body::Bytes;

use super::connection::Client;
use super::limits::UNSENT_BYTES;
use super::lock;

#[derive(Clone, Default)]
pub struct Unsent(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    /// Oldest first, each with its size.
    replies: BTreeMap<u64, (usize, Arc<Client>)>,
    bytes: usize,
    next_number: u64,
}

impl Unsent {
    /// The same bytes, which count against the limit until the connection has let go of them.
    pub fn track(&self, body: Bytes, client: &Arc<Client>) -> Bytes {
        let mut ledger = lock(&self.0);
        ledger.bytes += body.len();
        while ledger.bytes > UNSENT_BYTES
            && let Some((_, (size, laggard))) = ledger.replies.pop_first()
        {
            ledger.bytes -= size;
            laggard.eviction.notify_one();
        }
        let number = ledger.next_number;
        ledger.next_number += 1;
        ledger.replies.insert(number, (body.len(), Arc::clone(client)));
        client.pace.reply_queued();
        Bytes::from_owner(Reply { body, number, client: Arc::clone(client), unsent: self.clone() })
    }
}

struct Reply {
    body: Bytes,
    number: u64,
    client: Arc<Client>,
    unsent: Unsent,
}

impl AsRef<[u8]> for Reply {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.client.pace.reply_sent();
        let mut ledger = lock(&self.unsent.0);
        ledger.bytes -= ledger.replies.remove(&self.number).map_or(0, |(size, _)| size);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    #[test]
    fn only_the_oldest_reply_that_is_still_held_makes_way() {
        let (unsent, body) = (Unsent::default(), Bytes::from(vec![0; UNSENT_BYTES / 2]));
        let clients = [(); 4].map(|()| Arc::new(Client::new([127, 0, 0, 1].into())));
        drop(unsent.track(body.clone(), &clients[0]));
        let held = [1, 2, 3].map(|client| unsent.track(body.clone(), &clients[client]));
        let evicted = clients.each_ref().map(|client| pin!(client.eviction.notified()).enable());
        assert_eq!(evicted, [false, true, false, false]);
        drop(held);
        assert_eq!(lock(&unsent.0).bytes, 0);
    }
}
