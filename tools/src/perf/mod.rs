//! `bellpull perf`: opening the device, and bringing the two sides together.

mod args;
mod other_side;
mod pattern;
mod report;
mod rounds;
mod session;
mod traffic;

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

pub use args::Args;
use bellpull::raw::Device;
use bellpull::{Context, ErrorKind};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use report::{Report, is_model};
use session::{GLANCE, Session, Watch};

use crate::outcome::{Failure, Result, note, plain, print};

const DEFAULT_MODEL: &str = "model:connectx-6-dx";

pub fn run(args: &Args, json: bool) -> Result<()> {
    // A ping-pong has two buffers a side.
    let sides = if args.listen.is_some() || args.connect.is_some() { 1 } else { 2 };
    traffic::check_memory(2 * sides * args.size.iter().max().unwrap_or(&0))?;
    let (context, device) = open(args)?;
    let report = match (&args.listen, &args.connect) {
        (Some(address), _) => serve(args, &context, address)?,
        (_, Some(address)) => call(args, &context, address)?,
        _ => both(args, &context, &device)?,
    };
    match json {
        _ if args.follow => {}
        true => print(serde_json::to_string(&report).map_err(Failure::run)?),
        false => print(report),
    }
    Ok(())
}

/// The context, and the name by which the other side can open the same device.
fn open(args: &Args) -> Result<(Context, String)> {
    let builder = Context::builder().connect_timeout(args.timeout).send_timeout(args.timeout);
    let settings = |address: Option<IpAddr>| {
        address.map_or(Device::builder(), |address| Device::builder().address(address))
    };
    let meeting = args
        .listen
        .as_ref()
        .or(args.connect.as_ref())
        .map(|address| resolve(address))
        .transpose()?;
    let wants_model = !args.fault.is_empty() || args.pcap.is_some();
    let device = match &args.device {
        Some(device) => device,
        None if wants_model => DEFAULT_MODEL,
        None => match builder.clone().device_settings(settings(args.address)).open() {
            Ok(context) => {
                let name = context.device().name().to_owned();
                return Ok((context, name));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                note(format_args!(
                    "No card here ({error}), so this runs on the software {DEFAULT_MODEL}."
                ));
                DEFAULT_MODEL
            }
            Err(error) => return Err(error.into()),
        },
    };

    // Between hosts, a model's packets must come from an address that the other host can reach.
    let own = || own_address(meeting.filter(|_| is_model(device))?, args.listen.is_some());
    let mut builder = builder.device(device).device_settings(settings(args.address.or_else(own)));
    if is_model(device) || !args.peer_device.as_deref().is_some_and(is_model) {
        builder = args.fault.iter().fold(builder, |builder, fault| builder.fault(fault));
    }
    if let Some(path) = &args.pcap {
        builder = builder.pcap(path);
    }
    Ok((builder.open()?, device.into()))
}

fn resolve(address: &str) -> Result<SocketAddr> {
    let bad = |why: &dyn std::fmt::Display| {
        Failure::usage(format_args!("\"{address}\" is not an address of the form HOST:PORT: {why}"))
    };
    address
        .to_socket_addrs()
        .map_err(|error| bad(&error))?
        .next()
        .ok_or_else(|| bad(&"the host has no address"))
}

/// This host's address on the way to or from `meeting`, unless that is on loopback.
fn own_address(meeting: SocketAddr, listens: bool) -> Option<IpAddr> {
    if meeting.ip().is_loopback() || meeting.ip().is_unspecified() {
        return None;
    }
    if listens {
        return Some(meeting.ip());
    }
    // Connecting a UDP socket only looks up the route.
    let socket = UdpSocket::bind(if meeting.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(meeting).and_then(|()| socket.local_addr()).ok().map(|address| address.ip())
}

fn pin(args: &Args) -> Result<()> {
    let Some(cpu) = args.cpus.map(|cpus| cpus.ours) else { return Ok(()) };
    let mut set = CpuSet::new();
    let pinned = set.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set));
    pinned.map_err(|error| {
        Failure::usage(format_args!("--cpus: this process cannot run on processor {cpu}: {error}"))
    })
}

fn play(args: &Args, mut session: Session, leads: bool) -> Result<Report> {
    let outcome =
        if leads { rounds::lead(&mut session, args) } else { rounds::follow(&mut session) };
    session.end(outcome)
}

fn no_watch() -> Watch {
    Box::new(|| None)
}

fn serve(args: &Args, context: &Context, address: &str) -> Result<Report> {
    pin(args)?;
    let mut worker = context.worker()?;
    let listener = worker.listen(address).map_err(Failure::usage)?;
    note(format_args!(
        "Listening on {} with {}",
        listener.local_addr(),
        plain(&context.device().to_string())
    ));
    let peer = worker.accept(&listener, Duration::MAX)?;
    drop(listener);
    play(args, Session::new(worker, peer, args.timeout, no_watch()), false)
}

fn call(args: &Args, context: &Context, address: &str) -> Result<Report> {
    pin(args)?;
    let mut worker = context.worker()?;
    let peer = worker.connect(address)?;
    play(args, Session::new(worker, peer, args.timeout, no_watch()), !args.follow)
}

fn both(args: &Args, context: &Context, device: &str) -> Result<Report> {
    let mut worker = context.worker()?;
    let listener = worker.listen("127.0.0.1:0")?;
    let mut watch = other_side::start(args, context, device, listener.local_addr())?;
    pin(args)?;
    // The other side has deadlines of its own, and a better account of what went wrong.
    let (start, patience) = (Instant::now(), args.timeout + Duration::from_secs(120));
    let peer = loop {
        match worker.accept(&listener, GLANCE) {
            Ok(peer) => break peer,
            Err(_) if start.elapsed() > patience => {
                let seconds = patience.as_secs();
                return Err(Failure::run(format_args!(
                    "the other side neither connected nor ended in {seconds} s"
                )));
            }
            Err(_) => watch().map_or(Ok(()), Err)?,
        }
    };
    play(args, Session::new(worker, peer, args.timeout, watch), true)
}
