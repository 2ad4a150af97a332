//! A worker's completion queues and shared receives.

use bellpull_provider::{
    Access, Completion, Cq, Device, Operation, QpAddress, RcQpBuilder, Region, Sge, Srq,
};

use super::{BOUNCED, Link, STRIDE, work_of};
use crate::Result;
use crate::logic::frame::MAX_FRAME;
use crate::transport::Sink;

/// The most entries taken from one CQ in one poll, so that a flood cannot hold the caller.
const BURST: usize = 64;

pub struct Inbox {
    /// Each is four times the size of the one before, so there are few even with many peers.
    cqs: Vec<Cq>,
    receives: Receives,
}

struct Receives {
    // Before the memory that it points into.
    srq: Srq,
    frames: Region,
    /// The start of `frames`, which is three loads away there.
    base: *mut u8,
    frame_room: usize,
}

impl Receives {
    #[inline(always)]
    fn post(&mut self, offset: u64) -> Result<()> {
        let sge =
            Sge::new(self.base.wrapping_add(offset as usize), self.frame_room, self.frames.local());
        // SAFETY: the range is in the region, which outlives the queues, and its last frame has
        // been dealt with.
        unsafe { self.srq.post_recv(&[sge], offset) }
    }
}

impl Inbox {
    pub fn new(device: &Device) -> Result<Self> {
        let (cq, srq) = (device.cq()?, device.srq()?);
        let count = srq.capacity();
        let frames = device.alloc(count * STRIDE, Access::LOCAL)?;
        let mut receives = Receives {
            srq,
            base: frames.as_ptr(),
            frames,
            frame_room: MAX_FRAME.min(device.max_message()),
        };
        (0..count).try_for_each(|n| receives.post((n * STRIDE) as u64))?;
        Ok(Self { cqs: vec![cq], receives })
    }

    /// The longest frame that a peer may send.
    pub fn max_frame(&self) -> usize {
        self.receives.frame_room
    }

    pub fn unread(&self) -> usize {
        self.cqs.iter().map(Cq::unread).sum()
    }

    /// A link, not yet connected, whose events come with `peer`.
    pub fn open(&mut self, peer: usize, towards: Towards) -> Result<Link> {
        let Self { cqs, receives } = self;
        fn builder<'a>(cq: &'a Cq, srq: &'a Srq) -> RcQpBuilder<'a> {
            cq.rc_qp().srq(srq)
        }
        let roomy =
            cqs.iter().position(|cq| builder(cq, &receives.srq).fits()).unwrap_or(cqs.len());
        if roomy == cqs.len() {
            cqs.push(cqs[roomy - 1].larger_sibling()?);
        }
        let builder = builder(&cqs[roomy], &receives.srq).label(peer as u32);
        let builder = match towards {
            Towards::Host(address) => builder.near(address),
            Towards::Queue(address) => builder.peer(address),
        };
        builder.build().map(Link::new)
    }

    /// Delivers what has completed, and says whether anything had.
    #[inline]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut busy = false;
        for cq in &mut self.cqs {
            for _ in 0..BURST {
                if !cq.has_entry() {
                    break;
                }
                take_one(cq, &mut self.receives, sink);
                busy = true;
            }
        }
        busy
    }
}

/// What is known of the peer when its link is opened.
pub enum Towards<'a> {
    Host(std::net::IpAddr),
    Queue(&'a QpAddress),
}

/// Not inline, so that a poll that finds nothing sets nothing up.
#[inline(never)]
fn take_one(cq: &mut Cq, receives: &mut Receives, sink: &mut impl Sink) {
    match cq.poll() {
        Ok(Some(completion)) => deliver(receives, &completion, sink),
        Ok(None) => {}
        Err(error) => sink.broken(error),
    }
}

#[inline(always)]
fn deliver(receives: &mut Receives, completion: &Completion, sink: &mut impl Sink) {
    let (peer, id) = (completion.label() as usize, completion.id());
    if !completion.is_ok() {
        return report(receives, *completion, sink);
    }
    if !completion.is_recv() {
        return if id == BOUNCED {
            sink.bounced(peer)
        } else {
            work_of(id).map_or((), |work| sink.done(peer, work))
        };
    }
    // A write with immediate data fills nothing, so it reads as a frame with no header.
    let len = if completion.operation() == Operation::RecvWrite { 0 } else { completion.len() };
    // SAFETY: the provider checked the length against the receive's. The card is done with that
    // receive, and no peer has a key to the region.
    sink.frame(peer, unsafe {
        std::slice::from_raw_parts(receives.base.wrapping_add(id as usize), len)
    });
    receives.post(id).unwrap_or_else(|error| sink.broken(error));
}

#[cold]
fn report(receives: &mut Receives, completion: Completion, sink: &mut impl Sink) {
    if completion.is_recv() {
        receives.post(completion.id()).unwrap_or_else(|error| sink.broken(error));
    }
    // A sender that gave up half way has spoilt one shared receive, and nothing else.
    if completion.label() != Completion::NO_LABEL
        && !completion.is_abandoned()
        && let Err(error) = completion.result()
    {
        sink.failed(completion.label() as usize, error);
    }
}
