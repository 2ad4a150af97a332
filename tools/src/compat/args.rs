//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use bellpull_model::Fault;

use super::checks::Suite;
use super::subject::Target;
use crate::model::DEFAULT_MODEL;
use crate::outcome::{Failure, Result};

/// Checks that a card does what it advertises.
///
/// Traffic goes from the port to itself unless there is a peer. Exits with 1 if a check fails.
#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    pub action: Option<Action>,

    /// mlx5_0[:PORT], vfio:0000:3b:00.0, verbs:NAME[:PORT], model:PROFILE or model:FILE.toml
    /// [default: the first card with an active port]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    /// The port's own IP address, on RoCE; for a model, its address on the wire
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    #[arg(long, value_name = "F", help = format!("A fault of a model, repeatable: {}", Fault::USAGE))]
    fault: Vec<Fault>,

    /// Run only these suites
    #[arg(long, value_name = "NAME", value_delimiter = ',', conflicts_with = "listen")]
    pub suite: Vec<Suite>,
    /// Run only these checks: whole names, or their starts, such as errors.dc
    #[arg(long, value_name = "CHECK", value_delimiter = ',', conflicts_with = "listen")]
    pub only: Vec<String>,
    /// Run each check N times, and give its failure rate
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "listen",
          value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub repeat: u32,
    /// Also run the checks that use up the card's queue pairs, or gigabytes of memory
    #[arg(long, conflicts_with = "listen")]
    pub exclusive: bool,
    /// How long one check may take; those of --exclusive get 20 times as long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, conflicts_with = "listen",
          value_parser = clap::value_parser!(u64).range(1..=600))]
    deadline: u64,
    /// Name the checks, and run none
    #[arg(long, conflicts_with_all = ["listen", "junit", "save"])]
    pub list: bool,

    /// Run the traffic checks, both ways, against this second card of this host
    #[arg(long, value_name = "D", group = "peer")]
    peer_device: Option<String>,
    /// Be the peer of one `compat --connect`, at IP:PORT
    #[arg(long, value_name = "ADDR", group = "peer")]
    pub listen: Option<String>,
    /// Run the traffic checks, both ways, against the `compat --listen` at HOST:PORT
    #[arg(long, value_name = "ADDR", group = "peer")]
    pub connect: Option<String>,

    /// Write the report to FILE as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write the report to FILE as JSON, for `compat diff`
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// Show what changed between two saved reports; exits with 1 on a regression
    Diff {
        /// The report from before
        old: PathBuf,
        /// The report from after
        new: PathBuf,
    },
    /// The process that runs checks
    #[command(hide = true)]
    Worker,
    /// The process that answers a peer's checks
    #[command(hide = true)]
    Helper { target: String },
}

impl Args {
    pub fn deadline(&self) -> Duration {
        Duration::from_secs(self.deadline)
    }

    pub fn has_peer(&self) -> bool {
        self.peer_device.is_some() || self.connect.is_some()
    }

    pub fn target(&self) -> Result<Target> {
        let faults: Vec<_> = self.fault.iter().map(Fault::to_string).collect();
        let device = self.device.clone().or_else(|| faults.first().map(|_| DEFAULT_MODEL.into()));
        let target = Target { device, faults, address: self.address, nth: 0 };
        if !target.faults.is_empty() && target.profile().is_none() {
            return Err(Failure::usage("--fault is for a device named model:PROFILE"));
        }
        Ok(target)
    }

    /// It has no faults but those of its profile.
    pub fn peer_target(&self) -> Option<Target> {
        let device = Some(self.peer_device.clone()?);
        Some(Target { device, faults: Vec::new(), address: None, nth: 0 })
    }
}
