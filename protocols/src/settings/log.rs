//! The subscriber behind `BELLPULL_LOG`, for the programs of ours that have no other. It makes
//! lines, and its owner prints them.

use std::fmt::{Debug, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::Environment;

/// Gives each of bellpull's events to a function, as one line that is safe for a terminal.
pub struct Log<F> {
    pub level: LevelFilter,
    pub print: F,
}

impl Environment {
    /// Installs a [`Log`] for the process, if `BELLPULL_LOG` asks for one and there is no other.
    pub fn start_log(&self, print: fn(&str)) {
        if self.level() != LevelFilter::OFF {
            let _ = tracing::subscriber::set_global_default(Log { level: self.level(), print });
        }
    }
}

impl<F: Fn(&str) + 'static> Subscriber for Log<F> {
    fn enabled(&self, about: &Metadata<'_>) -> bool {
        *about.level() <= self.level && about.target().starts_with("bellpull")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, " {value:?}"),
                name => write!(fields, " {name}=[{value:?}]"),
            };
        });
        let (about, process) = (event.metadata(), std::process::id());
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (seconds, micros) = (now.as_secs(), now.subsec_micros());
        let source = about.target().split("::").next().unwrap_or_default();
        let mut line = format!("{seconds}.{micros:06} {:5} {source}[{process}]:", about.level());
        for c in message.chars().chain(fields.chars()) {
            // This also catches what reverses or hides the text around it.
            match c.escape_debug() {
                escaped if !matches!(c, '"' | '\'' | '\\') => line.extend(escaped),
                _ => line.push(c),
            }
        }
        (self.print)(&line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
