//! How serious each XID code is, following the action that NVIDIA's catalogue asks for.

named! {
    Severity {
        Info = "info",
        Application = "application",
        Warning = "warning",
        Critical = "critical",
        Unknown = "unknown",
    }
}

/// The first match wins.
#[rustfmt::skip]
pub fn severity(code: u64) -> Severity {
    match code {
        // Memory wear; and 109, on which the catalogue and NVIDIA's device plugin disagree.
        63 | 92 | 94 | 109 => Severity::Warning,
        // Restart the application.
        8 | 11 | 13 | 25 | 31 | 32 | 39..=41 | 43 | 45 | 60 | 68..=72 | 75..=77 | 80 | 82..=86
        | 88 | 89 | 96..=105 | 126..=135 | 139 => Severity::Application,
        // Reset the GPU or restart the machine; double-bit ECC; NVLink; a recovery action.
        46 | 48 | 62 | 64 | 74 | 79 | 95 | 110 | 119 | 120 | 136 | 140 | 143..=151 | 154..=156
        | 158 => Severity::Critical,
        // Ignore.
        14 | 37 | 38 | 44 | 66 | 67 | 93 | 106..=108 | 121 | 137 | 141 | 152 | 153 | 157 | 160
        | 161 => Severity::Info,
        ..=172 => Severity::Warning,
        _ => Severity::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::Severity::*;
    use super::*;

    #[test]
    fn codes_have_their_severity() {
        let cases: [(&[u64], Severity); 5] = [
            (&[63, 92, 94, 109, 54, 78, 159, 172], Warning),
            (&[13, 31, 43, 45, 135], Application),
            (&[48, 62, 74, 79, 119, 144, 150, 151, 154], Critical),
            (&[14, 93, 137, 161], Info),
            (&[173, 250, u64::MAX], Unknown),
        ];
        for (codes, expected) in cases {
            for &code in codes {
                assert_eq!(severity(code), expected, "XID {code}");
            }
        }
    }
}
