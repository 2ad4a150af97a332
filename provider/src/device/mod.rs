//! An open card, with the one protection domain and port that its queues share.

mod builder;
mod choice;
pub(crate) mod host;
mod owned;
mod trials;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bellpull_caps::known::Known;
use bellpull_caps::plan::{Plan, Transport, Wishes};
use bellpull_driver::card::{Card, Engine, Event, Object, Path, PathRequest, PortState};
use bellpull_driver::ibverbs::VerbsCard;
use bellpull_driver::memory::{Arena, Block};

pub use builder::DeviceBuilder;
use builder::Fabric;
pub(crate) use choice::{Local, Peer};
pub(crate) use owned::Owned;

use crate::cache::Cache;
use crate::{Error, ErrorKind, QpAddress, Result};

/// One port of an open card. Clones share it, on any thread, and it closes when the last clone,
/// queue and key are gone.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    card: Arc<dyn Card>,
    engine: Option<Arc<dyn Engine>>,
    pd: Object,
    plan: Plan,
    /// What the plan was made from, besides the card and the host.
    wishes: Wishes,
    known: Arc<Known>,
    arena: Arena,
    cache: Cache,
    port: u8,
    fabric: Fabric,
    /// The process that opened the card. A forked child must leave its objects alone.
    owner: u32,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.owner != std::process::id() {
            return;
        }
        self.cache.clear(&*self.card);
        if let Err(error) = self.card.destroy(self.pd) {
            tracing::warn!(%error, "the protection domain is left to the card's teardown");
        }
    }
}

impl Device {
    /// Opens `mlx5_0[:PORT]`, `vfio:0000:3b:00.0` or `verbs:NAME[:PORT]` with the default settings.
    /// The software card comes from a `bellpull::Context`, as its `device()`.
    pub fn open(name: &str) -> Result<Self> {
        Self::builder().open(name)
    }

    /// Settings to change before opening a device.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// The name that the card was opened by, without a port. `Display` adds product and firmware.
    pub fn name(&self) -> &str {
        &self.card().identity().name
    }

    /// The most bytes that one work request can move.
    pub fn max_message(&self) -> usize {
        self.plan().max_message as usize
    }

    /// The most bytes in an inline send or write of an RC queue pair.
    pub fn max_inline(&self) -> usize {
        self.plan().max_inline as usize
    }

    /// The time that `ticks` of the clock behind [`Completion::timestamp`](crate::Completion::timestamp)
    /// stand for, if the card tells its rate.
    pub fn ticks_to_duration(&self, ticks: u64) -> Option<Duration> {
        let nanos = (u128::from(ticks) * 1_000_000)
            .checked_div(self.card().capabilities().clock_khz.into())?;
        Some(Duration::from_nanos(nanos.try_into().ok()?))
    }

    /// Lets a software card do some of its work, and says whether it had any. A loop that polls
    /// should call this if it is to run on the model too, as [`Cq::wait`](crate::Cq::wait) does. It
    /// does nothing for a physical card.
    #[inline]
    pub fn drive(&self) -> bool {
        self.0.engine.as_ref().is_some_and(|engine| engine.turn())
    }

    pub(crate) fn pd(&self) -> Object {
        self.0.pd
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// The card as one of libibverbs.
    pub(crate) fn verbs(&self) -> Result<&VerbsCard> {
        let other = || self.error(ErrorKind::InvalidInput, "it is not open through libibverbs");
        self.card().as_verbs().ok_or_else(other)
    }

    pub(crate) fn error(&self, kind: ErrorKind, text: impl fmt::Display) -> Error {
        Error::new(kind, format!("{self}: {text}"))
    }

    /// The port's address to use towards a peer. It is read afresh, since a link flap moves GIDs.
    pub(crate) fn local(&self, peer: Peer) -> Result<Local> {
        let port = self.card().port(self.0.port)?;
        if port.state != PortState::Active {
            let advice = match port.state {
                PortState::Down => "down. Check the cable, and that its network interface is up",
                _ => "not active. InfiniBand needs a subnet manager, such as opensm",
            };
            return Err(self
                .error(ErrorKind::Unreachable, format_args!("port {} is {advice}", port.number)));
        }
        choice::local(&port, &self.0.fabric, peer)
            .map_err(|error| error.context(format_args!("{self}: port {}", port.number)))
    }

    /// The path to look for from `local` to a peer, or why there can be none.
    pub(crate) fn path_to(&self, local: &Local, peer: &QpAddress) -> Result<PathRequest> {
        peer.check()?;
        local.check(peer).map_err(|error| error.context(self))?;
        Ok(PathRequest { gid: peer.gid, lid: peer.lid, mac: peer.mac, ..self.path_to_self(local) })
    }

    /// It has the traffic class and service level that every path has.
    pub(crate) fn path_to_self(&self, local: &Local) -> PathRequest {
        let Fabric { traffic_class, service_level, .. } = self.0.fabric;
        let Local { port, gid: source, lid, mac, .. } = *local;
        PathRequest { port, source, gid: source.gid, lid, mac, traffic_class, service_level }
    }

    pub(crate) fn check_ours(&self) -> Result<()> {
        if self.is_ours() {
            return Ok(());
        }
        let text = "it was opened before a fork: the child must open it again";
        Err(self.error(ErrorKind::InvalidInput, text))
    }

    pub(crate) fn check_owns(&self, object: &Owned, what: &str) -> Result<()> {
        if object.device.id() == self.id() {
            return Ok(());
        }
        let text = format_args!("the {what} belongs to another device");
        Err(self.error(ErrorKind::InvalidInput, text))
    }
}

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl Device {
    pub fn plan(&self) -> &Plan {
        &self.0.plan
    }

    pub fn card(&self) -> &dyn Card {
        &*self.0.card
    }

    /// Whether the plan allows "rc", "dc" or "ud", and if not, why. Nothing is tried.
    pub fn check_transport(&self, name: &str) -> Result<()> {
        let transport = name.parse()?;
        if transport == Transport::Dc {
            // The back end knows best what is missing.
            self.card().check_dc()?;
        }
        self.plan().check_transport(transport).map_err(|error| error.context(self))
    }

    /// The same port of the same card, with a domain of its own and queues by another plan.
    pub fn with_plan(&self, plan: Plan) -> Result<Self> {
        let shared = &*self.0;
        Ok(Self(Arc::new(Shared {
            pd: shared.card.alloc_pd()?,
            card: shared.card.clone(),
            engine: shared.engine.clone(),
            plan,
            wishes: shared.wishes.clone(),
            known: shared.known.clone(),
            arena: Arena::new(shared.card.identity().numa_node),
            cache: Cache::new(shared.cache.limit()),
            port: shared.port,
            fabric: shared.fabric.clone(),
            owner: shared.owner,
        })))
    }

    pub fn engine(&self) -> Option<Arc<dyn Engine>> {
        self.0.engine.clone()
    }

    pub fn poll_event(&self) -> Option<Event> {
        self.tidy_cache();
        self.card().poll_event()
    }

    /// This can block for a second.
    pub fn resolve_path(&self, request: &PathRequest) -> Result<Path> {
        self.card().resolve_path(request)
    }

    /// Memory near the card, not yet registered.
    pub fn block(&self, len: usize) -> Result<Block> {
        self.0.arena.alloc(len)
    }

    /// Differs from that of every other device that is open.
    #[inline]
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// False in a forked child, which has neither the rings nor any right to the card.
    pub fn is_ours(&self) -> bool {
        self.0.owner == std::process::id()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.card().identity().fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
