//! Runs scripts and tests in the QEMU guest of `tests/guest/run`. See `docs/guest.md`.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Output};

use crate::needs::{checkout, skip};

const INSIDE: &str = "BELLPULL_TEST_IN_GUEST";

/// Whether this process runs in a guest that [`Guest`] booted.
pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Whether the guest can be had on this host. If not, the running test is [`skip`]ped.
/// `BELLPULL_NO_GUEST` leaves every guest test out.
pub fn is_available() -> bool {
    if std::env::var_os("BELLPULL_NO_GUEST").is_some() {
        return false;
    }
    let fetch = Command::new(checkout().join("tests/guest/fetch")).output();
    let fetch = fetch.expect("tests/guest/fetch starts");
    if !fetch.status.success() {
        let complaint = String::from_utf8_lossy(&fetch.stderr);
        skip(complaint.lines().last().unwrap_or("tests/guest/fetch failed"));
    }
    fetch.status.success() && crate::needs::program("python3").is_some()
}

/// A guest to boot. Each way to run it boots it afresh, or [`skip`]s the test and gives `None`.
#[derive(Clone, Debug, Default)]
pub struct Guest {
    options: Vec<OsString>,
}

impl Guest {
    /// One `connectx-6-dx` card as `mlx5_0`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Any other option of the runner, such as `--verbose` or `--cpus=1`.
    pub fn option(mut self, option: impl Into<OsString>) -> Self {
        self.options.push(option.into());
        self
    }

    /// The cards' profile: a name, or a file. Given several times, there is a card of each.
    pub fn profile(self, profile: &str) -> Self {
        self.option(format!("--profile={profile}"))
    }

    /// How many cards, from 0 to 16.
    pub fn cards(self, cards: u32) -> Self {
        self.option(format!("--cards={cards}"))
    }

    /// Adds an IOMMU, and binds the cards to `vfio-pci`.
    pub fn iommu(self) -> Self {
        self.option("--iommu")
    }

    /// Adds the Soft-RoCE device `rxe0`.
    pub fn rxe(self) -> Self {
        self.option("--rxe")
    }

    /// Gives the cards a fault, such as `drop=0.01`.
    pub fn fault(self, fault: &str) -> Self {
        self.option(format!("--fault={fault}"))
    }

    /// Runs as `nobody`, not as root.
    pub fn user(self) -> Self {
        self.option("--user")
    }

    /// Lets the guest write this host folder, which it finds at the same path and as `$OUT`.
    pub fn out(self, folder: &Path) -> Self {
        self.option("--out").option(folder)
    }

    /// Replaces the deadline of 300 seconds.
    pub fn timeout(self, seconds: u32) -> Self {
        self.option(format!("--timeout={seconds}"))
    }

    /// The runner's command line, for a test that starts it itself.
    pub fn command(&self, command: &[impl AsRef<OsStr>]) -> Command {
        let mut runner = Command::new(checkout().join("tests/guest/run"));
        runner.args(&self.options).arg("--").args(command).env(INSIDE, "1");
        runner
    }

    /// Runs a command, whatever its status.
    pub fn run(&self, command: &[impl AsRef<OsStr>]) -> Option<Output> {
        is_available().then(|| self.command(command).output().expect("tests/guest/run starts"))
    }

    /// Runs a script under `bash -euo pipefail`, and gives its standard output.
    ///
    /// # Panics
    /// If the script fails.
    pub fn script(&self, script: &str) -> Option<String> {
        self.run(&["bash", "-euo", "pipefail", "-c", script]).map(succeeded)
    }

    /// Runs `body` in the guest, by starting the running test again there.
    ///
    /// # Panics
    /// If the test fails there.
    pub fn inside(&self, body: impl FnOnce()) {
        if is_inside() {
            return body();
        }
        let thread = std::thread::current();
        self.harness(&["--include-ignored", "--exact", thread.name().expect("a test has a name")]);
    }

    /// Runs, in one boot, each `#[ignore]`d test of this binary whose name contains `filter`.
    ///
    /// # Panics
    /// If one fails, or there is none.
    pub fn ignored_tests(&self, filter: &str) {
        self.harness(&["--ignored", filter]);
    }

    fn harness(&self, selection: &[&str]) {
        let binary = std::env::current_exe().expect("the test binary has a path");
        let mut command = vec![binary.as_os_str(), "--test-threads=1".as_ref()];
        command.extend(selection.iter().map(OsStr::new));
        if let Some(report) = self.run(&command).map(succeeded) {
            println!("{report}");
            assert!(!report.contains("test result: ok. 0 passed"), "no test is {selection:?}");
        }
    }
}

fn succeeded(output: Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "in the guest, {}:\n{stdout}\n{stderr}", output.status);
    eprint!("{stderr}");
    stdout
}
