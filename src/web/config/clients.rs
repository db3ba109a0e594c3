//! Which client certificates are let in: `client_auth_type`, `client_ca` and `client_allowed_sans`.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use super::file::{TlsSection, conceal};
use super::x509::{alternative_names, is_authority};
use crate::web::cryptography;

const STRICT: &str = "RequireAndVerifyClientCert";

#[derive(Debug, PartialEq)]
enum Demand {
    Nothing,
    Optional,
    Required,
}

#[derive(Debug)]
pub struct Clients {
    demand: Demand,
    /// Without it, any certificate will do.
    trust: Option<Trust>,
    allowed_names: Option<Vec<String>>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Trust {
    listed: Vec<CertificateDer<'static>>,
    any_listed: Arc<dyn ClientCertVerifier>,
    /// rustls takes any root for an authority, so a listed client could issue itself other names.
    authorities: Option<Arc<dyn ClientCertVerifier>>,
}

impl Clients {
    pub(super) fn new(
        section: &TlsSection,
        authorities: Option<Vec<CertificateDer<'static>>>,
        caveats: &mut Vec<String>,
    ) -> Result<Self, String> {
        let kind = section.client_auth_type.as_str();
        let trust = authorities.map(Trust::new).transpose()?;
        let (demand, trust) = match (kind, trust) {
            ("" | "NoClientCert", Some(_)) => {
                return Err(format!(
                    "client_ca_file has no effect; set client_auth_type: {STRICT}"
                ));
            }
            // The toolkit would trust the system's authorities, and so nearly anyone.
            (STRICT, None) => return Err(format!("{STRICT} needs client_ca_file or client_ca")),
            (STRICT, trust) => (Demand::Required, trust),
            ("" | "NoClientCert" | "VerifyClientCertIfGiven", None) => (Demand::Nothing, None),
            ("VerifyClientCertIfGiven", trust) => (Demand::Optional, trust),
            ("RequestClientCert", _) => (Demand::Optional, None),
            ("RequireAnyClientCert" | "RequireClientCert", _) => (Demand::Required, None),
            _ => {
                return Err(format!(
                    "client_auth_type: {:?} is unknown; use {STRICT}",
                    conceal(kind)
                ));
            }
        };
        if !matches!(kind, "" | "NoClientCert" | STRICT) {
            caveats.push(format!("client_auth_type: {kind} keeps nobody out; {STRICT} does"));
        }
        match &section.client_allowed_sans {
            Some(_) if kind != STRICT => Err(format!(
                "client_allowed_sans needs client_auth_type: {STRICT}, or anyone can claim a name"
            )),
            Some(names) if names.is_empty() => {
                Err("client_allowed_sans is empty, so every client would be refused".to_owned())
            }
            names => {
                let algorithms = cryptography().signature_verification_algorithms;
                Ok(Self { demand, trust, allowed_names: names.clone(), algorithms })
            }
        }
    }

    pub fn is_required(&self) -> bool {
        self.demand == Demand::Required
    }

    pub fn is_verified(&self) -> bool {
        self.trust.is_some()
    }

    pub fn is_limited_to_names(&self) -> bool {
        self.allowed_names.is_some()
    }

    /// Whether a handshake with this chain would succeed now.
    pub fn admits(&self, chain: &[CertificateDer<'_>]) -> bool {
        match chain {
            [] => !self.is_required(),
            [own, rest @ ..] => self.verify_client_cert(own, rest, UnixTime::now()).is_ok(),
        }
    }
}

impl Trust {
    fn new(listed: Vec<CertificateDer<'static>>) -> Result<Self, String> {
        let authorities: Vec<_> =
            listed.iter().filter(|cert| is_authority(cert)).cloned().collect();
        Ok(Self {
            any_listed: verifier(&listed)?,
            authorities: (!authorities.is_empty()).then(|| verifier(&authorities)).transpose()?,
            listed,
        })
    }

    fn verify(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        use CertificateError::{BadSignature, Other, UnknownIssuer};
        if !self.listed.iter().any(|listed| listed == own) {
            let authorities = self.authorities.as_ref().ok_or(UnknownIssuer)?;
            return authorities.verify_client_cert(own, intermediates, now).map(drop);
        }
        // As in Go, a certificate that is itself listed needs no issuer, and may be marked as an
        // authority, which `openssl req -x509` does. These errors come after the check of dates.
        match self.any_listed.verify_client_cert(own, &[], now) {
            Err(Error::InvalidCertificate(UnknownIssuer | BadSignature)) => Ok(()),
            Err(Error::InvalidCertificate(Other(why)))
                if why.to_string() == "CaUsedAsEndEntity" =>
            {
                Ok(())
            }
            result => result.map(drop),
        }
    }
}

fn verifier(trusted: &[CertificateDer<'static>]) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let unusable = |error: &dyn std::error::Error| format!("client_ca is unusable: {error}");
    let mut roots = RootCertStore::empty();
    for certificate in trusted {
        roots.add(certificate.clone()).map_err(|error| unusable(&error))?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), cryptography().into());
    builder.build().map_err(|error| unusable(&error))
}

impl ClientCertVerifier for Clients {
    fn offer_client_auth(&self) -> bool {
        self.demand != Demand::Nothing
    }

    fn client_auth_mandatory(&self) -> bool {
        self.is_required()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.trust.as_ref().map_or(&[], |trust| trust.any_listed.root_hint_subjects())
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if let Some(trust) = &self.trust {
            trust.verify(own, intermediates, now)?;
        }
        if let Some(allowed) = &self.allowed_names
            && !alternative_names(own).iter().any(|name| allowed.contains(name))
        {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
