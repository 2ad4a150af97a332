//! One `bellpull perf` as a process, so that its hang or its crash ends nothing else.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::Stdio;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::child::Child;
use crate::outcome::{Failure, Result};
use crate::perf::job::ALONE;

/// The most that is read of an output, and the most characters that are kept of an error.
const MAX_OUTPUT: u64 = 1 << 20;
const MAX_ERROR: usize = 600;

/// The object that `perf --json` prints with these options.
pub fn perf<T: DeserializeOwned>(options: &[String], timeout: Duration) -> Result<T> {
    let failed = |error| Failure::run(format_args!("running another process: {error}"));
    // Files, since a pipe stays open for as long as a stuck process lives.
    let (output, errors) = (scratch().map_err(failed)?, scratch().map_err(failed)?);
    let start = || {
        let mut command = Child::command()?;
        command.args(["perf", "--json"]).args(options).envs(ALONE).stdin(Stdio::null());
        Child::start(command.stdout(output.try_clone()?).stderr(errors.try_clone()?))
    };
    let Some(status) = start().map_err(failed)?.wait(timeout) else {
        let seconds = timeout.as_secs_f64();
        return Err(Failure::run(format_args!(
            "it hung: no result in {seconds} s, so it was killed"
        )));
    };
    let object: Value = serde_json::from_str(&text(output).map_err(failed)?).unwrap_or_default();
    if status.success() {
        return serde_json::from_value(object).map_err(Failure::run);
    }
    let text = match object["error"].as_str() {
        Some(error) => error.into(),
        None => {
            let errors = text(errors).map_err(failed)?;
            let panic = errors.lines().skip_while(|line| !line.contains("panicked")).take(2);
            panic.fold(format!("it crashed, with {status}"), |text, line| format!("{text} {line}"))
        }
    };
    Err(Failure { text: format!("{text:.MAX_ERROR$}"), is_usage: status.code() == Some(2) })
}

fn scratch() -> io::Result<File> {
    use nix::sys::memfd::{MFdFlags, memfd_create};
    Ok(memfd_create("bellpull-matrix", MFdFlags::MFD_CLOEXEC)?.into())
}

fn text(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
