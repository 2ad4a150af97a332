//! The result of a run, as JSON and as a table.

use std::fmt::{self, Display};
use std::time::Duration;

use bellpull::Route;
use bellpull::raw::Device;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::args::{Args, Memory, Test};
use super::device::{NO_DEVICE, is_model};
use crate::outcome::{Failure, Result, plain};

pub fn histogram() -> Result<Histogram<u64>> {
    Histogram::new_with_bounds(1, 1 << 44, 3).map_err(Failure::run)
}

/// Half a round trip, or a whole exchange, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    pub p50: u64,
    p99: u64,
    p999: u64,
    mean: f64,
}

impl Latency {
    /// Of times that each span this many `legs`.
    pub fn of(times: &Histogram<u64>, legs: u64) -> Self {
        let at = |quantile| times.value_at_quantile(quantile) / legs;
        let mean = (times.mean() * 10.0 / legs as f64).round() / 10.0;
        Self { p50: at(0.5), p99: at(0.99), p999: at(0.999), mean }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Row {
    pub size: u64,
    pub iters: u64,
    pub latency_ns: Latency,
    pub msg_per_s: f64,
    pub gb_per_s: f64,
}

impl Row {
    pub fn new(size: u64, iters: u64, latency_ns: Latency, messages: f64, time: Duration) -> Self {
        let msg_per_s = messages / time.as_secs_f64();
        Self { size, iters, latency_ns, msg_per_s, gb_per_s: msg_per_s * size as f64 / 1e9 }
    }
}

/// What the models of a run put on the wire.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Packets {
    pub sent: u64,
    /// Those of them that a fault lost.
    pub dropped: u64,
}

impl Packets {
    pub fn plus(self, other: Self) -> Self {
        Self {
            sent: self.sent.saturating_add(other.sent),
            dropped: self.dropped.saturating_add(other.dropped),
        }
    }
}

/// What carried the messages, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Choice {
    pub transport: String,
    pub transport_reason: String,
}

impl From<Route> for Choice {
    fn from(route: Route) -> Self {
        Self { transport: route.transport().to_string(), transport_reason: route.reason().into() }
    }
}

/// What only `all_to_all` has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mesh {
    pub ranks: usize,
    pub processes: usize,
    pub connections: u64,
    /// As the models count them, with all connections open.
    pub queue_pairs: Option<u64>,
    pub connect_s: f64,
    pub close_s: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    #[serde(flatten)]
    pub choice: Choice,
    pub device: String,
    /// The device with its product and firmware.
    pub card: String,
    pub peer_device: String,
    /// Whether either side is the model, whose timings say nothing about a card.
    pub model: bool,
    pub test: Test,
    #[serde(rename = "async")]
    pub is_async: bool,
    pub memory: Memory,
    /// The path of the leading side's GPU memory, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_route: Option<String>,
    /// Whether every timed message was checked.
    pub verified: bool,
    #[serde(flatten)]
    pub mesh: Option<Mesh>,
    pub packets: Option<Packets>,
    /// The first size's figures.
    #[serde(flatten)]
    pub first: Row,
    pub results: Vec<Row>,
    /// The second run of a bare `perf`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub also: Option<Box<Report>>,
}

fn is_in_guest(device: Option<&Device>) -> bool {
    crate::model::is_served()
        && !device.is_some_and(|device| device.card().identity().is_other_make())
}

impl Report {
    pub fn new(
        args: &Args,
        device: Option<&Device>,
        peer_device: String,
        choice: Choice,
        results: Vec<Row>,
    ) -> Self {
        let is_cardless = matches!(&*choice.transport, "shm" | "tcp");
        let (device, peer_device) =
            if is_cardless { (None, NO_DEVICE.into()) } else { (device, peer_device) };
        let name = device.map_or(NO_DEVICE, Device::name);
        Self {
            choice: super::verbs::rename(args, choice),
            device: name.into(),
            card: device.map_or(NO_DEVICE.into(), Device::to_string),
            model: is_model(name)
                || is_model(&peer_device)
                || (is_in_guest(device) && !is_cardless),
            peer_device,
            test: args.test,
            is_async: args.is_async,
            memory: args.memory,
            gpu_route: None,
            verified: args.verify,
            mesh: None,
            packets: None,
            first: results.first().copied().unwrap_or_default(),
            results,
            also: None,
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Choice { transport, transport_reason } = &self.choice;
        let (card, peer) = (plain(&self.card), plain(&self.peer_device));
        let ends = if self.device == NO_DEVICE {
            String::new()
        } else {
            format!(", from {card} to {peer}")
        };
        let how = if self.is_async { ", async," } else { "" };
        writeln!(f, "{}{how} over {}{ends}", self.test.name(), plain(transport))?;
        writeln!(
            f,
            "Why {}: {}.",
            plain(transport),
            plain(transport_reason.trim_end_matches('.'))
        )?;
        if let Some(route) = &self.gpu_route {
            writeln!(f, "GPU memory, {}.", plain(route.trim_end_matches('.')))?;
        }
        if let Some(Mesh { ranks, processes, connections, connect_s, close_s, .. }) = self.mesh {
            let processes =
                if processes == 1 { "1 process".into() } else { format!("{processes} processes") };
            writeln!(
                f,
                "{ranks} ranks in {processes}. Their {connections} connections opened in {connect_s:.2} s, and closed in {close_s:.2} s."
            )?;
        }
        let timed = if self.mesh.is_some() { "an exchange, µs" } else { "half a round trip, µs" };
        writeln!(f, "{:>22}{timed:>40}", "")?;
        writeln!(
            f,
            "{:>12}{:>10}{:>10}{:>10}{:>10}{:>10}{:>12}{:>9}",
            "bytes", "iters", "p50", "p99", "p99.9", "mean", "msg/s", "GB/s"
        )?;
        for Row {
            size,
            iters,
            latency_ns: Latency { p50, p99, p999, mean },
            msg_per_s,
            gb_per_s,
        } in &self.results
        {
            write!(f, "{size:>12}{iters:>10}")?;
            for nanos in [*p50 as f64, *p99 as f64, *p999 as f64, *mean] {
                write!(f, " {:>9.*}", if nanos < 1e8 { 2 } else { 0 }, nanos / 1e3)?;
            }
            writeln!(f, "{msg_per_s:>12.0}{gb_per_s:>9.3}")?;
        }
        if let Some(Packets { sent, dropped: dropped @ 1.. }) = self.packets {
            writeln!(f, "Faults dropped {dropped} of {sent} packets.")?;
        }
        f.write_str(match self.verified {
            true => "Every message was verified, which is part of these times.",
            false => "Every warm-up message was verified; --verify checks the timed ones too.",
        })?;
        if self.model {
            f.write_str(
                "\nThese are timings of the software model. They say nothing about a card.",
            )?;
        }
        Ok(())
    }
}
