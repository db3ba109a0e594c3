//! Text from outside the program: reading users' files, and making foreign text safe to show.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::DeserializeOwned;

/// Reads a text file of at most `limit` bytes, however an editor saved it.
/// The error does not name the file: the caller knows what the file is for.
pub fn read_file(path: &Path, limit: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > limit {
        return Err(format!("larger than the limit of {} KiB", limit / 1024));
    }
    decode(&bytes)
}

/// UTF-8, or the UTF-16 that PowerShell writes, without the byte order mark.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = body.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| "not valid UTF-16 text".to_owned())
    };
    match bytes {
        [0xFF, 0xFE, body @ ..] => utf16(body, u16::from_le_bytes),
        [0xFE, 0xFF, body @ ..] => utf16(body, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, body @ ..] | body => match str::from_utf8(body) {
            Ok(text) => Ok(text.to_owned()),
            // A file that was cut off may end inside a character.
            Err(error) if error.error_len().is_none() => Ok(String::from_utf8_lossy(body).into()),
            Err(error) => {
                let line = body[..error.valid_up_to()].split(|&b| b == b'\n').count();
                Err(format!("line {line}: not UTF-8 text"))
            }
        },
    }
}

/// An environment variable. Templates often leave one set but empty, which counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Parses YAML. The error gives the line but never quotes it, since it may hold a secret.
pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
}

/// Replaces what a terminal would act on (control and direction characters) with U+FFFD.
pub fn printable(text: &str) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.replace(steers, "\u{FFFD}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_are_understood() {
        assert_eq!(decode(b"\xEF\xBB\xBFa: 1").unwrap(), "a: 1");
        assert_eq!(decode(b"\xFF\xFEa\0:\0").unwrap(), "a:");
        assert_eq!(decode(b"\xFE\xFF\0a\0:").unwrap(), "a:");
    }

    #[test]
    fn bad_bytes_are_located() {
        assert_eq!(decode(b"a\nb\xF8c").unwrap_err(), "line 2: not UTF-8 text");
    }

    #[test]
    fn an_endless_file_is_refused_at_the_limit() {
        let error = read_file(Path::new("/dev/zero"), 2048).unwrap_err();
        assert_eq!(error, "larger than the limit of 2 KiB");
    }

    #[test]
    fn escapes_do_not_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{202E}é"), "a\u{FFFD}[2J\u{FFFD}\u{FFFD}é");
    }
}
