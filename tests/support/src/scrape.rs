//! A scrape, parsed strictly, and selectors such as `cuda_clock_hertz{gpu=0,clock=sm}`.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

pub struct Scrape {
    pub text: String,
    pub series: Vec<Series>,
}

impl Scrape {
    /// Panics on what Prometheus would refuse: a malformed line, or a series given twice.
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let series: Vec<Series> =
            lines.map(|line| parse_line(line).unwrap_or_else(|| panic!("{line:?}"))).collect();
        let mut seen = BTreeSet::new();
        for one in &series {
            assert!(seen.insert((&one.name, &one.labels)), "given twice: {one:?}");
        }
        Self { text: text.to_owned(), series }
    }

    /// Label values are not quoted. `label=` matches a series without that label.
    pub fn all(&self, selector: &str) -> Vec<&Series> {
        let (name, labels) =
            selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
        let wanted = labels.split(',').filter_map(|pair| pair.split_once('='));
        let matches = |series: &&Series| {
            (name.is_empty() || series.name == name)
                && wanted.clone().all(|(label, value)| series.label(label) == value)
        };
        self.series.iter().filter(matches).collect()
    }

    /// The value of the one series that matches, if there is one.
    #[track_caller]
    pub fn get(&self, selector: &str) -> Option<f64> {
        let found = self.all(selector);
        assert!(found.len() <= 1, "{selector} matches several: {found:#?}");
        found.first().map(|series| series.value)
    }

    #[track_caller]
    pub fn value(&self, selector: &str) -> f64 {
        self.get(selector).unwrap_or_else(|| panic!("no {selector} in:\n{}", self.samples()))
    }

    pub fn has(&self, selector: &str) -> bool {
        !self.all(selector).is_empty()
    }

    pub fn sum(&self, selector: &str) -> f64 {
        self.all(selector).iter().map(|series| series.value).sum()
    }

    #[track_caller]
    pub fn assert_values(&self, expected: &[(&str, f64)]) {
        for &(selector, value) in expected {
            let found = self.value(selector);
            assert!(
                (found - value).abs() <= value.abs() * 1e-9,
                "{selector}: {found}, not {value}"
            );
        }
    }

    #[track_caller]
    pub fn assert_absent(&self, selectors: &[&str]) {
        for selector in selectors {
            assert!(!self.has(selector), "unexpected: {:#?}", self.all(selector));
        }
    }

    /// The text without its comments.
    pub fn samples(&self) -> String {
        self.text.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect()
    }
}

impl Series {
    /// Empty if the series has no such label.
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }
}

fn parse_line(line: &str) -> Option<Series> {
    let (series, value) = line.rsplit_once(' ')?;
    let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
    let mut labels = BTreeMap::new();
    while rest != "}" {
        let (label, quoted) = rest.split_once("=\"")?;
        let (mut text, mut characters) = (String::new(), quoted.chars());
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => text.push(characters.next().map(|c| if c == 'n' { '\n' } else { c })?),
                other => text.push(other),
            }
        }
        labels.insert(label.to_owned(), text).is_none().then_some(())?;
        rest = characters.as_str().trim_start_matches(',');
    }
    Some(Series { name: name.to_owned(), labels, value: value.parse().ok()? })
}
