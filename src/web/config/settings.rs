//! From the file to settings that have been checked in full. Each error names its key.

use std::collections::BTreeMap;
use std::path::Path;

use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use super::file::{self, RateSection, TlsSection, conceal};
use super::sources::Sources;
use super::tls::Tls;
use crate::web::passwords::{Hash, Users};
use crate::web::rate::Rate;

/// The headers that may be set, each with its possible values where those are few.
const HEADERS: [(&str, &[&str]); 5] = [
    ("Content-Security-Policy", &[]),
    ("Strict-Transport-Security", &[]),
    ("X-Content-Type-Options", &["nosniff"]),
    ("X-Frame-Options", &["deny", "sameorigin"]),
    ("X-XSS-Protection", &[]),
];

/// The default is plain HTTP, open to all.
#[derive(Default)]
pub struct Settings {
    /// Goes up with each reload.
    pub edition: u64,
    pub tls: Option<Tls>,
    pub users: Users,
    pub headers: HeaderMap,
    pub rate: Option<Rate>,
    /// What the operator should know about how the file was understood.
    pub caveats: Vec<String>,
}

impl Settings {
    pub(super) fn read(path: &Path, sources: &mut Sources) -> Result<Self, String> {
        let text = sources.read(path)?;
        Self::parse(&text, path.parent().unwrap_or(path), sources)
    }

    /// Relative paths start at `folder`.
    fn parse(text: &str, folder: &Path, sources: &mut Sources) -> Result<Self, String> {
        let file = file::parse(text)?;
        let http = file.http_server_config;
        let mut caveats = Vec::new();
        let tls = (file.tls_server_config != TlsSection::default()).then(|| {
            let mut read = |name: &str| sources.read(&folder.join(name));
            Tls::new(&file.tls_server_config, http.http2.unwrap_or(true), &mut read, &mut caveats)
        });
        Ok(Self {
            edition: 0,
            tls: tls.transpose().map_err(under("tls_server_config"))?,
            users: users(file.basic_auth_users).map_err(under("basic_auth_users"))?,
            headers: headers(http.headers).map_err(under("http_server_config: headers"))?,
            rate: rate(file.rate_limit).map_err(under("rate_limit"))?,
            caveats,
        })
    }

    /// A file that is empty or half written is often valid, and would open the exporter to all.
    /// So a reload can add a protection or change it, but not take it away.
    pub(super) fn succeed(self, old: &Self) -> Result<Self, String> {
        let mut pairs = old.protections().into_iter().zip(self.protections());
        match pairs.find(|&((_, had), (_, has))| had && !has) {
            Some(((name, _), _)) => Err(format!("removing {name} needs a restart")),
            None => Ok(Self { edition: old.edition + 1, ..self }),
        }
    }

    fn protections(&self) -> [(&'static str, bool); 5] {
        let clients = self.tls.as_ref().map(|tls| &tls.clients);
        let required = clients.filter(|clients| clients.is_required());
        [
            ("tls_server_config", self.tls.is_some()),
            ("basic_auth_users", !self.users.is_empty()),
            ("the need for a client certificate", required.is_some()),
            ("the check of client certificates", required.is_some_and(|c| c.is_verified())),
            ("client_allowed_sans", required.is_some_and(|c| c.is_limited_to_names())),
        ]
    }
}

fn under(key: &str) -> impl Fn(String) -> String {
    move |reason| format!("{key}: {reason}")
}

fn users(listed: BTreeMap<String, Option<String>>) -> Result<Users, String> {
    let user = |(name, hash): (String, Option<String>)| {
        // What follows the colon may be a password.
        if let Some((start, _)) = name.split_once(':') {
            return Err(format!("the user name that starts {:?} holds a colon", conceal(start)));
        }
        let hash = hash.as_deref().and_then(Hash::parse).ok_or_else(|| {
            format!(
                "the value for {:?} is not a bcrypt hash; make one with htpasswd -nBC 10",
                conceal(&name)
            )
        })?;
        Ok((name, hash))
    };
    listed.into_iter().map(user).collect()
}

fn headers(listed: BTreeMap<String, Option<String>>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in listed {
        let known = HEADERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name));
        let (Some((_, choices)), Ok(header)) = (known, HeaderName::try_from(&name)) else {
            let known = HEADERS.map(|(name, _)| name).join(", ");
            return Err(format!("{:?} cannot be set; these can: {known}", conceal(&name)));
        };
        let value = value.as_deref().unwrap_or_default().trim();
        if value.is_empty() {
            continue;
        }
        if !choices.is_empty() && !choices.iter().any(|choice| choice.eq_ignore_ascii_case(value)) {
            return Err(format!(
                "{name} must be {}, not {:?}",
                choices.join(" or "),
                conceal(value)
            ));
        }
        let value = HeaderValue::try_from(value);
        headers.insert(header, value.map_err(|_| format!("{name} must be one line of text"))?);
    }
    Ok(headers)
}

fn rate(RateSection { interval, burst }: RateSection) -> Result<Option<Rate>, String> {
    let text = interval.as_deref().unwrap_or("0");
    let interval = humantime::parse_duration(text).map_err(|_| {
        format!("interval: {:?} is not a number and a unit, such as 100ms", conceal(text))
    })?;
    match burst.unwrap_or(0) {
        _ if interval.is_zero() => Ok(None),
        0 => Err("burst must be at least 1, or every request would be refused".to_owned()),
        burst => Ok(Some(Rate { interval, burst })),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    const SALT: &str = "abcdefghijklmnopqrstuu";

    fn parse(text: &str) -> Result<Settings, String> {
        Settings::parse(text, Path::new("/nonexistent"), &mut Sources::default())
    }

    fn sample() -> String {
        let hash = format!("$2y$04${SALT}{}", ".".repeat(31));
        format!(
            "rate_limit:\n  interval: 1m30s\n  burst: 2\nhttp_server_config:\n  headers:\n    \
             X-XSS-Protection: 1\nbasic_auth_users:\n  no: {hash}\n  007: '{hash}'\n"
        )
    }

    #[test]
    fn values_are_taken_as_written() {
        let settings = parse(&sample()).unwrap();
        assert_eq!(settings.users.keys().collect::<Vec<_>>(), ["007", "no"]);
        assert_eq!(settings.headers["x-xss-protection"], "1");
        assert_eq!(settings.rate, Some(Rate { interval: Duration::from_secs(90), burst: 2 }));
    }

    #[test]
    fn a_file_cut_off_anywhere_never_drops_the_passwords() {
        let text = sample();
        let old = parse(&text).unwrap();
        for end in 0..text.len() {
            let new = parse(&text[..end]).and_then(|new| new.succeed(&old));
            assert!(new.iter().all(|new| !new.users.is_empty()), "{}", &text[..end]);
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 2000, ..crate::seeded() })]

        #[test]
        fn no_slip_of_the_keyboard_puts_a_hash_in_an_error(
            start in 0..sample().len(),
            removed in 0..12usize,
            typed in r#"[ \n\t:{}\[\],'"*&!|>#?-]{0,3}"#,
        ) {
            let mut text = sample();
            text.replace_range(start..text.len().min(start + removed), &typed);
            let error = parse(&text).err().unwrap_or_default();
            prop_assert!(!error.contains(SALT), "{}", error);
        }
    }
}
