//! Flow control. A message costs what the receiver may have to keep for it, and a sender may be
//! ahead of the receiving application by one window. Both ends count in totals that never wrap
//! in practice (2^64 bytes), so a credit frame is a plain new limit.

use super::frame::MAX_FRAME;

/// What a kept message takes besides its bytes.
const BOOKKEEPING: u64 = 128;
/// An offer also holds a key on the sender's card, so it is dearer.
const OFFER: u64 = 4096;
/// The most that one message costs on a card.
const DEAREST: u64 = BOOKKEEPING + MAX_FRAME as u64;
/// The smallest window.
pub const MIN_WINDOW: u64 = 32 << 10;

/// The cost of a message that travels in its frame, with `len` bytes of header and data.
#[inline(always)]
pub fn eager_cost(len: usize) -> u64 {
    BOOKKEEPING + len as u64
}

/// The cost of an offer with `header` bytes of header.
pub fn offer_cost(header: usize) -> u64 {
    OFFER + header as u64
}

/// The bytes of header and data in that many messages in frames, which came to `cost`.
pub fn eager_bytes(cost: u64, messages: u64) -> u64 {
    cost - BOOKKEEPING * messages
}

/// The bytes of header in an offer of this cost.
pub fn offer_header(cost: u64) -> u64 {
    cost - OFFER
}

/// The sender's side.
#[derive(Debug, Default)]
pub struct Allowance {
    spent: u64,
    limit: u64,
    /// The limit while new messages may go straight out, and else 0: one test for the hot path.
    gate: u64,
    messages: u64,
}

impl Allowance {
    /// The cost of all that was sent.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// Whether a message that has waited its turn can be paid for.
    pub fn covers(&self, cost: u64) -> bool {
        self.spent + cost <= self.limit
    }

    /// Whether a new message can be paid for, and may skip the queue.
    #[inline(always)]
    pub fn admits(&self, cost: u64) -> bool {
        self.spent + cost <= self.gate
    }

    /// Pays for a message in a frame.
    #[inline(always)]
    pub fn spend(&mut self, cost: u64) {
        self.spent += cost;
        self.messages += 1;
    }

    pub fn spend_on_offer(&mut self, cost: u64) {
        self.spent += cost;
    }

    /// How many messages have been sent in frames.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Takes a new limit from the receiver. It counts for new messages once the gate is set again.
    pub fn raise(&mut self, limit: u64) {
        self.limit = self.limit.max(limit);
    }

    pub fn set_gate(&mut self, open: bool) {
        self.gate = if open { self.limit } else { 0 };
    }
}

/// The receiver's side.
#[derive(Debug, Default)]
pub struct Window {
    size: u64,
    arrived: u64,
    /// The limit that the sender could have: one window past all that the application took.
    earned: u64,
    /// The limit that the sender has been told.
    granted: u64,
    /// The most that one message costs on this connection.
    dearest: u64,
    messages: u64,
}

impl Window {
    pub fn new(size: u64) -> Self {
        Self { size, arrived: 0, earned: size, granted: size, dearest: DEAREST, messages: 0 }
    }

    /// Allows for frames of up to `len` bytes, where they are longer than on a card.
    pub fn expect_frames(&mut self, len: usize) {
        self.dearest = DEAREST.max(eager_cost(len));
    }

    /// The cost of all that arrived.
    pub fn arrived(&self) -> u64 {
        self.arrived
    }

    /// Whether some message has arrived and not yet been counted out.
    pub fn keeps_any(&self) -> bool {
        self.arrived + self.size != self.earned
    }

    /// How many messages have arrived in frames.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Counts a message in a frame in. False if the sender had no credit for it.
    #[inline]
    #[must_use]
    pub fn arrive(&mut self, cost: u64) -> bool {
        self.arrive_all(1, cost)
    }

    /// The same for any number of them. An offer is none.
    #[inline]
    #[must_use]
    pub fn arrive_all(&mut self, messages: u32, cost: u64) -> bool {
        self.messages += u64::from(messages);
        self.arrived += cost;
        self.arrived <= self.granted
    }

    /// Counts a message out: we keep nothing for it any more.
    #[inline]
    pub fn release(&mut self, cost: u64) {
        self.earned += cost;
    }

    /// Whether the sender should be told: after a quarter of a window, or at once if it may be
    /// stuck. Messages that the application does not want yet may fill the rest of the window.
    #[inline]
    pub fn is_due(&self) -> bool {
        let owed = self.earned - self.granted;
        owed >= self.size / 4 || (self.granted < self.arrived + self.dearest && owed > 0)
    }

    /// The limit to tell the sender.
    pub fn limit(&self) -> u64 {
        self.earned
    }

    /// Notes that [`limit`](Self::limit) has gone out.
    pub fn told(&mut self) {
        self.granted = self.earned;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    #[derive(Default)]
    struct Pair {
        sender: Allowance,
        receiver: Window,
        messages: VecDeque<u64>,
        credits: VecDeque<u64>,
        kept: Vec<u64>,
    }

    impl Pair {
        fn step(&mut self, action: u8, pick: usize) {
            match action {
                0 | 1 => {
                    let cost = eager_cost(pick % MAX_FRAME);
                    if self.sender.covers(cost) {
                        self.sender.spend(cost);
                        self.messages.push_back(cost);
                    }
                }
                2 => {
                    if let Some(cost) = self.messages.pop_front() {
                        assert!(self.receiver.arrive(cost));
                        self.kept.push(cost);
                    }
                }
                3 if !self.kept.is_empty() => {
                    self.receiver.release(self.kept.swap_remove(pick % self.kept.len()));
                }
                _ => self.sender.raise(self.credits.pop_front().unwrap_or(0)),
            }
            if self.receiver.is_due() {
                self.credits.push_back(self.receiver.limit());
                self.receiver.told();
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn memory_is_bounded_and_free_room_is_never_withheld(
            size in MIN_WINDOW..4 * MIN_WINDOW,
            steps in prop::collection::vec((0..5u8, any::<usize>()), 0..400),
        ) {
            let mut pair = Pair { receiver: Window::new(size), ..Pair::default() };
            pair.sender.raise(size);
            for (action, pick) in steps {
                pair.step(action, pick);
                prop_assert!(pair.kept.iter().sum::<u64>() <= size);
            }
            while !(pair.messages.is_empty() && pair.credits.is_empty()) {
                pair.step(2, 0);
                pair.step(4, 0);
            }
            let room = size - pair.kept.iter().sum::<u64>();
            prop_assert!(pair.sender.covers(room.min(DEAREST)));
        }
    }

    /// Q1.
    #[test]
    fn the_totals_cross_32_bits_with_the_window_exact() {
        let mut pair = Pair { receiver: Window::new(MIN_WINDOW), ..Pair::default() };
        pair.sender.raise(MIN_WINDOW);
        for sent in 1..600_000 {
            [0, 2, 3, 4].into_iter().for_each(|action| pair.step(action, 8191));
            assert_eq!(pair.receiver.arrived(), sent * eager_cost(8191));
            assert!(pair.sender.covers(MIN_WINDOW) && !pair.sender.covers(MIN_WINDOW + 1));
        }
        assert!(pair.sender.spent() > 1 << 32);
    }

    #[test]
    fn a_sender_that_ignores_its_limit_is_caught() {
        let mut window = Window::new(MIN_WINDOW);
        assert!(window.arrive(MIN_WINDOW));
        window.release(1000);
        assert!(!window.arrive(1), "room that was not yet granted");
    }

    #[test]
    fn a_shut_gate_stops_new_messages_only() {
        let mut allowance = Allowance::default();
        allowance.raise(1000);
        assert!(allowance.covers(1000) && !allowance.admits(1));
        allowance.set_gate(true);
        assert!(allowance.admits(1000) && !allowance.admits(1001));
    }
}
