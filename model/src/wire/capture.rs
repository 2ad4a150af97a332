//! A pcap file of the packets that a card sent.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use bellpull_driver::card::LinkLayer;
use bellpull_driver::error::{Error, Result};

use super::route::Route;

/// The magic number of a file with timestamps in nanoseconds.
const MAGIC: u32 = 0xa1b2_3c4d;
const VERSION: [u16; 2] = [2, 4];
const SNAP_LEN: u32 = 0xffff;
const LINKTYPE_ETHERNET: u32 = 1;
/// InfiniBand goes inside ERF records, which is the form that Wireshark reads.
const LINKTYPE_ERF: u32 = 197;
const ERF_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 4;
const ERF_HEADER_LEN: usize = 16;

#[derive(Debug)]
pub struct Capture {
    file: File,
    /// The time of day at which the card's clock read zero.
    epoch: Duration,
    frame: Vec<u8>,
    record: Vec<u8>,
}

impl Capture {
    pub fn create(path: &Path, link_layer: LinkLayer, now: u64) -> Result<Self> {
        let failed = |error| Error::io(format_args!("writing {}", path.display()), &error);
        let link_type = match link_layer {
            LinkLayer::Ethernet => LINKTYPE_ETHERNET,
            LinkLayer::InfiniBand => LINKTYPE_ERF,
        };
        let mut header = MAGIC.to_le_bytes().to_vec();
        header.extend(VERSION.map(u16::to_le_bytes).as_flattened());
        header.extend([0, 0, SNAP_LEN, link_type].map(u32::to_le_bytes).as_flattened());
        let mut file = File::create(path).map_err(failed)?;
        file.write_all(&header).map_err(failed)?;
        let today = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let epoch = today.saturating_sub(Duration::from_nanos(now));
        Ok(Self { file, epoch, frame: Vec::new(), record: Vec::new() })
    }

    /// Writes one packet, unbuffered, so that the file is whole however the process ends.
    pub fn record(&mut self, now: u64, route: &Route, packet: &[u8]) -> std::io::Result<()> {
        let time = self.epoch + Duration::from_nanos(now);
        self.frame.clear();
        route.write_frame(packet, &mut self.frame);
        let erf = !route.framing.is_ethernet();
        let len = self.frame.len() + if erf { ERF_HEADER_LEN } else { 0 };

        self.record.clear();
        let header = [time.as_secs() as u32, time.subsec_nanos(), len as u32, len as u32];
        self.record.extend(header.map(u32::to_le_bytes).as_flattened());
        if erf {
            let fraction = (u64::from(time.subsec_nanos()) << 32) / 1_000_000_000;
            self.record.extend((time.as_secs() << 32 | fraction).to_le_bytes());
            self.record.extend([ERF_INFINIBAND, ERF_VARYING_LENGTH]);
            let lengths = [len as u16, 0, self.frame.len() as u16];
            self.record.extend(lengths.map(u16::to_be_bytes).as_flattened());
        }
        self.record.extend(&self.frame);
        self.file.write_all(&self.record)
    }
}
