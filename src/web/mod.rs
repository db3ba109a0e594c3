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

pub use address::ListenAddress;
pub use config::Config;
pub use listener::{bind, from_systemd};
pub use routes::{HEALTHY, READY, RESERVED_PATHS, router};
pub use server::Server;

use crate::cryptography::provider as cryptography;
use crate::locks::lock;
