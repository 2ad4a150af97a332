//! A worker: the application's calls, and the loop that makes progress.

mod connect;
mod recv;
mod send;
mod wait;

use std::fmt;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::mailbox::{CLOCK, NOTES, Note, SOCKETS, lock};
use crate::meeting::{Meetings, Parts};
use crate::protocol::Protocol;
use crate::transport::rc::Inbox;
use crate::{Context, Result};

/// How often a worker with no helper looks at its sockets, and at the card's events.
const UNAIDED_SOCKETS: Duration = Duration::from_millis(1);
const UNAIDED_EVENTS: Duration = Duration::from_millis(100);

/// One thread's queues and connections. It can be moved to another thread, but not shared.
///
/// Messages move only while the worker is being called: by [`progress`](Self::progress), or by
/// any call that waits. Dropping it closes its endpoints as [`close`](Self::close) does, all
/// within one close time-out.
pub struct Worker {
    meetings: Meetings,
    // Its queue pairs go before the receive buffers that they fill.
    protocol: Protocol,
    inbox: Inbox,
    notes: Vec<Note>,
    /// With no helper: when the sockets and the card's events are next due.
    unaided: Option<(Instant, Instant)>,
    context: Context,
}

// SAFETY: what is not `Send` in a worker is the provider's queues, which share `Rc`s only with each
// other, and pointers into memory that the worker owns. They all move together.
unsafe impl Send for Worker {}

impl Worker {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        let inbox = Inbox::new(context.device())?;
        let protocol = Protocol::new(context.device(), &context.shared.settings)?;
        let mailbox = protocol.tenancy.mailbox;
        lock(&context.shared.workers).push(mailbox);
        mailbox.raise(CLOCK);
        let unaided = context.helper.is_none().then(Instant::now).map(|now| (now, now));
        Ok(Self {
            meetings: Meetings::default(),
            protocol,
            inbox,
            notes: Vec::new(),
            unaided,
            context: context.clone(),
        })
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Does what can be done without waiting, and says whether there was anything. In the steady
    /// state it makes no system call, allocates nothing and takes no lock.
    pub fn progress(&mut self) -> bool {
        let mut busy = self.context.shared.embedded.as_ref().is_some_and(|model| model.turn());
        busy |= self.inbox.poll(&mut self.protocol);
        self.protocol.pump_stalled();
        if self.protocol.tenancy.mailbox.is_raised() {
            self.attend();
        }
        busy
    }

    /// How many completions wait for `progress`. For measuring a call that is sure to find one,
    /// and no part of the API.
    #[doc(hidden)]
    pub fn unread(&self) -> usize {
        self.inbox.unread()
    }

    fn parts(&mut self) -> (&mut Meetings, Parts<'_>) {
        (
            &mut self.meetings,
            Parts { context: &self.context, protocol: &mut self.protocol, inbox: &mut self.inbox },
        )
    }

    /// Sees to whatever raised the mailbox.
    #[cold]
    fn attend(&mut self) {
        let mailbox = self.protocol.tenancy.mailbox;
        let reasons = mailbox.take_reasons();
        if reasons & NOTES != 0 {
            self.read_notes();
        }
        if reasons & (CLOCK | SOCKETS) == 0 {
            return;
        }
        let now = Instant::now();
        let mut has_calls = reasons & SOCKETS != 0 || self.meetings.wants_ticks();
        if let Some((sockets, events)) = &mut self.unaided {
            mailbox.raise(CLOCK);
            has_calls = is_due(sockets, now, UNAIDED_SOCKETS);
            if is_due(events, now, UNAIDED_EVENTS) {
                self.context.shared.poll_events();
            }
        }
        self.protocol.tick(now);
        if has_calls {
            let (meetings, mut parts) = self.parts();
            meetings.advance(&mut parts, now);
        }
        mailbox
            .wants_ticks
            .store(self.protocol.has_deadlines() || self.meetings.wants_ticks(), Ordering::Relaxed);
    }

    fn read_notes(&mut self) {
        self.meetings.collect(&mut self.protocol);
        self.protocol.tenancy.mailbox.swap_notes(&mut self.notes);
        for note in self.notes.drain(..) {
            match note {
                Note::RequestDropped(slot) => self.protocol.request_dropped(slot),
                Note::MessageDropped(slot) => self.protocol.discard(slot, true),
                Note::Card(event) => self.protocol.on_card_event(event),
            }
        }
    }
}

fn is_due(due: &mut Instant, now: Instant, period: Duration) -> bool {
    let is_due = now >= *due;
    if is_due {
        *due = now + period;
    }
    is_due
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.context.device().is_ours() {
            if !std::thread::panicking() {
                self.close_all();
            }
            let mailbox = self.protocol.tenancy.mailbox;
            lock(&self.context.shared.workers).retain(|&other| !std::ptr::eq(other, mailbox));
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Worker({})", self.context.device())
    }
}
