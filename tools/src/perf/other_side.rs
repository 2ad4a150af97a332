//! Starting the other side on this host: a process, or a thread where only one can own the card.

use std::io::Read;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use bellpull::Context;
use nix::sys::signal::Signal;

use super::args::{Args, Cpus};
use super::report::is_model;
use super::session::Watch;
use crate::outcome::{Failure, Result};

/// Starts a follower that connects to `address`. It ends no later than the returned watch.
pub fn start(args: &Args, context: &Context, device: &str, address: SocketAddr) -> Result<Watch> {
    let peer_device = args.peer_device.as_deref().unwrap_or(device);
    let cpu = args.cpus.and_then(|cpus| cpus.theirs);
    // One process owns an IOMMU group, and two ports of a card are often in the same one.
    if device.starts_with("vfio:") && peer_device.starts_with("vfio:") {
        let theirs = Args { device: Some(peer_device.into()), address: None, ..args.clone() };
        let context = if peer_device == device { context.clone() } else { super::open(&theirs)?.0 };
        return Ok(thread(args, &context, address, cpu));
    }

    let failed = |error| Failure::run(format_args!("starting the other side: {error}"));
    let mut command = Command::new(std::env::current_exe().map_err(failed)?);
    command.args(["perf", "--follow", "--json"]);
    command.args([format!("--connect={address}"), format!("--device={peer_device}")]);
    command.arg(format!("--timeout={}", args.timeout.as_secs_f64()));
    command.args(cpu.map(|cpu| format!("--cpus={cpu}")));
    command.args(
        args.fault.iter().filter(|_| is_model(peer_device)).map(|fault| format!("--fault={fault}")),
    );
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    // SAFETY: prctl is safe between fork and exec, and the closure allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    let mut process = Process(command.spawn().map_err(failed)?);
    Ok(Box::new(move || process.failure()))
}

struct Process(Child);

impl Process {
    fn failure(&mut self) -> Option<Failure> {
        let status = self.0.try_wait().ok()?.filter(|status| !status.success())?;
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
