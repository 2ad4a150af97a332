//! Filling a completion ring whose entries are [relayed](crate::relay).

use std::cell::{Cell, RefCell};

use bellpull_driver::card::Object;
use bellpull_driver::format::{Cqe, cqe, cqe_opcode};
use bellpull_driver::ibverbs::abi::Wc;
use bellpull_driver::ibverbs::{CompletionCalls, VerbsCard};

use super::{Cq, Shared};
use crate::qp::Queue;
use crate::relay::{Id, entry_of};
use crate::{Error, ErrorKind, Result};

/// The most completions that are taken from the card in one call.
const BURST: usize = 32;

pub(super) struct Relay {
    calls: CompletionCalls,
    burst: RefCell<[Wc; BURST]>,
    /// How many entries have been written.
    written: Cell<usize>,
    /// Whether its owner calls [`Cq::fetch`], so that it has no decoy.
    is_by_hand: Cell<bool>,
    /// The queue pairs for whose sends the card no longer speaks.
    muted: RefCell<Vec<u32>>,
    /// The queue pairs that have requests to post, now that earlier ones have completed.
    due: RefCell<Vec<u32>>,
}

impl Relay {
    pub fn new(card: &VerbsCard, cq: Object) -> Result<Box<Self>> {
        Ok(Box::new(Self {
            calls: card.completion_calls(cq)?,
            burst: RefCell::default(),
            written: Cell::new(0),
            is_by_hand: Cell::new(false),
            muted: RefCell::default(),
            due: RefCell::default(),
        }))
    }
}

pub(super) fn is_decoy(op_own: usize) -> bool {
    op_own as u8 >> cqe::OPCODE_SHIFT == cqe_opcode::INVALID
}

impl Shared {
    pub fn is_relayed(&self) -> bool {
        self.relay.is_some()
    }

    pub fn is_fetched_by_hand(&self) -> bool {
        self.relay.as_ref().is_some_and(|relay| relay.is_by_hand.get())
    }

    /// Puts the decoy behind the last entry, where the ring always has one to spare.
    pub(super) fn place_decoy(&self) {
        if let Some(relay) = self.relay.as_ref().filter(|relay| !relay.is_by_hand.get()) {
            let decoy = Cqe { op_own: cqe_opcode::INVALID << cqe::OPCODE_SHIFT, ..Cqe::default() };
            self.ring.write(relay.written.get(), decoy, true);
        }
    }

    /// Writes an entry in the card's stead.
    pub fn append(&self, entry: Cqe) {
        if let Some(relay) = &self.relay {
            self.write(relay, entry);
            self.place_decoy();
        }
    }

    #[inline(always)]
    fn write(&self, relay: &Relay, entry: Cqe) {
        self.ring.write(relay.written.replace(relay.written.get().wrapping_add(1)), entry, true);
    }

    /// Takes a burst of completions from the card, and says whether there were any. They fit, as
    /// the ring has an entry for every request that can be outstanding.
    #[inline]
    pub(super) fn fetch(&self) -> Result<bool> {
        let Some(relay) = &self.relay else { return Ok(false) };
        let mut room = relay.burst.borrow_mut();
        // SAFETY: `owned` keeps the queue.
        match unsafe { relay.calls.poll(&mut *room) } {
            Some([]) => return Ok(false),
            Some(burst) => self.write_all(relay, burst),
            None => return Err(self.unpollable()),
        }
        // A post that is refused fetches too.
        drop(room);
        self.post_due(relay);
        Ok(true)
    }

    #[inline(never)]
    fn post_due(&self, relay: &Relay) {
        let next = || relay.due.borrow_mut().pop();
        for Queue { send, .. } in std::iter::from_fn(next).filter_map(|qpn| self.member(qpn)) {
            send.relay().into_iter().filter(|it| it.is_due()).for_each(|it| it.ring(send));
        }
    }

    #[inline(never)]
    fn write_all(&self, relay: &Relay, burst: &[Wc]) {
        let muted = relay.muted.borrow();
        for wc in burst {
            let is_news = match Id(wc.wr_id) {
                id if id.is_lent() => self.lent_receive_completed(wc),
                id if id.is_receive() => true,
                _ if muted.contains(&wc.qp_num) => false,
                id if id.is_paced() => {
                    self.piece_completed(relay, *wc);
                    false
                }
                _ => true,
            };
            if is_news {
                self.write(relay, entry_of(wc));
            }
        }
        self.place_decoy();
    }

    /// The sends of a queue pair that is on its way out are not reported.
    #[inline(never)]
    fn piece_completed(&self, relay: &Relay, mut wc: Wc) {
        let Some(send) = self.member(wc.qp_num).and_then(|queue| queue.send.relay()) else {
            return;
        };
        if send.piece_completed(&mut wc) {
            self.write(relay, entry_of(&wc));
        }
        if send.is_due() {
            relay.due.borrow_mut().push(wc.qp_num);
        }
    }

    /// A queue pair that is not found is on its way out, and gives all its receives back.
    fn lent_receive_completed(&self, wc: &Wc) -> bool {
        let relay = self.member(wc.qp_num).and_then(|queue| queue.recv()?.relay());
        relay.and_then(|it| it.lending(|lender, all| lender.completed(wc, all))).unwrap_or(false)
    }

    #[cold]
    fn unpollable(&self) -> Error {
        let text = format_args!("CQ {:#x} cannot be polled. See `dmesg`", self.owned.object.number);
        self.owned.device.error(ErrorKind::Device, text)
    }

    /// Takes all that the card has. A failure is left for the next poll to tell of.
    pub fn drain(&self) {
        while self.fetch().unwrap_or(false) {}
    }

    /// Takes what the card has, and then no more of this queue pair's sends. Gives the counter of
    /// the last of them that is still to be polled.
    pub fn mute_sends(&self, qpn: u32) -> Option<u16> {
        self.drain();
        self.relay.as_ref()?.muted.borrow_mut().push(qpn);
        // SAFETY: an unread entry is ours.
        let unread = self.ring.unread().map(|entry| unsafe { entry.read() });
        let sends = unread.filter(|entry| {
            matches!(entry.op_own >> cqe::OPCODE_SHIFT, cqe_opcode::REQ | cqe_opcode::REQ_ERR)
                && entry.sop_drop_qpn.get() & cqe::NUMBER_MASK == qpn
        });
        sends.last().map(|entry| entry.wqe_counter.get())
    }

    /// For a queue pair that is gone, whose number may be used again.
    pub fn unmute_sends(&self, qpn: u32) {
        self.relay.iter().for_each(|relay| relay.muted.borrow_mut().retain(|&other| other != qpn));
    }

    /// As [`Cq::arm`]. The verbs give no event for a completion that came before the request.
    pub(super) fn arm_relayed(&self, relay: &Relay, is_armed: &Cell<bool>) -> Result<bool> {
        let has_entry = || self.ring.peek().is_some_and(|(_, op_own)| !is_decoy(op_own));
        if has_entry() {
            return Ok(false);
        }
        if !is_armed.get() {
            // SAFETY: `owned` keeps the queue.
            unsafe { relay.calls.arm() }.map_err(|error| {
                Error::io("asking for a completion event", &error).context(&self.owned.device)
            })?;
            is_armed.set(true);
        }
        Ok(!self.fetch()?)
    }
}

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl Cq {
    /// Promises to call [`Self::fetch`] before polling, and to keep the receive rings full. Only then
    /// does `has_entry` mean anything on a card of libibverbs. Its siblings inherit this.
    pub fn fetch_by_hand(self) -> Self {
        if let Some(relay) = &self.0.relay {
            relay.is_by_hand.set(true);
            self.0.ring.write(relay.written.get(), Cqe::default(), false);
        }
        self
    }

    /// Whether it is a queue of libibverbs, which has no entries until they are fetched.
    pub fn is_relayed(&self) -> bool {
        self.0.is_relayed()
    }

    /// Turns the card's completions into entries, and says whether it had any.
    #[inline]
    pub fn fetch(&mut self) -> Result<bool> {
        self.0.fetch()
    }
}
