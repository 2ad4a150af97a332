//! Receiving.

use std::time::Duration;

use super::Worker;
use crate::protocol::seconds;
use crate::{Active, Buffer, Error, ErrorKind, Match, Message, Request, Result};

impl Worker {
    /// Posts a receive for the oldest tagged message that matches, into the buffer's current
    /// length. A longer message fills the buffer and fails the request with `Truncated`. Any error
    /// comes with the request's result, and so does the buffer.
    ///
    /// A message goes to the oldest receive that matches it. The cost depends on how many
    /// different masks are in use, not on how many receives or messages are waiting.
    #[inline(always)]
    pub fn recv(&mut self, what: impl Into<Match>, buffer: Buffer) -> Request {
        self.protocol.recv(what.into().key(), buffer)
    }

    /// Takes the oldest matching message that has arrived and that no receive wanted, so that its
    /// length is known before it is received. It makes no progress.
    pub fn probe(&mut self, what: impl Into<Match>) -> Option<Message> {
        self.protocol.probe(what.into().key())
    }

    /// Makes progress until [`probe`](Self::probe) would give a message, or fails with `TimedOut`.
    /// With a [source](Match::source), it also fails when that endpoint closes or fails, and that
    /// peer is probed from then on as a [watched](Self::watch) one is.
    pub fn wait_message(&mut self, what: impl Into<Match>, timeout: Duration) -> Result<Message> {
        let key = what.into().key();
        self.block(timeout, |worker| worker.protocol.next_message(key)).unwrap_or_else(|| {
            let text = format!("no such message came in {}", seconds(timeout));
            Err(Error::new(ErrorKind::TimedOut, text))
        })
    }

    /// Receives that very message, as [`recv`](Self::recv) would.
    pub fn recv_message(&mut self, message: Message, buffer: Buffer) -> Request {
        let slot = self.protocol.recv_message(message, buffer);
        self.protocol.request(slot)
    }

    /// Calls `handler` for each active message that has arrived, oldest first, and returns how
    /// many there were. If none has, it first makes progress once. The handler may use the worker
    /// freely: messages that arrive meanwhile may wait for the next call.
    #[inline]
    pub fn dispatch(&mut self, mut handler: impl FnMut(&mut Worker, Active<'_>)) -> usize {
        if self.protocol.active_count() == 0 {
            self.progress_towards_handler();
        }
        let waiting = self.protocol.active_count();
        for handled in 0..waiting {
            let Some(arrival) = self.protocol.next_active() else { return handled };
            let mut kept = false;
            handler(self, Active { arrival: &arrival, kept: &mut kept });
            self.protocol.handled(arrival, kept);
        }
        match std::mem::take(&mut self.protocol.outbox.streams.has_left_active) {
            true => waiting + self.dispatch_from_rings(handler),
            false => waiting,
        }
    }

    /// Makes progress until there is an active message to [`dispatch`](Self::dispatch). False if
    /// none came within `timeout`.
    pub fn wait_active(&mut self, timeout: Duration) -> bool {
        let has_one = |worker: &mut Self| {
            (worker.protocol.active_count() > 0 || worker.protocol.outbox.streams.has_left_active)
                .then_some(())
        };
        self.protocol.outbox.streams.leaves_active = true;
        let found = self.block(timeout, has_one);
        self.protocol.outbox.streams.leaves_active = false;
        found.is_some()
    }

    /// Keeps an active message of any size, so that [`recv_message`](Self::recv_message) can put
    /// its data in a buffer, now or after the handler has returned.
    pub fn keep(&mut self, active: Active<'_>) -> Message {
        *active.kept = self.protocol.knows(active.peer());
        self.protocol.keep_active(active.arrival)
    }
}
