//! How a command ends: its output, and the exit status.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use bellpull::ErrorKind;
pub use bellpull_driver::error::plain;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why a command did not succeed.
#[derive(Clone, Debug)]
pub struct Failure {
    pub text: String,
    /// Bad usage or input (status 2), not a failed run (status 1).
    pub is_usage: bool,
}

impl Failure {
    pub fn run(text: impl Display) -> Self {
        Self { text: text.to_string(), is_usage: false }
    }

    pub fn usage(text: impl Display) -> Self {
        Self { text: text.to_string(), is_usage: true }
    }

    /// A failed check whose report is already out, so that only the status is left to give.
    pub fn reported() -> Self {
        Self::run("")
    }

    /// Tells of it on standard error and, for `--json`, as the one object on standard output.
    pub fn report(&self, json: bool) -> ExitCode {
        if self.text.is_empty() {
            return ExitCode::FAILURE;
        }
        note(format_args!("error: {}", plain(&self.text)));
        if json {
            print(serde_json::json!({ "error": self.text }));
        }
        ExitCode::from(if self.is_usage { 2 } else { 1 })
    }
}

impl From<bellpull::Error> for Failure {
    fn from(error: bellpull::Error) -> Self {
        let is_usage = matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound);
        Self { text: error.to_string(), is_usage }
    }
}

impl<B> From<bellpull::Failure<B>> for Failure {
    fn from(failure: bellpull::Failure<B>) -> Self {
        Self::run(failure)
    }
}

/// A line on standard output. A reader that has gone away is no reason to panic.
pub fn print(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// A line on standard error. It is one write, so that the lines of several processes do not mix.
pub fn note(line: impl Display) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Text for an element or an attribute of XML or HTML. XML has no way to write a control
/// character, or the last two.
pub fn markup(text: &str) -> String {
    let text = plain(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// `text` in lines for a terminal: the first after `label`, the others under it.
pub fn hanging(label: &str, text: &str) -> String {
    const WIDTH: usize = 100;
    let indent = label.chars().count();
    let (mut lines, mut used) = (label.to_owned(), indent);
    for word in plain(text).split(' ').filter(|word| !word.is_empty()) {
        let length = word.chars().count();
        if used > indent && used + 1 + length > WIDTH {
            lines += &format!("\n{:indent$}", "");
            used = indent;
        } else if used > indent {
            lines.push(' ');
            used += 1;
        }
        lines += word;
        used += length;
    }
    lines
}
