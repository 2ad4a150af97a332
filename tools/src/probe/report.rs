//! What a probe found. This is the shape of its JSON, where `null` means unknown.

use bellpull_driver::card::{Capabilities, LinkLayer, PortState};
use bellpull_driver::error::Error;
use bellpull_driver::kernel::PortSummary;
use bellpull_driver::locked;
use bellpull_driver::memory::page_size;
use serde::Serialize;

use super::trial;

/// The version of this shape.
pub const FORMAT: u32 = 1;

#[derive(Debug, Serialize)]
pub struct Report {
    pub format: u32,
    pub host: Host,
    pub devices: Vec<DeviceReport>,
    /// What belongs to no device in the list.
    pub findings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Host {
    pub bellpull: &'static str,
    pub kernel: Option<String>,
    /// Only a driver from outside the kernel's tree, such as the vendor's, has a version.
    pub mlx5_core: Option<String>,
    pub architecture: &'static str,
    pub page_size: usize,
    /// In bytes; `null` is no limit.
    pub locked_memory_limit: Option<u64>,
}

impl Host {
    pub fn read() -> Self {
        let text = |file| Some(std::fs::read_to_string(file).ok()?.trim().to_owned());
        Self {
            bellpull: env!("CARGO_PKG_VERSION"),
            kernel: text("/proc/sys/kernel/osrelease"),
            mlx5_core: text("/sys/module/mlx5_core/version"),
            architecture: std::env::consts::ARCH,
            page_size: page_size(),
            locked_memory_limit: locked::limit(),
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct DeviceReport {
    pub name: String,
    pub part_id: Option<u16>,
    pub product: Option<&'static str>,
    pub firmware: Option<String>,
    pub board_id: Option<String>,
    pub driver: Option<String>,
    pub bus_address: Option<String>,
    /// `devx`, `verbs`, `vfio` or `model`; `null` if it would not open.
    pub interface: Option<&'static str>,
    /// The kinds of doorbell page that could be had.
    pub doorbells: Vec<&'static str>,
    pub capabilities: Option<Limits>,
    pub ports: Vec<PortReport>,
    pub transports: Vec<Transport>,
    pub findings: Vec<String>,
}

impl DeviceReport {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn unopened(mut self, error: &Error) -> Self {
        self.findings.push(format!("It would not open: {error}"));
        self.transports = trial::transports(Err(error.clone()));
        self
    }
}

#[derive(Debug, Serialize)]
pub struct Limits {
    pub max_qps: u32,
    pub max_send_blocks: u32,
    pub max_srq_entries: u32,
    pub max_cq_entries: u32,
    pub max_send_wqe: u32,
    pub max_message: u32,
    pub max_reads: u32,
    pub max_indirect_entries: u32,
    pub blueflame_register: u32,
    pub atomics: bool,
    pub clock_khz: u32,
}

impl From<&Capabilities> for Limits {
    fn from(card: &Capabilities) -> Self {
        Self {
            max_qps: card.max_qps,
            max_send_blocks: card.max_send_blocks,
            max_srq_entries: card.max_srq_entries,
            max_cq_entries: card.max_cq_entries,
            max_send_wqe: card.max_send_wqe,
            max_message: card.max_message,
            max_reads: card.max_reads_out,
            max_indirect_entries: card.max_indirect_entries,
            blueflame_register: card.blueflame_register,
            atomics: card.atomics,
            clock_khz: card.clock_khz,
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct PortReport {
    pub number: u8,
    pub state: Option<&'static str>,
    pub link_layer: Option<&'static str>,
    pub physical_state: Option<String>,
    pub rate: Option<String>,
    pub mtu: Option<u32>,
    pub gids: Option<Gids>,
}

impl PortReport {
    pub fn unknown(number: u8) -> Self {
        Self { number, ..Self::default() }
    }
}

impl From<PortSummary> for PortReport {
    fn from(port: PortSummary) -> Self {
        Self {
            state: port.state.map(state),
            link_layer: Some(port.link_layer.map_or("unspecified", link_layer)),
            physical_state: port.physical_state,
            rate: port.rate,
            ..Self::unknown(port.number)
        }
    }
}

/// How many GIDs a port has of each kind. Their values would give the user's network away.
#[derive(Debug, Serialize)]
pub struct Gids {
    pub infiniband: usize,
    pub roce_v1: usize,
    pub roce_v2: usize,
}

#[derive(Debug, Serialize)]
pub struct Transport {
    pub name: &'static str,
    pub usable: bool,
    /// What was tried, or why it failed.
    pub reason: String,
}

pub fn state(state: PortState) -> &'static str {
    match state {
        PortState::Down => "down",
        PortState::Init => "init",
        PortState::Armed => "armed",
        PortState::Active => "active",
    }
}

pub fn link_layer(layer: LinkLayer) -> &'static str {
    match layer {
        LinkLayer::InfiniBand => "infiniband",
        LinkLayer::Ethernet => "ethernet",
    }
}
