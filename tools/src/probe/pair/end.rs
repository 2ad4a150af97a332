//! One side's queues for one transport, and the transfers between two such ends.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use bellpull::raw::internal::plan::Transport;
use bellpull::raw::{
    Access, Completion, Cq, DcDestination, DcInitiator, DcTarget, Device, Post, QpAddress, RcQp,
    Region, Remote, Srq, UdDestination, UdQp,
};
use bellpull_driver::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// Longer than a card takes to give up on a silent peer.
const GIVING_UP: Duration = Duration::from_secs(8);
/// What has been sent is due at once.
const ARRIVAL: Duration = Duration::from_millis(500);
/// The largest MTU, and a datagram's header.
const ROOM: usize = 4096 + UdQp::HEADER;
const QKEY: u32 = 0x0be1_1002;
const DC_KEY: u64 = 0x0be1_1002_0be1_1002;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Write,
    Read,
}

/// What the other end must know of this one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Contact {
    address: Vec<u8>,
    inbox: (u64, u32),
}

enum Queue {
    Rc(RcQp),
    Dc(DcInitiator, DcTarget, Option<DcDestination>),
    Ud(UdQp, Option<UdDestination>),
}

/// The fields are dropped in this order, so the memory outlives the queues that use it.
pub struct End {
    queue: Queue,
    srq: Option<Srq>,
    cq: Cq,
    /// What is sent or written, and where a read lands.
    own: Region,
    /// What the peer sends to, writes and reads.
    inbox: Region,
    device: Device,
    peer_inbox: Option<Remote>,
    is_receive_posted: bool,
}

/// Bytes that differ from those of every other transfer, and from one place to the next.
fn pattern(operation: Operation, size: usize) -> Vec<u8> {
    (0..size).map(|at| ((at + size) % 251) as u8 ^ (operation as u8 + 1) << 6).collect()
}

impl End {
    pub fn new(
        device: &Device,
        transport: Transport,
        mtu: u32,
        near: Option<IpAddr>,
    ) -> Result<Self> {
        let own = device.alloc(ROOM, Access::LOCAL)?;
        let inbox = device.alloc(ROOM, Access::LOCAL.remote_read().remote_write())?;
        let cq = device.cq()?;
        let (queue, srq) = match transport {
            Transport::Ud => (Queue::Ud(cq.ud_qp(QKEY).build()?, None), None),
            Transport::Rc => {
                let srq = device.srq()?;
                let qp = near.into_iter().fold(cq.rc_qp().srq(&srq), |qp, host| qp.near(host));
                (Queue::Rc(qp.build()?), Some(srq))
            }
            Transport::Dc => {
                // DC agrees on no MTU by itself.
                let srq = device.srq()?;
                let target = cq.dc_target(&srq, DC_KEY).mtu(mtu).build()?;
                (Queue::Dc(cq.dc_initiator().mtu(mtu).build()?, target, None), Some(srq))
            }
        };
        let device = device.clone();
        Ok(Self { queue, srq, cq, own, inbox, device, peer_inbox: None, is_receive_posted: false })
    }

    pub fn contact(&self) -> Contact {
        let address = match &self.queue {
            Queue::Rc(qp) => qp.address(),
            Queue::Dc(_, target, _) => target.address(),
            Queue::Ud(qp, _) => qp.address(),
        };
        let Remote { address: start, key } = self.inbox.remote();
        Contact { address: address.to_bytes(), inbox: (start, key) }
    }

    pub fn connect(&mut self, peer: &Contact) -> Result<()> {
        let address = QpAddress::from_bytes(&peer.address)?;
        match &mut self.queue {
            Queue::Rc(qp) => qp.connect(&address)?,
            Queue::Dc(initiator, _, to) => *to = Some(initiator.destination(&address, DC_KEY)?),
            Queue::Ud(qp, to) => *to = Some(qp.destination(&address, QKEY)?),
        }
        self.peer_inbox = Some(Remote { address: peer.inbox.0, key: peer.inbox.1 });
        Ok(())
    }

    /// Gets ready for the peer's [`perform`](Self::perform).
    pub fn expect(&mut self, operation: Operation, size: usize) -> Result<()> {
        match operation {
            Operation::Send => self.post_receive(),
            Operation::Write => self.inbox.write(0, &vec![0; size]),
            Operation::Read => self.inbox.write(0, &pattern(operation, size)),
        }
    }

    fn post_receive(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_receive_posted, true) {
            return Ok(());
        }
        let room = [self.inbox.sge(..)?];
        // SAFETY: the region outlives the queues, and is only ever copied from.
        unsafe {
            match (&mut self.queue, &mut self.srq) {
                (Queue::Ud(qp, _), _) => qp.post_recv(&room, 0),
                (_, Some(srq)) => srq.post_recv(&room, 0),
                (_, None) => Ok(()),
            }
        }
    }

    pub fn perform(&mut self, operation: Operation, size: usize) -> Result<()> {
        use Operation::*;
        let bytes = pattern(operation, size);
        self.own.write(0, &if operation == Read { vec![0; size] } else { bytes.clone() })?;
        let (range, post) = ([self.own.sge(..size)?], Post::signalled(0));
        // SAFETY: as for a receive. After a failure nothing more is posted or written.
        unsafe {
            match (&mut self.queue, operation, self.peer_inbox) {
                (Queue::Rc(qp), Send, _) => qp.send(&range, post),
                (Queue::Rc(qp), Write, Some(there)) => qp.write(&range, there, post),
                (Queue::Rc(qp), Read, Some(there)) => qp.read(&range, there, post),
                (Queue::Dc(qp, _, Some(to)), Send, _) => qp.send(&range, to, post),
                (Queue::Dc(qp, _, Some(to)), Write, Some(there)) => {
                    qp.write(&range, there, to, post)
                }
                (Queue::Dc(qp, _, Some(to)), Read, Some(there)) => qp.read(&range, there, to, post),
                (Queue::Ud(qp, Some(to)), Send, _) => qp.send(&range, to, post),
                _ => Err(Error::new(ErrorKind::InvalidInput, "this end cannot do that")),
            }
        }?;
        let deadline = Instant::now() + GIVING_UP;
        while self.next(deadline, "it never completed")?.is_recv() {}
        compare(&self.own, 0, &bytes)
    }

    /// Checks what the peer's [`perform`](Self::perform) did here.
    pub fn verify(&mut self, operation: Operation, size: usize) -> Result<()> {
        let header = if matches!(self.queue, Queue::Ud(..)) { UdQp::HEADER } else { 0 };
        let deadline = Instant::now() + ARRIVAL;
        // A datagram of another size is an earlier one, late or sent twice.
        while operation == Operation::Send
            && self.next(deadline, "it never arrived")?.len() != header + size
        {
            self.post_receive()?;
        }
        compare(&self.inbox, header, &pattern(operation, size))
    }

    fn next(&mut self, deadline: Instant, otherwise: &str) -> Result<Completion> {
        while Instant::now() < deadline {
            if let Some(completion) = self.cq.poll()? {
                self.is_receive_posted &= !completion.is_recv();
                return completion.result().map(|()| completion);
            } else if !self.device.drive() {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        Err(Error::new(ErrorKind::TimedOut, otherwise))
    }
}

fn compare(region: &Region, offset: usize, expected: &[u8]) -> Result<()> {
    let mut found = vec![0; expected.len()];
    region.read(offset, &mut found)?;
    match found.iter().zip(expected).position(|(found, expected)| found != expected) {
        Some(at) => Err(Error::new(ErrorKind::Device, format!("it arrived damaged, at byte {at}"))),
        None => Ok(()),
    }
}
