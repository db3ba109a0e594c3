//! Prepares text for showing, above all text from a driver, a process or a user.

/// Replaces what a terminal would act on (control and direction characters) with U+FFFD.
pub fn printable(text: &str) -> String {
    // Every label of every series comes here, and nearly all are plain ASCII.
    match text.is_ascii() && !text.bytes().any(|byte| byte.is_ascii_control()) {
        true => text.to_owned(),
        false => text.replace(steers_terminal, "\u{FFFD}"),
    }
}

pub fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// The error for text that is not of the form that a value has.
pub(super) fn not_a(text: &str, expected: &str) -> String {
    format!("{text:?} is not {expected}")
}

pub fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_do_not_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{202E}é"), "a\u{FFFD}[2J\u{FFFD}\u{FFFD}é");
        assert_eq!(printable("a\x1b[2J\x7f"), "a\u{FFFD}[2J\u{FFFD}");
    }
}
