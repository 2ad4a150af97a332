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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GidKind {
    /// InfiniBand.
    InfiniBand,
    /// RoCE v1, which cannot be routed.
    RoceV1,
    /// RoCE v2, over UDP.
    RoceV2,
}

/// One used slot of a port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// A path as the fields of a datagram segment's address vector, in host byte order. The sender
/// adds the key, and the destination queue pair with the "extended" bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AddressVector {
    /// The static rate (unlimited) and the service level or Ethernet priority.
    pub stat_rate_sl: u8,
    /// The peer's LID, or the UDP source port on RoCE v2.
    pub rlid: u16,
    /// The next hop's MAC.
    pub rmac: [u8; 6],
    /// The traffic class.
    pub tclass: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// Whether there is a GRH, the source GID's slot, and the flow label (0).
    pub grh_gid_fl: u32,
    /// The peer's GID.
    pub rgid: [u8; 16],
}

impl Path {
    /// What Linux gives an IP packet.
    pub const HOP_LIMIT: u8 = 64;

    /// What a UD request needs to take this path.
    pub fn address_vector(&self) -> AddressVector {
        // Positions within `grh_gid_fl`, from `mlx5_create_ah` in rdma-core; no header names them.
        const GRH: u32 = 1 << 30;
        const SOURCE_SLOT_SHIFT: u32 = 20;

        let PathRequest { source, service_level, .. } = self.request;
        let mut vector = AddressVector::default();
        if self.global {
            vector.tclass = self.request.traffic_class;
            vector.hop_limit = self.hop_limit;
            vector.grh_gid_fl = u32::from(source.index & 0xff) << SOURCE_SLOT_SHIFT;
            vector.rgid = self.request.gid.octets();
        }
        if source.kind == GidKind::InfiniBand {
            vector.stat_rate_sl = service_level & 0xf;
            vector.rlid = self.request.lid;
            vector.grh_gid_fl |= if self.global { GRH } else { 0 };
        } else {
            // RoCE always has a network header, so the GRH bit is reserved there.
            vector.stat_rate_sl = (service_level & 0x7) << 1;
            vector.rlid = if source.kind == GidKind::RoceV2 { self.udp_source_port } else { 0 };
            vector.rmac = self.next_hop;
        }
        vector
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(kind: GidKind, global: bool) -> Path {
        let source = GidEntry { index: 3, gid: Ipv6Addr::LOCALHOST, kind };
        let gid = "::ffff:10.0.0.2".parse().unwrap();
        let request = PathRequest {
            port: 1,
            source,
            gid,
            lid: 9,
            mac: [1; 6],
            traffic_class: 0x68,
            service_level: 5,
        };
        Path { request, next_hop: [2; 6], global, hop_limit: 64, udp_source_port: 0xc123 }
    }

    #[test]
    fn a_local_infiniband_vector_has_only_a_lid_and_a_level() {
        let expected = AddressVector { stat_rate_sl: 5, rlid: 9, ..Default::default() };
        assert_eq!(path(GidKind::InfiniBand, false).address_vector(), expected);
    }

    #[test]
    fn only_infiniband_sets_the_grh_bit() {
        assert_eq!(path(GidKind::InfiniBand, true).address_vector().grh_gid_fl, 0x4030_0000);
        assert_eq!(path(GidKind::RoceV2, true).address_vector().grh_gid_fl, 0x0030_0000);
    }

    #[test]
    fn a_roce_vector_goes_to_the_next_hop_from_the_udp_port() {
        let vector = path(GidKind::RoceV2, true).address_vector();
        assert_eq!((vector.rmac, vector.rlid, vector.stat_rate_sl), ([2; 6], 0xc123, 10));
        assert_eq!((vector.tclass, vector.hop_limit), (0x68, 64));
    }
}
