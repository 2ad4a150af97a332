//! The connection between the two sides, and the orders that go over it. One side leads: it sends
//! each round's terms, and the other does its half.

use std::time::{Duration, Instant};

use bellpull::{Buffer, Completion, Endpoint, Match, Payload, Request, Worker};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::args::{MAX_ITERS, MAX_SIZE, MAX_WINDOW, Memory, Test};
use super::report::Report;
use crate::outcome::{Failure, Result};

/// The tags. Only `DATA` is measured. Receives match on the `KIND` bits alone and then check the
/// rest, so that a damaged tag is reported at once, not waited for.
pub const DATA: u64 = 0;
const ORDER: u64 = 1;
const COMPLAINT: u64 = 2;
const KIND: u64 = 3;
/// The longest order.
const MAX_ORDER: usize = 1 << 20;
/// How often a wait looks whether the other side still lives.
pub const GLANCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Round {
    pub test: Test,
    pub size: u64,
    pub count: u64,
    pub window: u64,
    /// Whether it has no round trips.
    pub is_stream: bool,
    pub memory: Memory,
    pub verify: bool,
    pub is_async: bool,
}

impl Round {
    pub fn check(&self) -> Result<()> {
        let is_sound = self.size <= MAX_SIZE
            && self.count <= MAX_ITERS
            && (1..=MAX_WINDOW).contains(&self.window)
            && !(self.is_async && self.test.is_one_sided())
            && self.test.objection(self.size).is_none();
        let text = "the other side asked for a round that is over the limits";
        if is_sound { Ok(()) } else { Err(Failure::run(text)) }
    }
}

/// How a loop that polls gives its processor up, as processes may well outnumber processors. With
/// nothing to do it spins, then yields between polls, and then naps between them.
pub struct Rest {
    last_busy: Instant,
}

impl Rest {
    const SPIN: Duration = Duration::from_micros(50);
    const YIELD: Duration = Duration::from_millis(2);
    const NAP: Duration = Duration::from_micros(500);

    pub fn new(now: Instant) -> Self {
        Self { last_busy: now }
    }

    pub fn unless(&mut self, was_busy: bool, now: Instant) {
        if was_busy {
            self.last_busy = now;
        } else if now - self.last_busy > Self::YIELD {
            std::thread::sleep(Self::NAP);
        } else if now - self.last_busy > Self::SPIN {
            std::thread::yield_now();
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Run(Round),
    /// Asks how many packets the other side has sent.
    Count,
    Finish(Box<Report>),
}

pub const fn of_kind(tag: u64) -> Match {
    Match::tag(tag).mask(KIND)
}

pub fn wrong_tag(tag: u64) -> Failure {
    Failure::run(format_args!("verification failed: a message has the tag {tag:#x}"))
}

/// Says what has become of the other side, if that is known without the fabric.
pub type Watch = Box<dyn FnMut() -> Option<Failure>>;

pub struct Session {
    pub worker: Worker,
    pub peer: Endpoint,
    timeout: Duration,
    /// How long a wait may take, at the size in hand.
    patience: Duration,
    watch: Watch,
    orders: Option<Buffer>,
}

impl Session {
    pub fn new(mut worker: Worker, peer: Endpoint, timeout: Duration, watch: Watch) -> Self {
        // The measured receives name no source. It fails only for an endpoint that is not the worker's.
        let _ = worker.watch(peer, true);
        Self { worker, peer, timeout, patience: timeout, watch, orders: None }
    }

    /// Allows for moving, or preparing, this many bytes at 10 MB/s.
    pub fn expect_bytes(&mut self, bytes: u64) {
        self.patience = self.timeout + Duration::from_micros(bytes / 10);
    }

    /// Repeats `attempt`, which waits for a glance, until it gives something.
    #[inline]
    pub fn persist<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Worker) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut since = None;
        loop {
            if let Some(value) = attempt(&mut self.worker)? {
                return Ok(value);
            }
            self.check_other_side(self.worker.state(self.peer), &mut since)?;
        }
    }

    /// Fails if it is no use waiting on, with the connection in that `state` and nothing new `since`.
    pub fn check_other_side(
        &mut self,
        state: bellpull::Result<bellpull::State>,
        since: &mut Option<Instant>,
    ) -> Result<()> {
        if let Some(failure) = (self.watch)() {
            return Err(failure);
        }
        if state? == bellpull::State::Closed {
            return Err(Failure::run("the other side closed the connection"));
        }
        if since.get_or_insert_with(Instant::now).elapsed() >= self.patience {
            let seconds = self.patience.as_secs_f32();
            return Err(Failure::run(format_args!(
                "timed out: nothing came from the other side for {seconds:.1} s"
            )));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn wait<B: Payload>(&mut self, mut request: Request<B>) -> Result<Completion<B>> {
        self.wait_in_place(&mut request)
    }

    #[inline(always)]
    pub fn wait_in_place<B: Payload>(&mut self, request: &mut Request<B>) -> Result<Completion<B>> {
        match self.worker.wait(request, GLANCE) {
            Ok(completion) if completion.tag() & !KIND == 0 => Ok(completion),
            first => self.go_on_waiting(request, first),
        }
    }

    #[cold]
    fn go_on_waiting<B: Payload>(
        &mut self,
        request: &mut Request<B>,
        first: Result<Completion<B>, bellpull::Failure<B>>,
    ) -> Result<Completion<B>> {
        let mut first = Some(first);
        self.persist(|worker| match first.take().unwrap_or_else(|| worker.wait(request, GLANCE)) {
            Ok(completion) if completion.tag() & !KIND != 0 => Err(wrong_tag(completion.tag())),
            Ok(completion) => Ok(Some(completion)),
            Err(failure) if request.is_spent() => Err(failure.into()),
            Err(_) => Ok(None),
        })
    }

    /// Sends a value, with a checksum: a card that damages data must not change the terms.
    pub fn tell(&mut self, value: &impl Serialize) -> Result<()> {
        let mut bytes = serde_json::to_vec(value).map_err(Failure::run)?;
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        Ok(self.worker.send(self.peer, ORDER, &bytes)?)
    }

    pub fn hear<T: DeserializeOwned>(&mut self) -> Result<T> {
        let buffer = self.orders.take().unwrap_or_else(|| Buffer::new(MAX_ORDER));
        let request = self.worker.recv(of_kind(ORDER).source(self.peer), buffer);
        let completion = self.wait(request)?;
        let bytes = completion.bytes().to_vec();
        self.orders = Some(completion.into_buffer());
        match bytes.split_last_chunk() {
            Some((json, &sum)) if crc32fast::hash(json) == u32::from_le_bytes(sum) => {
                serde_json::from_slice(json).map_err(|error| {
                    Failure::run(format_args!(
                        "the other side is not this version of perf: {error}"
                    ))
                })
            }
            _ => Err(Failure::run(
                "verification failed: a message between the two sides of perf came damaged",
            )),
        }
    }

    /// Closes. After a failure, the side that met it first tells the other.
    pub fn end<T>(mut self, outcome: Result<T>) -> Result<T> {
        let failure = match outcome {
            Ok(value) => return Ok(self.worker.close(self.peer).map(|()| value)?),
            Err(failure) => failure,
        };
        self.worker.progress();
        if let Some(message) = self.worker.probe(COMPLAINT) {
            let mut request = self.worker.recv_message(message, Buffer::new(4096));
            if let Ok(complaint) = self.worker.wait(&mut request, GLANCE) {
                return Err(Failure::run(format_args!(
                    "the other side: {}",
                    String::from_utf8_lossy(complaint.bytes())
                )));
            }
        }
        let _ = self.worker.send(
            self.peer,
            COMPLAINT,
            &failure.text.as_bytes()[..failure.text.len().min(4096)],
        );
        Err((self.watch)().unwrap_or(Failure::run(failure.text)))
    }
}
