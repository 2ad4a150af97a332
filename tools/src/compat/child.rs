//! Another process of this program, which ends with its owner.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

/// A process that waits for firmware inside the kernel cannot be killed, and is left to end later.
const AFTER_KILL: Duration = Duration::from_secs(2);

pub struct Child(pub process::Child);

impl Child {
    /// Starts `bellpull compat ARGS`.
    pub fn spawn(args: &[&str], input: Stdio, output: Stdio) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // A stuck child must not keep the caller's pipe open.
        command.arg("compat").args(args).stdin(input).stdout(output).stderr(Stdio::null());
        // A process has one subscriber, and there it must be the one in `watch`.
        command.env_remove("BELLPULL_LOG");
        // SAFETY: prctl is safe between fork and exec, and the closure allocates nothing.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        command.spawn().map(Self)
    }

    /// Its status, if it ends in time.
    pub fn wait(&mut self, most: Duration) -> Option<ExitStatus> {
        let deadline = Instant::now() + most;
        loop {
            match self.0.try_wait() {
                Ok(None) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(1))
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
