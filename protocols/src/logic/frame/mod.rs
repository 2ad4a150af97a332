//! What one send on the fabric carries: a 12-byte header, then a body. Numbers are little-endian.
//!
//! | byte 0 | bytes 2..4 | bytes 4..12 | body |
//! |---|---|---|---|
//! | tagged | | tag | data |
//! | active | header length | id | header, data |
//! | tagged offer | | tag | offer |
//! | active offer | header length | id | header, offer |
//! | taken, declined | | the offer's token | |
//! | credit | | the new limit | |
//! | ready | | | |
//! | close | | the cost of all that arrived | |
//! | withdraw | | the offer's token | |
//! | split | | the offer's token | the receive's token, and how many bytes it wants |
//! | part | | the receive's token | an offer of its next bytes |
//!
//! A transport that cannot reach the peer's memory also has these. So has any other, but for pull,
//! to reach GPU memory that has no key:
//!
//! | byte 0 | bytes 4..12 | body |
//! |---|---|---|
//! | pull | the offer's token | the receive's token, and how many bytes it wants |
//! | data | the token of a receive, get or atomic | its next bytes |
//! | put | | a place, data |
//! | get, add, swap | its token | a place, two operands |
//!
//! Shared memory also has those of [`Ipc`], with a token in bytes 4..12.

mod bodies;
#[cfg(test)]
mod tests;

use zerocopy::{FromBytes, IntoBytes};

pub use bodies::*;

/// The size of a frame's header.
pub const HEADER: usize = 12;
/// The longest header that an active message may have.
pub const MAX_ACTIVE_HEADER: usize = 256;
/// The most data that travels in a frame. Longer messages are offered, and read by the receiver.
pub const MAX_EAGER: usize = 8192;
/// The longest frame.
pub const MAX_FRAME: usize = HEADER + MAX_ACTIVE_HEADER + MAX_EAGER;
/// The least that a peer's longest frame may be.
pub const MIN_FRAME: usize = 500;

const TAGGED: u8 = 1;
const ACTIVE: u8 = 2;
const TAGGED_OFFER: u8 = 3;
const ACTIVE_OFFER: u8 = 4;
const TAKEN: u8 = 5;
const DECLINED: u8 = 6;
const CREDIT: u8 = 7;
const READY: u8 = 8;
const CLOSE: u8 = 9;
const WITHDRAW: u8 = 10;
const PULL: u8 = 11;
const DATA: u8 = 12;
const PUT: u8 = 13;
const GET: u8 = 14;
const ADD: u8 = 15;
const SWAP: u8 = 16;
const SPLIT: u8 = 32;
const PART: u8 = 33;
const FIRST_IPC: u8 = Ipc::Ask as u8;
const LAST_IPC: u8 = Ipc::Outcome as u8;

/// How the receiver finds out what a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Envelope<'a> {
    Tagged(u64),
    Active { id: u32, header: &'a [u8] },
}

impl<'a> Envelope<'a> {
    /// The tag, or the id.
    #[inline]
    pub fn tag(&self) -> u64 {
        match *self {
            Self::Tagged(tag) => tag,
            Self::Active { id, .. } => id.into(),
        }
    }

    #[inline]
    pub fn header(&self) -> &'a [u8] {
        match self {
            Self::Tagged(_) => &[],
            Self::Active { header, .. } => header,
        }
    }
}

/// The frames of CUDA IPC, with their kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ipc {
    /// For the handle of an offer. The body is the receive's token.
    Ask = 34,
    /// For a receive. It is empty if there is none.
    Handle,
    /// The handle of an offer, put or get could not be opened. The body says why.
    Refusal,
    /// A put or a get. The body is a [`Reach`].
    Reach,
    /// What came of that, in one byte.
    Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A whole message.
    Eager(Envelope<'a>, &'a [u8]),
    Offer(Envelope<'a>, Offer),
    /// The receiver has finished with an offer: it read what it wanted, or will never read it.
    Answer {
        token: u32,
        taken: bool,
    },
    /// The total cost that the receiver of this frame may now have sent.
    Credit {
        limit: u64,
    },
    /// The first frame of a connection, which proves the path.
    Ready,
    /// The last frame.
    Close {
        arrived: u64,
    },
    /// The sender has cancelled an offer. The answer still comes.
    Withdraw {
        token: u32,
    },
    Pull {
        token: u32,
        pull: Pull,
    },
    /// The receiver wants an offer's bytes in parts. No other answer to the offer comes.
    Split {
        token: u32,
        pull: Pull,
    },
    Part {
        token: u32,
        offer: Offer,
    },
    Data {
        token: u32,
        data: &'a [u8],
    },
    Put(Place, &'a [u8]),
    Ipc(Ipc, u32, &'a [u8]),
    Query {
        token: u32,
        verb: Verb,
        query: Query,
    },
}

#[inline(always)]
fn header(kind: u8, extra: usize, value: u64) -> [u8; HEADER] {
    let mut header = [0; HEADER];
    header[..4].copy_from_slice(&(u32::from(kind) | (extra as u32) << 16).to_le_bytes());
    header[4..].copy_from_slice(&value.to_le_bytes());
    header
}

impl<'a> Frame<'a> {
    /// The frame's header, and the two parts of its body.
    #[inline(always)]
    pub fn encode(&self) -> ([u8; HEADER], [&[u8]; 2]) {
        let message = |tagged, active, envelope: &Envelope| match *envelope {
            Envelope::Tagged(tag) => header(tagged, 0, tag),
            Envelope::Active { id, header: extra } => header(active, extra.len(), id.into()),
        };
        let bare = |kind, value| (header(kind, 0, value), [&[][..]; 2]);
        match self {
            Self::Eager(envelope, data) => {
                (message(TAGGED, ACTIVE, envelope), [envelope.header(), data])
            }
            Self::Offer(envelope, offer) => (
                message(TAGGED_OFFER, ACTIVE_OFFER, envelope),
                [envelope.header(), offer.as_bytes()],
            ),
            Self::Answer { token, taken } => {
                bare(if *taken { TAKEN } else { DECLINED }, (*token).into())
            }
            Self::Credit { limit } => bare(CREDIT, *limit),
            Self::Ready => bare(READY, 0),
            Self::Close { arrived } => bare(CLOSE, *arrived),
            Self::Withdraw { token } => bare(WITHDRAW, (*token).into()),
            Self::Pull { token, pull } => {
                (header(PULL, 0, (*token).into()), [pull.as_bytes(), &[]])
            }
            Self::Split { token, pull } => {
                (header(SPLIT, 0, (*token).into()), [pull.as_bytes(), &[]])
            }
            Self::Part { token, offer } => {
                (header(PART, 0, (*token).into()), [offer.as_bytes(), &[]])
            }
            Self::Data { token, data } => (header(DATA, 0, (*token).into()), [data, &[]]),
            Self::Ipc(step, token, body) => (header(*step as u8, 0, (*token).into()), [body, &[]]),
            Self::Put(place, data) => (header(PUT, 0, 0), [place.as_bytes(), data]),
            Self::Query { token, verb, query } => {
                let kind = match verb {
                    Verb::Get => GET,
                    Verb::Add => ADD,
                    Verb::Swap => SWAP,
                };
                (header(kind, 0, (*token).into()), [query.as_bytes(), &[]])
            }
        }
    }

    /// Whether it has no place on a transport that can reach the peer's memory.
    #[inline]
    pub fn is_only_carried(&self) -> bool {
        match self {
            Self::Put(place, _) | Self::Query { query: Query { place, .. }, .. } => {
                !place.is_served()
            }
            _ => matches!(self, Self::Pull { .. }),
        }
    }

    /// The tag and data of the commonest kind of frame, if this is one.
    #[inline(always)]
    pub fn decode_tagged(bytes: &'a [u8]) -> Option<(u64, &'a [u8])> {
        let (&[kind, _, _, _, ref tag @ ..], body) = bytes.split_first_chunk::<HEADER>()?;
        (kind == TAGGED).then(|| (u64::from_le_bytes(*tag), body))
    }

    /// The id of an active message and the length of its header, if this begins a sound one
    /// with `body` bytes behind it.
    #[inline(always)]
    pub fn active_start(
        &[kind, _, low, high, value @ ..]: &[u8; HEADER],
        body: usize,
    ) -> Option<(u32, usize)> {
        let len = usize::from(u16::from_le_bytes([low, high]));
        let id = u32::try_from(u64::from_le_bytes(value)).ok()?;
        (kind == ACTIVE && len <= MAX_ACTIVE_HEADER && len <= body).then_some((id, len))
    }

    /// The token of a data frame, if this is the header of one.
    #[inline(always)]
    pub fn data_token(&[kind, _, _, _, value @ ..]: &[u8; HEADER]) -> Option<u32> {
        u32::try_from(u64::from_le_bytes(value)).ok().filter(|_| kind == DATA)
    }

    /// Reads what a peer sent, or says what is wrong with it.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Result<Self, &'static str> {
        let Some((&[kind, _, low, high, ref value @ ..], body)) =
            bytes.split_first_chunk::<HEADER>()
        else {
            return Err("a frame shorter than its header");
        };
        let value = u64::from_le_bytes(*value);
        let narrow = || u32::try_from(value).map_err(|_| "an id or token of over 32 bits");
        let active = || {
            let len = usize::from(u16::from_le_bytes([low, high]));
            match body.split_at_checked(len) {
                Some((header, rest)) if len <= MAX_ACTIVE_HEADER => {
                    Ok((Envelope::Active { id: narrow()?, header }, rest))
                }
                _ => Err("an active message with an overlong header"),
            }
        };
        let offer = |(envelope, bytes)| match Offer::read_from_bytes(bytes) {
            Ok(offer) if offer.len.get() <= isize::MAX as u64 => Ok(Self::Offer(envelope, offer)),
            _ => Err("a damaged offer"),
        };
        let misshapen = "a one-sided request of the wrong length";
        let query = |verb| {
            let query = Query::read_from_bytes(body).or(Err(misshapen))?;
            Ok(Self::Query { token: narrow()?, verb, query })
        };
        match kind {
            TAGGED => Ok(Self::Eager(Envelope::Tagged(value), body)),
            ACTIVE => active().map(|(envelope, data)| Self::Eager(envelope, data)),
            TAGGED_OFFER => offer((Envelope::Tagged(value), body)),
            ACTIVE_OFFER => offer(active()?),
            TAKEN | DECLINED | CREDIT | READY | CLOSE | WITHDRAW if !body.is_empty() => {
                Err("a control frame with a body")
            }
            TAKEN | DECLINED => Ok(Self::Answer { token: narrow()?, taken: kind == TAKEN }),
            CREDIT => Ok(Self::Credit { limit: value }),
            READY => Ok(Self::Ready),
            CLOSE => Ok(Self::Close { arrived: value }),
            WITHDRAW => Ok(Self::Withdraw { token: narrow()? }),
            PULL => {
                let pull = Pull::read_from_bytes(body).or(Err(misshapen))?;
                Ok(Self::Pull { token: narrow()?, pull })
            }
            SPLIT => {
                let pull = Pull::read_from_bytes(body).or(Err("a damaged split"))?;
                Ok(Self::Split { token: narrow()?, pull })
            }
            PART => {
                let offer = Offer::read_from_bytes(body).or(Err("a damaged part"))?;
                Ok(Self::Part { token: narrow()?, offer })
            }
            DATA => Ok(Self::Data { token: narrow()?, data: body }),
            PUT => Place::read_from_prefix(body)
                .map(|(place, data)| Self::Put(place, data))
                .or(Err(misshapen)),
            FIRST_IPC..=LAST_IPC => {
                let steps = [Ipc::Ask, Ipc::Handle, Ipc::Refusal, Ipc::Reach, Ipc::Outcome];
                Ok(Self::Ipc(steps[usize::from(kind - FIRST_IPC)], narrow()?, body))
            }
            GET => query(Verb::Get),
            ADD => query(Verb::Add),
            SWAP => query(Verb::Swap),
            _ => Err("a frame of an unknown kind"),
        }
    }
}
