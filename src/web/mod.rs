//! The HTTP server. No route changes anything, and none reaches the driver.

mod address;
mod exposition;
mod listener;
mod page;
mod routes;

pub use address::ListenAddress;
pub use listener::{bind, serve};
pub use routes::{RESERVED_PATHS, router};
