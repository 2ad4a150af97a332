//! How anything that does not hold a worker gets its attention: dropped handles, the helper, and
//! other threads.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Mutex};

use bellpull_provider::internal::Event;
pub use bellpull_provider::internal::lock;
use nix::sys::eventfd::EventFd;

use crate::logic::slab::NONE;

/// The reasons for attention, as bits.
pub const NOTES: u8 = 1;
pub const SOCKETS: u8 = 2;
pub const CLOCK: u8 = 4;
/// The next poll must read the clock, but that is no reason not to sleep.
pub const AWAKE: u8 = 8;
/// Whoever raises the mailbox must ring the bell.
const ASLEEP: u8 = 16;
/// A transfer of GPU memory needs the next poll. Its deadline, not this, limits a sleep.
pub const TRANSFERS: u8 = 128;

pub enum Note {
    RequestDropped(u32),
    MessageDropped(u32),
    Card(Event),
}

#[derive(Default)]
pub struct Mailbox {
    attention: AtomicU8,
    /// The worker has a deadline running, so the helper should call on it now and then.
    wants_ticks: AtomicBool,
    is_woken: AtomicBool,
    contents: Mutex<Contents>,
    bell: Mutex<Option<Arc<EventFd>>>,
}

#[derive(Default)]
struct Contents {
    /// Counts the workers that have had this mailbox, in the upper 32 bits.
    tenant: u64,
    notes: Vec<Note>,
}

/// Mailboxes are reused and never freed, so that a handle can point at one with no count.
static VACANT: Mutex<Vec<&'static Mailbox>> = Mutex::new(Vec::new());

impl Mailbox {
    pub fn raise(&self, reasons: u8) {
        if self.attention.fetch_or(reasons, Ordering::AcqRel) & ASLEEP != 0
            && let Some(bell) = &*lock(&self.bell)
        {
            // It fails only on overflow, and then it is readable already.
            let _ = bell.write(1);
        }
    }

    pub fn want_ticks(&self, on: bool) {
        self.wants_ticks.store(on, Ordering::Relaxed);
    }

    /// Has a worker with a deadline running read the clock. One that sleeps has a timer of its own.
    pub fn tick(&self) {
        if self.wants_ticks.load(Ordering::Relaxed) {
            self.attention.fetch_or(AWAKE, Ordering::Relaxed);
        }
    }

    pub fn hang_bell(&self, bell: Arc<EventFd>) {
        *lock(&self.bell) = Some(bell);
    }

    /// Has the bell rung from now until the reasons are next taken. False if it is raised already.
    pub fn fall_asleep(&self) -> bool {
        self.attention.fetch_or(ASLEEP | AWAKE, Ordering::AcqRel) & !(ASLEEP | AWAKE | TRANSFERS)
            == 0
    }

    /// Whether a [`Waker`] has been used since the last [`Self::take_wake`].
    pub fn is_woken(&self) -> bool {
        self.is_woken.load(Ordering::Acquire)
    }

    pub fn take_wake(&self) -> bool {
        self.is_woken() && self.is_woken.swap(false, Ordering::Acquire)
    }

    #[inline(always)]
    pub fn is_raised(&self) -> bool {
        self.attention.load(Ordering::Relaxed) != 0
    }

    pub fn take_reasons(&self) -> u8 {
        self.attention.swap(0, Ordering::AcqRel)
    }

    pub fn post(&self, note: Note) {
        lock(&self.contents).notes.push(note);
        self.raise(NOTES);
    }

    /// Swaps the notes for an empty list, so that neither side allocates again.
    pub fn swap_notes(&self, empty: &mut Vec<Note>) {
        std::mem::swap(&mut lock(&self.contents).notes, empty);
    }
}

/// A worker's hold on a mailbox.
pub struct Tenancy {
    pub mailbox: &'static Mailbox,
    tenant: u64,
}

impl Tenancy {
    pub fn new() -> Self {
        let mailbox = lock(&VACANT).pop().unwrap_or_else(|| Box::leak(Box::default()));
        Self { mailbox, tenant: lock(&mailbox.contents).tenant }
    }

    #[inline(always)]
    pub fn ticket(&self, slot: u32) -> Ticket {
        Ticket { mailbox: self.mailbox, claim: self.tenant | u64::from(slot) }
    }

    pub fn waker(&self) -> Waker {
        Waker { mailbox: self.mailbox, tenant: self.tenant }
    }

    /// The slot of a ticket that this worker gave out, and that is not spent.
    #[inline(always)]
    pub fn slot(&self, ticket: &Ticket) -> Option<u32> {
        let slot = ticket.claim ^ self.tenant;
        (std::ptr::eq(ticket.mailbox, self.mailbox) && slot < NONE.into()).then_some(slot as u32)
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        *lock(&self.mailbox.contents) =
            Contents { tenant: self.tenant.wrapping_add(1 << 32), notes: Vec::new() };
        self.mailbox.want_ticks(false);
        self.mailbox.take_wake();
        *lock(&self.mailbox.bell) = None;
        lock(&VACANT).push(self.mailbox);
    }
}

/// Wakes a worker from any thread. It comes from [`Worker::waker`](crate::Worker::waker), and does
/// nothing once that worker is gone.
#[derive(Clone)]
pub struct Waker {
    mailbox: &'static Mailbox,
    tenant: u64,
}

impl Waker {
    /// Ends the worker's [`wait_for_work`](crate::Worker::wait_for_work), or its sleep on its
    /// descriptor. If it is doing neither, the next one does not sleep.
    pub fn wake(&self) {
        let contents = lock(&self.mailbox.contents);
        if contents.tenant == self.tenant {
            self.mailbox.is_woken.store(true, Ordering::Release);
            self.mailbox.raise(AWAKE);
        }
    }
}

impl std::fmt::Debug for Waker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Waker")
    }
}

/// The one claim to a slot in a worker.
pub struct Ticket {
    mailbox: &'static Mailbox,
    /// The tenant above the slot: with the mailbox, two registers.
    claim: u64,
}

impl Ticket {
    #[inline(always)]
    pub fn spend(&mut self) {
        self.claim = NONE.into();
    }

    #[inline(always)]
    pub fn slot(&self) -> u32 {
        self.claim as u32
    }

    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.slot() == NONE
    }

    /// Tells the worker, if it still lives, that no one will come for the slot.
    #[inline(always)]
    pub fn abandon(&mut self, note: fn(u32) -> Note) {
        #[cold]
        fn tell(mailbox: &Mailbox, tenant: u64, note: Note) {
            let mut contents = lock(&mailbox.contents);
            if contents.tenant == tenant {
                contents.notes.push(note);
                mailbox.raise(NOTES);
            }
        }
        let slot = self.slot();
        if slot != NONE {
            tell(self.mailbox, self.claim ^ u64::from(slot), note(slot));
        }
    }
}
