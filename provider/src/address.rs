//! What a peer must know to reach a queue pair.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use bellpull_driver::card::GidKind;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::device::Local;
use crate::{Error, ErrorKind, Result};

const VERSION: u8 = 1;
const KINDS: [GidKind; 3] = [GidKind::InfiniBand, GidKind::RoceV1, GidKind::RoceV2];
/// Queue and sequence numbers have 24 bits.
pub(crate) const NUMBER_LIMIT: u32 = 1 << 24;
pub(crate) const LARGEST_MTU: u32 = 4096;

/// The address of a queue pair. Send it to the peer by any means, as [`to_bytes`](Self::to_bytes).
/// For a queue pair that other software made, start from [`roce`](Self::roce) or
/// [`infiniband`](Self::infiniband) and set the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct QpAddress {
    /// Its port's GID. An IPv4 address is in its mapped form.
    pub gid: Ipv6Addr,
    /// Its port's LID, on InfiniBand.
    pub lid: u16,
    /// Its port's MAC, on Ethernet. Only a card on VFIO needs it; the kernel finds it out.
    pub mac: [u8; 6],
    /// Its number.
    pub qpn: u32,
    /// The first sequence number that it sends.
    pub psn: u32,
    /// The largest MTU that it can take.
    pub mtu: u32,
    /// Its partition key.
    pub pkey: u16,
    /// How many reads and atomics it can answer at once.
    pub reads: u8,
    pub(crate) kind: GidKind,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Packed {
    version: u8,
    kind: u8,
    gid: [u8; 16],
    mac: [u8; 6],
    lid: U16,
    pkey: U16,
    qpn: U32,
    psn: U32,
    mtu: U16,
    reads: u8,
}

fn is_mtu(bytes: u32) -> bool {
    bytes.is_power_of_two() && (256..=LARGEST_MTU).contains(&bytes)
}

pub(crate) fn check_mtu(bytes: u32) -> Result<()> {
    if is_mtu(bytes) {
        return Ok(());
    }
    let text = format!("an MTU is 256, 512, 1024, 2048 or 4096, not {bytes}");
    Err(Error::new(ErrorKind::InvalidInput, text))
}

pub(crate) fn gid_of(address: IpAddr) -> Ipv6Addr {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped(),
        IpAddr::V6(v6) => v6,
    }
}

pub(crate) fn describe_gid(gid: Ipv6Addr, kind: GidKind) -> String {
    let kind = match kind {
        GidKind::InfiniBand => "InfiniBand",
        GidKind::RoceV1 => "RoCE v1",
        GidKind::RoceV2 => "RoCE v2",
    };
    format!("{} on {kind}", gid.to_canonical())
}

impl QpAddress {
    /// A queue pair on RoCE v2, with sequence number 0, an MTU of 1024 and one read at a time.
    pub fn roce(address: IpAddr, qpn: u32) -> Self {
        let (gid, kind) = (gid_of(address), GidKind::RoceV2);
        Self { gid, lid: 0, mac: [0; 6], qpn, psn: 0, mtu: 1024, pkey: 0xffff, reads: 1, kind }
    }

    /// A queue pair on InfiniBand, with the same defaults, in the default partition.
    pub fn infiniband(gid: Ipv6Addr, lid: u16, qpn: u32) -> Self {
        Self { lid, kind: GidKind::InfiniBand, ..Self::roce(gid.into(), qpn) }
    }

    pub(crate) fn of(local: &Local, qpn: u32, psn: u32, reads: u8) -> Self {
        let Local { gid, lid, mac, mtu, pkey, .. } = *local;
        Self { gid: gid.gid, lid, mac, qpn, psn, mtu, pkey, reads, kind: gid.kind }
    }

    /// The address as under 64 bytes, with a format version.
    pub fn to_bytes(&self) -> Vec<u8> {
        let packed = Packed {
            version: VERSION,
            kind: KINDS.iter().take_while(|&&kind| kind != self.kind).count() as u8,
            gid: self.gid.octets(),
            mac: self.mac,
            lid: self.lid.into(),
            pkey: self.pkey.into(),
            qpn: self.qpn.into(),
            psn: self.psn.into(),
            mtu: u16::try_from(self.mtu).unwrap_or(0).into(),
            reads: self.reads,
        };
        packed.as_bytes().into()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        if let Some(version) = bytes.first().filter(|&&version| version != VERSION) {
            return Err(damaged(format_args!("its format version is {version}, not {VERSION}")));
        }
        let packed = Packed::read_from_bytes(bytes).map_err(|_| {
            damaged(format_args!("it has {} bytes, not {}", bytes.len(), size_of::<Packed>()))
        })?;
        let kind = KINDS
            .get(usize::from(packed.kind))
            .ok_or_else(|| damaged("its link layer is unknown"))?;
        let address = Self {
            gid: packed.gid.into(),
            lid: packed.lid.get(),
            mac: packed.mac,
            qpn: packed.qpn.get(),
            psn: packed.psn.get(),
            mtu: packed.mtu.get().into(),
            pkey: packed.pkey.get(),
            reads: packed.reads,
            kind: *kind,
        };
        address.check()?;
        Ok(address)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { qpn, psn, mtu, .. } = *self;
        match self.kind {
            _ if qpn >= NUMBER_LIMIT => {
                Err(damaged(format_args!("its QP number {qpn:#x} has over 24 bits")))
            }
            _ if psn >= NUMBER_LIMIT => {
                Err(damaged(format_args!("its sequence number {psn:#x} has over 24 bits")))
            }
            _ if !is_mtu(mtu) => Err(damaged(format_args!("its MTU is {mtu}"))),
            _ if self.reads == 0 => Err(damaged("its read depth is 0")),
            GidKind::InfiniBand if self.lid == 0 => Err(damaged("its LID is 0")),
            GidKind::RoceV1 | GidKind::RoceV2 if self.gid.is_unspecified() => {
                Err(damaged("its GID is empty"))
            }
            _ => Ok(()),
        }
    }
}

fn damaged(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the queue pair's address is damaged: {why}"))
}

impl fmt::Display for QpAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&describe_gid(self.gid, self.kind))?;
        if self.kind == GidKind::InfiniBand {
            write!(f, ", LID {}", self.lid)?;
        }
        write!(f, ", QP {:#x}", self.qpn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_as_bytes() {
        let mut roce = QpAddress::roce("10.0.0.2".parse().unwrap(), 0xff_ffff);
        (roce.mac, roce.psn, roce.mtu, roce.reads) = ([1, 2, 3, 4, 5, 6], 77, 4096, 16);
        for address in [roce, QpAddress::infiniband("fe80::1".parse().unwrap(), 9, 3)] {
            assert_eq!(QpAddress::from_bytes(&address.to_bytes()), Ok(address));
        }
    }

    #[test]
    fn damage_is_named() {
        let why = |change: fn(&mut Vec<u8>)| {
            let mut bytes = QpAddress::roce("10.0.0.2".parse().unwrap(), 1).to_bytes();
            change(&mut bytes);
            QpAddress::from_bytes(&bytes).unwrap_err().to_string()
        };
        assert!(why(|bytes| bytes.clear()).contains("0 bytes, not 39"));
        assert!(why(|bytes| bytes[0] = 9).contains("version is 9"));
        assert!(why(|bytes| bytes[1] = 3).contains("link layer"));
        assert!(why(|bytes| bytes[31] = 1).contains("QP number"));
        assert!(why(|bytes| bytes[36] = 1).contains("MTU is 1025"));
    }
}
