//! The measured messages of one round, as either side sends and receives them.

use std::borrow::Cow;
use std::collections::VecDeque;

use bellpull::{Message, Request};

use super::memory::Cargo;
use super::pattern;
use super::rounds::Moves;
use super::session::{DATA, GLANCE, Round, Session, of_kind};
use crate::outcome::{Failure, Result};

/// Buffers of one size. They are kept from round to round, so that only the warm-up registers.
pub struct Buffers<B> {
    size: usize,
    pub outgoing: Vec<B>,
    pub incoming: Vec<B>,
}

impl<B> Default for Buffers<B> {
    fn default() -> Self {
        Self { size: 0, outgoing: Vec::new(), incoming: Vec::new() }
    }
}

impl<B: Cargo> Buffers<B> {
    pub fn provide_for_messages(
        &mut self,
        session: &Session,
        round: &Round,
        leads: bool,
    ) -> Result<()> {
        let (outgoing, incoming) = match (round.is_stream, leads) {
            (false, _) => (1, 1),
            (true, true) => (round.window as usize, 0),
            (true, false) => (0, round.window as usize),
        };
        self.provide(session, round, outgoing, incoming)
    }

    /// Makes sure of enough buffers for each direction.
    pub fn provide(
        &mut self,
        session: &Session,
        round: &Round,
        outgoing: usize,
        incoming: usize,
    ) -> Result<()> {
        let size = round.size as usize;
        if self.size != size {
            *self = Self { size, ..Self::default() };
        }
        let missing = outgoing.saturating_sub(self.outgoing.len())
            + incoming.saturating_sub(self.incoming.len());
        check_memory(if B::IS_HOST { missing as u64 * round.size } else { round.size })?;
        for (buffers, count) in [(&mut self.outgoing, outgoing), (&mut self.incoming, incoming)] {
            while buffers.len() < count {
                buffers.push(B::make(round.memory, session.worker.context(), size)?);
            }
        }
        Ok(())
    }
}

/// Refuses what would end with the kernel killing something.
pub fn check_memory(bytes: u64) -> Result<()> {
    let info = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"));
    match line.and_then(|line| line.trim_end_matches("kB").trim().parse::<u64>().ok()) {
        Some(kib) if bytes > kib << 10 => Err(Failure::usage(format_args!(
            "this run needs {} MiB of memory, and this host has {} MiB available",
            bytes >> 20,
            kib >> 10
        ))),
        _ => Ok(()),
    }
}

pub struct Traffic<'a, B> {
    session: &'a mut Session,
    buffers: &'a mut Buffers<B>,
    round: Round,
    /// Messages this short are sent from a slice.
    is_short: bool,
    sent: u64,
    received: u64,
    /// Receives of tagged messages that are still to be posted.
    unposted: u64,
    sends: VecDeque<Request<B>>,
    receives: VecDeque<Request<B>>,
    /// Large active messages that wait for a buffer.
    kept: VecDeque<Message>,
    /// Small active messages that a handler has dealt with, and `receive` has not counted.
    handled: u64,
}

impl<'a, B: Cargo> Traffic<'a, B> {
    /// Gets ready for a round, with the first receives posted.
    pub fn new(
        session: &'a mut Session,
        buffers: &'a mut Buffers<B>,
        round: Round,
        leads: bool,
    ) -> Result<Self> {
        let window = round.window as usize;
        buffers.provide_for_messages(session, &round, leads)?;
        let has_none = round.test.is_active() || round.is_stream && leads;
        let mut traffic = Self {
            is_short: round.size as usize <= session.worker.max_try_send(session.peer)?,
            unposted: if has_none { 0 } else { round.count },
            session,
            buffers,
            round,
            sent: 0,
            received: 0,
            sends: VecDeque::with_capacity(window),
            receives: VecDeque::with_capacity(window),
            kept: VecDeque::new(),
            handled: 0,
        };
        traffic.post();
        Ok(traffic)
    }

    fn oldest_send(&mut self) -> Result<Option<B>> {
        self.sends
            .pop_front()
            .map(|request| Ok(self.session.wait(request)?.into_buffer()))
            .transpose()
    }

    /// Gives every free buffer to a receive, as long as messages remain.
    fn post(&mut self) {
        let worker = &mut self.session.worker;
        while (self.unposted > 0 || !self.kept.is_empty())
            && let Some(buffer) = self.buffers.incoming.pop()
        {
            self.receives.push_back(match self.kept.pop_front() {
                Some(message) => buffer.recv_message(worker, message),
                None => {
                    self.unposted -= 1;
                    buffer.recv(worker, of_kind(DATA))
                }
            });
        }
    }

    /// Dispatches active messages, waiting for one if there is nothing else to go on with.
    fn handle(&mut self) -> Result<()> {
        if self.handled > 0 {
            return Ok(());
        }
        if self.receives.is_empty() {
            self.session.persist(|worker| Ok(worker.wait_active(GLANCE).then_some(())))?;
        }
        let mut outcome = Ok(());
        self.session.worker.dispatch(|worker, active| match active.data().filter(|_| B::IS_HOST) {
            Some(data) => {
                self.handled += 1;
                if outcome.is_ok() {
                    outcome =
                        accept(&self.round, &mut self.received, data.len(), || Ok(data.into()));
                }
            }
            None => self.kept.push_back(worker.keep(active)),
        });
        self.post();
        outcome
    }
}

impl<B: Cargo> Traffic<'_, B> {
    #[inline(always)]
    fn send_one(&mut self) -> Result<()> {
        let Session { worker, peer, .. } = self.session;
        if let Some(buffer) =
            self.buffers.outgoing.last_mut().filter(|_| B::IS_HOST && self.is_short)
        {
            if self.round.verify {
                buffer.fill(self.sent)?;
            }
            self.sent += 1;
            let buffer = buffer.slice().unwrap_or_default();
            return Ok(match self.round.test.is_active() {
                true => worker.send_active(*peer, 0, &[], buffer),
                false => worker.send(*peer, DATA, buffer),
            }?);
        }
        let mut buffer = match self.buffers.outgoing.pop() {
            Some(buffer) => buffer,
            None => self.oldest_send()?.ok_or_else(|| Failure::run("no buffer to send from"))?,
        };
        if self.round.verify {
            buffer.fill(self.sent)?;
        }
        self.sent += 1;
        let Session { worker, peer, .. } = self.session;
        self.sends.push_back(match self.round.test.is_active() {
            true => buffer.send_active(worker, *peer),
            false => buffer.send(worker, *peer, DATA),
        });
        Ok(())
    }
}

impl<B: Cargo> Moves for Traffic<'_, B> {
    fn session(&mut self) -> &mut Session {
        self.session
    }

    #[inline(always)]
    fn send(&mut self) -> Result<()> {
        self.send_one()?;
        // In a ping-pong, the next receive is posted while the message is on its way.
        if !self.round.is_stream {
            self.post();
        }
        Ok(())
    }

    #[inline]
    fn receive(&mut self) -> Result<()> {
        if self.round.test.is_active() {
            self.handle()?;
            if self.handled > 0 {
                self.handled -= 1;
                return Ok(());
            }
        }
        let request =
            self.receives.pop_front().ok_or_else(|| Failure::run("no receive is posted"))?;
        let completion = self.session.wait(request)?;
        accept(&self.round, &mut self.received, completion.len(), || B::bytes(&completion))?;
        self.buffers.incoming.push(completion.into_buffer());
        if self.round.is_stream {
            self.post();
        }
        Ok(())
    }

    fn receive_all(&mut self, count: u64) -> Result<()> {
        // Each receive of the window is posted again in its place, for as many whole laps as remain.
        let (session, receives) = (&mut *self.session, self.receives.make_contiguous());
        let laps = self.unposted.checked_div(receives.len() as u64).unwrap_or(0);
        let taken = laps * receives.len() as u64;
        for _ in 0..laps {
            for request in receives.iter_mut() {
                let completion = session.wait_in_place(request)?;
                accept(&self.round, &mut self.received, completion.len(), || {
                    B::bytes(&completion)
                })?;
                *request = completion.into_buffer().recv(&mut session.worker, of_kind(DATA));
            }
        }
        self.unposted -= taken;
        (taken..count).try_for_each(|_| self.receive())
    }

    fn drain(&mut self) -> Result<()> {
        while let Some(buffer) = self.oldest_send()? {
            self.buffers.outgoing.push(buffer);
        }
        Ok(())
    }
}

/// Counts a message in, and checks it.
#[inline(always)]
pub fn accept<'a>(
    round: &Round,
    received: &mut u64,
    len: usize,
    bytes: impl FnOnce() -> Result<Cow<'a, [u8]>>,
) -> Result<()> {
    *received += 1;
    if len as u64 != round.size {
        return Err(Failure::run(format_args!(
            "verification failed: a message has {len} bytes, not {}",
            round.size
        )));
    }
    if round.verify { pattern::check(&bytes()?, *received - 1) } else { Ok(()) }
}
