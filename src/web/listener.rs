//! Opens the ports and serves their connections.

use std::net::{Ipv4Addr, Ipv6Addr};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;

use super::ListenAddress;
use crate::error::Error;

pub async fn bind(addresses: &[ListenAddress]) -> Result<Vec<TcpListener>, Error> {
    let mut listeners = Vec::new();
    for address @ ListenAddress { host, port } in addresses {
        let listener = if host.is_empty() {
            let any =
                [(Ipv6Addr::UNSPECIFIED, *port).into(), (Ipv4Addr::UNSPECIFIED, *port).into()];
            TcpListener::bind::<&[std::net::SocketAddr]>(&any).await
        } else {
            TcpListener::bind((host.as_str(), *port)).await
        };
        let cannot = |error| Error::Failed(format!("cannot listen on {address}: {error}"));
        let listener = listener.map_err(cannot)?;
        tracing::info!(address = %listener.local_addr().map_err(cannot)?, "listening");
        listeners.push(listener);
    }
    Ok(listeners)
}

pub fn serve(listeners: Vec<TcpListener>, router: &Router) {
    for listener in listeners {
        let service = TowerToHyperService::new(router.clone());
        tokio::spawn(async move {
            loop {
                if let Ok((stream, _)) = listener.accept().await {
                    let io = TokioIo::new(stream);
                    tokio::spawn(http1::Builder::new().serve_connection(io, service.clone()));
                }
            }
        });
    }
}
