//! Sending frames, lending memory and reading what was lent.

use std::collections::VecDeque;

use bellpull_provider::{Access, Device, IndirectKey, MemoryKey, Post, RcQp, Remote, Sge};

use super::bounce::{BATCH, Bounce, Pool};
use super::{BOUNCED, UNWATCHED, id_of};
use crate::logic::frame::{Frame, HEADER};
use crate::transport::Work;
use crate::{Buffer, Error, ErrorKind, Result};

/// The longest frame that goes inline: with its 20 bytes of segments, one BlueFlame write.
const INLINE_FRAME: usize = 236;
/// The indirect keys that a worker starts with. It makes more when more are in use at once.
const FIRST_KEYS: usize = 64;

/// The queue pair to one peer.
pub struct Link {
    pub qp: RcQp,
    /// Oldest first, as they complete.
    bounced: VecDeque<Bounce>,
}

impl Link {
    pub(super) fn new(qp: RcQp) -> Self {
        Self { qp, bounced: VecDeque::new() }
    }

    /// Sends a frame of one part, if it fits one block and the ring has room at hand.
    #[inline(always)]
    pub fn send_small(&mut self, header: [u8; HEADER], body: &[u8]) -> bool {
        self.qp.send_small(header, body, Post::unsignalled(UNWATCHED))
    }

    /// Reads a part of what the peer lent.
    ///
    /// # Safety
    /// The range must be left alone until `work` is done or the link is closed.
    pub unsafe fn read(&mut self, into: Sge, from: Remote, work: Option<Work>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.qp.read(&[into], from, post(work)) }
    }
}

fn post(work: Option<Work>) -> Post {
    work.map_or(Post::unsignalled(UNWATCHED), |work| Post::signalled(id_of(work)))
}

/// A key by which a peer can read exactly one message.
pub enum Lease {
    Bound(IndirectKey),
    /// Where there is no UMR: a registration of its own, never cached.
    Registered(MemoryKey),
}

impl Lease {
    /// Ends it by a firmware command. After a failure, the memory must be leaked.
    pub fn destroy(self) -> Result<()> {
        match self {
            Self::Bound(key) => key.destroy(),
            Self::Registered(key) => key.destroy(),
        }
    }
}

/// What all of a worker's links send with.
pub struct Outbox {
    pub device: Device,
    max_inline: usize,
    pool: Pool,
    /// The one used longest ago goes first, so that its 8-bit tag takes long to come round.
    keys: VecDeque<IndirectKey>,
    has_umr: bool,
}

impl Outbox {
    pub fn new(device: &Device) -> Result<Self> {
        let mut pool = Pool::default();
        let bounce = pool.take(device)?;
        pool.give(bounce);
        let mut keys = VecDeque::new();
        while keys.len() < FIRST_KEYS {
            match device.indirect_key() {
                Ok(key) => keys.push_back(key),
                Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error),
                Err(error) => {
                    tracing::debug!(%error, keys = keys.len(), "no more indirect keys");
                    break;
                }
            }
        }
        let max_inline = device.max_inline().min(INLINE_FRAME);
        Ok(Self { device: device.clone(), max_inline, pool, has_umr: !keys.is_empty(), keys })
    }

    /// Sends a frame, which is copied before this returns. Only a frame with no body may have `work`.
    #[inline]
    pub fn send(&mut self, link: &mut Link, frame: &Frame, work: Option<Work>) -> Result<()> {
        let (header, [first, second]) = frame.encode();
        if header.len() + first.len() + second.len() <= self.max_inline {
            return link.qp.send_parts([&header, first, second], post(work));
        }
        if link.bounced.len() == BATCH || link.qp.free() == 0 {
            link.qp.ring();
            return Err(Error::WOULD_BLOCK);
        }
        let mut bounce = self.pool.take(&self.device)?;
        let sge = bounce.fill([&header, first, second]);
        // SAFETY: the link keeps the buffer until the send completes or the queue pair is gone.
        let result = unsafe { link.qp.send(&[sge], Post::signalled(BOUNCED)) };
        match result {
            Ok(()) => link.bounced.push_back(bounce),
            Err(_) => self.pool.give(bounce),
        }
        result
    }

    #[inline]
    pub fn bounced(&mut self, link: &mut Link) {
        if let Some(bounce) = link.bounced.pop_front() {
            self.pool.give(bounce);
        }
    }

    /// Lets the peer read the buffer. The next frame on the link may carry the key.
    ///
    /// # Safety
    /// The buffer must be kept, unchanged, until the lease is revoked or destroyed.
    pub unsafe fn lend(&mut self, link: &mut Link, buffer: &mut Buffer) -> Result<(Lease, Remote)> {
        let access = Access::READ_ONLY.remote_read();
        if !self.has_umr {
            // SAFETY: the caller's promise, and the key lets no one write.
            let key = unsafe { self.device.register(buffer.memory(), access) }?;
            let remote = key.remote();
            return Ok((Lease::Registered(key), remote));
        }
        let sge = buffer.sge(&self.device, 0, buffer.len())?;
        let mut key = self.keys.pop_front().map_or_else(|| self.device.indirect_key(), Ok)?;
        // SAFETY: as above.
        match unsafe { link.qp.bind(&mut key, &[sge], access, post(None).more()) } {
            Ok(remote) => Ok((Lease::Bound(key), remote)),
            Err(error) => {
                self.keys.push_front(key);
                Err(error)
            }
        }
    }

    /// Starts to end a lease. True if that takes until `work` is done; else [`Self::recycle`]
    /// ends it.
    pub fn revoke(&mut self, link: &mut Link, lease: &Lease, work: Work) -> Result<bool> {
        match lease {
            Lease::Bound(key) => link.qp.invalidate(key, post(Some(work))).map(|()| true),
            Lease::Registered(_) => Ok(false),
        }
    }

    /// Takes back a revoked lease. After a failure, the memory must be leaked.
    pub fn recycle(&mut self, lease: Lease) -> Result<()> {
        match lease {
            Lease::Bound(key) => {
                self.keys.push_back(key);
                Ok(())
            }
            Lease::Registered(_) => lease.destroy(),
        }
    }

    /// Destroys a link. After a failure, the memory that it was reading into must be leaked.
    pub fn close(&mut self, link: Link) -> Result<()> {
        link.qp.destroy()?;
        link.bounced.into_iter().for_each(|bounce| self.pool.give(bounce));
        Ok(())
    }
}
