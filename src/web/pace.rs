//! The time limits of one connection.
//!
//! hyper's own header timeout also counts the wait between requests, so it would close
//! Prometheus's connection after every scrape. These limits go by the bytes that pass instead.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};

use super::limits::{HEAD_TIME, IDLE_TIME, UNREAD_TIME};
use super::lock;

pub struct Pace(Mutex<Times>);

struct Times {
    /// The last request, or the connection's start.
    used: Instant,
    /// When the handshake or the request head that is under way must be complete.
    due: Option<Instant>,
    /// Since when the client has taken nothing of what is to be sent.
    blocked: Option<Instant>,
    /// HTTP/2 can hold replies back although the socket would take them.
    unsent_replies: usize,
    /// The last write, or the last reply's start.
    progress: Instant,
    /// HTTP/2 also sends frames that start no request.
    bytes_start_requests: bool,
}

impl Pace {
    pub fn new() -> Self {
        let used = Instant::now();
        let due = Some(used + HEAD_TIME);
        Self(Mutex::new(Times {
            used,
            due,
            blocked: None,
            unsent_replies: 0,
            progress: used,
            bytes_start_requests: true,
        }))
    }

    pub fn last_used(&self) -> Instant {
        lock(&self.0).used
    }

    /// The client's next step must be complete within `span`.
    pub fn allow(&self, span: Duration) {
        lock(&self.0).due = Some(Instant::now() + span);
    }

    pub fn expect_http2(&self) {
        lock(&self.0).bytes_start_requests = false;
    }

    pub fn request_arrived(&self) {
        let mut times = lock(&self.0);
        times.used = Instant::now();
        times.due = None;
    }

    pub fn reply_queued(&self) {
        let mut times = lock(&self.0);
        times.unsent_replies += 1;
        times.progress = Instant::now();
    }

    pub fn reply_sent(&self) {
        lock(&self.0).unsent_replies -= 1;
    }

    fn bytes_arrived(&self) {
        let mut times = lock(&self.0);
        if times.bytes_start_requests {
            times.due.get_or_insert_with(|| Instant::now() + HEAD_TIME);
        }
    }

    fn wrote<T>(&self, outcome: Poll<T>) -> Poll<T> {
        let (mut times, now) = (lock(&self.0), Instant::now());
        times.blocked = outcome.is_pending().then(|| times.blocked.unwrap_or(now));
        if outcome.is_ready() {
            times.progress = now;
        }
        outcome
    }

    fn deadline(&self) -> Instant {
        let times = lock(&self.0);
        let deadline = times.due.unwrap_or(times.used + IDLE_TIME);
        let unread = times.blocked.or((times.unsent_replies > 0).then_some(times.progress));
        unread.map_or(deadline, |since| deadline.min(since + UNREAD_TIME))
    }

    /// Runs `work`, which does all of the connection's I/O, unless a limit passes first.
    pub async fn enforce<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
        let mut alarm = pin!(sleep_until(self.deadline()));
        poll_fn(|context| {
            if let Poll::Ready(result) = work.as_mut().poll(context) {
                return Poll::Ready(Some(result));
            }
            // Putting a timer off is cheap, and saves a wake-up at the old time.
            let deadline = self.deadline();
            if deadline != alarm.deadline() {
                alarm.as_mut().reset(deadline);
            }
            alarm.as_mut().poll(context).map(|()| None)
        })
        .await
    }
}

/// A socket that reports its progress.
pub struct Paced<'a> {
    pub stream: TcpStream,
    pub pace: &'a Pace,
}

impl AsyncRead for Paced<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let result = ready!(Pin::new(&mut self.stream).poll_read(context, buffer));
        self.pace.bytes_arrived();
        Poll::Ready(result)
    }
}

impl AsyncWrite for Paced<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.pace.wrote(Pin::new(&mut self.stream).poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.pace.wrote(Pin::new(&mut self.stream).poll_write_vectored(context, slices))
    }

    /// Otherwise hyper would copy each body in behind its head.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_connection_has_minutes_and_a_trickle_of_bytes_gains_nothing() {
        let pace = Pace::new();
        pace.request_arrived();
        assert_eq!(pace.deadline(), pace.last_used() + IDLE_TIME);

        pace.bytes_arrived();
        let deadline = pace.deadline();
        assert!(deadline <= Instant::now() + HEAD_TIME);
        pace.bytes_arrived();
        assert_eq!(pace.deadline(), deadline);
    }

    #[test]
    fn a_slow_reader_is_kept_while_it_reads() {
        let pace = Pace::new();
        pace.request_arrived();
        let _ = pace.wrote(Poll::<()>::Pending);
        assert!(pace.deadline() <= Instant::now() + UNREAD_TIME);
        let _ = pace.wrote(Poll::Ready(()));
        assert_eq!(pace.deadline(), pace.last_used() + IDLE_TIME);
    }
}
