//! Two extensions of a certificate (RFC 5280, 4.2.1.6 and 4.2.1.9).
//!
//! rustls gives no access to them, and a whole X.509 library is a lot for so little. Only the
//! operator's certificates, and those that have passed verification, come here.

use std::net::IpAddr;

const BOOLEAN: u8 = 0x01;
const OBJECT_ID: u8 = 0x06;
const OCTET_STRING: u8 = 0x04;
const SEQUENCE: u8 = 0x30;
const EXTENSIONS: u8 = 0xA3;
const EMAIL: u8 = 0x81;
const DNS: u8 = 0x82;
const URI: u8 = 0x86;
const IP: u8 = 0x87;
/// 2.5.29.17
const SUBJECT_ALT_NAME: &[u8] = &[0x55, 0x1D, 0x11];
/// 2.5.29.19
const BASIC_CONSTRAINTS: &[u8] = &[0x55, 0x1D, 0x13];

/// Its DNS names, e-mail addresses, URIs and IP addresses, as text.
pub fn alternative_names(certificate: &[u8]) -> Vec<String> {
    let text = |(tag, value): (u8, &[u8])| match tag {
        EMAIL | DNS | URI => str::from_utf8(value).ok().map(str::to_owned),
        IP => {
            let v4 = <[u8; 4]>::try_from(value).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(value).map(IpAddr::from));
            address.ok().map(|address| address.to_canonical().to_string())
        }
        _ => None,
    };
    let names = extensions(certificate).and_then(|all| extension(SUBJECT_ALT_NAME, all));
    elements(names.unwrap_or_default()).filter_map(text).collect()
}

/// Whether it may vouch for others. One of version 1 has no way to say, and may.
pub fn is_authority(certificate: &[u8]) -> bool {
    extensions(certificate).is_none_or(|all| {
        extension(BASIC_CONSTRAINTS, all).and_then(|body| first(BOOLEAN, body)) == Some(&[0xFF])
    })
}

fn extensions(certificate: &[u8]) -> Option<&[u8]> {
    let signed_part = first(SEQUENCE, first(SEQUENCE, certificate)?)?;
    first(SEQUENCE, first(EXTENSIONS, signed_part)?)
}

fn extension<'a>(id: &[u8], all: &'a [u8]) -> Option<&'a [u8]> {
    let (_, found) = elements(all).find(|(_, body)| first(OBJECT_ID, body) == Some(id))?;
    first(SEQUENCE, first(OCTET_STRING, found)?)
}

fn first(wanted: u8, der: &[u8]) -> Option<&[u8]> {
    elements(der).find(|&(tag, _)| tag == wanted).map(|(_, value)| value)
}

/// The tag and the value of each DER element in a row, up to the first that is malformed.
fn elements(mut der: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (tag, length, rest) = match *der {
            [tag, length @ ..=0x7F, ref rest @ ..] | [tag, 0x81, length, ref rest @ ..] => {
                (tag, length.into(), rest)
            }
            [tag, 0x82, high, low, ref rest @ ..] => (tag, u16::from_be_bytes([high, low]), rest),
            _ => return None,
        };
        let (value, after) = rest.split_at_checked(length.into())?;
        der = after;
        Some((tag, value))
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rcgen::{CertificateParams, DnType, KeyPair, SanType};

    use super::*;

    fn certificate(names: Vec<SanType>) -> Vec<u8> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "not-an-alternative-name");
        params.subject_alt_names = names;
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().to_vec()
    }

    #[test]
    fn each_kind_of_name_is_read() {
        let der = certificate(vec![
            SanType::DnsName("*.example.org".try_into().unwrap()),
            SanType::Rfc822Name("ops@example.org".try_into().unwrap()),
            SanType::URI("spiffe://example.org/prometheus".try_into().unwrap()),
            SanType::IpAddress("192.0.2.1".parse().unwrap()),
            SanType::IpAddress("2001:db8::1".parse().unwrap()),
        ]);
        assert_eq!(
            alternative_names(&der).join(" "),
            "*.example.org ops@example.org spiffe://example.org/prometheus 192.0.2.1 2001:db8::1"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn names_of_any_length_read_back_and_damage_invents_no_text(
            names in prop::collection::vec("[a-z.]{1,300}", 0..4),
            place: prop::sample::Index,
            byte: u8,
        ) {
            let dns = |name: &String| SanType::DnsName(name.as_str().try_into().unwrap());
            let mut der = certificate(names.iter().map(dns).collect());
            prop_assert_eq!(alternative_names(&der), names);

            *place.get_mut(&mut der) = byte;
            for name in alternative_names(&der) {
                let is_inside = String::from_utf8_lossy(&der).contains(&name);
                prop_assert!(is_inside || name.parse::<IpAddr>().is_ok());
            }
        }
    }
}
