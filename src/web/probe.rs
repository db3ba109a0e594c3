//! The client behind `healthcheck`.
//!
//! It finds out from the server whether TLS is on, and never reads the web configuration: a
//! container's health check does not see the server's flags, and a broken file, which the server
//! survives, must not get it restarted.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::ResolvesClientCert;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{ListenAddress, cryptography};

#[derive(Debug, PartialEq)]
pub enum Answer {
    Status(u16),
    /// The server did its part of a handshake, and lets only certificate holders go further.
    WantsCertificate,
}

pub async fn ask(listening_on: &ListenAddress, path: &str) -> io::Result<Answer> {
    let address = target(listening_on)?;
    match get(TcpStream::connect(address).await?, address, path).await? {
        // No probe's path gives this, except on a port that needs HTTPS.
        400 => ask_over_tls(address, path).await,
        status => Ok(Answer::Status(status)),
    }
}

/// A server on every interface takes IPv4, and a container may have no `::1`.
fn target(listening_on: &ListenAddress) -> io::Result<SocketAddr> {
    let loopback = (Ipv4Addr::LOCALHOST, listening_on.port).into();
    if listening_on.host.is_empty() {
        return Ok(loopback);
    }
    let address = listening_on.resolve()?;
    Ok(if address.ip().is_unspecified() { loopback } else { address })
}

async fn ask_over_tls(address: SocketAddr, path: &str) -> io::Result<Answer> {
    let stranger = Arc::new(Stranger::default());
    let config = ClientConfig::builder_with_provider(cryptography().into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(stranger.clone())
        .with_client_cert_resolver(stranger.clone());
    let exchange = async {
        let stream = TcpStream::connect(address).await?;
        let connector = TlsConnector::from(Arc::new(config));
        get(connector.connect(address.ip().into(), stream).await?, address, path).await
    };
    match exchange.await {
        Err(_) if stranger.was_asked.load(Ordering::Relaxed) => Ok(Answer::WantsCertificate),
        result => result.map(Answer::Status),
    }
}

async fn get(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    host: SocketAddr,
    path: &str,
) -> io::Result<u16> {
    let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    let mut start = *b"HTTP/1.1 200";
    stream.read_exact(&mut start).await?;
    let status = str::from_utf8(&start).ok().and_then(|line| line.strip_prefix("HTTP/1."));
    let status = status.and_then(|rest| rest.split_once(' ')?.1.parse().ok());
    status.ok_or_else(|| io::Error::other("the answer is not HTTP"))
}

/// Shows no certificate and takes any. The probe sends nothing secret, and a server's certificate
/// seldom names the loopback address.
#[derive(Debug, Default)]
struct Stranger {
    was_asked: AtomicBool,
}

impl ResolvesClientCert for Stranger {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.store(true, Ordering::Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}

impl ServerCertVerifier for Stranger {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        cryptography().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_on_every_interface_is_probed_on_loopback() {
        let target = |text: &str| target(&text.parse().unwrap()).unwrap().to_string();
        for everywhere in [":9", "0.0.0.0:9", "[::]:9"] {
            assert_eq!(target(everywhere), "127.0.0.1:9");
        }
        assert_eq!(target("[::1]:9"), "[::1]:9");
    }
}
