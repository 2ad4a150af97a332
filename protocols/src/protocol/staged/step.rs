//! The pipeline: starting pieces, moving them on as their copies and children end, and ending a
//! transfer that has none left.

use super::chunks::{LARGE, Lane};
use super::{Piece, Plan, Protocol, SCATTERED, Stage, State, Transfer, Transfers};
use crate::gpu::Direction;
use crate::mailbox::TRANSFERS;
use crate::protocol::op::{Kind, Op, not_ours};
use crate::protocol::peer::Chore;
use crate::{Buffer, ErrorKind, Result};

/// The most windows that a sender has on offer for one message.
const WINDOWS: usize = 8;
/// Even what would fit one chunk is cut into this many pieces, so that copies overlap with the wire.
/// But a piece is a multiple of this many bytes, as each costs a copy's latency.
const PIECES: usize = 4;
const SHORTEST: usize = 128 << 10;

impl Transfer {
    /// The bytes that are to move. A truncating receiver asks for fewer than there are.
    fn len(&self, op: &Op) -> usize {
        if let Plan::Give { .. } = self.plan { op.asked } else { op.len }
    }
}

impl Transfers {
    /// Gives the `n`th piece a chunk or a window, for at least `least` of its bytes, and shortens
    /// it to fit. False if it must wait for one.
    fn equip(&mut self, id: usize, n: usize, op: &Op, least: usize) -> Result<bool> {
        let (transfer, whole) =
            (&mut self.all[id], op.buffer.as_ref().ok_or_else(|| not_ours("buffer"))?);
        let (lane, is_staged) = (transfer.lane(), transfer.is_staged);
        let piece = &mut transfer.pieces[n];
        let Some(gpu) =
            whole.gpu().filter(|_| is_staged || lane == Lane::In && piece.len <= SCATTERED)
        else {
            let mut window = self.windows.pop().unwrap_or_else(Buffer::nothing);
            // SAFETY: pieces do not overlap, and the transfer keeps its buffer untouched until
            // they are over, or leaks it.
            unsafe { window.look_into(whole, piece.offset, piece.len) };
            piece.buffer = Some(window);
            return Ok(true);
        };
        piece.claim = self.chunks.claim(op.peer, lane, least, piece.len);
        let Some(claim) = piece.claim else { return Ok(false) };
        let chunk = self.chunks.take(claim, piece.len, &mut self.copier, gpu)?;
        piece.len = piece.buffer.insert(chunk).len();
        Ok(true)
    }

    /// Starts to copy between the `n`th piece's chunk and the GPU.
    fn copy(&mut self, id: usize, n: usize, op: &Op, direction: Direction) -> Result<()> {
        let piece = &mut self.all[id].pieces[n];
        let (gpu, chunk) = op.gpu().zip(piece.buffer.as_ref()).ok_or_else(|| not_ours("buffer"))?;
        // SAFETY: the piece keeps its chunk, and the transfer its buffer, until the copy has ended.
        let copying = unsafe { self.copier.start(gpu, piece.offset, chunk.memory(), direction) }?;
        piece.state = match direction {
            Direction::FromGpu => State::Filling(copying),
            Direction::ToGpu => State::Draining(copying),
        };
        Ok(())
    }

    /// Moves on the pieces whose copies have ended, which they do in order. True if there were any.
    fn poll_copies(&mut self, id: usize) -> bool {
        let (transfer, mut has_ended) = (&mut self.all[id], false);
        for piece in &mut transfer.pieces {
            let (copying, next) = match &piece.state {
                State::Filling(copying) => (copying, State::Ready),
                State::Draining(copying) => (copying, State::Over),
                _ => continue,
            };
            let Some(outcome) = copying.outcome() else { break };
            if let Err(error) = outcome {
                transfer.error.get_or_insert(error);
            }
            if let State::Filling(copying) | State::Draining(copying) =
                std::mem::replace(&mut piece.state, next)
            {
                self.copier.recycle(copying);
            }
            has_ended = true;
        }
        has_ended
    }

    /// Takes back what the pieces that are over had. If it `gives_up`, so are all that are idle.
    fn retire(&mut self, id: usize, gives_up: bool) -> bool {
        let pieces = &mut self.all[id].pieces;
        let before = pieces.len();
        pieces.retain_mut(|piece| {
            match piece.state {
                State::Over => {}
                State::Offered(_) | State::Ready | State::Arrived if gives_up => {}
                _ => return true,
            }
            match (piece.claim, piece.buffer.take()) {
                (Some(claim), chunk) => self.chunks.give(claim, chunk),
                (None, window) => self.windows.extend(window.map(Buffer::look_away)),
            }
            false
        });
        pieces.len() < before
    }
}

impl Protocol {
    /// Does all that can be done for the transfers, and says whether there was anything.
    pub fn advance_transfers(&mut self) -> bool {
        // No one adds to the list meanwhile: only calls and frames start transfers.
        let mut order = std::mem::take(&mut self.transfers.order);
        let mut is_busy = std::mem::take(&mut self.transfers.has_news);
        self.transfers.is_polling = false;
        self.transfers.chunks.start_round();
        order.retain(|&id| {
            let is_over = self.step(id as usize);
            if is_over {
                self.transfers.all.free(id);
            }
            is_busy |= is_over;
            !is_over
        });
        self.transfers.order = order;
        if self.transfers.is_polling {
            self.tenancy.mailbox.raise(TRANSFERS);
        }
        is_busy || self.transfers.has_news
    }

    /// True if it is no longer a transfer.
    fn step(&mut self, id: usize) -> bool {
        let slot = self.transfers.all[id].slot;
        let has_copied = self.transfers.poll_copies(id);
        if self.transfers.retire(id, false) {
            // An older transfer may be waiting for that chunk.
            self.prompt_transfers();
        }
        let transfer = &mut self.transfers.all[id];
        let len = transfer.len(&self.ops[slot as usize]);
        // Children may yet succeed after the end of a connection: they wait only for their keys.
        let is_cut_short = transfer.cut.is_some()
            && transfer.moved < len
            && !transfer.pieces.iter().any(|piece| matches!(piece.state, State::Child(_)));
        if is_cut_short || transfer.cut.is_some() && transfer.plan == Plan::Undecided {
            transfer.error = transfer.error.take().or(transfer.cut.take());
        }
        if transfer.error.is_none() {
            match self.go_on(id, len, has_copied) {
                Ok(true) => return true,
                Ok(false) => {}
                Err(error) => _ = self.transfers.all[id].error.get_or_insert(error),
            }
        }
        self.give_up_if_failed(id);

        let transfer = &self.transfers.all[id];
        let is_copying =
            |piece: &Piece| matches!(piece.state, State::Filling(_) | State::Draining(_));
        let is_undecided = transfer.plan == Plan::Undecided && transfer.error.is_none();
        self.transfers.is_polling |= is_undecided || transfer.pieces.iter().any(is_copying);
        let is_over = transfer.pieces.is_empty()
            && !transfer.is_in_backlog
            && (transfer.error.is_some() || !is_undecided && transfer.moved == len);
        if is_over {
            self.conclude(id);
        }
        is_over
    }

    /// True if it has become an ordinary operation.
    fn go_on(&mut self, id: usize, len: usize, has_copied: bool) -> Result<bool> {
        if self.transfers.all[id].plan == Plan::Undecided && self.choose_again(id)? {
            return Ok(true);
        }
        let transfer = &self.transfers.all[id];
        let (slot, plan, is_in_backlog) = (transfer.slot, transfer.plan, transfer.is_in_backlog);
        if plan == Plan::Map {
            return if has_copied { self.on_mapped_copy(id).map(|()| false) } else { Ok(false) };
        }
        // It may yet need chunks, which later ones must not take.
        if matches!(plan, Plan::Undecided | Plan::Reach) {
            let unposted = transfer.at.filter(|_| plan == Plan::Reach && !transfer.has_left);
            if is_in_backlog {
                self.transfers.chunks.close(self.ops[slot as usize].peer, Lane::Ahead);
            }
            unposted.into_iter().for_each(|at| self.pump(at));
            return Ok(false);
        }
        let mut is_new = has_copied;
        while self.add_piece(id, len)? {
            is_new = true;
        }
        for n in 0..self.transfers.all[id].pieces.len() {
            is_new |= self.move_piece(id, n)?;
        }
        if let Some(at) = self.transfers.all[id].at.filter(|_| is_new) {
            self.pump(at);
        }
        Ok(false)
    }

    /// Starts the next piece, if there is one and a buffer for it.
    fn add_piece(&mut self, id: usize, len: usize) -> Result<bool> {
        let transfer = &mut self.transfers.all[id];
        let (slot, plan, offset) = (transfer.slot, transfer.plan, transfer.started);
        let op = &self.ops[slot as usize];
        let may_add = match (plan, transfer.at) {
            (Plan::Land, _) => true,
            (Plan::Take, _) | (_, None) => false,
            (Plan::Get, Some(at)) => {
                self.backlogs.front(&self.peers[at].backlog).is_some_and(|front| *front == slot)
            }
            _ => transfer.is_staged || transfer.pieces.len() < WINDOWS,
        };
        if !may_add || offset == len {
            return Ok(false);
        }
        let (n, is_staged) = (transfer.pieces.len(), transfer.is_staged);
        let (least, len) = match (plan, transfer.kind) {
            // A frame has all of its message.
            (Plan::Land, _) | (_, Some(Kind::Message)) => (len, len),
            _ => (1, len.div_ceil(PIECES).next_multiple_of(SHORTEST).min(LARGE).min(len - offset)),
        };
        transfer.pieces.push_back(Piece {
            offset,
            len,
            state: State::Ready,
            buffer: None,
            claim: None,
        });
        if !self.transfers.equip(id, n, op, least)? {
            self.transfers.all[id].pieces.pop_back();
            return Ok(false);
        }
        let transfer = &mut self.transfers.all[id];
        let piece = &mut transfer.pieces[n];
        transfer.started += piece.len;
        match (plan, &mut piece.buffer) {
            (Plan::Land, Some(chunk)) => {
                chunk.copy_from_slice(&transfer.landing[offset..transfer.started]);
                (piece.state, transfer.moved) = (State::Arrived, transfer.started);
            }
            (Plan::Push | Plan::Give { .. }, _) if is_staged => {
                self.transfers.copy(id, n, op, Direction::FromGpu)?
            }
            _ => {}
        }
        Ok(true)
    }

    /// Gives the `n`th piece its child or its copy to the GPU, if it waits for one. True if that
    /// has left the peer a chore.
    fn move_piece(&mut self, id: usize, n: usize) -> Result<bool> {
        let transfer = &self.transfers.all[id];
        let (piece, op) = (&transfer.pieces[n], &self.ops[transfer.slot as usize]);
        match (&piece.state, transfer.plan, transfer.at) {
            (State::Arrived, ..) => self.transfers.copy(id, n, op, Direction::ToGpu)?,
            (&State::Offered(offer), _, Some(at)) => {
                if self.transfers.equip(id, n, op, piece.len)?
                    && let Some(child) = self.new_child(id, n, at)
                {
                    self.fetch(at, child, offer, 0);
                }
            }
            (State::Ready, Plan::Give { token }, Some(at)) => {
                let Some(slot) = self.new_child(id, n, at) else { return Ok(false) };
                self.chores.push(&mut self.peers[at].chores, Chore::Part { slot, token });
                return Ok(true);
            }
            (State::Ready, Plan::Read, Some(at)) => {
                let mut offer = op.offer;
                offer.address = offer.address.get().wrapping_add(piece.offset as u64).into();
                let Some(child) = self.new_child(id, n, at) else { return Ok(false) };
                let (peer, op) = (&mut self.peers[at], &mut self.ops[child as usize]);
                // Not being a message, it is not answered.
                (op.stage, op.kind, op.offer) = (Stage::Moving, Kind::Staged, offer);
                peer.transfers += 1;
                self.chores.push(&mut peer.chores, Chore::Fetch(child));
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    fn give_up_if_failed(&mut self, id: usize) {
        let transfer = &self.transfers.all[id];
        let Some(error) = transfer.error.clone() else { return };
        let len = transfer.len(&self.ops[transfer.slot as usize]);
        match (transfer.plan, transfer.at) {
            // The peer would wait for the other parts, or for their answers.
            (Plan::Give { .. } | Plan::Take, Some(at)) if transfer.moved < len => {
                let error = self.peers[at]
                    .error(ErrorKind::Device, format_args!("a message stopped half way: {error}"));
                self.fail(at, error);
            }
            _ => _ = self.leave_backlog(id, error),
        }
        if self.transfers.retire(id, true) {
            self.prompt_transfers();
        }
    }

    /// Ends a transfer that has no piece left.
    fn conclude(&mut self, id: usize) {
        let transfer = &mut self.transfers.all[id];
        let (slot, error) = (transfer.slot, transfer.error.take());
        self.copies.recycle(std::mem::take(&mut transfer.landing));
        let op = &mut self.ops[slot as usize];
        let (offer, cost, is_taken) = (op.offer, op.cost, error.is_none());
        let (at, plan, is_receive) = (transfer.at, transfer.plan, transfer.kind.is_none());
        let is_staged = transfer.is_staged && !matches!(plan, Plan::Map | Plan::Reach);
        let (peer, staged) = (op.peer, if is_staged { transfer.moved } else { 0 });
        if let Some(error) = error.clone().filter(|_| transfer.is_leaked) {
            op.leak(error);
        }
        // A failure outranks a truncation.
        op.error = error.or(op.error.take());
        self.count_staged(peer, staged);
        match (plan, at.filter(|_| is_taken)) {
            (Plan::Give { .. }, Some(at)) => self.count_given(at, slot),
            (Plan::Take, Some(at)) => self.peers[at].count_taken(&offer, cost),
            _ => {}
        }
        self.end_send(slot, None);
        let Some(at) = at else { return };
        self.peers[at].transfers -= 1;
        match plan {
            Plan::Read | Plan::Map | Plan::Undecided if is_receive => {
                self.answer(at, &offer, cost, is_taken)
            }
            Plan::Take => self.peers[at].window.release(cost),
            _ => {}
        }
        self.pump(at);
    }
}
