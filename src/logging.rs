//! Log lines on standard error, in logfmt or JSON. Foreign text stays inside its one value.

use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::time::SystemTime;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Logfmt,
    Json,
}

pub fn init(level: Level, format: Format) {
    // This fails only if a logger is already set.
    let _ = tracing::subscriber::set_global_default(Logger { level, format });
}

/// The program has events and no spans, which is all that this supports.
struct Logger {
    level: Level,
    format: Format,
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // A dependency's events could hold what a client sent, passwords included.
        metadata.is_event()
            && *metadata.level() <= self.level
            && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn event(&self, event: &Event<'_>) {
        let mut pairs = Pairs(vec![
            ("time", humantime::format_rfc3339_millis(SystemTime::now()).to_string().into()),
            ("level", event.metadata().level().as_str().to_ascii_lowercase().into()),
        ]);
        event.record(&mut pairs);
        // A closed standard error must not end the program.
        let _ = std::io::stderr().write_all(pairs.line(self.format).as_bytes());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

struct Pairs(Vec<(&'static str, Value)>);

impl Pairs {
    fn line(&self, format: Format) -> String {
        let is_bare = |text: &str| !text.is_empty() && !text.contains([' ', '"', '=', '\\']);
        let mut line = String::new();
        for (key, value) in &self.0 {
            let _ = match (format, value) {
                (Format::Json, _) => write!(line, ",\"{key}\":{value}"),
                (_, Value::String(text)) if is_bare(text) => write!(line, " {key}={text}"),
                _ => write!(line, " {key}={value}"),
            };
        }
        let line = line.get(1..).unwrap_or_default();
        match format {
            Format::Json => format!("{{{line}}}\n"),
            Format::Logfmt => format!("{line}\n"),
        }
    }
}

impl Visit for Pairs {
    fn record_str(&mut self, field: &Field, value: &str) {
        let key = if field.name() == "message" { "msg" } else { field.name() };
        self.0.push((key, printable(value).into()));
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.push((field.name(), value.into()));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_pose_as_another_pair() {
        let pairs = Pairs(vec![("gpu", 0.into()), ("a", "ok".into()), ("b", r#"x" c=1"#.into())]);
        assert_eq!(pairs.line(Format::Logfmt), "gpu=0 a=ok b=\"x\\\" c=1\"\n");
        assert_eq!(pairs.line(Format::Json), "{\"gpu\":0,\"a\":\"ok\",\"b\":\"x\\\" c=1\"}\n");
    }
}
