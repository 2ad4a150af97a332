//! The error type of every bellpull crate.

use std::fmt;
use std::sync::Arc;

/// The result of a bellpull call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong, for programs. People want the [`Error`]'s text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no room now. Make progress, then try again.
    WouldBlock,
    /// An argument or setting is wrong, or a handle is no longer valid.
    InvalidInput,
    /// There is no such device, port or profile.
    NotFound,
    /// The card or the host cannot do this.
    Unsupported,
    /// The firmware, the kernel or the peer said no.
    Refused,
    /// A deadline passed.
    TimedOut,
    /// Memory or another resource is used up.
    Exhausted,
    /// The peer cannot be reached, or no longer answers.
    Unreachable,
    /// The endpoint was closed, at one end or the other.
    Closed,
    /// The request was cancelled.
    Cancelled,
    /// The message is longer than the buffer that was to receive it.
    Truncated,
    /// A peer sent something that breaks the protocol.
    Protocol,
    /// The card failed a request, or failed itself.
    Device,
    /// A system call failed.
    Io,
}

/// A number that the firmware or the kernel gave with a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// A firmware command was refused.
    Command {
        /// The command status.
        status: u8,
        /// The firmware's unpublished code for the check that failed.
        syndrome: u32,
    },
    /// A work request completed in error.
    Completion {
        /// The CQE syndrome.
        syndrome: u8,
        /// The vendor's unpublished code.
        vendor: u8,
    },
    /// A system call's errno.
    Os(i32),
}

#[derive(Debug, PartialEq, Eq)]
struct Detail {
    text: String,
    code: Option<Code>,
}

/// A failure. Its text says what was tried, on which device, what came back and what to do next.
/// It converts to an `io::Error` of the nearest kind, whose `downcast` gives it back.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    // None for back-pressure, which is part of the steady state and so must not allocate.
    detail: Option<Arc<Detail>>,
}

impl Error {
    /// What sort of thing went wrong.
    #[inline]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// For bellpull's own crates, and no part of the API.
#[doc(hidden)]
impl Error {
    pub const WOULD_BLOCK: Self = Self { kind: ErrorKind::WouldBlock, detail: None };

    #[cold]
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self::build(kind, text.into(), None)
    }

    #[cold]
    pub fn with_code(kind: ErrorKind, code: Code, text: impl Into<String>) -> Self {
        Self::build(kind, text.into(), Some(code))
    }

    /// A failed system call, and what it was for.
    #[cold]
    pub fn io(doing: impl fmt::Display, error: &std::io::Error) -> Self {
        use std::io::ErrorKind as Io;
        let kind = match error.kind() {
            Io::NotFound => ErrorKind::NotFound,
            Io::PermissionDenied | Io::ConnectionRefused => ErrorKind::Refused,
            Io::TimedOut => ErrorKind::TimedOut,
            Io::OutOfMemory => ErrorKind::Exhausted,
            Io::Unsupported => ErrorKind::Unsupported,
            Io::HostUnreachable | Io::NetworkUnreachable => ErrorKind::Unreachable,
            _ => ErrorKind::Io,
        };
        Self::build(kind, format!("{doing}: {error}"), error.raw_os_error().map(Code::Os))
    }

    pub fn code(&self) -> Option<Code> {
        self.detail.as_ref()?.code
    }

    /// The same error, with `prefix` before its text.
    #[cold]
    pub fn context(self, prefix: impl fmt::Display) -> Self {
        Self::build(self.kind, format!("{prefix}: {self}"), self.code())
    }

    /// The same error, with a sentence of advice after its text.
    #[cold]
    pub fn hint(self, advice: impl fmt::Display) -> Self {
        Self::build(self.kind, format!("{self}. {advice}"), self.code())
    }

    fn build(kind: ErrorKind, text: String, code: Option<Code>) -> Self {
        let text = if text.contains(char::is_control) { plain(&text) } else { text };
        Self { kind, detail: Some(Arc::new(Detail { text, code })) }
    }
}

/// Text from a user, a peer or a card, with nothing in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    let mut plain = String::new();
    for c in text.chars() {
        if c.is_control() { plain.extend(c.escape_default()) } else { plain.push(c) }
    }
    plain
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.detail {
            Some(detail) => &detail.text,
            None => "no room now: make progress, then try again",
        })
    }
}

// `main` and `unwrap` print this form, so it keeps the words.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        use std::io::ErrorKind as Io;
        let kind = match error.kind {
            ErrorKind::WouldBlock => Io::WouldBlock,
            ErrorKind::InvalidInput => Io::InvalidInput,
            ErrorKind::NotFound => Io::NotFound,
            ErrorKind::Unsupported => Io::Unsupported,
            ErrorKind::TimedOut => Io::TimedOut,
            ErrorKind::Unreachable => Io::HostUnreachable,
            ErrorKind::Closed => Io::NotConnected,
            ErrorKind::Truncated | ErrorKind::Protocol => Io::InvalidData,
            ErrorKind::Refused
            | ErrorKind::Exhausted
            | ErrorKind::Cancelled
            | ErrorKind::Device
            | ErrorKind::Io => Io::Other,
        };
        Self::new(kind, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped() {
        let error = Error::new(ErrorKind::Protocol, "peer said \x1b[2J\n");
        assert_eq!(error.to_string(), "peer said \\u{1b}[2J\\n");
    }

    #[test]
    fn as_an_io_error_it_keeps_its_kind_and_text_and_comes_back() {
        let error = Error::new(ErrorKind::TimedOut, "too late");
        let io = std::io::Error::from(error.clone());
        assert_eq!((io.kind(), &*io.to_string()), (std::io::ErrorKind::TimedOut, "too late"));
        assert_eq!(io.downcast::<Error>().unwrap(), error);
    }

    #[test]
    fn context_and_hint_keep_the_kind_and_code() {
        let code = Code::Command { status: 3, syndrome: 7 };
        let error = Error::with_code(ErrorKind::Refused, code, "no").context("card").hint("Try RC");
        assert_eq!(error.to_string(), "card: no. Try RC");
        assert_eq!((error.kind(), error.code()), (ErrorKind::Refused, Some(code)));
    }
}
