//! The HTTP server. No route changes anything, and none reaches the driver.
//!
//! A request passes through `listener`, `server`, `connection`, `gate` and `routes`, in that order.

mod address;
mod config;
mod connection;
mod exposition;
mod gate;
mod limits;
mod listener;
mod pace;
mod page;
mod passwords;
pub mod probe;
mod rate;
mod rhythm;
mod routes;
mod server;
mod unsent;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use address::ListenAddress;
pub use config::Config;
pub use listener::{bind, from_systemd};
pub use routes::{HEALTHY, READY, RESERVED_PATHS, router};
pub use server::Server;

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange; the other back end is far larger"
)]
fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A panic in one connection's task must not fail every later request.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
