//! The result of a run, as JSON and as a table.

use std::fmt::{self, Display};

use bellpull::raw::Device;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::args::{Args, Memory, Test};
use crate::outcome::plain;

/// Half a round trip, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    p50: u64,
    p99: u64,
    p999: u64,
    mean: f64,
}

impl Latency {
    pub fn halves_of(round_trips: &Histogram<u64>) -> Self {
        let half = |quantile| round_trips.value_at_quantile(quantile) / 2;
        Self {
            p50: half(0.5),
            p99: half(0.99),
            p999: half(0.999),
            mean: (round_trips.mean() * 5.0).round() / 10.0,
        }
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    transport: String,
    device: String,
    /// The device with its product and firmware.
    card: String,
    peer_device: String,
    /// Whether either side is the model, whose timings say nothing about a card.
    model: bool,
    test: Test,
    memory: Memory,
    /// Whether every timed message was checked.
    verified: bool,
    /// The first size's figures.
    #[serde(flatten)]
    first: Row,
    results: Vec<Row>,
}

pub fn is_model(device: &str) -> bool {
    device.starts_with("model:")
}

/// A guest's cards look physical, so whoever serves models to it says that they are not.
fn is_in_guest() -> bool {
    std::env::var_os("BELLPULL_CARDS_ARE_MODELS").is_some()
}

impl Report {
    pub fn new(args: &Args, device: &Device, peer_device: String, results: Vec<Row>) -> Self {
        Self {
            transport: "rc".into(),
            device: device.name().into(),
            card: device.to_string(),
            model: is_model(device.name()) || is_model(&peer_device) || is_in_guest(),
            peer_device,
            test: args.test,
            memory: args.memory,
            verified: args.verify,
            first: results.first().copied().unwrap_or_default(),
            results,
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (card, peer) = (plain(&self.card), plain(&self.peer_device));
        writeln!(f, "{} over {}, from {card} to {peer}", self.test.name(), plain(&self.transport))?;
        writeln!(f, "{:>22}{:>40}", "", "half a round trip, µs")?;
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
