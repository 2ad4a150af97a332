//! Completion queues.

mod completion;
mod events;
mod members;
mod page;
mod poll;
mod relayed;
mod wait;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;

use bellpull_driver::card::CqSpec;

pub use completion::{Completion, Operation};
use events::{Arming, Family};
use members::{Members, Routes};
pub(crate) use page::DoorbellPage;
use relayed::Relay;

use crate::device::Owned;
use crate::ring::completion::CompletionRing;
use crate::ring::ring_memory;
use crate::{Device, Result, Srq};

/// A completion queue, and the doorbell register of the queue pairs that complete on it.
///
/// It cannot overrun. Each queue pair reserves an entry for every request that it could have
/// outstanding, so that there is room even if all of them flush at once. When too few entries are
/// left, making another queue pair fails.
pub struct Cq(pub(crate) Rc<Shared>);

/// The part that the queue pairs also hold.
pub(crate) struct Shared {
    ring: CompletionRing,
    routes: Routes,
    members: RefCell<Members>,
    /// `Ok(None)`, except on the way out of a poll that was not handled inline.
    polled: Cell<Result<Option<Completion>>>,
    relay: Option<Box<Relay>>,
    arming: Rc<Arming>,
    /// It goes before `owned`, which keeps the card open.
    family: Rc<Family>,
    pub owned: Owned,
    pub page: Rc<DoorbellPage>,
}

impl Device {
    /// Makes a completion queue, with a doorbell register of its own.
    pub fn cq(&self) -> Result<Cq> {
        let page = Rc::new(DoorbellPage::new(self)?);
        Cq::new(self, page, Rc::new(Family::new(self)?), self.plan().cq_entries)
    }
}

impl Cq {
    fn new(
        device: &Device,
        page: Rc<DoorbellPage>,
        family: Rc<Family>,
        entries: u32,
    ) -> Result<Self> {
        let entry_size = device.plan().cqe_size;
        let memory =
            ring_memory(entries as usize * entry_size as usize, 0, |len| device.block(len))?;
        let ring = CompletionRing::new(&memory, entry_size as usize);
        let spec = CqSpec {
            ring: memory,
            log_entries: entries.ilog2() as u8,
            entry_size,
            uar: page.object(),
            events: family.channel().ok().cloned(),
        };
        let owned = Owned::new(device, device.with_room(|| device.card().create_cq(&spec))?);
        let members = RefCell::new(Members::new(entries));
        let relay = device.card().as_verbs().map(|card| Relay::new(card, owned.object));
        let cq = Self(Rc::new(Shared {
            ring,
            routes: Routes::default(),
            members,
            polled: Cell::new(Ok(None)),
            relay: relay.transpose()?,
            arming: family.add(owned.object.number),
            family,
            owned,
            page,
        }));
        cq.0.place_decoy();
        Ok(cq)
    }

    /// The kind of doorbell that its queue pairs ring.
    pub fn doorbell(&self) -> crate::Doorbell {
        self.0.page.kind
    }
}

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl Cq {
    /// Its number on the card.
    pub fn number(&self) -> u32 {
        self.0.owned.object.number
    }

    /// The number of its doorbell page.
    pub fn uar(&self) -> u32 {
        self.0.page.object().number
    }

    /// How many entries wait to be polled. For measuring a poll that is sure to find one.
    pub fn unread(&self) -> usize {
        self.0.ring.unread().count()
            - usize::from(self.0.is_relayed() && !self.0.is_fetched_by_hand())
    }

    /// Whether one more send ring, if `sends`, and `srq` fit.
    pub fn has_room(&self, srq: Option<&Srq>, sends: bool) -> bool {
        let blocks = if sends { self.0.owned.device.plan().send_blocks } else { 0 };
        self.0.check_room(blocks as usize, srq.map(|srq| &srq.0)).is_ok()
    }

    /// Another queue on the same doorbell register and the same descriptor, four times as large
    /// where the card allows. Each sibling is armed by itself, and any of them clears the events of all.
    pub fn larger_sibling(&self) -> Result<Self> {
        let device = &self.0.owned.device;
        let entries = (self.0.members.borrow().entries * 4).min(device.plan().max_cq_entries);
        let sibling = Self::new(device, self.0.page.clone(), self.0.family.clone(), entries)?;
        Ok(if self.0.is_fetched_by_hand() { sibling.fetch_by_hand() } else { sibling })
    }
}

impl fmt::Debug for Cq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cq({:#x})", self.0.owned.object.number)
    }
}
