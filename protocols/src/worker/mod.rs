//! A worker: the application's calls, and the loop that makes progress.

mod connect;
mod futures;
#[cfg(feature = "cuda")]
mod gpu;
mod hush;
mod one_sided;
mod recv;
mod send;
mod sleep;
mod streams;
mod view;
mod wait;

use std::fmt;
use std::time::{Duration, Instant};

use bellpull_provider::internal::Event;

pub use futures::{ActiveMessage, AsyncWorker, Pending};
use sleep::Sleeper;
pub use view::View;

use crate::mailbox::{AWAKE, CLOCK, NOTES, Note, SOCKETS, TRANSFERS};
use crate::meeting::{Meetings, Parts, Paths};
use crate::protocol::{Arrival, Protocol};
use crate::transport::Inbox;
use crate::{Context, Counters, Endpoint, Result};

/// How often a worker with no helper looks at its sockets, and at the card's events.
const UNAIDED_SOCKETS: Duration = Duration::from_millis(1);
const UNAIDED_EVENTS: Duration = Duration::from_millis(100);
/// While UD has timers running, a poll reads the clock if it finds nothing, or once in this many.
const BUSY_POLLS: u8 = 16;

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
    uar: u32,
    /// Whether the card needs the worker to [drive](Self::drive) it.
    is_driven: bool,
    polls: u8,
    hush: hush::Hush,
    paths: Paths,
    notes: Vec<Note>,
    sleeper: Option<Sleeper>,
    /// Where an active message from a ring is while its handler runs.
    arrival: Option<Box<Arrival>>,
    /// With no helper: when the sockets and the card's events are next due.
    unaided: Option<(Instant, Instant)>,
    context: Context,
}

// SAFETY: what is not `Send` in a worker is the provider's queues, which share `Rc`s only with each
// other, and pointers into memory that the worker owns. They all move together.
unsafe impl Send for Worker {}

impl Worker {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        let (shared, inbox) = (&context.shared, Inbox::new(&context.shared.device)?);
        let protocol = Protocol::new(context, shared.new_worker_id())?;
        shared.enrol(protocol.id, protocol.tenancy.mailbox);
        protocol.tenancy.mailbox.raise(AWAKE);
        Ok(Self {
            meetings: Meetings::default(),
            protocol,
            uar: inbox.uar(),
            is_driven: shared.embedded.is_some() || inbox.is_relayed(),
            inbox,
            polls: 0,
            hush: hush::Hush::default(),
            paths: Paths::default(),
            notes: Vec::new(),
            sleeper: None,
            arrival: None,
            unaided: context.helper.is_none().then(|| (shared.now(), shared.now())),
            context: context.clone(),
        })
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The totals of all its endpoints, with those that have been closed. It goes through them all,
    /// with a system call for each on TCP, so it is for every second and not for every message.
    pub fn counters(&self) -> Counters {
        self.protocol.counters()
    }

    /// What one endpoint has done. That can be asked until it is [closed](Self::close), also after
    /// it has failed. [`route`](Self::route) tells why it has its transport.
    pub fn endpoint_counters(&self, endpoint: Endpoint) -> Result<Counters> {
        self.protocol.counters_of(endpoint)
    }

    /// Does what can be done without waiting, and says whether there was anything. In the steady
    /// state it allocates nothing, and but for TCP makes no system call and takes no lock. Its cost
    /// does not depend on how many peers are idle.
    pub fn progress(&mut self) -> bool {
        let has_turned = self.is_driven && self.drive();
        let mut busy = self.inbox.poll(&mut self.protocol);
        if self.protocol.has_streams() {
            busy |= self.protocol.poll_streams();
        }
        if self.protocol.is_pressed() {
            busy = self.press_on(busy);
        }
        if self.protocol.tenancy.mailbox.is_raised() {
            busy |= self.attend();
        }
        busy | has_turned
    }

    /// Turns the model, or polls libibverbs. True if the model had work.
    #[inline(always)]
    fn drive(&mut self) -> bool {
        let Some(model) = &self.context.shared.embedded else {
            self.inbox.fetch(&mut self.protocol);
            return false;
        };
        model.turn(self.uar)
    }

    #[inline(never)]
    fn press_on(&mut self, has_completions: bool) -> bool {
        let has_posted = self.protocol.press_on(has_completions);
        self.polls = self.polls.wrapping_add(1);
        if self.protocol.needs_clock()
            && (!has_completions || self.polls.is_multiple_of(BUSY_POLLS))
        {
            self.protocol.scan(self.context.shared.now(), false);
        }
        has_completions || has_posted
    }

    /// How many completions wait for `progress`. For measuring a call that is sure to find one,
    /// and no part of the API.
    #[doc(hidden)]
    pub fn unread(&self) -> usize {
        self.inbox.unread()
    }

    /// How many connections still have a link, closed or not. For tests, and no part of the API.
    #[doc(hidden)]
    pub fn links(&self) -> usize {
        self.protocol.linked().len()
    }

    /// Whether UD has packets that are not acknowledged. For tests, and no part of the API.
    #[doc(hidden)]
    pub fn is_resending(&mut self) -> bool {
        self.protocol.scan(self.context.shared.now(), true).is_some()
    }

    fn parts(&mut self) -> (&mut Meetings, Parts<'_>) {
        let Self { meetings, context, protocol, inbox, paths, .. } = self;
        (meetings, Parts { now: context.shared.now(), context, protocol, inbox, paths })
    }

    /// Sees to whatever raised the mailbox, and says whether an endpoint has opened or ended.
    #[cold]
    fn attend(&mut self) -> bool {
        let mailbox = self.protocol.tenancy.mailbox;
        let reasons = mailbox.take_reasons();
        if reasons & NOTES != 0 {
            self.read_notes();
        }
        if reasons & (CLOCK | SOCKETS | AWAKE) != 0 {
            let now = self.context.shared.now();
            let mut with_sockets =
                reasons & SOCKETS != 0 || self.meetings.next_deadline(now).is_some();
            if let Some((sockets, events)) = &mut self.unaided {
                mailbox.raise(AWAKE);
                with_sockets = is_due(sockets, now, UNAIDED_SOCKETS);
                if is_due(events, now, UNAIDED_EVENTS) {
                    self.context.shared.poll_events();
                }
            }
            self.protocol.outbox.streams.must_look |= with_sockets && self.protocol.has_streams();
            self.protocol.tick(now);
            self.protocol.outbox.maintain(&mut self.inbox, now);
            let (meetings, mut parts) = self.parts();
            meetings.advance(&mut parts, with_sockets);
            mailbox.want_ticks(self.next_deadline(now).is_some());
        }
        let has_moved = reasons & TRANSFERS != 0 && self.protocol.advance_transfers();
        std::mem::take(&mut self.protocol.has_news) | has_moved
    }

    /// When the protocol or a set-up next needs the time.
    fn next_deadline(&self, now: Instant) -> Option<Instant> {
        [self.protocol.next_deadline(now), self.meetings.next_deadline(now)]
            .into_iter()
            .flatten()
            .min()
    }

    fn read_notes(&mut self) {
        self.meetings.collect(&mut self.protocol);
        self.protocol.tenancy.mailbox.swap_notes(&mut self.notes);
        for note in self.notes.drain(..) {
            match note {
                Note::RequestDropped(slot) => self.protocol.request_dropped(slot),
                Note::MessageDropped(slot) => self.protocol.discard(slot, true),
                Note::Card(event) => {
                    if let Event::PortChanged { .. } = event {
                        self.paths.forget();
                    }
                    self.protocol
                        .on_card_event(self.inbox.failure(&event).map_or(event, Event::CardFailed));
                }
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
        if self.context.shared.is_ours() {
            // A simulation's clock would stand still, so there a drop is a crash.
            if !std::thread::panicking() && !self.context.shared.is_simulated() {
                self.close_all();
            }
            self.context.shared.dismiss(self.protocol.id);
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Worker({})", self.context.shared.device)
    }
}
