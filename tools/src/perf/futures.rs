//! A round of messages with `--async`: the same traffic, as a task on tokio.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use bellpull::{ActiveMessage, AsyncWorker, Completion, Context, Endpoint, Pending, Transport};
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

    /// It has all the awaits itself, since an `async fn` is seldom inlined.
    async fn run(mut self, leads: bool, count: &AtomicU64) -> Result<Histogram<u64>> {
        let (worker, peer, Round { is_stream, test, .. }) = (self.worker, self.peer, self.round);
        let (mut trips, mut last, mut trip) = (histogram()?, Instant::now(), None);
        self.post();
        for n in 0..self.round.count + u64::from(!leads) {
            // The follower's message answers the one that it received in the last turn.
            if leads || (n > 0 && !is_stream) {
                if self.buffers.outgoing.is_empty()
                    && let Some(oldest) = self.sends.pop_front()
                {
                    self.buffers.outgoing.push(oldest.await?.into_buffer());
                }
                match self.prepare()? {
                    Some(data) if test.is_active() => {
                        worker.send_active(peer, 0, &[], data).await?
                    }
                    Some(data) => worker.send(peer, DATA, data).await?,
                    None => self.send_buffer(),
                }
            }
            // In a ping-pong, all this is done while the message is on its way.
            self.post();
            count.store(n, Relaxed);
            trip.take().into_iter().for_each(|it| record(&mut trips, it));
            if (leads && is_stream) || n == self.round.count {
                continue;
            }
            let mut is_whole = false;
            while !is_whole && self.wants_active() {
                is_whole = self.take(worker.next_active().await)?;
            }
            if !is_whole {
                let oldest = self.receives.front_mut();
                let completion =
                    oldest.ok_or_else(|| Failure::run("no receive is posted"))?.await?;
                self.accept(completion)?;
            }
            if leads {
                let now = Instant::now();
                (trip, last) = (Some((last, now)), now);
            }
        }
        trip.into_iter().for_each(|it| record(&mut trips, it));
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

    /// Makes the next message, and gives its bytes if it is sent from a slice.
    #[inline(always)]
    fn prepare(&mut self) -> Result<Option<&[u8]>> {
        let buffer = self.buffers.outgoing.last_mut();
        let buffer = buffer.ok_or_else(|| Failure::run("no buffer to send"))?;
        if self.round.verify {
            buffer.fill(self.sent)?;
        }
        self.sent += 1;
        Ok(buffer.slice().filter(|_| self.is_short))
    }

    fn send_buffer(&mut self) {
        let (buffer, tag) =
            (self.buffers.outgoing.pop(), (!self.round.test.is_active()).then_some(DATA));
        self.sends.extend(buffer.map(|it| it.send_async(self.worker, self.peer, tag)));
    }

    #[inline(always)]
    fn wants_active(&self) -> bool {
        let has_room = self.receives.len() < self.round.window as usize;
        self.round.test.is_active() && self.unposted > 0 && has_room
    }

    /// True if the message came whole. Otherwise a receive now fetches it.
    #[inline(always)]
    fn take(&mut self, active: ActiveMessage) -> Result<bool> {
        self.unposted -= 1;
        if let Some(data) = active.data().filter(|_| B::IS_HOST) {
            accept(&self.round, &mut self.received, data.len(), || Ok(data.into()))?;
            return Ok(true);
        }
        let (message, buffer) = (self.worker.keep(active), self.buffers.incoming.pop());
        self.receives.extend(buffer.map(|it| it.recv_message_async(self.worker, message)));
        Ok(false)
    }

    /// The oldest receive has ended.
    #[inline(always)]
    fn accept(&mut self, completion: Completion<B>) -> Result<()> {
        self.receives.pop_front();
        if completion.tag() != DATA {
            return Err(wrong_tag(completion.tag()));
        }
        accept(&self.round, &mut self.received, completion.len(), || B::bytes(&completion))?;
        self.buffers.incoming.push(completion.into_buffer());
        Ok(())
    }
}

fn record(trips: &mut Histogram<u64>, (from, to): (Instant, Instant)) {
    trips.saturating_record((to - from).as_nanos() as u64);
}
