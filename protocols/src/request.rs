//! An operation in progress, and how it ended.

use std::fmt;
use std::marker::PhantomData;

use crate::mailbox::{Note, Ticket};
use crate::{Buffer, Endpoint, Error, ErrorKind};

/// The kind of buffer that a [`Request`] has: a [`Buffer`], or with the feature `cuda`, a
/// `GpuBuffer`. No other type can be one.
pub trait Payload: sealed::Sealed + fmt::Debug {}

pub(crate) mod sealed {
    pub trait Sealed {
        /// The buffer that a request of this kind was given, from the form that it has meanwhile.
        fn from_request(buffer: crate::Buffer) -> Self;
    }
}

impl Payload for Buffer {}

impl sealed::Sealed for Buffer {
    #[inline(always)]
    fn from_request(buffer: Buffer) -> Self {
        buffer
    }
}

/// An operation in progress. The worker holds its buffer until [`Worker::wait`] or
/// [`Worker::test`] gives the result.
///
/// Dropping a request does not stop it: it runs to its end, and the result and the buffer are
/// then dropped. [`Worker::cancel`] stops one.
///
/// [`Worker::wait`]: crate::Worker::wait
/// [`Worker::test`]: crate::Worker::test
/// [`Worker::cancel`]: crate::Worker::cancel
#[must_use = "a request's result, and its buffer, come from Worker::wait or Worker::test"]
pub struct Request<B = Buffer>(pub(crate) Ticket, pub(crate) PhantomData<fn() -> B>);

impl<B> Request<B> {
    /// Whether it has given its result. After a `TimedOut` from [`Worker::wait`](crate::Worker::wait),
    /// false means that only the wait ended, and true that the request has failed, as when a close
    /// has timed out.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.0.is_spent()
    }
}

impl<B> Drop for Request<B> {
    #[inline]
    fn drop(&mut self) {
        self.0.abandon(Note::RequestDropped);
    }
}

impl<B> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Request")
    }
}

/// A request that succeeded. For a send or a put it means that the buffer is free again;
/// [`Worker::flush`](crate::Worker::flush) tells of arrival.
#[derive(Debug)]
pub struct Completion<B = Buffer> {
    pub(crate) buffer: B,
    pub(crate) peer: Endpoint,
    pub(crate) tag: u64,
    pub(crate) len: usize,
}

impl<B> Completion<B> {
    /// The endpoint that the message came from, or went to.
    #[inline]
    pub fn peer(&self) -> Endpoint {
        self.peer
    }

    /// The message's tag, or an active message's id; 0 for a one-sided operation.
    #[inline]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// How many bytes the message has, or the operation moved: the start of the buffer.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether that is none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The buffer, with the length that it was posted with.
    #[inline]
    pub fn into_buffer(self) -> B {
        self.buffer
    }
}

impl Completion {
    /// The message: the start of the buffer.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The word that an atomic found: the first 8 of [`bytes`](Self::bytes), or 0 if there are fewer.
    #[inline]
    pub fn value(&self) -> u64 {
        self.bytes().first_chunk().map_or(0, |word| u64::from_ne_bytes(*word))
    }
}

/// A request that failed, or a wait that timed out. `?` turns it into an [`Error`].
#[derive(Debug)]
pub struct Failure<B = Buffer> {
    pub(crate) error: Error,
    pub(crate) buffer: Option<B>,
}

impl<B> Failure<B> {
    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The request's buffer. There is none if only the wait ended and the request goes on, or if a
    /// failed card would not let go of the memory, which is then leaked.
    pub fn into_buffer(self) -> Option<B> {
        self.buffer
    }
}

impl<B> From<Failure<B>> for Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error
    }
}

impl<B> fmt::Display for Failure<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B: fmt::Debug> std::error::Error for Failure<B> {}
