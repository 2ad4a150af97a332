//! A round of messages with `--async`: the same traffic, as a task on tokio.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use bellpull::{AsyncWorker, Context, Endpoint, Pending, Transport};
use hdrhistogram::Histogram;

use super::memory::Cargo;
use super::report::histogram;
use super::session::{DATA, GLANCE, Round, Session, of_kind, wrong_tag};
use super::traffic::{Buffers, accept};
use crate::outcome::{Failure, Result};

/// Plays this side's part in a round, and gives the times of its round trips. `show` is told now
/// and then how many of the messages are through.
pub fn play<B: Cargo>(
    session: &mut Session,
    buffers: &mut Buffers<B>,
    round: Round,
    leads: bool,
    mut show: impl FnMut(u64),
) -> Result<Histogram<u64>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Failure::run)?;
    let entered = runtime.enter();
    // It fills the session's place meanwhile.
    let idle = Context::builder().transports([Transport::Tcp]).helper_thread(false);
    let worker = std::mem::replace(&mut session.worker, idle.open()?.worker()?);
    let (worker, peer) = (Arc::new(worker.into_tokio()?), session.peer);
    let count = Arc::new(AtomicU64::new(0));

    let (ours, our_count, mut lent) = (worker.clone(), count.clone(), std::mem::take(buffers));
    let mut task = runtime.spawn(async move {
        let traffic = Traffic::new(&ours, peer, &mut lent, round, leads)?;
        let trips = traffic.run(leads, &our_count).await?;
        Ok::<_, Failure>((trips, lent))
    });
    let outcome = runtime.block_on(async {
        let (mut seen, mut since) = (0, None);
        loop {
            if let Ok(joined) = tokio::time::timeout(GLANCE, &mut task).await {
                return joined.map_err(Failure::run)?;
            }
            let now = count.load(Relaxed);
            show(now);
            since.take_if(|_| std::mem::replace(&mut seen, now) != now);
            session.check_other_side(worker.state(peer), &mut since)?;
        }
    });
    // That drops the task, if it has not ended.
    drop(entered);
    drop(runtime);
    if let Some(worker) = Arc::into_inner(worker) {
        session.worker = worker.into_blocking();
    }
    let trips;
    (trips, *buffers) = outcome?;
    Ok(trips)
}

struct Traffic<'a, B> {
    worker: &'a AsyncWorker,
    peer: Endpoint,
    buffers: &'a mut Buffers<B>,
    round: Round,
    /// Messages this short are sent from a slice.
    is_short: bool,
    sent: u64,
    received: u64,
    /// The messages that no receive has been posted for.
    unposted: u64,
    sends: VecDeque<Pending<'a, B>>,
    receives: VecDeque<Pending<'a, B>>,
}

impl<'a, B: Cargo> Traffic<'a, B> {
    fn new(
        worker: &'a AsyncWorker,
        peer: Endpoint,
        buffers: &'a mut Buffers<B>,
        round: Round,
        leads: bool,
    ) -> Result<Self> {
        Ok(Self {
            is_short: B::IS_HOST && round.size as usize <= worker.max_try_send(peer)?,
            unposted: if round.is_stream && leads { 0 } else { round.count },
            worker,
            peer,
            buffers,
            round,
            sent: 0,
            received: 0,
            sends: VecDeque::with_capacity(round.window as usize),
            receives: VecDeque::with_capacity(round.window as usize),
        })
    }

    async fn run(mut self, leads: bool, count: &AtomicU64) -> Result<Histogram<u64>> {
        let (mut trips, is_stream) = (histogram()?, self.round.is_stream);
        let (mut last, mut trip) = (Instant::now(), None);
        self.post();
        for n in 0..self.round.count {
            if !leads {
                self.receive().await?;
            }
            if leads || !is_stream {
                self.send().await?;
            }
            // In a ping-pong, all this is done while the message is on its way.
            self.post();
            count.store(n, Relaxed);
            trip.into_iter().for_each(|nanos| trips.saturating_record(nanos));
            if leads && !is_stream {
                self.receive().await?;
                let now = Instant::now();
                (trip, last) = (Some((now - last).as_nanos() as u64), now);
            }
        }
        trip.into_iter().for_each(|nanos| trips.saturating_record(nanos));
        for send in self.sends {
            self.buffers.outgoing.push(send.await?.into_buffer());
        }
        Ok(trips)
    }

    /// Gives every free buffer to a receive, as long as tagged messages remain.
    #[inline(always)]
    fn post(&mut self) {
        while self.unposted > 0
            && !self.round.test.is_active()
            && let Some(buffer) = self.buffers.incoming.pop()
        {
            self.unposted -= 1;
            self.receives.push_back(buffer.recv_async(self.worker, of_kind(DATA)));
        }
    }

    #[inline(always)]
    async fn send(&mut self) -> Result<()> {
        if self.buffers.outgoing.is_empty()
            && let Some(oldest) = self.sends.pop_front()
        {
            self.buffers.outgoing.push(oldest.await?.into_buffer());
        }
        let Self { worker, peer, buffers, round, .. } = self;
        let buffer =
            buffers.outgoing.last_mut().ok_or_else(|| Failure::run("no buffer to send"))?;
        if round.verify {
            buffer.fill(self.sent)?;
        }
        self.sent += 1;
        match (buffer.slice().filter(|_| self.is_short), round.test.is_active()) {
            (Some(data), true) => worker.send_active(*peer, 0, &[], data).await?,
            (Some(data), false) => worker.send(*peer, DATA, data).await?,
            (None, is_active) => {
                let tag = (!is_active).then_some(DATA);
                self.sends
                    .extend(buffers.outgoing.pop().map(|it| it.send_async(worker, *peer, tag)))
            }
        }
        Ok(())
    }

    #[inline(always)]
    async fn receive(&mut self) -> Result<()> {
        let window = self.round.window as usize;
        while self.round.test.is_active() && self.unposted > 0 && self.receives.len() < window {
            let active = self.worker.next_active().await;
            self.unposted -= 1;
            if let Some(data) = active.data().filter(|_| B::IS_HOST) {
                return accept(&self.round, &mut self.received, data.len(), || Ok(data.into()));
            }
            let (message, buffer) = (self.worker.keep(active), self.buffers.incoming.pop());
            self.receives.extend(buffer.map(|it| it.recv_message_async(self.worker, message)));
        }
        let receive = self.receives.pop_front();
        let completion = receive.ok_or_else(|| Failure::run("no receive is posted"))?.await?;
        if completion.tag() != DATA {
            return Err(wrong_tag(completion.tag()));
        }
        accept(&self.round, &mut self.received, completion.len(), || B::bytes(&completion))?;
        self.buffers.incoming.push(completion.into_buffer());
        Ok(())
    }
}
