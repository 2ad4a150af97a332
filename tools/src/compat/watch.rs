//! Listens to the libraries' trace events, for two things that no call returns: which command is
//! about to go to the card, and what could not be destroyed when its owner was dropped.

use std::fmt::{Debug, Display};
use std::sync::Mutex;

use bellpull_driver::host::lock;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use super::lines::{self, Word};
use super::problem::{Problem, Result};

static TROUBLE: Mutex<Option<String>> = Mutex::new(None);

/// Its one warning is about statistics, and nothing has failed.
const HARMLESS: &str = "bellpull_driver::kernel::queues";

/// From now on, steps and a panic's words go to standard output.
pub fn start() {
    let _ = tracing::subscriber::set_global_default(Watcher);
    std::panic::set_hook(Box::new(|panic| {
        let problem = Problem::other(format_args!("bellpull itself failed: {panic}"));
        let _ = lines::send(&mut std::io::stdout(), &Word::<()>::Reply(Err(problem)));
    }));
}

pub fn step(what: impl Display) {
    let _ = lines::send(&mut std::io::stdout(), &Word::<()>::Step(what.to_string()));
}

/// Runs `work`, which also fails if the card would not let go of something meanwhile.
pub fn closely<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = work();
    match (outcome, lock(&TROUBLE).take()) {
        (Ok(_), Some(trouble)) => Err(Problem::other(trouble)),
        (outcome, _) => outcome,
    }
}

struct Watcher;

#[derive(Default)]
struct Fields {
    step: Option<String>,
    message: String,
    cause: Option<String>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "command" => self.step = Some(format!("{value:?}")),
            "verb" => self.step = Some(format!("the kernel's {value:?}")),
            "message" => self.message = format!("{value:?}"),
            "error" | "reason" => self.cause = Some(format!("{value:?}")),
            _ => {}
        }
    }
}

impl Subscriber for Watcher {
    fn enabled(&self, about: &Metadata<'_>) -> bool {
        let is_ours =
            ["bellpull_driver", "bellpull_provider"].map(|it| about.target().starts_with(it));
        is_ours.contains(&true) && matches!(*about.level(), Level::TRACE | Level::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        let (about, mut fields) = (event.metadata(), Fields::default());
        event.record(&mut fields);
        fields.step.iter().for_each(step);
        if let Some(cause) = fields.cause
            && *about.level() == Level::WARN
            && about.target() != HARMLESS
        {
            let mut trouble = lock(&TROUBLE);
            trouble.get_or_insert(format!("{}: {cause}", fields.message));
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
