//! Where the series of a scrape go, one family after another.

pub struct Heading<'a> {
    pub name: &'a str,
    pub help: &'a str,
    pub is_counter: bool,
}

pub trait Output {
    fn add<'a>(&mut self, labels: impl Iterator<Item = (&'a str, &'a str)>, value: f64);

    /// Names the series added since the previous family. There may be none.
    fn end_family(&mut self, heading: Heading<'_>);
}
