//! `bellpull probe`: what this host has, what works, and what to do about the rest.

mod diff;
mod findings;
mod gpus;
mod host;
mod listing;
mod live;
mod pair;
mod report;
mod save;
mod sysfs;
mod text;
mod values;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bellpull::raw::DeviceBuilder;
use bellpull_driver::kernel;
use bellpull_model::Fault;

use crate::model::DEFAULT_MODEL;
use crate::outcome::{self, Failure, Result};
use crate::{files, paste};
use live::{Probed, Prober};
use report::{Device, Level, Report};

const NO_CARD: &str = "No card: the kernel lists no mlx5 device, and the PCI bus has no ConnectX. \
    The software card is usable, for tests and not for timing: `--device model:connectx-6-dx`, or \
    another from `bellpull model list`.";

/// Says what each card is, which transports work on it, and what to do about the rest.
///
/// It needs no privilege, and sends nothing onto the network unless it is given a peer.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("peer").args(["listen", "connect"]).conflicts_with_all(["from", "save"]))]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// Probe only this device: mlx5_0[:PORT], vfio:0000:3b:00.0, verbs:NAME[:PORT], model:PROFILE or model:FILE.toml
    #[arg(long, value_name = "D")]
    device: Option<String>,

    /// Read pasted output of ibv_devinfo, ibstat or show_gids instead; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["device", "fault", "save", "address"])]
    from: Option<PathBuf>,

    #[arg(long, value_name = "F", help = format!("A fault of the model, repeatable: {}", Fault::USAGE))]
    fault: Vec<Fault>,

    /// Write the card as a profile, for `--device model:FILE.toml`
    #[arg(long, value_name = "FILE.toml")]
    save: Option<PathBuf>,

    /// Also print every limit and counter, as --json always does
    #[arg(long, short)]
    verbose: bool,

    /// Wait here for `probe --connect`, and try each transport with that node
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// Try each transport with the node that runs `probe --listen`
    #[arg(long, value_name = "HOST:PORT")]
    connect: Option<String>,

    /// How long to wait for that node [default: 600 to listen, 10 to connect]
    #[arg(long, value_name = "SECONDS", requires = "peer")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: Option<u64>,

    /// The port's own IP address: it picks the GID, or on VFIO and the model sets it
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,

    /// Use a smaller MTU than the port's
    #[arg(long, value_name = "BYTES", requires = "peer")]
    mtu: Option<u32>,

    /// The traffic class of every packet: on RoCE v2, the DSCP times four
    #[arg(long, value_name = "CLASS", requires = "peer")]
    traffic_class: Option<u8>,

    /// The service level, or Ethernet priority, of every packet
    #[arg(long, value_name = "LEVEL", requires = "peer")]
    service_level: Option<u8>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show how two nodes differ
    Diff(diff::Args),
}

/// What does not work on one node is part of its report, and no failure of the command.
pub fn run(args: &Args, json: bool) -> Result<()> {
    args.check()?;
    let builder = args.builder();
    let known = builder.known()?;
    let prober = Prober { builder: &builder, known: &known };
    if let Some(Command::Diff(files)) = &args.command {
        return diff::run(files, &prober, json);
    }
    if let Some(address) = args.listen.as_ref().or(args.connect.as_ref()) {
        let is_listener = args.listen.is_some();
        let wait = Duration::from_secs(args.timeout.unwrap_or(if is_listener { 600 } else { 10 }));
        let opened = pair::open(&builder, args.device.as_deref(), &args.fault);
        return pair::run(&pair::Meeting { address, is_listener, wait }, opened, json);
    }
    let report = match &args.from {
        Some(file) => listing::read(&paste::read(file)?, &known)
            .map_err(|problem| Failure::usage(format!("{}: {problem}", paste::name(file))))?,
        None => this_host(args, &prober)?,
    };
    match json {
        true => outcome::print(serde_json::to_string(&report).map_err(Failure::run)?),
        false => outcome::print(text::render(&report, args.verbose)),
    }
    Ok(())
}

impl Args {
    fn check(&self) -> Result<()> {
        let files = [&self.from, &self.save].into_iter().any(Option::is_some);
        let names = [&self.device, &self.listen, &self.connect].into_iter().any(Option::is_some);
        if self.command.is_some() && (files || names) {
            return Err(Failure::usage("probe diff takes two files, and no option but --json"));
        }
        let is_model = self.device.as_ref().is_some_and(|name| name.starts_with("model:"));
        if !self.fault.is_empty() && !is_model {
            return Err(Failure::usage("--fault is for a --device named model:PROFILE"));
        }
        if self.save.as_ref().is_some_and(|file| !is_profile(file)) {
            return Err(Failure::usage(
                "--save writes a profile, whose name must end in .toml. For the report, \
                 redirect --json",
            ));
        }
        Ok(())
    }

    fn builder(&self) -> DeviceBuilder {
        let builder = DeviceBuilder::default()
            .traffic_class(self.traffic_class.unwrap_or(0))
            .service_level(self.service_level.unwrap_or(0));
        let builder = self.address.into_iter().fold(builder, DeviceBuilder::address);
        self.mtu.into_iter().fold(builder, DeviceBuilder::mtu)
    }
}

fn is_profile(file: &Path) -> bool {
    file.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
}

fn this_host(args: &Args, prober: &Prober) -> Result<Report> {
    let mut report = Report::new(Some(host::describe()), Vec::new(), Vec::new());
    // Each card is closed before the next is opened, unless it is to be saved.
    let keep =
        |probed: Probed| Probed { open: probed.open.filter(|_| args.save.is_some()), ..probed };
    let all = match &args.device {
        Some(name) => vec![prober.named(name, &args.fault)?],
        None => kernel::list()?.iter().map(|found| keep(prober.of_kernel(found, None))).collect(),
    };
    if let Some(file) = &args.save {
        report.findings.extend(save(&all, &args.fault, file)?.iter().map(|it| Level::Note.of(it)));
    }
    report.devices = all.into_iter().map(|probed| probed.report).collect();

    if args.device.is_none() {
        let unclaimed = kernel::unclaimed();
        report.findings.extend(unclaimed.iter().map(findings::of_unclaimed));

        if unclaimed.is_empty() && !report.devices.iter().any(Device::is_a_card) {
            report.findings.push(Level::Note.of(NO_CARD));
            report.without_a_card = Some(prober.named(DEFAULT_MODEL, &[])?.report);
        }
    }
    // The model pins nothing.
    if report.devices.iter().any(|it| it.is_a_card() && !it.label().starts_with("model:")) {
        report.findings.extend(report.host.iter().filter_map(findings::of_host));
    }
    gpus::describe(&mut report);
    report.findings.extend(findings::among(&report.devices));
    report.findings.sort_by_key(|finding| finding.level);
    Ok(report)
}

/// Writes the one card's profile, whole or not at all, and says how the model will differ from it.
fn save(all: &[Probed], faults: &[Fault], file: &Path) -> Result<Vec<String>> {
    let cards: Vec<_> = all.iter().filter(|it| it.report.mlx5 != Some(false)).collect();
    let card = match cards[..] {
        [card] => card,
        [] => return Err(Failure::run("there is no mlx5 card to save")),
        _ => {
            let names = cards.iter().map(|it| it.report.label()).collect::<Vec<_>>().join(", ");
            return Err(Failure::usage(format!(
                "--save takes one card: add --device, with one of {names}"
            )));
        }
    };
    let (text, notes) = save::profile(card, faults, file)?;
    files::replace(file, &text).map_err(|failure| Failure::usage(failure.text))?;
    let name = outcome::plain(&file.display().to_string());
    outcome::note(format_args!("saved: use it as --device model:{name}"));
    Ok(notes)
}
