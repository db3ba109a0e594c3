//! The HTTP server of the real binary, on loopback.

mod client;
mod config_files;
mod healthcheck;
mod lifecycle;
mod limits;
mod passwords;
mod pki;
mod reload;
mod routes;
mod site;
mod tls;
