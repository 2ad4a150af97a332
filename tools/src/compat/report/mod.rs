//! What a run found: the object that `--json` prints and `--save` keeps.

pub mod diff;
mod files;
mod junit;
pub mod text;

use std::collections::BTreeMap;
use std::time::Duration;

use bellpull_driver::card::Identity;
use serde::{Deserialize, Serialize};

pub use files::Outputs;

use super::checks::Suite;
use super::problem::{Blame, Kind, Result};

/// The version of the format. A reader ignores the fields that it does not know.
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Report {
    pub format: u32,
    /// The version that ran the checks.
    #[serde(default)]
    pub bellpull: String,
    #[serde(default)]
    pub device: About,
    #[serde(default)]
    pub peer: Option<About>,
    #[serde(default)]
    pub summary: Summary,
    pub checks: Vec<Entry>,
    /// The checks that need `--exclusive`.
    #[serde(default)]
    pub left_out: Vec<String>,
}

/// A card and its host, with nothing that identifies either. Null is unknown.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct About {
    pub name: String,
    pub product: Option<String>,
    pub part_id: Option<u16>,
    pub board_id: Option<String>,
    pub firmware: Option<String>,
    pub kernel: Option<String>,
    pub link_layer: Option<String>,
    pub mtu: Option<u32>,
    /// `devx`, `verbs`, `libibverbs`, `vfio` or `model`.
    pub interface: Option<String>,
    /// Whether the card is the model, by whichever interface.
    pub model: bool,
    pub faults: Vec<String>,
    pub claims: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Summary {
    pub pass: usize,
    pub fail: usize,
    pub unsupported: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Unsupported,
}

/// One check.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Entry {
    pub name: String,
    #[serde(default)]
    pub suite: String,
    pub result: Verdict,
    #[serde(default)]
    pub detail: String,
    #[serde(default)]
    pub blame: Option<Blame>,
    #[serde(default)]
    pub runs: u32,
    #[serde(default)]
    pub failures: u32,
    #[serde(default)]
    pub failure_rate: f64,
    #[serde(default)]
    pub seconds: f64,
}

impl Report {
    pub fn new(
        device: About,
        peer: Option<About>,
        checks: Vec<Entry>,
        left_out: Vec<String>,
    ) -> Self {
        let (bellpull, summary) = (env!("CARGO_PKG_VERSION").into(), Summary::of(&checks));
        Self { format: FORMAT, bellpull, device, peer, summary, checks, left_out }
    }

    /// Each suite's name and checks.
    fn suites(&self) -> impl Iterator<Item = (&str, &[Entry])> {
        self.checks
            .chunk_by(|a, b| a.suite == b.suite)
            .map(|checks| (checks[0].suite.as_str(), checks))
    }
}

impl Summary {
    fn of(checks: &[Entry]) -> Self {
        let count = |result| checks.iter().filter(|check| check.result == result).count();
        Self {
            pass: count(Verdict::Pass),
            fail: count(Verdict::Fail),
            unsupported: count(Verdict::Unsupported),
        }
    }
}

impl Verdict {
    fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Unsupported => "unsupported",
        }
    }
}

impl About {
    pub fn of_host(name: &str) -> Self {
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok();
        Self { name: name.into(), kernel: kernel.map(|it| it.trim().into()), ..Self::default() }
    }

    pub fn identify(&mut self, identity: &Identity) {
        self.product = identity.product().map(Into::into);
        self.part_id = Some(identity.part_id);
        self.firmware = Some(identity.firmware_version());
    }

    pub fn dc_version(&self) -> Option<u64> {
        self.claims.get("dc_version").copied().filter(|&version| version > 0)
    }

    /// What an upgrade may change, by name.
    fn facts(&self) -> Vec<(&str, Option<String>)> {
        vec![
            ("product", self.product.clone()),
            ("board_id", self.board_id.clone()),
            ("firmware", self.firmware.clone()),
            ("kernel", self.kernel.clone()),
            ("link_layer", self.link_layer.clone()),
            ("mtu", self.mtu.map(|mtu| mtu.to_string())),
            ("interface", self.interface.clone()),
            ("faults", (!self.faults.is_empty()).then(|| self.faults.join(" "))),
        ]
    }
}

impl Entry {
    pub fn new(name: String, suite: Suite) -> Self {
        Self {
            name,
            suite: suite.name(),
            result: Verdict::Unsupported,
            detail: String::new(),
            blame: None,
            runs: 0,
            failures: 0,
            failure_rate: 0.0,
            seconds: 0.0,
        }
    }

    /// Counts one run, and says whether another could end otherwise. The first failure is kept.
    pub fn add(&mut self, outcome: Result<String>, took: Duration) -> bool {
        let (result, detail, blame) = match outcome {
            Ok(detail) => (Verdict::Pass, detail, None),
            Err(problem) if problem.kind == Kind::Unsupported => {
                (Verdict::Unsupported, problem.text, None)
            }
            Err(problem) => (Verdict::Fail, problem.text, problem.blame),
        };
        if self.failures == 0 {
            (self.result, self.detail, self.blame) = (result, detail, blame);
        }
        self.runs += 1;
        self.failures += u32::from(result == Verdict::Fail);
        self.failure_rate = f64::from(self.failures) / f64::from(self.runs);
        self.seconds += took.as_secs_f64();
        result != Verdict::Unsupported
    }

    pub fn finished(mut self) -> Self {
        let Self { runs, failures, .. } = self;
        if runs > 1 && failures > 0 {
            let percent = 100.0 * self.failure_rate;
            self.detail = format!(
                "{failures} of {runs} runs failed ({percent:.3}%). The first: {}",
                self.detail
            );
        }
        Self { seconds: (self.seconds * 1e3).round() / 1e3, ..self }
    }
}
