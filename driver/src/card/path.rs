//! Ports, their addresses, and paths to peers.

use std::net::Ipv6Addr;

/// What a port is cabled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// InfiniBand, addressed by LID.
    InfiniBand,
    /// Ethernet (RoCE), addressed by GID and MAC.
    Ethernet,
}

/// A port's logical state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    /// No link.
    Down,
    /// A link, which no subnet manager has set up.
    Init,
    /// Set up, but not yet passing data.
    Armed,
    /// Passing data.
    Active,
}

/// The packet format that goes with a GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// InfiniBand.
    InfiniBand,
    /// RoCE v1, which cannot be routed.
    RoceV1,
    /// RoCE v2, over UDP.
    RoceV2,
}

/// One used slot of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidEntry {
    /// The slot, which means nothing on another host.
    pub index: u16,
    /// The address. An IPv4 address is in its mapped form.
    pub gid: Ipv6Addr,
    /// Its packet format.
    pub kind: GidKind,
}

/// A port as it is now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// Its number, from 1.
    pub number: u8,
    /// Its state.
    pub state: PortState,
    /// What it is cabled to.
    pub link_layer: LinkLayer,
    /// Its active RDMA MTU in bytes: a power of two from 256 to 4096.
    pub mtu: u32,
    /// Its LID; 0 on Ethernet.
    pub lid: u16,
    /// Its MAC; zeros on InfiniBand.
    pub mac: [u8; 6],
    /// The slots of its GID table that are in use and readable.
    pub gids: Vec<GidEntry>,
    /// Its partition key table, by index.
    pub pkeys: Vec<u16>,
}

/// A path to look for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathRequest {
    /// The local port.
    pub port: u8,
    /// The local address.
    pub source: GidEntry,
    /// The peer's GID.
    pub gid: Ipv6Addr,
    /// The peer's LID, on InfiniBand.
    pub lid: u16,
    /// The peer's own MAC, for back ends that have no neighbour table.
    pub mac: [u8; 6],
    /// The traffic class (DSCP and ECN) of the packets.
    pub traffic_class: u8,
    /// The service level, or Ethernet priority.
    pub service_level: u8,
}

/// A way to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    /// What was asked for.
    pub request: PathRequest,
    /// The MAC of the next hop, on Ethernet.
    pub next_hop: [u8; 6],
    /// Whether packets carry a GRH or an IP header: always on Ethernet, and between subnets.
    pub global: bool,
    /// The hop limit in that header.
    pub hop_limit: u8,
    /// The UDP source port, on RoCE v2.
    pub udp_source_port: u16,
}
