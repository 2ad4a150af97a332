//! A card's end of its wire, where its packets meet their faults.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use bellpull_caps::profile::Fault;
use bellpull_driver::card::LinkLayer;
use bellpull_driver::error::{Error, ErrorKind, Result};

use super::Wire;
use super::capture::Capture;
use super::fabric::{Clock, FabricPort};
use super::packet::MAX_PACKET;
use super::queue::PacketQueue;
use super::route::{ROCE_PORT, Route, Station};
use super::udp::{Damaged, UdpPort};

/// The most packets that a queue pair keeps unacknowledged.
const MAX_WINDOW: usize = 64;
const MIN_WINDOW: usize = 4;

/// With this many packets waiting in its own loopback, a card holds its requests back.
const LOOPBACK_BACKLOG: usize = 512;

#[derive(Debug)]
enum Medium {
    Memory(FabricPort),
    Udp {
        port: UdpPort,
        loopback: PacketQueue,
        /// Set in every other turn while the loopback is busy, so that neither starves.
        is_port_first: bool,
    },
}

/// The chance of each fault, for every packet that the card sends.
#[derive(Debug, Default)]
struct Odds {
    drop: f64,
    duplicate: f64,
    reorder: f64,
    corrupt: f64,
    blackhole: bool,
}

/// A packet that is waiting to be overtaken.
#[derive(Debug)]
struct Delayed {
    route: Route,
    to_self: bool,
    /// Whether it has already sat out the end of one turn.
    waited: bool,
}

#[derive(Debug)]
pub(crate) struct Link {
    medium: Medium,
    clock: Clock,
    odds: Odds,
    random: fastrand::Rng,
    delayed: Option<Delayed>,
    delayed_bytes: Vec<u8>,
    capture: Option<Capture>,
    /// The packets that faults have lost.
    pub dropped: u64,
}

impl Link {
    pub fn open(wire: &Wire, address: Option<IpAddr>, link_layer: LinkLayer) -> Result<Self> {
        let address = address.map(|address| address.to_canonical());
        address.map_or(Ok(()), |address| check_address(address, link_layer))?;
        let (clock, medium) = match wire {
            Wire::Memory(fabric) => {
                let port = fabric.attach(address)?;
                (port.clock(), Medium::Memory(port))
            }
            Wire::Udp => (
                Clock::Real(Instant::now()),
                Medium::Udp {
                    port: UdpPort::open(address)?,
                    loopback: PacketQueue::new(),
                    is_port_first: false,
                },
            ),
        };
        let mut link = Self {
            medium,
            clock,
            odds: Odds::default(),
            random: fastrand::Rng::with_seed(0),
            delayed: None,
            delayed_bytes: Vec::with_capacity(MAX_PACKET),
            capture: None,
            dropped: 0,
        };
        link.inject(Fault::Seed(0));
        Ok(link)
    }

    pub fn capture_to(&mut self, path: &Path, link_layer: LinkLayer) -> Result<()> {
        self.capture = Some(Capture::create(path, link_layer, self.now())?);
        Ok(())
    }

    pub fn station(&self) -> Station {
        match &self.medium {
            Medium::Memory(port) => port.station,
            Medium::Udp { port, .. } => port.station,
        }
    }

    /// The card's clock, in nanoseconds.
    pub fn now(&self) -> u64 {
        self.clock.now()
    }

    /// How many packets a queue pair may keep unacknowledged: a power of two.
    ///
    /// A real fabric pauses a sender and UDP does not, so data and read responses together must
    /// fit in the peer's socket, which we take to be as large as ours.
    pub fn window(&self) -> u32 {
        match &self.medium {
            Medium::Memory(_) => MAX_WINDOW as u32,
            Medium::Udp { port, .. } => {
                1 << (port.capacity / 2).clamp(MIN_WINDOW, MAX_WINDOW).ilog2()
            }
        }
    }

    /// What is readable while packets wait to be received.
    pub fn arrivals(&self) -> Result<Arc<dyn AsFd + Send + Sync>> {
        Ok(match &self.medium {
            Medium::Memory(port) => port.arrivals()?,
            Medium::Udp { port, .. } => port.socket.clone(),
        })
    }

    /// Whether a packet is known to wait for a turn. Those in the socket are not.
    pub fn has_work(&self) -> bool {
        self.delayed.is_some()
            || match &self.medium {
                Medium::Memory(port) => port.has_packets(),
                Medium::Udp { loopback, .. } => !loopback.is_empty(),
            }
    }

    /// Whether more requests would only wait in the loopback, while their time-outs run.
    pub fn is_backed_up(&self) -> bool {
        matches!(&self.medium, Medium::Udp { loopback, .. } if loopback.len() >= LOOPBACK_BACKLOG)
    }

    /// Takes on a fault, if it is one of the wire's.
    pub fn inject(&mut self, fault: Fault) {
        match fault {
            Fault::Drop(chance) => self.odds.drop = chance,
            Fault::Duplicate(chance) => self.odds.duplicate = chance,
            Fault::Reorder(chance) => self.odds.reorder = chance,
            Fault::Corrupt(chance) => self.odds.corrupt = chance,
            Fault::Blackhole => self.odds.blackhole = true,
            Fault::Seed(seed) => {
                // Cards that share a seed should not fail in step. UDP addresses differ by run.
                let card = match &self.medium {
                    Medium::Memory(port) => u64::from(port.station.lid()),
                    Medium::Udp { .. } => 0,
                };
                self.random.seed(seed ^ card << 48);
            }
            _ => {}
        }
    }

    pub fn clear_faults(&mut self) {
        self.odds = Odds::default();
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.random.f64() < chance
    }

    /// Sends a packet whose payload is the range `payload`, subject to the faults.
    pub fn send(
        &mut self,
        route: &Route,
        packet: &mut [u8],
        payload: std::ops::Range<usize>,
        to_self: bool,
    ) {
        if self.odds.blackhole || self.happens(self.odds.drop) {
            self.dropped += 1;
            return;
        }
        if !payload.is_empty() && self.happens(self.odds.corrupt) {
            // Before the ICRC is made, so that no check on the way notices.
            packet[self.random.usize(payload)] ^= 1 << self.random.u8(..8);
        }
        if self.delayed.is_none() && self.happens(self.odds.reorder) {
            self.delayed = Some(Delayed { route: *route, to_self, waited: false });
            self.delayed_bytes.clear();
            self.delayed_bytes.extend_from_slice(packet);
            return;
        }
        self.put(route, packet, to_self);
        if self.happens(self.odds.duplicate) {
            self.put(route, packet, to_self);
        }
        self.release();
    }

    /// Ends a turn, and says whether the wire needs another.
    pub fn end_turn(&mut self) -> bool {
        if let Medium::Udp { loopback, is_port_first, .. } = &mut self.medium {
            *is_port_first = !*is_port_first && !loopback.is_empty();
        }
        match &mut self.delayed {
            None => return false,
            Some(delayed) if !delayed.waited => delayed.waited = true,
            Some(_) => self.release(),
        }
        true
    }

    fn release(&mut self) {
        if let Some(Delayed { route, to_self, .. }) = self.delayed.take() {
            let packet = std::mem::take(&mut self.delayed_bytes);
            self.put(&route, &packet, to_self);
            self.delayed_bytes = packet;
        }
    }

    fn put(&mut self, route: &Route, packet: &[u8], to_self: bool) {
        let mut route = *route;
        match &mut self.medium {
            Medium::Memory(port) => port.send(&route, packet, to_self),
            Medium::Udp { loopback, .. } if to_self || route.is_multicast() => {
                loopback.push(&route, packet)
            }
            Medium::Udp { port, .. } => {
                if port.is_native(&route) {
                    // One socket has one port, whatever the queue pair asked for.
                    route.source_port = ROCE_PORT;
                }
                port.send(&route, packet);
            }
        }
        if let Some(capture) = &mut self.capture
            && let Err(error) = capture.record(self.clock.now(), &route, packet)
        {
            tracing::error!(%error, "the packet capture stops here");
            self.capture = None;
        }
    }

    /// Copies out the next packet, if one has come, and gives its route and length.
    pub fn receive(
        &mut self,
        into: &mut [u8; MAX_PACKET],
    ) -> Option<Result<(Route, usize), Damaged>> {
        match &mut self.medium {
            Medium::Memory(port) => port.receive(into).map(Ok),
            Medium::Udp { port, loopback, is_port_first } => {
                let first = is_port_first.then(|| port.receive(into)).flatten();
                *is_port_first &= first.is_some();
                first.or_else(|| loopback.pop(into).map(Ok)).or_else(|| port.receive(into))
            }
        }
    }
}

fn check_address(address: IpAddr, link_layer: LinkLayer) -> Result<()> {
    let lid = Station { address }.lid();
    let problem = if address.is_unspecified() || address.is_multicast() {
        "it must name one interface"
    } else if link_layer == LinkLayer::InfiniBand && !(1..=Station::MAX_LID).contains(&lid) {
        "its last two bytes become the LID, so they must be from 0.1 to 191.255"
    } else {
        return Ok(());
    };
    Err(Error::new(
        ErrorKind::InvalidInput,
        format!("{address} cannot be a model's address: {problem}"),
    ))
}
