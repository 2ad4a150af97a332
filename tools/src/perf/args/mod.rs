//! The command line of `perf`.

mod axes;
mod values;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;

pub use axes::{Memory, Test, Transport};
pub use values::{Cpus, cpus, seconds, size};

use super::device::is_model;
use super::job::MAX_PROCESSES;
use crate::outcome::{Failure, Result};

/// The longest message, and the most iterations and requests in flight.
pub const MAX_SIZE: u64 = 64 << 30;
pub const MAX_ITERS: u64 = 1 << 40;
pub const MAX_WINDOW: u64 = 4096;
pub const ATOMIC_SIZE: u64 = 8;
const MAX_RANKS: u64 = 4096;

/// Measures latency and bandwidth between two processes, or among many ranks.
#[derive(Clone, Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    pub action: Option<super::matrix::Action>,

    /// What to measure: tagged or active messages, in a ping-pong or a stream; one-sided
    /// operations; or an exchange among --ranks
    #[arg(long, value_enum, default_value_t = Test::TagLat)]
    pub test: Test,

    /// Bytes in a message, such as 8, 4K or 1GiB; repeatable [default: a sweep from 8 to 1M;
    /// 8 for atomics and all_to_all]
    #[arg(long, value_name = "BYTES", value_parser = size, allow_hyphen_values = true)]
    pub size: Vec<u64>,

    /// Messages, or exchanges, for each size [default: as many as take about 0.3 s]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_ITERS))]
    pub iters: Option<u64>,

    /// The ranks of all_to_all, shared out among the processes [default: one for each process, or
    /// 8 in a lone one]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(2..=MAX_RANKS))]
    pub ranks: Option<usize>,

    /// The processes of all_to_all on this host [default: 1, or those of mpirun or srun]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_PROCESSES as u64))]
    pub processes: Option<usize>,

    /// Under mpirun or srun on several hosts: a free port on the host of the first process
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["listen", "connect"])]
    pub meet: Option<String>,

    /// Check every byte of the timed messages too. The warm-up is always checked
    #[arg(long)]
    pub verify: bool,

    /// Send and receive through futures, on tokio. For tag_lat, tag_bw, am_lat and am_bw
    #[arg(long = "async")]
    pub is_async: bool,

    /// What carries the messages
    #[arg(long, value_enum, default_value_t = Transport::Auto)]
    pub transport: Transport,

    /// mlx5_0[:PORT], vfio:0000:3b:00.0, verbs:NAME[:PORT], model:PROFILE or model:FILE.toml
    /// [default: the first active card, or for rc, dc and ud the model if there is no card]
    #[arg(long, value_name = "DEVICE")]
    pub device: Option<String>,

    /// The device of the other side, or of all processes but the first [default: the same]
    #[arg(long, value_name = "DEVICE", conflicts_with_all = ["listen", "connect"])]
    pub peer_device: Option<String>,

    /// A fault for models: drop=P, duplicate=P, reorder=P, corrupt=P, seed=N, blackhole,
    /// refuse=COMMAND or hang=COMMAND; repeatable
    #[arg(long)]
    pub fault: Vec<String>,

    /// Write the packets that this side's model sends to a pcap file
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,

    /// Where the buffers come from
    #[arg(long, value_enum, default_value_t = Memory::Heap)]
    pub memory: Memory,

    /// Messages in flight in a stream; fewer if they would take over 256 MiB
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u64).range(1..=MAX_WINDOW))]
    pub window: u64,

    /// Pin this side to processor A, and the other to B; more processes alternate
    #[arg(long, value_name = "A,B", value_parser = cpus)]
    pub cpus: Option<Cpus>,

    /// Serve one run of `perf --connect`, which chooses the test
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    pub listen: Option<String>,

    /// Run against `perf --listen`
    #[arg(long, value_name = "ADDR")]
    pub connect: Option<String>,

    /// This side's address on the fabric: picks the GID, or sets it on VFIO and the model
    #[arg(long, value_name = "IP")]
    pub address: Option<IpAddr>,

    /// Seconds to wait for a connection or a message; more is allowed for large ones
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    pub timeout: Duration,

    /// With --connect: be the side that perf started, and do as told
    #[arg(long, hide = true, requires = "connect")]
    pub follow: bool,

    /// Tell `perf matrix` whether this machine has the memory, or the transport
    #[arg(long, hide = true)]
    pub survey: bool,

    /// The second half of a bare run.
    #[arg(skip)]
    pub on_card: bool,

    /// `BELLPULL_TRANSPORTS` says what `auto` may take.
    #[arg(skip)]
    pub is_steered: bool,
}

impl Args {
    /// Refuses options that do not go together.
    pub fn check(&self) -> Result<()> {
        let (name, is_mesh) = (self.test.name(), self.test == Test::AllToAll);
        let is_many = [self.ranks, self.processes].iter().flatten().any(|&count| count != 2);
        let text = if is_mesh && (self.listen.is_some() || self.connect.is_some()) {
            "all_to_all takes no --listen or --connect: use --processes, or mpirun or srun".into()
        } else if !is_mesh && is_many {
            format!("{name} has 2 ranks in 2 processes; --test all_to_all takes other numbers")
        } else if self.is_async && (is_mesh || self.test.is_one_sided()) {
            format!("--async is for tag_lat, tag_bw, am_lat and am_bw, not {name}")
        } else if self.transport.is_cardless() && self.names_a_card() {
            "shm and tcp use no card, so they take no --device, --peer-device, --fault, --pcap or --address".into()
        } else if let Some(why) = self.size.iter().find_map(|&size| self.test.objection(size)) {
            format!("--size does not suit {name}: {why}")
        } else {
            return super::memory::check(self.memory);
        };
        Err(Failure::usage(text))
    }

    fn names_a_card(&self) -> bool {
        let Self { device, peer_device, fault, pcap, address, .. } = self;
        device.is_some()
            || peer_device.is_some()
            || !fault.is_empty()
            || pcap.is_some()
            || address.is_some()
    }

    /// Whether the run is on a card or the model, whatever else could carry it.
    pub fn needs_card(&self) -> bool {
        match self.transport {
            Transport::Auto => self.names_a_card() || self.test == Test::AllToAll || self.on_card,
            transport => !transport.is_cardless(),
        }
    }

    /// Whether nothing says what to measure, or where.
    pub fn is_bare(&self) -> bool {
        let is_local = self.listen.is_none() && self.connect.is_none();
        (self.test, self.transport, self.iters) == (Test::TagLat, Transport::Auto, None)
            && self.size.is_empty()
            && is_local
            && !self.is_steered
            && !self.needs_card()
    }

    /// What all processes of a job must agree on.
    pub fn terms(&self) -> String {
        let Self { size, iters, ranks, verify, transport, .. } = self;
        let sizes = crc32fast::hash(format!("{size:?}").as_bytes());
        let [iters, ranks] = [*iters, ranks.map(|ranks| ranks as u64)]
            .map(|count| count.map_or("default".into(), |count| count.to_string()));
        format!(
            "bellpull {} {}, transport {transport:?}, ranks {ranks}, iters {iters}, \
             verify {verify}, sizes with checksum {sizes:x}",
            env!("CARGO_PKG_VERSION"),
            self.test.name()
        )
    }

    /// The options as one process of a job is to take them.
    pub fn for_process(&self, index: usize) -> Self {
        let mut args = self.clone();
        if index > 0 {
            let peer_device = args.peer_device.take();
            if peer_device.as_deref().is_some_and(|peer| !is_model(peer)) {
                args.fault.clear();
            }
            (args.device, args.pcap, args.address) = (peer_device.or(args.device), None, None);
        }
        if index % 2 == 1 {
            args.cpus = self.cpus.and_then(|cpus| Some(Cpus { ours: cpus.theirs?, theirs: None }));
        }
        args
    }
}
