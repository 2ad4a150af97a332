//! The sending half: a sliding window of packets, each kept until it is acknowledged.

use std::time::{Duration, Instant};

use bellpull_provider::internal::copy_bytes;

use super::{MORE, RoundTrip, URGENT, WINDOW, is_before};
use crate::logic::random::Random;
use crate::logic::spares::Spares;

/// The most bytes of a packet that are kept with no allocation.
pub const SMALL: usize = 44;
const FIRST_WINDOW: u32 = 16;
const LEAST_WINDOW: u32 = 4;
/// A packet is lost once this many that left after it have arrived. Fewer could be reordering.
const OVERTAKEN: u32 = 3;
/// A longer pause between two ticks is our own, and says nothing of the round trip.
const ABSENCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Fate {
    Unknown,
    Lost,
    Resent,
    /// The peer has it, behind a gap.
    Held,
}

#[repr(C)]
struct Packet {
    len: u16,
    flags: u8,
    fate: Fate,
    small: [u8; SMALL],
    /// If it was resent: the first sequence number that left after that.
    follower: u32,
    large: Vec<u8>,
}

impl Packet {
    const EMPTY: Self = Self {
        len: 0,
        flags: 0,
        fate: Fate::Unknown,
        small: [0; _],
        follower: 0,
        large: Vec::new(),
    };

    fn bytes(&self) -> &[u8] {
        self.small.get(..self.len.into()).unwrap_or(&self.large)
    }
}

#[derive(Default)]
pub struct Sender {
    /// By sequence number; a power of two of them.
    ring: Vec<Packet>,
    /// One less than that number, which saves a send an instruction.
    mask: u32,
    /// The oldest packet that is kept, the first that has never left, and the next to be made.
    acked: u32,
    sent: u32,
    next: u32,
    /// Where [`Self::quick`] must stop.
    quick_end: u32,
    lost: u32,
    /// How many packets have been sent again since the start.
    pub resent: u64,

    /// The packets that may be in flight, the size at which growth slows, and progress to the next.
    window: u32,
    threshold: u32,
    growth: u32,
    /// Losses of packets before this one are all one event.
    recovery: u32,

    pub round_trip: RoundTrip,
    timed: Option<(u32, Instant)>,
    expiry: Option<Instant>,
    failures: u32,
    /// The last tick's time, and `acked` and `sent` as they were then.
    seen: Option<(Instant, u32, u32)>,
}

impl Sender {
    /// Starts again from `next`. Nothing may be kept.
    pub fn start(&mut self, next: u32, round_trip: RoundTrip) {
        *self = Self {
            ring: std::mem::take(&mut self.ring),
            mask: self.mask,
            acked: next,
            sent: next,
            next,
            quick_end: next,
            window: FIRST_WINDOW,
            threshold: WINDOW,
            recovery: next,
            round_trip,
            ..Self::default()
        };
    }

    /// Forgets what is kept.
    pub fn clear(&mut self, spares: &mut Spares<Vec<u8>>) {
        self.sent = self.next;
        self.release(self.next, spares);
    }

    pub fn next(&self) -> u32 {
        self.next
    }

    pub fn is_acked(&self, sequence: u32) -> bool {
        is_before(sequence, self.acked)
    }

    /// Whether every packet has been acknowledged.
    pub fn is_idle(&self) -> bool {
        self.acked == self.next
    }

    /// Whether only the newest packet is not acknowledged, and that has been sent many times.
    pub fn is_stuck_on_last(&self) -> bool {
        self.next.wrapping_sub(self.acked) == 1 && self.failures >= 5
    }

    /// Whether a frame may be pushed. Its later packets may then wait beyond the window.
    pub fn has_room(&self) -> bool {
        self.next.wrapping_sub(self.acked) < self.window
    }

    #[inline(always)]
    fn packet(&mut self, sequence: u32) -> &mut Packet {
        &mut self.ring[(sequence & self.mask) as usize]
    }

    /// The sequence number of a small packet that may leave at once, if one may.
    #[inline(always)]
    pub fn quick(&self) -> Option<u32> {
        (self.next != self.quick_end).then_some(self.next)
    }

    /// Keeps the packet that [`Self::quick`] allowed, and that has left.
    ///
    /// # Safety
    /// `quick` must just have given a number, and the parts must have at most [`SMALL`] bytes.
    #[inline(always)]
    pub unsafe fn keep_quick<const H: usize>(&mut self, header: [u8; H], data: &[u8]) {
        let sequence = self.next;
        self.next = sequence.wrapping_add(1);
        self.sent = self.next;
        // SAFETY: `quick_end` is past `next` only if the ring has a free place, and the parts fit.
        unsafe {
            let packet = self.ring.get_unchecked_mut((sequence & self.mask) as usize);
            (packet.len, packet.flags, packet.fate) = ((H + data.len()) as u16, 0, Fate::Unknown);
            let at = packet.small.as_mut_ptr();
            at.cast::<[u8; H]>().write(header);
            copy_bytes(at.add(H), data);
        }
    }

    /// The window's last packet must be urgent, so it is never a quick one.
    fn update_quick_end(&mut self) {
        let end = self.acked.wrapping_add((self.window - 1).min(self.ring.len() as u32));
        let is_clear = self.sent == self.next && self.lost == 0 && is_before(self.next, end);
        self.quick_end = if is_clear { end } else { self.next };
    }

    /// Cuts a frame into packets of up to `room` bytes, and returns the number of the last.
    pub fn push<const N: usize>(
        &mut self,
        mut parts: [&[u8]; N],
        room: usize,
        is_urgent: bool,
        spares: &mut Spares<Vec<u8>>,
    ) -> u32 {
        let mut left: usize = parts.iter().map(|part| part.len()).sum();
        loop {
            if self.next.wrapping_sub(self.acked) as usize == self.ring.len() {
                self.grow();
            }
            let (sequence, len) = (self.next, left.min(room));
            left -= len;
            let flags = if left > 0 { MORE } else { URGENT * u32::from(is_urgent) };
            let packet = self.packet(sequence);
            (packet.len, packet.flags, packet.fate) = (len as u16, flags as u8, Fate::Unknown);
            if len > SMALL {
                packet.large = spares.take(len).unwrap_or_else(Vec::with_capacity);
            }
            let mut filled = 0;
            for part in &mut parts {
                let (piece, rest) = part.split_at(part.len().min(len - filled));
                match len > SMALL {
                    true => packet.large.extend_from_slice(piece),
                    false => packet.small[filled..][..piece.len()].copy_from_slice(piece),
                }
                (*part, filled) = (rest, filled + piece.len());
            }
            self.next = sequence.wrapping_add(1);
            if left == 0 {
                self.quick_end = self.next;
                return sequence;
            }
        }
    }

    #[cold]
    fn grow(&mut self) {
        let size = (self.ring.len() * 2).max(4);
        let ring = std::iter::repeat_with(|| Packet::EMPTY).take(size).collect();
        let mut old = std::mem::replace(&mut self.ring, ring);
        self.mask = size as u32 - 1;
        for n in 0..old.len() {
            let (sequence, mask) = (self.acked.wrapping_add(n as u32), old.len() - 1);
            std::mem::swap(self.packet(sequence), &mut old[sequence as usize & mask]);
        }
    }

    /// Gives `send` each packet that should leave now, as sequence number, flags and body, until it
    /// fails. The lost ones go first.
    pub fn transmit<E>(
        &mut self,
        mut send: impl FnMut(u32, u32, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let end = self.acked.wrapping_add(self.window);
        let mut sequence = if self.lost > 0 { self.acked } else { self.sent };
        let mut result = Ok(());
        while sequence != self.next && is_before(sequence, end) {
            let (after, sent) = (sequence.wrapping_add(1), self.sent);
            let packet = self.packet(sequence);
            let is_lost = packet.fate == Fate::Lost;
            if is_lost || sequence == sent {
                let flags = u32::from(packet.flags) | (URGENT * u32::from(is_lost || after == end));
                result = send(sequence, flags, packet.bytes());
                if result.is_err() {
                    break;
                }
                if is_lost {
                    (packet.fate, packet.follower) = (Fate::Resent, sent);
                    // Its acknowledgement could be for either copy.
                    (self.lost, self.timed) = (self.lost - 1, None);
                    self.resent += 1;
                } else {
                    self.sent = after;
                }
            }
            sequence = after;
        }
        self.update_quick_end();
        result
    }

    fn release(&mut self, end: u32, spares: &mut Spares<Vec<u8>>) {
        while self.acked != end {
            let packet = self.packet(self.acked);
            let was_lost = packet.fate == Fate::Lost;
            if usize::from(packet.len) > SMALL {
                spares.recycle(std::mem::take(&mut packet.large));
            }
            self.lost -= u32::from(was_lost);
            self.acked = self.acked.wrapping_add(1);
        }
    }

    /// The peer has all before `ack`, and from there on the packets in the mask `held`.
    pub fn on_ack(&mut self, ack: u32, held: u128, spares: &mut Spares<Vec<u8>>) {
        let count = ack.wrapping_sub(self.acked);
        // It is old, or of packets that never left.
        if count > self.sent.wrapping_sub(self.acked) || (count == 0 && held == 0) {
            return;
        }
        self.release(ack, spares);
        if self.window < self.threshold {
            self.window = (self.window + count).min(self.threshold);
        } else {
            self.growth += count;
            self.window = (self.window + self.growth / self.window).min(WINDOW);
            self.growth %= self.window;
        }
        if is_before(self.recovery, ack) {
            self.recovery = ack;
        }
        if held > 1 {
            self.find_losses(held);
        }
        self.update_quick_end();
    }

    fn find_losses(&mut self, held: u128) {
        let span = (held.ilog2() + 1).min(self.sent.wrapping_sub(self.acked));
        let frontier = self.acked.wrapping_add(span);
        for n in 0..span {
            let sequence = self.acked.wrapping_add(n);
            let packet = self.packet(sequence);
            let first_follower = match packet.fate {
                Fate::Resent => packet.follower,
                _ => sequence.wrapping_add(1),
            };
            if n > 0 && held >> n & 1 == 1 {
                let was = std::mem::replace(&mut packet.fate, Fate::Held);
                self.lost -= u32::from(was == Fate::Lost);
            } else if !is_before(frontier, first_follower.wrapping_add(OVERTAKEN))
                && matches!(packet.fate, Fate::Unknown | Fate::Resent)
            {
                packet.fate = Fate::Lost;
                self.lost += 1;
                if !is_before(sequence, self.recovery) {
                    self.slow_down();
                }
            }
        }
    }

    fn slow_down(&mut self) {
        self.threshold = (self.window / 2).max(LEAST_WINDOW);
        (self.window, self.recovery) = (self.threshold, self.sent);
    }

    /// When [`Self::tick`] is next needed, if nothing else happens.
    pub fn expiry(&self) -> Option<Instant> {
        self.expiry
    }

    /// Tells the time, and says whether the wait for an acknowledgement ran out. Sending and
    /// receiving read no clock, so whatever happened since the last tick is dated now.
    pub fn tick(&mut self, now: Instant, random: &mut Random) -> bool {
        let seen = self.seen.replace((now, self.acked, self.sent));
        let (then, acked, sent) = seen.unwrap_or((now, self.acked, self.acked));
        let gap = now.saturating_duration_since(then);
        match self.timed {
            Some((sequence, start)) if self.is_acked(sequence) => {
                if gap < ABSENCE {
                    self.round_trip.sample(now.saturating_duration_since(start));
                }
                self.timed = None;
            }
            None if self.is_acked(sent) => self.round_trip.at_most(gap),
            _ => {}
        }
        let newest = self.sent.wrapping_sub(1);
        if self.timed.is_none()
            && self.sent != sent
            && !self.is_acked(newest)
            && self.packet(newest).fate == Fate::Unknown
        {
            self.timed = Some((newest, now));
        }
        if self.acked != acked {
            (self.expiry, self.failures) = (None, 0);
        }
        let has_expired = self.expiry.is_some_and(|expiry| now >= expiry);
        if has_expired {
            self.expire();
        }
        if self.acked != self.sent && (has_expired || self.expiry.is_none()) {
            self.expiry = now.checked_add(random.jitter(self.round_trip.timeout(self.failures)));
        }
        has_expired
    }

    /// Takes all that is in flight for lost, and starts again with one packet.
    fn expire(&mut self) {
        if self.failures == 0 {
            self.slow_down();
        }
        (self.window, self.failures) = (1, self.failures.saturating_add(1));
        for n in 0..self.sent.wrapping_sub(self.acked) {
            let packet = self.packet(self.acked.wrapping_add(n));
            // The first is never held, or it would be acknowledged: that word is not believed.
            if packet.fate != Fate::Lost && (n == 0 || packet.fate != Fate::Held) {
                packet.fate = Fate::Lost;
                self.lost += 1;
            }
        }
        self.update_quick_end();
    }
}
