//! One combination of the matrix, and what a run made of it.

use std::fmt::{self, Display};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::samples::Sample;
use crate::perf::args::{Memory, Test, Transport};

/// All that decides what is measured. Only equal cells are compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cell {
    pub test: Test,
    #[serde(rename = "async")]
    pub is_async: bool,
    pub transport: Transport,
    pub memory: Memory,
    pub size: u64,
    /// With none, a card's transport takes the first card.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer_device: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iters: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    pub cell: Cell,
    /// Whether either side was the model.
    pub model: bool,
    /// What the machine lacks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// The first failure, after which the cell is not run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
}

impl Outcome {
    pub fn is_sound(&self) -> bool {
        self.skipped.is_none() && self.error.is_none()
    }
}

/// As it is written on the command line.
pub fn word(value: &impl ValueEnum) -> String {
    value.to_possible_value().map_or_else(String::new, |value| value.get_name().into())
}

impl Cell {
    /// The options of `perf` that say where it runs.
    pub fn way(&self) -> Vec<String> {
        let mut options = vec![format!("--transport={}", word(&self.transport))];
        options.extend(self.device.iter().map(|name| format!("--device={name}")));
        options.extend(self.peer_device.iter().map(|name| format!("--peer-device={name}")));
        options
    }

    pub fn options(&self) -> Vec<String> {
        let mut options = self.way();
        options.push(format!("--test={}", word(&self.test)));
        options.push(format!("--memory={}", word(&self.memory)));
        options.push(format!("--size={}", self.size));
        options.extend(self.is_async.then(|| "--async".into()));
        options.extend(self.faults.iter().map(|fault| format!("--fault={fault}")));
        options.extend(self.iters.map(|iters| format!("--iters={iters}")));
        options.extend(self.window.map(|window| format!("--window={window}")));
        options
    }

    /// What the cells of one line of a plot share, besides their place.
    pub fn series(&self) -> String {
        format!("{} {}", word(&self.test), if self.is_async { "async" } else { "blocking" })
    }

    /// What the cells of one table share.
    pub fn place(&self) -> String {
        let mut path = word(&self.transport);
        path.extend(self.device.iter().map(|name| format!(" on {name}")));
        path.extend(self.peer_device.iter().map(|name| format!(" to {name}")));
        let mut parts = vec![path, word(&self.memory)];
        parts.extend(self.faults.iter().cloned());
        parts.extend(self.iters.map(|iters| format!("iters={iters}")));
        parts.extend(self.window.map(|window| format!("window={window}")));
        parts.join(", ")
    }

    /// A time for one message as people give it: a latency, a rate, or a bandwidth.
    pub fn figure(&self, ns: f64) -> String {
        match self.size {
            _ if !self.test.is_stream() => latency(ns),
            0..1024 => scaled(1e9 / ns, &["msg/s", "k msg/s", "M msg/s"]),
            size => bandwidth(size as f64 / ns),
        }
    }
}

impl Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}, {}", self.series(), bytes(self.size), self.place())
    }
}

pub fn bytes(size: u64) -> String {
    let fits = |shift: u32| size > 0 && size.trailing_zeros() >= shift;
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let (shift, unit) = units.into_iter().find(|unit| fits(unit.0)).unwrap_or((0, "B"));
    format!("{} {unit}", size >> shift)
}

pub fn latency(ns: f64) -> String {
    scaled(ns, &["ns", "µs", "ms", "s"])
}

pub fn bandwidth(gb_per_s: f64) -> String {
    scaled(gb_per_s * 1e9, &["B/s", "kB/s", "MB/s", "GB/s"])
}

/// With three digits, in one of `units`, each of which is 1,000 of the one before.
fn scaled(value: f64, units: &[&str]) -> String {
    let step = (1..units.len()).take_while(|&step| value >= 0.9995 * 1e3_f64.powi(step as i32));
    let step = step.count();
    let value = value / 1e3_f64.powi(step as i32);
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {}", units[step])
}

#[test]
fn figures_have_three_digits_and_sizes_are_exact() {
    let times = [135., 999.7, 6590., 12_345., 2e12].map(latency);
    assert_eq!(times, ["135 ns", "1.00 µs", "6.59 µs", "12.3 µs", "2000 s"]);
    assert_eq!([0.0021, 8.2].map(bandwidth), ["2.10 MB/s", "8.20 GB/s"]);
    assert_eq!([0, 8, 8192, 8193, 3 << 20].map(bytes), ["0 B", "8 B", "8 KiB", "8193 B", "3 MiB"]);
}
