//! Compares generated text with the copy in the repository, so that a review shows each change.

use std::path::{Path, PathBuf};

/// `path` is from the repository's root. With `UPDATE_GOLDEN=1`, the file is rewritten.
#[track_caller]
pub fn check(path: &str, actual: &str) {
    let file = in_repository(path);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(&file, actual).unwrap();
    }
    let expected = std::fs::read_to_string(&file).unwrap_or_default();
    let first_difference = expected.lines().zip(actual.lines()).find(|(a, b)| a != b);
    assert!(
        expected == actual,
        "{path} is out of date; run UPDATE_GOLDEN=1 cargo test and review the change\n{first_difference:#?}"
    );
}

/// As `check`, for the rows of the Markdown table that starts with `heading`.
#[track_caller]
pub fn check_table(path: &str, heading: &str, rows: &str) {
    let page = std::fs::read_to_string(in_repository(path)).unwrap();
    let (before, rest) = page.split_once(heading).expect("the page has the table");
    let after = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|'));
    check(path, &format!("{before}{heading}{rows}{}", after.collect::<String>()));
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
