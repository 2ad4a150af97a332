//! The transports that need no card: shared memory and TCP. Both carry
//! [records](crate::logic::record), reliably and in order.

mod across;
mod copy;
mod door;
mod output;
mod pools;
mod receipts;
mod ring;
mod set;
mod shm;
mod stores;
mod tcp;
mod transfers;

use socket2::Socket;

pub use copy::{bypass, copy};
pub use door::{Door, knock, sealed_file, this_host};
pub use output::{Output, Rounds};
pub use pools::Range;
use receipts::Receipts;
pub use set::Streams;
pub use shm::{Shm, allow_barriers, barrier_everywhere};
pub use stores::LONG;
pub use tcp::Tcp;
pub use transfers::Half;

use crate::logic::record::Kind;
use crate::{Error, ErrorKind, Result};

/// The most data in one frame of a large message in shared memory.
pub const CHUNK: usize = 32 << 10;

#[expect(clippy::large_enum_variant, reason = "a stream is boxed, and polls are spared a load")]
pub enum Pipe {
    Shm(Shm),
    Tcp(Tcp),
}

/// The way to one peer.
pub struct Stream {
    pub pipe: Pipe,
    pub receipts: Receipts,
    pub slot: u32,
    /// It is on the list of those that have something to finish.
    pub is_pending: bool,
    /// The length of a record for which there was no room, or 0 to be pumped at the next poll.
    pub wants_room: Option<usize>,
    /// Changes whenever something is sent or copied.
    pub moved: u32,
    /// The bytes of large messages since it last stood aside for others.
    pub turn: usize,
}

impl Stream {
    pub fn socket(&self) -> &Socket {
        match &self.pipe {
            Pipe::Shm(shm) => &shm.socket,
            Pipe::Tcp(tcp) => &tcp.socket,
        }
    }

    /// Sends a record, which is copied before this returns. Says whether some of it waits.
    #[inline]
    fn send(&mut self, kind: Kind, asks: bool, parts: [&[u8]; 3]) -> Result<bool> {
        let sent = match &mut self.pipe {
            Pipe::Shm(shm) => {
                let mut is_sent = shm.send(kind, asks, parts);
                if !is_sent {
                    shm.writer.refresh().map_err(scribbled)?;
                    is_sent = shm.send(kind, asks, parts);
                }
                is_sent.then_some(false)
            }
            Pipe::Tcp(tcp) => tcp.send(kind, asks, parts),
        };
        self.moved = self.moved.wrapping_add(sent.is_some().into());
        sent.ok_or_else(|| {
            let len = parts.iter().map(|part| part.len()).sum();
            self.wants_room = Some(self.wants_room.map_or(len, |other| other.min(len)));
            Error::WOULD_BLOCK
        })
    }

    /// Forgets the requests in progress, which are ending while the link stays.
    pub fn abandon_transfers(&mut self) {
        match &mut self.pipe {
            Pipe::Shm(shm) => shm.transfers = Default::default(),
            Pipe::Tcp(tcp) => tcp.abandon_bulk(),
        }
    }
}

#[cold]
pub fn scribbled(what: &str) -> Error {
    Error::new(ErrorKind::Protocol, format!("the peer sent {what}"))
}
