//! Settings, and opening a card by its name.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bellpull_caps::known::Known;
use bellpull_caps::plan::{Facts, Wishes, plan};
use bellpull_driver::card::{Card, Doorbell, LinkLayer, PortState};
use bellpull_driver::memory::Arena;
use bellpull_driver::pci::{self, PciCard, PciFunction};
use bellpull_driver::{environment, ibverbs, kernel, vfio};

use super::{Device, Shared, host};
use crate::cache::{Cache, CacheSettings};
use crate::{Error, ErrorKind, Result};

/// The environment variable that names a user's file of quirks.
const QUIRKS: &str = "BELLPULL_QUIRKS";

/// How the port's packets are addressed and marked.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fabric {
    pub address: Option<IpAddr>,
    pub pkey: Option<u16>,
    pub mtu: Option<u32>,
    pub traffic_class: u8,
    pub service_level: u8,
}

/// Settings for a [`Device`]. Ring sizes are rounded up to a power of two, and lowered to what the
/// card allows.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceBuilder {
    wishes: Wishes,
    quirks: Option<PathBuf>,
    fabric: Fabric,
    #[cfg(feature = "cuda")]
    near_gpu: Option<u32>,
    cache: CacheSettings,
    chosen: Vec<&'static str>,
    ignores_environment: bool,
}

impl DeviceBuilder {
    /// The 64-byte blocks in each send ring: 256 by default, and at least 16. A small request
    /// takes one.
    pub fn send_depth(mut self, blocks: u32) -> Self {
        self.wishes.send_blocks = blocks;
        self.chose("send_depth")
    }

    /// The entries in each receive ring, of which one is never posted: 512 by default.
    pub fn recv_depth(mut self, entries: u32) -> Self {
        self.wishes.recv_entries = entries;
        self.chose("recv_depth")
    }

    /// The entries in each completion ring: 4,096 by default. It must hold all the rings that
    /// complete on it, so this decides how many queue pairs share one.
    pub fn cq_depth(mut self, entries: u32) -> Self {
        self.wishes.cq_entries = entries;
        self
    }

    /// The most ranges in one receive: 1 by default.
    pub fn recv_sges(mut self, sges: u32) -> Self {
        self.wishes.recv_sges = sges;
        self
    }

    /// The size of a completion entry, 64 or 128 bytes: by default the host's cache line.
    pub fn cqe_size(mut self, bytes: u32) -> Self {
        self.wishes.cqe_size = Some(bytes);
        self
    }

    /// Whether the card may put a small payload inside its completion entry, which saves it a
    /// PCIe write and leaves the copy to [`Cq::poll`](crate::Cq::poll). On by default.
    pub fn inline_scatter(mut self, on: bool) -> Self {
        self.wishes.scatter_to_cqe = on;
        self
    }

    /// Insists on one kind of doorbell. By default it is BlueFlame where the card and host allow.
    pub fn doorbell(mut self, kind: Doorbell) -> Self {
        self.wishes.doorbell = Some(kind);
        self
    }

    /// Whether the card may reorder its PCIe writes to memory that no peer may write, which is
    /// faster on AMD EPYC and by default done only there. Completions still follow their data.
    /// A key with remote write or atomic rights stays strict, unless the card has no such keys.
    pub fn relaxed_ordering(mut self, on: bool) -> Self {
        self.wishes.relaxed_ordering = Some(on);
        self.chose("relaxed_ordering")
    }

    /// A file of parts and quirks to add to the built-in ones. By default it is the file that
    /// `BELLPULL_QUIRKS` names, if that is set.
    pub fn quirks(mut self, file: impl Into<PathBuf>) -> Self {
        self.quirks = Some(file.into());
        self.chose("quirks")
    }

    /// The port's own address. Through the kernel it picks the GID; on VFIO and the model it
    /// sets it. By default the best routable RoCE v2 GID is taken.
    pub fn address(mut self, address: IpAddr) -> Self {
        self.fabric.address = Some(address);
        self.chose("gid")
    }

    /// The InfiniBand partition; the membership bit is ignored. By default it is the first of
    /// which the port is a full member.
    pub fn pkey(mut self, pkey: u16) -> Self {
        self.fabric.pkey = Some(pkey);
        self.chose("pkey")
    }

    /// Lowers the path MTU to 256, 512, 1024, 2048 or 4096. By default it is the lower of the two
    /// ports' own.
    pub fn mtu(mut self, bytes: u32) -> Self {
        self.fabric.mtu = Some(bytes);
        self.chose("mtu")
    }

    /// The traffic class of every packet: on RoCE v2, the DSCP times four.
    pub fn traffic_class(mut self, class: u8) -> Self {
        self.fabric.traffic_class = class;
        self.chose("traffic_class")
    }

    /// The service level (0 to 15), or the Ethernet priority (0 to 7), of every packet.
    pub fn service_level(mut self, level: u8) -> Self {
        self.fabric.service_level = level;
        self.chose("service_level")
    }

    /// The most bytes of the application's memory that the registration cache keeps registered.
    /// By default it is 1 GiB, or a quarter of the locked-memory limit if that is less. With 0 there
    /// is no cache and no monitor thread, and each new buffer costs two firmware commands.
    ///
    /// The keys of GPU memory are counted apart, against the same number. Their default is half of
    /// the GPU's BAR1, and at most 4 GiB.
    pub fn cache_limit(mut self, bytes: usize) -> Self {
        self.cache.limit = Some(bytes);
        self.chose("cache_limit")
    }

    /// Pins the thread from which the registration cache learns of unmapping to this processor.
    /// A process has one such thread, so the device that is opened last decides.
    pub fn monitor_cpu(mut self, cpu: usize) -> Self {
        self.cache.monitor_cpu = Some(cpu);
        self.chose("monitor_cpu")
    }

    /// Has [`Self::open_first`] prefer the cards that are nearest to this GPU on the PCI tree. It is
    /// CUDA's number for the GPU. By default it is that of the calling thread's context, if any.
    #[cfg(feature = "cuda")]
    pub fn near_gpu(mut self, gpu: u32) -> Self {
        self.near_gpu = Some(gpu);
        self
    }

    /// Opens `mlx5_0[:PORT]`, `vfio:0000:3b:00.0`, or a card of any make through libibverbs as
    /// `verbs:NAME[:PORT]`. With no port it takes the first that is active.
    pub fn open(&self, name: &str) -> Result<Device> {
        self.check()?;
        match name.split_once(':') {
            None => self.finish(Box::new(kernel::open(name)?), None),
            Some(("vfio", address)) => {
                self.finish(Box::new(vfio::open(address, &self.pci())?), None)
            }
            Some(("model", _)) => {
                let text = format!(
                    "{name}: the model is opened by a bellpull::Context, with the feature `model`"
                );
                Err(Error::new(ErrorKind::Unsupported, text))
            }
            Some(("verbs", card)) => {
                let (card, port) = card.split_once(':').map_or((card, None), |(a, b)| (a, Some(b)));
                let port = port.map(|port| port_in(name, port)).transpose()?;
                self.finish(Box::new(ibverbs::open(card)?), port)
            }
            Some((card, port)) => {
                let port = port_in(name, port)?;
                self.finish(Box::new(kernel::open(card)?), Some(port))
            }
        }
    }

    /// Opens the first mlx5 card with an active port among those that the kernel drives. If there
    /// is none, it opens the first such card of another make, through libibverbs.
    pub fn open_first(&self) -> Result<Device> {
        self.check()?;
        let cards = kernel::list()?;
        #[cfg(feature = "cuda")]
        let cards = crate::gpu::nearest_first(cards, self.near_gpu)?;
        let (mlx5, others): (Vec<_>, _) = cards.into_iter().partition(|it| it.is_mlx5());
        let names = mlx5.into_iter().map(|found| found.name);
        self.first_usable(names.chain(others.iter().map(through_verbs)))
    }

    fn first_usable(&self, names: impl Iterator<Item = String>) -> Result<Device> {
        let (mut attempts, mut kind) = (Vec::new(), ErrorKind::NotFound);
        for name in names {
            let usable = |device: Device| device.local(super::Peer::Unknown).map(|_| device);
            let error = match self.open(&name).and_then(usable) {
                Ok(device) => return Ok(device),
                Err(error) => error,
            };
            // A host with only an iWARP card, or with no libibverbs, counts as one with no card.
            if error.kind() != ErrorKind::Unsupported || !name.starts_with(ibverbs::PREFIX) {
                kind = ErrorKind::Unreachable;
            }
            attempts.push(error.to_string());
        }
        Err(match attempts.is_empty() {
            true => Error::new(kind, "the kernel lists no RDMA card"),
            false => Error::new(kind, format!("no RDMA card is usable: {}", attempts.join("; "))),
        })
    }

    fn chose(mut self, name: &'static str) -> Self {
        self.chosen.push(name);
        self
    }

    fn pci(&self) -> pci::Settings {
        pci::Settings { address: self.fabric.address, ..pci::Settings::default() }
    }

    fn check(&self) -> Result<()> {
        self.fabric.mtu.map_or(Ok(()), crate::address::check_mtu)?;
        match self.fabric.service_level {
            level @ 16.. => Err(invalid(format!("a service level is 0 to 15, not {level}"))),
            _ => Ok(()),
        }
    }

    fn finish(&self, card: Box<dyn Card>, port: Option<u8>) -> Result<Device> {
        let identity = card.identity();
        let ports = 1..=card.capabilities().ports;
        let is_active =
            |&port: &u8| card.port(port).is_ok_and(|port| port.state == PortState::Active);
        let port = port.or_else(|| ports.clone().find(is_active)).unwrap_or(1);
        if !ports.contains(&port) {
            let text = format!("{identity} has no port {port}: its ports are 1 to {}", ports.end());
            return Err(Error::new(ErrorKind::NotFound, text));
        }
        let level = self.fabric.service_level;
        if level > 7 && card.port(port)?.link_layer == LinkLayer::Ethernet {
            let text = format!("port {port} is Ethernet, whose priority is 0 to 7, not {level}");
            return Err(invalid(text).context(identity));
        }
        let known = self.known()?;
        let facts = Facts::untried(identity, card.capabilities(), host::this(), &known);
        let plan = plan(&facts, &self.wishes).map_err(|error| error.context(identity))?;
        tracing::debug!(%identity, port, ?plan, "opened");
        let device = Device(Arc::new(Shared {
            pd: card.alloc_pd()?,
            engine: card.engine(),
            arena: Arena::new(identity.numa_node),
            cache: Cache::new(Cache::default_limit(&*card)),
            fabric: self.fabric.clone(),
            owner: std::process::id(),
            wishes: self.wishes.clone(),
            known,
            plan,
            port,
            card: card.into(),
        }));
        device.configure_cache(self.cache).map(|()| device)
    }
}

/// For bellpull's own crates, and no part of the API.
#[doc(hidden)]
impl DeviceBuilder {
    /// The built-in parts and quirks, with the user's.
    pub fn known(&self) -> Result<Arc<Known>> {
        let from_environment =
            || environment::variable(QUIRKS).filter(|_| !self.ignores_environment);
        match self.quirks.clone().or_else(|| from_environment().map(PathBuf::from)) {
            Some(path) => Ok(Arc::new(Known::built_in()?.with_file(&path)?)),
            None => Known::built_in(),
        }
    }

    /// Opens the first card with an active port through libibverbs, and an mlx5 one only if there
    /// is no other.
    pub fn open_first_through_verbs(&self) -> Result<Device> {
        let mut all = kernel::list()?;
        all.sort_by_key(kernel::Device::is_mlx5);
        self.first_usable(all.iter().map(through_verbs))
    }

    /// The names of the settings that have been given, and that a context's variables leave alone.
    pub fn chosen(&self) -> &[&'static str] {
        &self.chosen
    }

    /// For a context, which reads the variables itself.
    pub fn ignore_environment(mut self) -> Self {
        self.ignores_environment = true;
        self
    }

    pub fn own_address(&self) -> Option<IpAddr> {
        self.fabric.address
    }

    /// Opens a card that is software in this process. That answers a command at once or never, so
    /// it does not get the minute that firmware does.
    pub fn open_function(&self, function: Box<dyn PciFunction>) -> Result<Device> {
        let settings = pci::Settings { command_timeout: Duration::from_secs(3), ..self.pci() };
        self.open_card(Box::new(PciCard::open(function, &settings)?))
    }

    pub fn open_card(&self, card: Box<dyn Card>) -> Result<Device> {
        self.check()?;
        self.finish(card, None)
    }
}

fn through_verbs(found: &kernel::Device) -> String {
    format!("{}{}", ibverbs::PREFIX, found.name)
}

fn port_in(name: &str, port: &str) -> Result<u8> {
    let forms = "mlx5_0, mlx5_0:PORT, vfio:0000:3b:00.0, verbs:NAME[:PORT] or model:PROFILE";
    port.parse().map_err(|_| invalid(format!("\"{name}\" is not a device: write {forms}")))
}

fn invalid(text: String) -> Error {
    Error::new(ErrorKind::InvalidInput, text)
}
