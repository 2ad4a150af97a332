//! Another process of this program, which ends with its owner.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

/// A process that waits for firmware inside the kernel cannot be killed, and is left to end later.
const AFTER_KILL: Duration = Duration::from_secs(2);
const NAPS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(20));

/// Starts a process that the kernel kills when the calling thread ends.
pub fn spawn_tied(command: &mut Command) -> io::Result<process::Child> {
    // SAFETY: prctl is safe between fork and exec, and the closure allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    command.spawn()
}

pub struct Child(pub process::Child);

impl Child {
    /// Starts `bellpull ARGS`.
    pub fn spawn(args: &[&str], input: Stdio, output: Stdio) -> io::Result<Self> {
        let mut command = Self::command()?;
        // A stuck child must not keep the caller's pipe open.
        command.args(args).stdin(input).stdout(output).stderr(Stdio::null());
        // A process has one subscriber, and in those of `compat` it must be the one in `watch`.
        Self::start(command.env_remove("BELLPULL_LOG"))
    }

    /// This program, for [`start`](Self::start).
    pub fn command() -> io::Result<Command> {
        std::env::current_exe().map(Command::new)
    }

    pub fn start(command: &mut Command) -> io::Result<Self> {
        spawn_tied(command).map(Self)
    }

    /// Its status, if it ends in time.
    pub fn wait(&mut self, most: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.0.try_wait() {
                // Ever less often, so as not to disturb a child that is timing something.
                Ok(None) if start.elapsed() < most => {
                    std::thread::sleep((start.elapsed() / 8).clamp(NAPS.0, NAPS.1))
                }
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill();
        self.wait(AFTER_KILL);
    }
}
