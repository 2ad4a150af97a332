//! `bellpull perf`: bringing the two sides, or the processes of a job, together.

mod all_to_all;
mod args;
mod device;
mod environment;
mod futures;
mod job;
mod matrix;
mod memory;
mod one_sided;
mod other_side;
mod pattern;
mod report;
mod rounds;
mod session;
mod traffic;
mod verbs;

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

pub use args::Args;
use args::Test;
use bellpull::{Context, Listener, Worker};
use device::Needs;
use job::Job;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;
use report::Report;
use session::{GLANCE, Session, Watch};

use crate::outcome::{Failure, Result, note, plain, print};

pub fn run(args: &Args, json: bool) -> Result<()> {
    match &args.action {
        Some(action) => return matrix::run(action, json),
        None if args.survey => return matrix::answer(&environment::fill(args)?),
        None => args.check()?,
    }
    let args = &verbs::name_devices(&environment::fill(args)?)?;
    let (report, speaks) = match Job::new(args)? {
        Some(mut job) => (in_job(args, &mut job)?, job.index == 0),
        None if args.is_bare() => return tour(args, json),
        None => (in_pair(args)?, !args.follow),
    };
    match json {
        _ if !speaks => {}
        true => print(serde_json::to_string(&report).map_err(Failure::run)?),
        false => print(report),
    }
    Ok(())
}

/// What a bare `perf` shows: the path that the library takes on this host, and a card or the model.
fn tour(args: &Args, json: bool) -> Result<()> {
    let first = in_pair(args)?;
    if !json {
        print(format_args!("{first}\n"));
    }
    let second = in_pair(&Args { on_card: true, ..args.clone() })?;
    match json {
        true => print(
            serde_json::to_string(&Report { also: Some(second.into()), ..first })
                .map_err(Failure::run)?,
        ),
        false => print(second),
    }
    Ok(())
}

/// Only the first process of a job prints a result, or a failure that it knows of.
fn in_job(args: &Args, job: &mut Job) -> Result<Report> {
    // Each connection that is being set up takes a descriptor. Without more, it is only slower.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let args = &args.for_process(job.index);
    let outcome = job.meet(args).and_then(|()| match args.test {
        Test::AllToAll => all_to_all::run(args, job),
        _ => launched_pair(args, job),
    });
    if let Err(failure) = &outcome {
        let is_told = job.abort(failure);
        if job.index > 0 {
            if is_told {
                // A launcher ends the job at the first exit, so the first process gets a moment.
                std::thread::sleep(2 * GLANCE);
            } else {
                failure.report(false);
            }
            std::process::exit(if failure.is_usage { 2 } else { 1 });
        }
    }
    outcome
}

/// A test of two sides, which a launcher has started.
fn launched_pair(args: &Args, job: &mut Job) -> Result<Report> {
    if job.count != 2 {
        return Err(Failure::usage(format_args!(
            "{} takes 2 processes, and the launcher has started {}; all_to_all takes any number",
            args.test.name(),
            job.count
        )));
    }
    let needs = Needs { is_quiet: job.index > 0, ..Needs::new(args, Some(job.address())) };
    let (context, _) = device::open(args, needs)?;
    pin(args)?;
    let mut worker = context.worker()?;
    let listener = (job.index == 0).then(|| worker.listen((job.address(), 0))).transpose()?;
    let ours = listener.as_ref().map(Listener::local_addr);
    let nap = || std::thread::sleep(Duration::from_millis(1));
    let first = job.agree(ours, |all| all[0], nap)?;
    let peer = match (&listener, first) {
        (None, Some(address)) => worker.connect(address)?,
        (Some(listener), _) => accept(args, &mut worker, listener, || job.check().err())?,
        (None, None) => return Err(Failure::run("a process is out of step")),
    };
    play(args, Session::new(worker, peer, args.timeout, no_watch()), job.index == 0)
}

fn in_pair(args: &Args) -> Result<Report> {
    let meeting = args.listen.as_ref().or(args.connect.as_ref());
    // A ping-pong has two buffers a side.
    let sides = if meeting.is_some() { 1 } else { 2 };
    traffic::check_memory(2 * sides * args.size.iter().max().unwrap_or(&0))?;
    let meeting = meeting.map(|address| resolve(address)).transpose()?;
    let host = meeting.and_then(|meeting| own_address(meeting, args.listen.is_some()));
    let (context, device) = device::open(args, Needs::new(args, host))?;
    match (&args.listen, &args.connect) {
        (Some(address), _) => serve(args, &context, address),
        (_, Some(address)) => call(args, &context, address),
        _ => both(args, &context, &device),
    }
}

/// 128 bits that no one else can guess.
fn random_text() -> String {
    let state = RandomState::new();
    format!("{:016x}{:016x}", state.hash_one(0), state.hash_one(1))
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
        plain(&context.device().map_or("no card".into(), ToString::to_string))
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
    let peer = accept(args, &mut worker, &listener, &mut watch)?;
    play(args, Session::new(worker, peer, args.timeout, watch), true)
}

/// Waits for a side that has deadlines of its own, and a better account of what went wrong.
fn accept(
    args: &Args,
    worker: &mut Worker,
    listener: &Listener,
    mut watch: impl FnMut() -> Option<Failure>,
) -> Result<bellpull::Endpoint> {
    let (start, patience) = (Instant::now(), args.timeout + Duration::from_secs(120));
    loop {
        match worker.accept(listener, GLANCE) {
            Ok(peer) => return Ok(peer),
            Err(_) if start.elapsed() > patience => {
                let seconds = patience.as_secs();
                return Err(Failure::run(format_args!(
                    "the other side neither connected nor ended in {seconds} s"
                )));
            }
            Err(_) => watch().map_or(Ok(()), Err)?,
        }
    }
}
