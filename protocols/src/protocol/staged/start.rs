//! Choosing how an operation on GPU memory goes: as any other, by a key, or as a transfer.

use super::{Plan, Protocol, SCATTERED, Stage};
use crate::Result;
use crate::logic::frame::Offer;
use crate::protocol::op::Kind;
use crate::protocol::peer::Phase;

/// How an operation is to go. `None` is as an ordinary one.
type Choice = Option<Plan>;

impl Protocol {
    /// Whether the operation's memory may be touched, and if so, readies it for the peer at `at`.
    /// It gets a key if it `wants_key` and the transport can use one.
    fn ready(
        &mut self,
        at: Option<usize>,
        slot: u32,
        wants_key: bool,
        writes: bool,
    ) -> Result<bool> {
        let is_reached = at.is_some_and(|at| wants_key && !self.peers[at].is_carried());
        let device = self.outbox.device.any().filter(|_| is_reached);
        let Some(buffer) = &mut self.ops[slot as usize].buffer else { return Ok(true) };
        match buffer.gpu_mut() {
            Some(gpu) => gpu.prepare(device.map(|device| (&self.transfers.keys, device)), writes),
            None => {
                device.map_or(Ok(()), |device| buffer.register(device))?;
                at.into_iter().for_each(|at| self.peers[at].count_lookup(Some(buffer)));
                Ok(true)
            }
        }
    }

    #[cfg(feature = "cuda")]
    pub fn gpu_route(
        &self,
        endpoint: crate::Endpoint,
        transport: crate::Transport,
        gpu: &crate::gpu::GpuView,
    ) -> Result<crate::GpuRoute> {
        let peer = &self.peers[self.find(endpoint)?];
        peer.check_sendable()?;
        gpu.span()?.refresh()?;
        if transport == crate::Transport::Shm {
            return Ok(self.transfers.mapping.partners.route(endpoint, gpu));
        }
        if peer.is_carried() {
            let why = format_args!(
                "{} carries all bytes in frames; GPUDirect takes RC or DC",
                transport.title()
            );
            return Ok(crate::GpuRoute::staged(why));
        }
        crate::GpuRoute::by_card(gpu, &self.transfers.keys, self.outbox.device.get()?)
    }

    fn has_key(&self, slot: u32) -> bool {
        self.ops[slot as usize].gpu().is_none_or(|gpu| gpu.has_key())
    }

    /// For a send or a one-sided operation.
    fn choose_outbound(&mut self, at: usize, slot: u32, kind: Kind) -> Result<Choice> {
        let (peer, op) = (&self.peers[at], &self.ops[slot as usize]);
        if peer.phase != Phase::Open {
            return Ok(Some(Plan::Undecided));
        }
        let (len, is_message) = (op.len, kind == Kind::Message);
        let is_eager = is_message && len <= peer.max_eager as usize;
        if !is_message {
            peer.check_context(op.context)?;
        }
        let writes = matches!(kind, Kind::Query(_));
        let wants_key = len > if writes { SCATTERED } else { 0 }
            && !is_eager
            && (is_message || !op.query.place.is_served());
        Ok(match kind {
            _ if !self.ready(Some(at), slot, wants_key, writes)? => Some(Plan::Undecided),
            _ if len == 0 || self.has_key(slot) => None,
            // Its offer is withheld, and the receiver asks for parts.
            Kind::Message if !is_eager => None,
            Kind::Put | Kind::Query(_) if self.may_reach(at, slot) => Some(Plan::Reach),
            Kind::Query(_) => Some(Plan::Get),
            _ => Some(Plan::Push),
        })
    }

    /// For a receive that has an offer.
    fn choose_inbound(&mut self, at: usize, slot: u32) -> Result<Choice> {
        let op = &self.ops[slot as usize];
        let (is_withheld, wants_key) = (op.offer.is_withheld(), op.len > SCATTERED);
        let is_mappable = op.offer.is_mappable() && op.gpu().is_some();
        Ok(match self.ready(Some(at), slot, wants_key, true)? {
            false => Some(Plan::Undecided),
            true if is_mappable && self.peers[at].shm().is_some() => Some(Plan::Map),
            true if is_withheld || self.peers[at].is_carried() => Some(Plan::Take),
            true if self.has_key(slot) => None,
            true => Some(Plan::Read),
        })
    }

    /// Puts a send or a one-sided operation on GPU memory in the backlog.
    #[cfg(feature = "cuda")]
    pub(in crate::protocol) fn enqueue_gpu(&mut self, at: usize, slot: u32) {
        let kind = self.ops[slot as usize].kind;
        match self.choose_outbound(at, slot, kind) {
            Ok(None) => self.enqueue(at, slot),
            Ok(Some(plan)) => {
                self.enlist(at, slot);
                self.ops[slot as usize].kind = Kind::Staged;
                let transfer = self.new_transfer(slot, Some(at), plan);
                (transfer.kind, transfer.is_in_backlog) = (Some(kind), true);
                self.backlogs.push(&mut self.peers[at].backlog, slot);
                self.peers[at].update_gate();
            }
            Err(error) => self.end_send(slot, Some(error)),
        }
    }

    /// Gives the data of a frame to a receive into GPU memory, which has its length.
    pub(in crate::protocol) fn land(&mut self, slot: u32, data: &[u8]) {
        self.delist(slot);
        let landing = self.copies.join(&data[..self.ops[slot as usize].len], &[]);
        self.new_transfer(slot, None, Plan::Undecided).landing = landing;
    }

    /// As [`Self::fetch`], where one side's memory is a GPU's.
    pub(in crate::protocol) fn fetch_gpu(&mut self, at: usize, slot: u32, offer: Offer, cost: u64) {
        let op = &mut self.ops[slot as usize];
        (op.offer, op.cost, op.kind) = (offer, cost, Kind::Message);
        let choice = if op.len == 0 { Ok(None) } else { self.choose_inbound(at, slot) };
        match choice {
            Ok(None) => self.fetch(at, slot, offer, cost),
            Ok(Some(plan)) => {
                self.enlist(at, slot);
                self.new_transfer(slot, Some(at), plan);
                self.ask_sender(slot);
            }
            Err(error) => {
                // Nothing was read, so this outranks a truncation.
                self.ops[slot as usize].error = Some(error);
                self.finish(slot);
                self.answer(at, &offer, cost, false);
            }
        }
    }

    /// Chooses again for a transfer that could not. True if it is now an ordinary operation.
    pub(super) fn choose_again(&mut self, id: usize) -> Result<bool> {
        let transfer = &self.transfers.all[id];
        let (slot, at, kind) = (transfer.slot, transfer.at, transfer.kind);
        let choice = match (at, kind) {
            (Some(at), Some(kind)) => self.choose_outbound(at, slot, kind)?,
            (Some(at), None) => self.choose_inbound(at, slot)?,
            (None, _) if self.ready(None, slot, false, true)? => Some(Plan::Land),
            (None, _) => Some(Plan::Undecided),
        };
        let is_staged = !self.has_key(slot);
        let transfer = &mut self.transfers.all[id];
        (transfer.plan, transfer.is_staged) = (choice.unwrap_or_default(), is_staged);
        let (None, Some(at)) = (choice, at) else {
            self.ask_sender(slot);
            return Ok(false);
        };
        self.peers[at].transfers -= 1;
        let op = &mut self.ops[slot as usize];
        if let Some(kind) = kind {
            (op.stage, op.kind, op.asked, op.is_withdrawn) = (Stage::Queued, kind, 0, false);
            self.pump(at);
        } else {
            let (offer, cost) = (op.offer, op.cost);
            self.fetch(at, slot, offer, cost);
        }
        Ok(true)
    }
}
