//! Where a packet comes from and goes to, and the headers that say so on each kind of link.

use std::net::{IpAddr, Ipv6Addr};

use super::packet::BTH_LEN;

/// The UDP port of RoCE v2.
pub const ROCE_PORT: u16 = 4791;
/// The size of a global route header, and of the gap that it leaves in a UD receive.
pub const GRH_LEN: usize = 40;
/// The size of the invariant CRC.
pub const ICRC_LEN: usize = 4;

const IPV4_LEN: usize = 20;
const UDP_LEN: usize = 8;
const LRH_LEN: usize = 8;
const ETHERNET_LEN: usize = 14;
const VCRC_LEN: usize = 2;
const NEXT_HEADER_BTH: u8 = 0x1b;
const NEXT_HEADER_UDP: u8 = 17;
const DONT_FRAGMENT: u16 = 0x4000;

/// The addresses that a wire gives a card. All follow from one IP address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Station {
    /// The address on the wire.
    pub address: IpAddr,
}

impl Station {
    /// The highest unicast LID.
    pub(crate) const MAX_LID: u16 = 0xbfff;

    /// The address as a GID. On Ethernet it is slot 0 of a fresh RoCE address table.
    pub fn gid(&self) -> Ipv6Addr {
        match self.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        }
    }

    /// The permanent MAC: `02:00` and the address's last four bytes.
    pub fn mac(&self) -> [u8; 6] {
        let [.., a, b, c, d] = self.gid().octets();
        [2, 0, a, b, c, d]
    }

    /// The LID on InfiniBand: the address's last two bytes.
    pub fn lid(&self) -> u16 {
        self.gid().segments()[7]
    }

    /// The node and port GUID: the MAC as an EUI-64.
    pub fn guid(&self) -> u64 {
        let [a, b, c, d, e, f] = self.mac();
        u64::from_be_bytes([a, b, c, 0xff, 0xfe, d, e, f])
    }
}

/// The headers in front of the BTH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// InfiniBand, with an LRH alone.
    Local,
    /// InfiniBand, with an LRH and a GRH.
    Global,
    /// Ethernet and a GRH.
    RoceV1,
    /// Ethernet, IP and UDP.
    RoceV2,
}

impl Framing {
    pub fn is_ethernet(self) -> bool {
        matches!(self, Self::RoceV1 | Self::RoceV2)
    }
}

/// Everything in a packet's link and network headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub framing: Framing,
    pub source_lid: u16,
    pub lid: u16,
    pub source_mac: [u8; 6],
    /// Unknown for a packet that came through a UDP socket.
    pub mac: Option<[u8; 6]>,
    pub source_gid: Ipv6Addr,
    pub gid: Ipv6Addr,
    pub service_level: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub source_port: u16,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            framing: Framing::Local,
            source_lid: 0,
            lid: 0,
            source_mac: [0; 6],
            mac: None,
            source_gid: Ipv6Addr::UNSPECIFIED,
            gid: Ipv6Addr::UNSPECIFIED,
            service_level: 0,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 0,
            source_port: 0,
        }
    }
}

impl Route {
    pub fn is_ipv4(&self) -> bool {
        self.framing == Framing::RoceV2 && self.gid.to_ipv4_mapped().is_some()
    }

    /// Whether it leads to a group: by a group MAC, or by a multicast LID and a GID.
    pub fn is_multicast(&self) -> bool {
        match self.mac {
            Some([first, ..]) => first & 1 == 1,
            None => self.framing == Framing::Global && self.lid > Station::MAX_LID,
        }
    }

    /// The number that a switch goes by: the LID, or the end of the MAC.
    pub fn station_number(&self) -> u16 {
        match self.mac {
            Some([.., high, low]) if self.framing.is_ethernet() => u16::from_be_bytes([high, low]),
            _ => self.lid,
        }
    }

    /// The size of the Ethernet frame that carries a transport packet of `len` bytes.
    pub fn frame_len(&self, len: usize) -> usize {
        let network = if self.is_ipv4() { IPV4_LEN } else { GRH_LEN };
        let udp = if self.framing == Framing::RoceV2 { UDP_LEN } else { 0 };
        ETHERNET_LEN + network + udp + len + ICRC_LEN
    }

    /// The GRH or IP header of a transport packet of `len` bytes, as a UD receive holds it: an
    /// IPv4 header lies in the second half.
    pub fn network_header(&self, len: usize) -> [u8; GRH_LEN] {
        let mut header = [0; GRH_LEN];
        let (next, payload) = match self.framing {
            Framing::RoceV2 => (NEXT_HEADER_UDP, UDP_LEN + len + ICRC_LEN),
            _ => (NEXT_HEADER_BTH, len + ICRC_LEN),
        };
        if self.is_ipv4() {
            let ip = &mut header[GRH_LEN - IPV4_LEN..];
            ip[..2].copy_from_slice(&[0x45, self.traffic_class]);
            ip[2..4].copy_from_slice(&((IPV4_LEN + payload) as u16).to_be_bytes());
            ip[6..8].copy_from_slice(&DONT_FRAGMENT.to_be_bytes());
            ip[8..10].copy_from_slice(&[self.hop_limit, next]);
            ip[12..16].copy_from_slice(&self.source_gid.octets()[12..]);
            ip[16..].copy_from_slice(&self.gid.octets()[12..]);
            let checksum = internet_checksum(ip);
            ip[10..12].copy_from_slice(&checksum.to_be_bytes());
        } else {
            let flow = 6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
            header[..4].copy_from_slice(&flow.to_be_bytes());
            header[4..6].copy_from_slice(&(payload as u16).to_be_bytes());
            header[6..8].copy_from_slice(&[next, self.hop_limit]);
            header[8..24].copy_from_slice(&self.source_gid.octets());
            header[24..].copy_from_slice(&self.gid.octets());
        }
        header
    }

    fn udp_header(&self, len: usize, checksum: u16) -> [u8; UDP_LEN] {
        let words = [self.source_port, ROCE_PORT, (UDP_LEN + len + ICRC_LEN) as u16, checksum];
        zerocopy::transmute!(words.map(u16::to_be_bytes))
    }

    fn local_header(&self, len: usize) -> [u8; LRH_LEN] {
        let (next, grh) = if self.framing == Framing::Global { (3, GRH_LEN) } else { (2, 0) };
        let words = ((LRH_LEN + grh + len + ICRC_LEN) / 4) as u16;
        let first = u16::from(self.service_level & 0xf) << 4 | next;
        zerocopy::transmute!([first, self.lid, words, self.source_lid].map(u16::to_be_bytes))
    }

    /// The invariant CRC of a transport packet. Fields that a switch or router may change count
    /// as all ones, as in the kernel's `rxe_icrc.c`.
    pub fn icrc(&self, packet: &[u8]) -> [u8; ICRC_LEN] {
        let mut crc = crc32fast::Hasher::new();
        if self.framing == Framing::Local {
            let mut lrh = self.local_header(packet.len());
            lrh[0] |= 0xf0;
            crc.update(&lrh);
        } else {
            crc.update(&[0xff; LRH_LEN]);
            let masked = Self { traffic_class: !0, flow_label: !0, hop_limit: !0, ..*self };
            let mut network = masked.network_header(packet.len());
            if self.is_ipv4() {
                let ip = &mut network[GRH_LEN - IPV4_LEN..];
                ip[10..12].fill(0xff);
                crc.update(ip);
            } else {
                crc.update(&network);
            }
        }
        if self.framing == Framing::RoceV2 {
            crc.update(&self.udp_header(packet.len(), !0));
        }
        if let Some((bth, rest)) = packet.split_first_chunk::<BTH_LEN>() {
            let mut bth = *bth;
            // The congestion marks.
            bth[4] = 0xff;
            crc.update(&bth);
            crc.update(rest);
        }
        crc.finalize().to_le_bytes()
    }

    /// Appends the whole frame, as a tap on the cable would see it. The link's own CRC is left out
    /// on Ethernet, and zero on InfiniBand.
    pub fn write_frame(&self, packet: &[u8], out: &mut Vec<u8>) {
        let network = self.network_header(packet.len());
        if self.framing.is_ethernet() {
            let ether_type: u16 = match self.framing {
                Framing::RoceV1 => 0x8915,
                _ if self.is_ipv4() => 0x0800,
                _ => 0x86dd,
            };
            out.extend(self.mac.unwrap_or_default());
            out.extend(self.source_mac);
            out.extend(ether_type.to_be_bytes());
        } else {
            out.extend(self.local_header(packet.len()));
        }
        match self.framing {
            Framing::Local => {}
            _ if self.is_ipv4() => out.extend(&network[GRH_LEN - IPV4_LEN..]),
            _ => out.extend(network),
        }
        if self.framing == Framing::RoceV2 {
            out.extend(self.udp_header(packet.len(), 0));
        }
        out.extend(packet);
        out.extend(self.icrc(packet));
        if !self.framing.is_ethernet() {
            out.extend([0; VCRC_LEN]);
        }
    }
}

fn internet_checksum(header: &[u8]) -> u16 {
    let words = header.as_chunks::<2>().0.iter();
    let mut sum: u32 = words.map(|&word| u32::from(u16::from_be_bytes(word))).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}
