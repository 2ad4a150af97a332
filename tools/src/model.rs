//! `bellpull model`: the software ConnectX, for virtual machines.

use std::path::{Path, PathBuf};

use bellpull_driver::card::LinkLayer;
use bellpull_driver::error::{Error, ErrorKind, Result};
use bellpull_driver::format::{Command, mbox_in};
use bellpull_model::{Fault, Model, Observer, Profile, Record, Server, Station};
use nix::sys::signal::{SigSet, Signal};
use serde_json::{Value, json};

use crate::outcome::{self, note, plain, print};

/// The model that a command takes when it needs one and none is named.
pub const DEFAULT_MODEL: &str = "model:connectx-6-dx";
const MAX_CARDS: usize = 16;

/// A guest's cards look physical, so whoever serves models to it says that they are not.
pub fn is_served() -> bool {
    bellpull_driver::environment::variable("BELLPULL_CARDS_ARE_MODELS").is_some()
}

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the built-in profiles
    List,
    /// Serve cards to a virtual machine over vfio-user, until interrupted
    Serve(Serve),
}

#[derive(clap::Args)]
struct Serve {
    /// The card to be: a name from `bellpull model list`, or FILE.toml. Give one for all the
    /// cards, or one for each socket
    #[arg(long, value_name = "P", required = true)]
    profile: Vec<String>,
    /// Where to listen. Repeat it for more cards on the same wire, up to 16
    #[arg(long, value_name = "PATH", required = true)]
    socket: Vec<PathBuf>,
    #[arg(long, value_name = "F", help = format!("A fault of every card, repeatable: {}", Fault::USAGE))]
    fault: Vec<Fault>,
    /// Record what the first card sends in FILE, and what card N sends in FILE.N
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Write every command and work request to FILE, field by field, for tests/guest/run
    #[arg(long, value_name = "FILE", hide = true)]
    record: Option<PathBuf>,
    /// Name each command that a card refuses, and why, on standard error
    #[arg(long)]
    verbose: bool,
}

pub fn run(args: &Args, json: bool) -> outcome::Result<()> {
    Ok(match &args.action {
        Action::List => list(json),
        Action::Serve(options) => serve(options, json),
    }?)
}

fn describe(profile: &Profile) -> Value {
    let [major, minor, subminor] = profile.firmware;
    let infiniband = profile.link_layer() == LinkLayer::InfiniBand;
    json!({
        "name": profile.name,
        "description": profile.description,
        "part_id": profile.part_id,
        "firmware": format!("{major}.{minor}.{subminor:04}"),
        "link_layer": if infiniband { "infiniband" } else { "ethernet" },
        "source": profile.source,
    })
}

fn list(json: bool) -> Result<()> {
    let profiles = Profile::names().map(Profile::load).collect::<Result<Vec<_>>>()?;
    if json {
        print(json!({ "profiles": profiles.iter().map(describe).collect::<Vec<_>>() }));
        return Ok(());
    }
    let width = profiles.iter().map(|profile| profile.name.len()).max().unwrap_or(0);
    for each in &profiles {
        print(format_args!("{:width$}  {}", each.name, each.description));
    }
    Ok(())
}

struct Refusals {
    card: usize,
}

impl Observer for Refusals {
    fn command(&mut self, input: &[u8], _output: &[u8], refusal: Option<&str>) {
        let Some(reason) = refusal else { return };
        let opcode = mbox_in::OPCODE.get(input) as u16;
        let name = Command::find(opcode).map_or(format!("{opcode:#x}"), |known| known.name.into());
        note(format_args!("card {}: {name} refused: {reason}", self.card));
    }
}

fn pcap_of(card: usize, first: &Path) -> PathBuf {
    if card == 0 { first.to_owned() } else { first.with_added_extension(card.to_string()) }
}

fn serve(options: &Serve, json: bool) -> Result<()> {
    if options.socket.len() > MAX_CARDS {
        let text =
            format!("{} sockets are too many: the most is {MAX_CARDS}", options.socket.len());
        return Err(Error::new(ErrorKind::InvalidInput, text));
    }
    if ![1, options.socket.len()].contains(&options.profile.len()) {
        let text = "give one --profile for all the cards, or one for each --socket";
        return Err(Error::new(ErrorKind::InvalidInput, text));
    }
    let profiles = options.profile.iter().map(|name| Profile::load(name));
    let profiles = profiles.collect::<Result<Vec<_>>>()?;
    let sockets = options.socket.iter().zip(profiles.iter().cycle());
    let record = options.record.as_deref().map(Record::new);
    let cards = sockets.clone().enumerate().map(|(card, (socket, profile))| {
        let mut builder = Model::builder(profile.clone()).faults(options.fault.iter().cloned());
        if let Some(path) = &options.pcap {
            builder = builder.pcap(pcap_of(card, path));
        }
        if let Some(record) = &record {
            builder = builder.observer(record.card(card));
        }
        if options.verbose {
            builder = builder.observer(Refusals { card });
        }
        (socket.clone(), builder)
    });

    // Blocked before the server's threads start, so that they come to this one alone.
    let stop = Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP;
    let failed = |errno: nix::Error| Error::io("waiting for a signal", &errno.into());
    stop.thread_block().map_err(failed)?;
    let server = Server::start(cards.collect())?;
    record.as_ref().map_or(Ok(()), Record::start)?;
    announce(sockets.zip(server.stations()), json);
    SigSet::wait(&stop).map(drop).map_err(failed)
}

/// Once this is printed, a client can connect.
fn announce<'a>(
    cards: impl Iterator<Item = ((&'a PathBuf, &'a Profile), &'a Station)>,
    json: bool,
) {
    if !json {
        return cards.for_each(|((socket, profile), _)| {
            print(format!("a model {} at {socket:?}", plain(&profile.name)));
        });
    }
    let card = |((socket, profile), station): ((&PathBuf, &Profile), &Station)| {
        json!({
            "socket": socket.to_string_lossy(),
            "profile": profile.name,
            "guid": format!("{:016x}", station.guid()),
            "mac": station.mac().map(|byte| format!("{byte:02x}")).join(":"),
            "lid": station.lid(),
        })
    };
    print(json!({ "cards": cards.map(card).collect::<Vec<_>>() }))
}
