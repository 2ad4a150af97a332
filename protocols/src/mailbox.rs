//! How anything that does not hold a worker gets its attention: dropped handles, and the helper.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bellpull_provider::internal::Event;

use crate::logic::slab::NONE;

/// The reasons for attention, as bits.
pub const NOTES: u8 = 1;
pub const SOCKETS: u8 = 2;
pub const CLOCK: u8 = 4;

pub enum Note {
    RequestDropped(u32),
    MessageDropped(u32),
    Card(Event),
}

#[derive(Default)]
pub struct Mailbox {
    attention: AtomicU8,
    /// The worker has a deadline running, so the helper should call on it now and then.
    pub wants_ticks: AtomicBool,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    /// Counts the workers that have had this mailbox, in the upper 32 bits.
    tenant: u64,
    notes: Vec<Note>,
}

/// Mailboxes are reused and never freed, so that a handle can point at one with no count.
static VACANT: Mutex<Vec<&'static Mailbox>> = Mutex::new(Vec::new());

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Mailbox {
    pub fn raise(&self, reasons: u8) {
        self.attention.fetch_or(reasons, Ordering::Release);
    }

    #[inline(always)]
    pub fn is_raised(&self) -> bool {
        self.attention.load(Ordering::Relaxed) != 0
    }

    pub fn take_reasons(&self) -> u8 {
        self.attention.swap(0, Ordering::Acquire)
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
        self.mailbox.wants_ticks.store(false, Ordering::Relaxed);
        lock(&VACANT).push(self.mailbox);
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
        let slot = self.claim as u32;
        if slot != NONE {
            tell(self.mailbox, self.claim ^ u64::from(slot), note(slot));
        }
    }
}
