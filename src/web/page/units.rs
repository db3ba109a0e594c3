//! Base units as people read them.

/// Rounded, with commas between the thousands.
pub fn whole(value: f64) -> String {
    let digits = (value.abs().round() as u64).to_string();
    let mut text = String::from(if value.round() < 0.0 { "-" } else { "" });
    for (at, digit) in digits.char_indices() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

pub fn megahertz(hertz: f64) -> String {
    format!("{} MHz", whole(hertz / 1e6))
}

pub fn percent(ratio: f64) -> String {
    format!("{}%", whole(ratio * 100.0))
}

pub fn gibibytes(bytes: f64) -> String {
    format!("{:.1} GiB", bytes / f64::from(1 << 30))
}

pub fn watts(watts: f64) -> String {
    format!("{} W", whole(watts))
}

pub fn celsius(degrees: f64) -> String {
    format!("{} °C", whole(degrees))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_grouped_after_rounding() {
        let cases = [(0.0, "0"), (-0.2, "0"), (999.5, "1,000"), (135168.0, "135,168")];
        for (value, text) in cases.into_iter().chain([(1e6, "1,000,000"), (-100.0, "-100")]) {
            assert_eq!(whole(value), text);
        }
    }
}
