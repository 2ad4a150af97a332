//! The port: its state, its addresses, and the routes that follow from them.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use bellpull_driver::card::LinkLayer;
use bellpull_driver::format::*;

use crate::device::Device;
use crate::wire::Station;
use crate::wire::route::{Framing, Route};

/// The Ethernet MTU after a reset, as if the host had been set up for jumbo frames.
const FIRST_MTU: u32 = 9000;
pub(super) const MAX_MTU: u32 = 10_000;
const FULL_MEMBER: u16 = 0x8000;
const SUBNET_PREFIX: u128 = 0xfe80 << 112;
/// The DSCP is the top of the traffic class, above the two ECN bits.
const DSCP_SHIFT: u32 = 2;

/// A used slot of the RoCE address table.
#[derive(Clone, Copy)]
pub(crate) struct RoceAddress {
    pub gid: Ipv6Addr,
    pub mac: [u8; 6],
    pub framing: Framing,
}

pub(crate) struct Port {
    link_layer: LinkLayer,
    pub station: Station,
    pub cable: bool,
    pub admin_up: bool,
    /// The largest Ethernet frame.
    pub mtu: u32,
    /// The NIC vport context, without its address lists.
    pub vport: [u8; nic_vport_context::BYTES],
    pub addresses: BTreeMap<u32, RoceAddress>,
    pub pkeys: Vec<u16>,
}

/// Reads a MAC that a layout splits in two.
pub(super) fn get_mac(bytes: &[u8], high: Field, low: Field) -> [u8; 6] {
    let [_, _, mac @ ..] =
        (u64::from(high.get(bytes)) << 32 | u64::from(low.get(bytes))).to_be_bytes();
    mac
}

pub(super) fn set_mac(bytes: &mut [u8], high: Field, low: Field, [a, b, rest @ ..]: [u8; 6]) {
    high.set(bytes, u16::from_be_bytes([a, b]));
    low.set(bytes, u32::from_be_bytes(rest));
}

impl Port {
    pub const SUBNET_TIMEOUT: u32 = 18;

    pub fn new(link_layer: LinkLayer, station: Station, pkeys: Vec<u16>) -> Self {
        use nic_vport_context::*;
        let mut vport = [0; BYTES];
        MTU.set(&mut vport, FIRST_MTU);
        for guid in [NODE_GUID, PORT_GUID, SYSTEM_IMAGE_GUID] {
            guid.set(&mut vport, station.guid());
        }
        let (high, low) = (mac_address_layout::MAC_ADDR_47_32, mac_address_layout::MAC_ADDR_31_0);
        set_mac(PERMANENT_ADDRESS.of_mut(&mut vport), high, low, station.mac());
        // A real table starts empty. This entry tells a driver the address that the wire gave us.
        let own = RoceAddress { gid: station.gid(), mac: station.mac(), framing: Framing::RoceV2 };
        Self {
            link_layer,
            station,
            cable: true,
            admin_up: true,
            mtu: FIRST_MTU,
            vport,
            addresses: BTreeMap::from([(0, own)]),
            pkeys,
        }
    }

    /// Undoes what a driver set. The cable and the subnet manager's work stay.
    pub fn reset(&mut self) {
        let pkeys = std::mem::take(&mut self.pkeys);
        *self = Self { cable: self.cable, ..Self::new(self.link_layer, self.station, pkeys) };
    }

    pub fn is_ethernet(&self) -> bool {
        self.link_layer == LinkLayer::Ethernet
    }

    pub fn is_up(&self) -> bool {
        self.cable && self.admin_up
    }

    /// The logical and the physical state, as PortInfo gives them.
    pub fn states(&self) -> (u32, u32) {
        match self.is_up() {
            true => (ib_port_state::ACTIVE, smp_value::PHYS_STATE_LINK_UP),
            false => (ib_port_state::DOWN, smp_value::PHYS_STATE_POLLING),
        }
    }

    pub fn roce_enabled(&self) -> bool {
        nic_vport_context::ROCE_EN.is_set(&self.vport)
    }

    /// The one GID of an InfiniBand port.
    pub fn infiniband_gid(&self) -> Ipv6Addr {
        (SUBNET_PREFIX | u128::from(self.station.guid())).into()
    }

    pub fn pkey(&self, index: u32) -> u16 {
        self.pkeys.get(index as usize).copied().unwrap_or(0)
    }

    /// Whether a packet with `pkey` may reach a queue pair whose key is at `index`.
    pub fn admits(&self, index: u32, pkey: u16) -> bool {
        let own = self.pkey(index);
        let partition = own & !FULL_MEMBER;
        partition != 0 && partition == pkey & !FULL_MEMBER && (own | pkey) & FULL_MEMBER != 0
    }

    /// Whether a transport packet of `len` bytes fits the link.
    pub fn carries(&self, route: &Route, len: usize) -> bool {
        !self.is_ethernet() || self.carries_frame(route.frame_len(len))
    }

    pub fn carries_frame(&self, len: usize) -> bool {
        len <= self.mtu.min(nic_vport_context::MTU.get(&self.vport)) as usize
    }

    /// Whether `mac` is the port's permanent address, or that of one of its GIDs.
    pub fn has_mac(&self, mac: [u8; 6]) -> bool {
        let permanent = nic_vport_context::PERMANENT_ADDRESS.of(&self.vport);
        let (high, low) = (mac_address_layout::MAC_ADDR_47_32, mac_address_layout::MAC_ADDR_31_0);
        get_mac(permanent, high, low) == mac || self.addresses.values().any(|own| own.mac == mac)
    }

    /// The route of a queue pair that is forced to loop back, and needs no address.
    pub fn loopback_route(&self) -> Route {
        let (lid, mac) = (self.station.lid(), self.station.mac());
        let framing = if self.is_ethernet() { Framing::RoceV1 } else { Framing::Local };
        let route = Route { framing, source_lid: lid, lid, source_mac: mac, ..Route::default() };
        Route { mac: self.is_ethernet().then_some(mac), ..route }
    }

    /// Whether a packet on this route turns round inside the card.
    pub fn loops_back(&self, route: &Route) -> bool {
        match route.mac {
            Some(mac) => mac == route.source_mac,
            None => route.lid == self.station.lid(),
        }
    }

    /// Whether a packet that arrived on this route is for this port.
    pub fn accepts(&self, route: &Route) -> bool {
        if route.framing.is_ethernet() != self.is_ethernet() {
            return false;
        }
        let ours = |address: &RoceAddress| {
            (address.gid, address.framing) == (route.gid, route.framing)
                && route.mac.is_none_or(|mac| mac == address.mac)
        };
        match route.framing {
            _ if route.is_multicast() => !self.is_ethernet() || self.roce_enabled(),
            Framing::Local => route.lid == self.station.lid(),
            Framing::Global => {
                route.lid == self.station.lid() && route.gid == self.infiniband_gid()
            }
            _ if self.roce_enabled() && self.addresses.values().any(ours) => true,
            _ => *route == self.loopback_route(),
        }
    }

    /// Fills in the source half of a route, from a slot of the GID table.
    fn complete(&self, route: Route, global: bool, slot: u32) -> Result<Route, &'static str> {
        const EMPTY: &str = "the source GID's slot is empty";
        if self.is_ethernet() {
            let source = self.addresses.get(&slot).ok_or(EMPTY)?;
            let families = [source.gid, route.gid].map(|gid| gid.to_ipv4_mapped().is_some());
            if source.framing == Framing::RoceV2 && families[0] != families[1] {
                return Err("one GID is IPv4 and the other is not");
            }
            let (framing, source_gid, source_mac) = (source.framing, source.gid, source.mac);
            return Ok(Route { framing, source_gid, source_mac, lid: 0, ..route });
        }
        let route = Route { source_lid: self.station.lid(), mac: None, ..route };
        match (global, slot) {
            (false, _) => Ok(route),
            (true, 0) => {
                Ok(Route { framing: Framing::Global, source_gid: self.infiniband_gid(), ..route })
            }
            (true, _) => Err(EMPTY),
        }
    }

    /// The route that a connected queue pair's address path gives.
    pub fn route_of_path(&self, path: &[u8]) -> Result<Route, &'static str> {
        let level = if self.is_ethernet() { ads::ETH_PRIO } else { ads::SL };
        let route = Route {
            lid: ads::RLID.get(path) as u16,
            mac: Some(get_mac(path, ads::RMAC_47_32, ads::RMAC_31_0)),
            gid: ads::RGID_RIP.get::<16>(path).into(),
            service_level: level.get(path) as u8,
            traffic_class: ads::TCLASS.get(path) as u8,
            flow_label: ads::FLOW_LABEL.get(path),
            hop_limit: ads::HOP_LIMIT.get(path) as u8,
            source_port: ads::UDP_SPORT.get(path) as u16,
            ..Route::default()
        };
        let mut route =
            self.complete(route, ads::GRH.is_set(path), ads::SRC_ADDR_INDEX.get(path))?;
        if route.framing == Framing::RoceV2 {
            route.traffic_class = (ads::DSCP.get(path) << DSCP_SHIFT | ads::ECN.get(path)) as u8;
        }
        Ok(route)
    }

    /// The route of a DC target's answers to a request that came on `route`.
    pub fn route_back(&self, route: &Route, target: &[u8]) -> Result<Route, &'static str> {
        // A socket hides the sender's MAC.
        let known = Some(route.source_mac).filter(|mac| *mac != [0; 6]);
        let mac = known.unwrap_or_else(|| Station { address: route.source_gid.into() }.mac());
        let priority = dctc::ETH_PRIO.get(target) as u8;
        let class = match route.framing {
            Framing::RoceV2 => dctc::DSCP.get(target) << DSCP_SHIFT | dctc::ECN.get(target),
            _ => dctc::TCLASS.get(target),
        };
        let back = Route {
            lid: route.source_lid,
            mac: Some(mac),
            gid: route.source_gid,
            service_level: if self.is_ethernet() { priority } else { route.service_level },
            traffic_class: class as u8,
            flow_label: dctc::FLOW_LABEL.get(target),
            hop_limit: dctc::HOP_LIMIT.get(target) as u8,
            source_port: route.source_port,
            ..Route::default()
        };
        self.complete(back, route.framing == Framing::Global, dctc::MY_ADDR_INDEX.get(target))
    }

    /// The route that a datagram's address vector gives.
    pub fn route_of_vector(&self, vector: &DatagramSeg) -> Result<Route, &'static str> {
        let word = vector.grh_gid_fl.get();
        let level = vector.stat_rate_sl & ((1 << av::STAT_RATE_SHIFT) - 1);
        let route = Route {
            lid: vector.rlid.get(),
            mac: Some(vector.rmac),
            gid: vector.rgid.into(),
            // An Ethernet priority has three bits, and takes the top of the field.
            service_level: level >> u8::from(self.is_ethernet()),
            traffic_class: vector.tclass,
            flow_label: word & av::FLOW_LABEL_MASK,
            hop_limit: vector.hop_limit,
            // On Ethernet the LID's field holds the UDP source port.
            source_port: vector.rlid.get(),
            ..Route::default()
        };
        let slot = (word >> av::GID_INDEX_SHIFT) as u8;
        self.complete(route, word >> av::GRH_SHIFT & 1 == 1, slot.into())
    }
}

impl Device {
    pub(crate) fn pkey_table_len(&self) -> u32 {
        let log = self.cap(cmd_hca_cap::PKEY_TABLE_SIZE).min(port_table::MAX_LOG_PKEY_TABLE);
        if self.port.is_ethernet() { 1 } else { port_table::MIN_PKEY_TABLE_SIZE << log }
    }

    pub(crate) fn gid_table_len(&self) -> u32 {
        let log = self.cap(cmd_hca_cap::GID_TABLE_SIZE).min(port_table::MAX_LOG_GID_TABLE);
        port_table::MIN_GID_TABLE_SIZE << log
    }

    /// Changes the port, and tells the driver if the link came or went.
    pub(crate) fn change_link(&mut self, change: impl FnOnce(&mut Port)) {
        let was_up = self.port.is_up();
        change(&mut self.port);
        if self.port.is_up() != was_up {
            let subtype = if was_up { port_change::DOWN } else { port_change::ACTIVE };
            self.port_event(subtype);
        }
    }
}
