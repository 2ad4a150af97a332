//! What a probe found. This is the shape of its JSON, where `null` means unknown.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use bellpull::raw::internal::plan::{Choice, GpuPath, State};
use serde::{Serialize, Serializer};

/// The version of this shape.
pub const FORMAT: u32 = 1;

/// Counters or limits, by name.
pub type Numbers = BTreeMap<String, u64>;

#[derive(Debug, Serialize)]
pub struct Report {
    pub format: u32,
    /// `null` for a pasted listing.
    pub host: Option<Host>,
    pub devices: Vec<Device>,
    /// What is usable all the same, on a host with no card.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_a_card: Option<Device>,
    /// Those that this process can see.
    pub gpus: Vec<Gpu>,
    /// What belongs to no one device in the list.
    pub findings: Vec<Finding>,
}

impl Report {
    pub fn new(host: Option<Host>, devices: Vec<Device>, findings: Vec<Finding>) -> Self {
        Self { format: FORMAT, host, devices, without_a_card: None, gpus: Vec::new(), findings }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Host {
    pub bellpull: &'static str,
    pub system: Option<String>,
    pub kernel: Option<String>,
    /// Only a driver from outside the kernel's tree, such as the vendor's, has a version.
    pub mlx5_core: Option<String>,
    /// What other programs would load, as each file's name gives its version.
    pub libraries: BTreeMap<&'static str, Option<String>>,
    pub rdma_core: Option<String>,
    pub architecture: &'static str,
    pub cpu: Option<String>,
    pub page_size: usize,
    /// In bytes; `null` is no limit.
    pub locked_memory_limit: Option<u64>,
    pub iommu: bool,
    pub gpu_driver: Option<String>,
    /// The newest CUDA that the driver supports, if a GPU can be used.
    pub cuda: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Gpu {
    pub number: u32,
    pub name: &'static str,
    pub bus_address: &'static str,
    /// In bytes.
    pub bar1: Option<u64>,
    /// The best that it offers a card of the kernel's.
    pub path: GpuPath,
    /// With what would enable a better one.
    pub reason: String,
    pub needs_flush: bool,
    pub nearest_card: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Device {
    pub name: Option<String>,
    pub part_id: Option<u16>,
    pub product: Option<String>,
    /// Whether it is of the family that bellpull drives.
    pub mlx5: Option<bool>,
    pub virtual_function: Option<bool>,
    pub firmware: Option<String>,
    pub board_id: Option<String>,
    pub vendor_id: Option<u64>,
    pub hardware_version: Option<u64>,
    pub node_guid: Option<String>,
    pub system_image_guid: Option<String>,
    pub driver: Option<String>,
    pub bus_address: Option<String>,
    pub pcie: Option<Pcie>,
    pub numa_node: Option<u32>,
    pub local_cpus: Option<String>,
    /// How the IOMMU treats it: `off`, `passthrough` or `translated`.
    pub iommu: Option<&'static str>,
    pub bond: Option<Bond>,
    pub gpudirect: Option<GpuDirect>,
    /// `devx`, `verbs`, `libibverbs`, `vfio` or `model`; `null` if it was not opened.
    pub interface: Option<&'static str>,
    /// The kinds of doorbell page that could be had.
    pub doorbells: Vec<&'static str>,
    pub port_count: Option<u8>,
    pub ports: Vec<Port>,
    /// GIDs in a listing that has lost their port's heading.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unplaced_gids: Vec<Gid>,
    pub transports: Vec<Transport>,
    pub plan: Vec<Choice>,
    /// What the card claims, in the plan's terms.
    pub capabilities: Numbers,
    /// What the verbs say of it.
    pub attributes: Numbers,
    pub findings: Vec<Finding>,
}

impl Device {
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// Whether it is an mlx5 device, or another that opened.
    pub fn is_a_card(&self) -> bool {
        self.mlx5 == Some(true) || self.interface.is_some()
    }

    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or("(unnamed)")
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Pcie {
    /// In GT/s a lane.
    pub speed: Option<f64>,
    pub width: Option<u32>,
    pub max_speed: Option<f64>,
    pub max_width: Option<u32>,
}

#[derive(Debug, Default, Serialize)]
pub struct Bond {
    pub netdev: String,
    pub mode: Option<String>,
    pub members: Vec<String>,
    pub members_down: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct GpuDirect {
    pub ready: bool,
    /// What a trial with the GPU numbered `gpu` gave; `null` if there was none.
    pub path: Option<GpuPath>,
    pub gpu: Option<u32>,
    pub reason: String,
    /// What lies between the card and the nearest GPU.
    pub nearest_gpu: Option<&'static str>,
}

#[derive(Debug, Default, Serialize)]
pub struct Port {
    pub number: Option<u8>,
    pub state: Option<&'static str>,
    pub link_layer: Option<&'static str>,
    /// As `ibstat` spells it.
    pub physical_state: Option<&'static str>,
    pub rate_gbps: Option<f64>,
    /// In lanes.
    pub width: Option<u8>,
    pub mtu: Option<u32>,
    pub max_mtu: Option<u32>,
    pub lid: Option<u64>,
    pub sm_lid: Option<u64>,
    pub lmc: Option<u64>,
    pub guid: Option<String>,
    pub netdev: Option<String>,
    pub netdev_mtu: Option<u32>,
    pub pkeys: Option<Vec<u16>>,
    pub gids: Option<Vec<Gid>>,
    /// Whether `gids` is the whole table, and not what is left of it in a paste.
    #[serde(skip)]
    pub has_all_gids: bool,
    pub error_counters: Numbers,
    pub attributes: Numbers,
}

impl Port {
    pub fn numbered(number: u8) -> Self {
        Self { number: Some(number), ..Self::default() }
    }

    pub fn is_active(&self) -> bool {
        self.state == Some("active")
    }

    pub fn label(&self) -> String {
        self.number.map_or("a port".into(), |number| format!("port {number}"))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Gid {
    pub index: u16,
    /// `null` where a paste has it blanked out.
    pub gid: Option<Ipv6Addr>,
    /// `v1` or `v2`, of RoCE.
    pub version: Option<&'static str>,
    /// `link-local`, `ipv4` or `ipv6`.
    pub kind: Option<&'static str>,
    pub netdev: Option<String>,
}

impl Gid {
    pub fn new(index: u16, gid: Ipv6Addr, version: Option<&'static str>) -> Self {
        let kind = match gid.to_ipv4_mapped() {
            Some(_) => "ipv4",
            None if gid.is_unicast_link_local() => "link-local",
            None => "ipv6",
        };
        Self { index, gid: Some(gid), version, kind: Some(kind), netdev: None }
    }
}

#[derive(Debug, Serialize)]
pub struct Transport {
    pub name: &'static str,
    pub usable: Option<bool>,
    /// What was tried, or why it failed.
    pub reason: String,
    pub state: Option<State>,
    pub operations: Vec<&'static str>,
    pub limits: Numbers,
}

impl Transport {
    /// The same word on every transport, where none could be tried.
    pub fn all(usable: Option<bool>, reason: &str) -> Vec<Self> {
        let untried = |transport: bellpull::raw::internal::plan::Transport| Self {
            name: transport.name(),
            usable,
            reason: reason.into(),
            state: None,
            operations: Vec::new(),
            limits: Numbers::new(),
        };
        bellpull::raw::internal::plan::Transport::ALL.map(untried).into()
    }
}

/// What is wrong or worth knowing, and what to do. The JSON has its text, the gravest first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub level: Level,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Traffic cannot flow.
    Problem,
    /// It may fail or be slow.
    Warning,
    Note,
}

impl Level {
    pub fn of(self, text: impl ToString) -> Finding {
        Finding { level: self, text: text.to_string() }
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}
