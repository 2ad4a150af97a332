//! What a test needs from its host, and what happens without it.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("tests/ is inside the checkout")
}

/// Says that the running test is skipped, and why. The caller then returns.
///
/// The line also goes to the file that `BELLPULL_SKIP_LOG` names.
///
/// # Panics
/// When `CI` is `true`, where a skip is a failure.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let reason = reason.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = format!("skipped {}: {reason}\n", thread.name().unwrap_or("a test"));
    assert!(std::env::var_os("CI").is_none_or(|ci| ci != "true"), "CI may skip nothing: {line}");
    // Not `eprint!`, which the harness hides when a test passes.
    std::io::stderr().write_all(line.as_bytes()).expect("standard error is open");
    if let Some(path) = std::env::var_os("BELLPULL_SKIP_LOG") {
        let log = OpenOptions::new().create(true).append(true).open(&path);
        log.and_then(|mut log| log.write_all(line.as_bytes()))
            .unwrap_or_else(|error| panic!("BELLPULL_SKIP_LOG is {path:?}: {error}"));
    }
}

/// The folder that `tests/fetch NAME` fills, or a [`skip`].
pub fn fetched(name: &str) -> Option<PathBuf> {
    let output = Command::new(checkout().join("tests/fetch")).arg(name).output();
    let output = output.expect("tests/fetch starts");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert_ne!(output.status.code(), Some(2), "{complaint}");
    if !output.status.success() {
        skip(complaint.lines().last().unwrap_or("tests/fetch failed"));
        return None;
    }
    Some(String::from_utf8_lossy(&output.stdout).trim_end().into())
}

/// Where a program is on `PATH`, or a [`skip`].
pub fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|folder| folder.join(name)).find(|p| p.is_file());
    if found.is_none() {
        skip(&format!("{name} is not on PATH"));
    }
    found
}
