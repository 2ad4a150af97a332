//! Starting the other side on this host: a process, or a thread where only one can own the card.

use std::io::Read;
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};

use bellpull::Context;

use super::args::{Args, Cpus};
use super::device::{self, Needs, is_model};
use super::session::Watch;
use crate::child;
use crate::outcome::{Failure, Result};

/// Starts a follower that connects to `address`. It ends no later than the returned watch.
pub fn start(args: &Args, context: &Context, device: &str, address: SocketAddr) -> Result<Watch> {
    let peer_device = args.peer_device.as_deref().unwrap_or(device);
    let cpu = args.cpus.and_then(|cpus| cpus.theirs);
    // One process owns an IOMMU group, and two ports of a card are often in the same one.
    if device.starts_with("vfio:") && peer_device.starts_with("vfio:") {
        let theirs = Args { device: Some(peer_device.into()), address: None, ..args.clone() };
        let context = if peer_device == device {
            context.clone()
        } else {
            device::open(&theirs, Needs::new(args, None))?.0
        };
        return Ok(thread(args, &context, address, cpu));
    }

    let mut command = Process::command()?;
    command.args(["perf", "--follow", "--json"]);
    command.arg(format!("--connect={address}"));
    command.args(args.needs_card().then(|| format!("--device={peer_device}")));
    command.arg(format!("--timeout={}", args.timeout.as_secs_f64()));
    command.args(args.transport.only().map(|transport| format!("--transport={transport}")));
    command.args(cpu.map(|cpu| format!("--cpus={cpu}")));
    command.args(
        args.fault.iter().filter(|_| is_model(peer_device)).map(|fault| format!("--fault={fault}")),
    );
    // The address is this side's, unless the two share a port.
    if is_model(peer_device) || peer_device != device {
        command.env_remove("BELLPULL_GID");
    }
    let mut process = Process::start(command.stdout(Stdio::piped()))?;
    Ok(Box::new(move || process.failure()))
}

/// Another process of this program, which ends no later than this one.
pub struct Process(Child);

fn not_started(error: std::io::Error) -> Failure {
    Failure::run(format_args!("starting another process: {error}"))
}

impl Process {
    pub fn command() -> Result<Command> {
        child::Child::command().map_err(not_started)
    }

    pub fn start(command: &mut Command) -> Result<Self> {
        command.stdin(Stdio::null()).stderr(Stdio::null());
        child::spawn_tied(command).map(Self).map_err(not_started)
    }

    /// How it has ended, if it has and not well.
    pub fn failed(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok()?.filter(|status| !status.success())
    }

    fn failure(&mut self) -> Option<Failure> {
        let status = self.failed()?;
        let mut output = String::new();
        self.0.stdout.take()?.read_to_string(&mut output).ok()?;
        let object: serde_json::Value = serde_json::from_str(&output).unwrap_or_default();
        let text = object["error"]
            .as_str()
            .map_or_else(|| format!("it ended with {status}"), str::to_owned);
        Some(Failure {
            text: format!("the other side: {text}"),
            is_usage: status.code() == Some(2),
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It is closing its card, which is worth a moment.
        for _ in 0..1000 {
            if !matches!(self.0.try_wait(), Ok(None)) {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn thread(args: &Args, context: &Context, address: SocketAddr, cpu: Option<usize>) -> Watch {
    struct Joined(Option<std::thread::JoinHandle<Result<()>>>);
    impl Drop for Joined {
        fn drop(&mut self) {
            // Each of its waits has a deadline.
            let _ = self.0.take().map(std::thread::JoinHandle::join);
        }
    }

    let (context, cpus) = (context.clone(), cpu.map(|ours| Cpus { ours, theirs: None }));
    let args = Args { follow: true, cpus, ..args.clone() };
    let mut thread = Joined(Some(std::thread::spawn(move || {
        super::call(&args, &context, &address.to_string()).map(drop)
    })));
    Box::new(move || {
        let failure = thread.0.take_if(|thread| thread.is_finished())?.join().ok()?.err()?;
        Some(Failure { text: format!("the other side: {}", failure.text), ..failure })
    })
}
