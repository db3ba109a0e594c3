//! Parsers for flag values. clap's message names the flag and the value; these add the reason.

use std::time::Duration;

use crate::web::RESERVED_PATHS;

const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(30 * 86_400);
/// Stands for "never": longer than any process lives, and short enough for a timer.
const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);

pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text)
        .map_err(|_| "expected a number and a unit, such as 500ms, 10s or 1h".to_owned())?;
    if (SHORTEST..=LONGEST).contains(&duration) {
        Ok(duration)
    } else {
        Err("must be from 100ms to 30 days".to_owned())
    }
}

pub fn duration_or_never(text: &str) -> Result<Duration, String> {
    if text == "never" { Ok(NEVER) } else { duration(text) }
}

pub fn telemetry_path(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    if !text.starts_with('/') || !text.chars().all(is_plain) {
        Err("must start with / and hold only letters, digits and / - . _ ~".to_owned())
    } else if RESERVED_PATHS.contains(&text) {
        Err("another route has this path".to_owned())
    } else {
        Ok(text.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_a_sane_size() {
        assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("0.5s"), Ok(Duration::from_millis(500)));
        for bad in ["5", "0", "0s", "99ms", "-1s", "1y", "soon", ""] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_text_gives_a_duration_out_of_range(text in "[0-9. ]{0,22}(ms|s|m|h|d|y|é)?") {
            prop_assert!(duration(&text).iter().all(|d| (SHORTEST..=LONGEST).contains(d)));
        }
    }
}
