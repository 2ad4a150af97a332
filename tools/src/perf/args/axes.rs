//! What a run measures, over which transport and from which memory.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::ATOMIC_SIZE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Test {
    TagLat,
    TagBw,
    AmLat,
    AmBw,
    PutLat,
    PutBw,
    Get,
    Fadd,
    Cswap,
    AllToAll,
}

impl Test {
    pub fn is_active(self) -> bool {
        matches!(self, Self::AmLat | Self::AmBw)
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::TagBw | Self::AmBw | Self::PutBw | Self::Get)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Fadd | Self::Cswap)
    }

    pub fn is_one_sided(self) -> bool {
        matches!(self, Self::PutLat | Self::PutBw | Self::Get) || self.is_atomic()
    }

    /// Whether each message is answered by another.
    pub fn is_ping_pong(self) -> bool {
        matches!(self, Self::TagLat | Self::AmLat | Self::PutLat)
    }

    /// The test whose round trips give this one's latency.
    pub fn round_trip(self) -> Self {
        match self {
            Self::TagBw => Self::TagLat,
            Self::AmBw => Self::AmLat,
            Self::PutBw => Self::PutLat,
            other => other,
        }
    }

    /// Why it cannot run at this size, if it cannot.
    pub fn objection(self, size: u64) -> Option<&'static str> {
        match size {
            _ if self.is_atomic() && size != ATOMIC_SIZE => Some("an atomic has 8 bytes"),
            0 if self.round_trip() == Self::PutLat => {
                Some("a put of 0 bytes cannot be seen to land")
            }
            _ => None,
        }
    }

    pub fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |value| value.get_name().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    /// The library's choice: shared memory, else the card, else TCP. With --device, among that
    /// card's: RC for a few peers, and DC for many
    Auto,
    /// Reliable connections, with a queue pair for each peer
    Rc,
    /// Dynamically connected: a few queues for all peers
    Dc,
    /// Datagrams, made reliable in software
    Ud,
    /// Through libibverbs, on a card of any make: RC or UD, as auto chooses
    Verbs,
    /// Shared memory, on one host
    Shm,
    /// TCP
    Tcp,
}

impl Transport {
    pub fn only(self) -> Option<bellpull::Transport> {
        match self {
            Self::Auto | Self::Verbs => None,
            Self::Rc => Some(bellpull::Transport::Rc),
            Self::Dc => Some(bellpull::Transport::Dc),
            Self::Ud => Some(bellpull::Transport::Ud),
            Self::Shm => Some(bellpull::Transport::Shm),
            Self::Tcp => Some(bellpull::Transport::Tcp),
        }
    }

    pub fn is_cardless(self) -> bool {
        matches!(self, Self::Shm | Self::Tcp)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Memory {
    /// Vectors, registered when first needed
    Heap,
    /// The context's own: on huge pages near the card, or with no card, what a peer can map
    Pool,
    /// On the first GPU that CUDA shows; CUDA_VISIBLE_DEVICES chooses it
    Cuda,
}
