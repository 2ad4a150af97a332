//! Completion events: event queues of their own, and the way from an entry to a thread's channel.
//!
//! A card has fewer vectors and event queues than a process may have workers, and we start no
//! thread. So channels share a *line*, which is an event queue and its vector. Where the vector is
//! a descriptor, every channel of the line watches it, and the first to wake hands the others
//! their events. Where the function calls a handler, only the channel that has an event wakes.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use zerocopy::FromBytes;

use super::events::EventQueue;
use super::firmware::Firmware;
use super::life::Running;
use super::{InterruptHandler, PciFunction, is_refusal};
use crate::card::EventChannel;
use crate::command::Request;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Eqe, EqeCompletion, cqe, create_eq_out, destroy_eq_in, event_type, opcode};
use crate::host::lock;

/// A card's lines. Each is made when it is first wanted, and stays until the card closes.
#[derive(Default)]
pub struct Lines {
    lines: Vec<Arc<Line>>,
    /// Why there will be no more.
    no_more: Option<Error>,
    /// The ring of a CREATE_EQ that went unanswered, which waits for the reset.
    _orphan: Option<EventQueue>,
}

impl Lines {
    pub fn open(&mut self, firmware: &mut Firmware, running: &Running) -> Result<Arc<Channel>> {
        let quietest = self.lines.iter().min_by_key(|line| line.queues()).cloned();
        let line = match quietest {
            Some(line) if !line.is_crowded() => line,
            quietest => match self.add(firmware, running) {
                Ok(line) => line,
                Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error),
                Err(error) => quietest.filter(|line| line.has_room_for_channel()).ok_or(error)?,
            },
        };
        Ok(Arc::new(Channel { line, inbox: Arc::default(), both: OnceLock::new() }))
    }

    fn add(&mut self, firmware: &mut Firmware, running: &Running) -> Result<Arc<Line>> {
        if let Some(error) = &self.no_more {
            return Err(error.clone());
        }
        // Vector 0 is for commands, pages and failures.
        let (function, vector) = (firmware.function.clone(), self.lines.len() as u16 + 1);
        if vector >= function.vectors() {
            let text = format!("no interrupt vector is left for completions (it has {vector})");
            return Err(firmware.error(ErrorKind::Exhausted, text));
        }
        let mut queue = EventQueue::for_completions(firmware, running, vector)?;
        let eqn = match firmware.execute(&queue.create()) {
            Ok(output) => create_eq_out::EQ_NUMBER.get(&output),
            Err(error) => {
                self._orphan = Some(queue).filter(|_| !is_refusal(&error));
                let text = format!("there is no event queue for completions: {error}");
                self.no_more = Some(Error::new(ErrorKind::Exhausted, text));
                return Err(error);
            }
        };
        queue.start(eqn);
        let capacity = queue.capacity();
        let state = Mutex::new(LineState { queue, inboxes: HashMap::new() });
        let line = Arc::new(Line { function, vector, eqn, capacity, state });
        line.function.on_interrupt(vector, Arc::downgrade(&line) as Weak<dyn InterruptHandler>);
        self.lines.push(line.clone());
        Ok(line)
    }

    /// The channel, if it is one of this card's and can take another queue.
    pub fn admit<'a>(&self, channel: &'a dyn EventChannel) -> Result<&'a Channel> {
        let ours = |channel: &&Channel| self.lines.iter().any(|it| Arc::ptr_eq(it, &channel.line));
        let Some(channel) = (channel as &dyn Any).downcast_ref::<Channel>().filter(ours) else {
            return Err(Error::new(ErrorKind::InvalidInput, "the event channel is another card's"));
        };
        // Each queue has at most one event in the ring, and an overrun is fatal to the card.
        let most = channel.line.capacity;
        if channel.line.queues() >= most {
            let text = format!("an event queue serves at most {most} completion queues");
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        Ok(channel)
    }

    /// Drops the last event of a destroyed queue, of which its number's next owner must not hear.
    pub fn forget(&self, cqn: u32) {
        for line in &self.lines {
            let mut state = lock(&line.state);
            let Some(inbox) = state.inboxes.remove(&cqn) else { continue };
            inbox.take(|fired| fired == cqn);
            line.take_interrupt();
            state.dispatch();
            // A handler will ring by itself, and ringing from here could call it.
            if line.interrupt().is_some() {
                state.queue.arm();
            }
        }
    }

    /// Every completion queue must be gone.
    pub fn destroy_all(&self, firmware: &mut Firmware) -> Result<()> {
        self.lines.iter().try_for_each(|line| {
            lock(&line.state).queue.stop();
            let request = Request::new(opcode::DESTROY_EQ).with(destroy_eq_in::EQ_NUMBER, line.eqn);
            firmware.execute(&request).map(drop)
        })
    }
}

struct Line {
    function: Arc<dyn PciFunction>,
    vector: u16,
    eqn: u32,
    /// The most completion queues that may name it.
    capacity: usize,
    state: Mutex<LineState>,
}

struct LineState {
    queue: EventQueue,
    /// By the number of the completion queue.
    inboxes: HashMap<u32, Arc<Inbox>>,
}

impl Line {
    fn interrupt(&self) -> Option<BorrowedFd<'_>> {
        self.function.interrupt(self.vector)
    }

    /// Do this before reading the queue, so that an entry which comes too late raises a new one.
    fn take_interrupt(&self) -> bool {
        let read = |interrupt| nix::unistd::read(interrupt, &mut [0; size_of::<u64>()]);
        self.interrupt().is_some_and(|interrupt| read(interrupt).is_ok())
    }

    fn queues(&self) -> usize {
        lock(&self.state).inboxes.len()
    }

    /// The rest of the ring is for the queues that its channels may yet add.
    fn has_room_for_channel(&self) -> bool {
        self.queues() < self.capacity.div_ceil(3)
    }

    /// Whether a new channel would do better on a line of its own.
    fn is_crowded(&self) -> bool {
        !self.has_room_for_channel() || self.interrupt().is_some() && self.queues() > 0
    }
}

impl InterruptHandler for Line {
    fn handle(&self) {
        let mut state = lock(&self.state);
        state.dispatch();
        state.queue.arm();
    }
}

impl LineState {
    fn dispatch(&mut self) {
        // The card cannot refill what we have not acknowledged, unless it is broken.
        for _ in 0..self.queue.entries() {
            let Some(entry) = self.queue.next() else { return };
            if let Some(cqn) = fired_queue(&entry)
                && let Some(inbox) = self.inboxes.get(&cqn)
            {
                inbox.put(cqn);
            }
        }
    }
}

fn fired_queue(entry: &Eqe) -> Option<u32> {
    let (completion, _) = EqeCompletion::read_from_prefix(&entry.data).ok()?;
    (entry.kind == event_type::COMP).then_some(completion.cqn.get() & cqe::NUMBER_MASK)
}

/// The events that have been read for one channel.
#[derive(Default)]
struct Inbox {
    fired: Mutex<Vec<u32>>,
    /// Readable while `fired` has any. A channel that never sleeps has none.
    bell: OnceLock<EventFd>,
}

impl Inbox {
    fn put(&self, cqn: u32) {
        let mut fired = lock(&self.fired);
        if let Some(bell) = self.bell.get().filter(|_| fired.is_empty()) {
            // It fails only on overflow, and then it is readable already.
            let _ = bell.write(1);
        }
        if !fired.contains(&cqn) {
            fired.push(cqn);
        }
    }

    fn take(&self, mut wanted: impl FnMut(u32) -> bool) {
        let mut fired = lock(&self.fired);
        let had_any = !fired.is_empty();
        fired.retain(|&cqn| !wanted(cqn));
        if let Some(bell) = self.bell.get().filter(|_| had_any && fired.is_empty()) {
            // It fails only if it was not readable, which is the aim.
            let _ = bell.read();
        }
    }
}

pub struct Channel {
    line: Arc<Line>,
    inbox: Arc<Inbox>,
    /// Watches the inbox and the line's interrupt, where that is a descriptor.
    both: OnceLock<Epoll>,
}

impl Channel {
    /// The event queue that its completion queues name.
    pub fn eqn(&self) -> u32 {
        self.line.eqn
    }

    pub fn add(&self, cqn: u32) {
        lock(&self.line.state).inboxes.insert(cqn, self.inbox.clone());
    }

    fn watch(&self) -> nix::Result<BorrowedFd<'_>> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let bell = get_or_make(&self.inbox.bell, || EventFd::from_flags(flags))?.as_fd();
        let Some(interrupt) = self.line.interrupt() else { return Ok(bell) };
        let both = get_or_make(&self.both, || {
            let both = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            for descriptor in [bell, interrupt] {
                both.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            }
            Ok(both)
        });
        Ok(both?.0.as_fd())
    }
}

fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> nix::Result<T>) -> nix::Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl EventChannel for Channel {
    fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        let failed = |cause: nix::Error| Error::io("making an event descriptor", &cause.into());
        self.watch().map_err(|cause| failed(cause).context(self.line.function.name()))
    }

    fn drain(&self, fired: &mut dyn FnMut(u32)) {
        if self.line.take_interrupt() {
            self.line.handle();
        }
        self.inbox.take(|cqn| {
            fired(cqn);
            true
        });
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Channel(EQ {:#x})", self.line.eqn)
    }
}
