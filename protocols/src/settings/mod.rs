//! Settings by name and text: from a call, or from the `BELLPULL_*` variables. What is public
//! here is for the command and the bindings, and no part of the API.

mod environment;
mod log;
mod names;
mod table;
#[cfg(test)]
mod tests;
mod values;

pub use environment::Environment;
pub use log::Log;
use table::{Effect, SECRET, Setting};

use crate::{ContextBuilder, Error, ErrorKind, Result};

/// The most bytes in a value.
const LONGEST: usize = 4096;

impl ContextBuilder {
    /// Sets one of the settings in `docs/operating.md` from text. The name is that of its variable,
    /// in any case, with or without `BELLPULL_`. Like any other call, it goes over the variable.
    ///
    /// ```
    /// let builder = bellpull::Context::builder().set("transports", "shm, tcp")?;
    /// let error = builder.set("recieve_window", "16 MiB").unwrap_err();
    /// assert!(error.to_string().contains("receive_window"));
    /// # Ok::<(), bellpull::Error>(())
    /// ```
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        let Some(setting) = names::find(name) else {
            let (name, nearest) = (quoted(name), names::nearest(name).0.name);
            return Err(invalid(format!("{name} is not a setting: the nearest is {nearest}")));
        };
        if let Effect::Elsewhere(_) = setting.effect {
            let text = format!("{} is for the whole process, and can only be set as", setting.name);
            return Err(invalid(format!("{text} {}", setting.variable())));
        }
        setting.apply(self, setting.name, value)
    }
}

impl Setting {
    fn variable(&self) -> String {
        format!("{}{}", names::PREFIX, self.name.to_ascii_uppercase())
    }

    /// The value as a message may show it.
    fn show(&self, value: &str) -> String {
        if self.name == SECRET { format!("{} bytes", value.len()) } else { quoted(value) }
    }

    /// An error calls the setting `title`.
    fn apply(&self, builder: ContextBuilder, title: &str, value: &str) -> Result<ContextBuilder> {
        let text = if self.name == SECRET { value } else { values::tidy(value) };
        let applied = match self.effect {
            _ if text.is_empty() || text.len() > LONGEST => None,
            Effect::Builder(apply) => apply(builder, text),
            Effect::Elsewhere(is_good) => is_good(text).then_some(builder),
        };
        let (value, allowed) = (self.show(value), self.allowed);
        applied.ok_or_else(|| invalid(format!("{title} cannot be {value}: it takes {allowed}")))
    }
}

/// The start of a user's text, in quotes.
fn quoted(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

fn invalid(text: String) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}
