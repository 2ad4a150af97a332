//! The served cards under one lock, and the loop that turns them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Device, lock};

/// How many turns a client's own thread gives the cards, which is enough for a short message and
/// its acknowledgement. The client's next access waits meanwhile.
const TURNS_IN_LINE: usize = 4;

struct Cards {
    devices: Vec<Device>,
    /// When the loop will next turn them unasked.
    alarm: Instant,
}

impl Cards {
    fn turn(&mut self) -> bool {
        self.devices.iter_mut().fold(false, |worked, device| device.turn() | worked)
    }

    fn idle_for(&self) -> Duration {
        self.devices.iter().map(Device::idle_for).min().unwrap_or(Duration::from_secs(1))
    }
}

pub(super) struct Bench {
    cards: Mutex<Cards>,
    work: Condvar,
    /// Clients that want the lock, which is not fair by itself.
    waiting: AtomicUsize,
}

impl Bench {
    pub fn new(devices: Vec<Device>) -> Self {
        let cards = Mutex::new(Cards { devices, alarm: Instant::now() });
        Self { cards, work: Condvar::new(), waiting: AtomicUsize::new(0) }
    }

    /// Does something to one card, and sets going whatever work that gives it.
    pub fn with<T>(&self, card: usize, access: impl FnOnce(&mut Device) -> T) -> T {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let mut cards = lock(&self.cards);
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        let result = access(&mut cards.devices[card]);
        let busy = (0..TURNS_IN_LINE).all(|_| cards.turn());
        if busy || Instant::now() + cards.idle_for() < cards.alarm {
            self.work.notify_one();
        }
        result
    }

    /// Turns the cards while they have work, and sleeps otherwise.
    pub fn run(&self) {
        loop {
            while self.waiting.load(Ordering::Relaxed) > 0 {
                std::thread::yield_now();
            }
            let mut cards = lock(&self.cards);
            if !cards.turn() {
                let pause = cards.idle_for();
                cards.alarm = Instant::now() + pause;
                drop(self.work.wait_timeout(cards, pause).unwrap_or_else(PoisonError::into_inner));
            }
        }
    }
}
