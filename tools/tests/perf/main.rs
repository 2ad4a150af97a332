//! `bellpull perf` as a user runs it, on the model.

mod environment;
mod gpu;
mod launchers;
mod matrix;
mod mesh;
mod one_sided;
mod pair;

use std::process::{Child, Command, Stdio};

use serde_json::Value;

const BUILT: &str = env!("CARGO_BIN_EXE_bellpull");
const TRANSPORTS: [&str; 3] = ["rc", "dc", "ud"];
const MODEL: &str = "--device=model:connectx-6-dx";

fn command(args: &str) -> Command {
    let mut command = Command::new(BUILT);
    command.arg("perf").args(args.split_whitespace()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit status, and the one object on standard output.
fn finish(child: Child) -> (i32, Value) {
    let output = child.wait_with_output().unwrap();
    let object = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|error| panic!("{error}: {output:?}"));
    (output.status.code().unwrap(), object)
}

fn json(args: &str) -> (i32, Value) {
    finish(command(args).arg("--json").spawn().unwrap())
}

fn succeeds(args: &str) -> Value {
    let (status, report) = json(args);
    assert_eq!(status, 0, "{args}: {report}");
    report
}

#[track_caller]
fn fails(args: &str, expected: i32, words: &str) {
    let (status, object) = json(args);
    assert_eq!(status, expected, "{args}: {object}");
    assert!(object["error"].as_str().unwrap().contains(words), "{args}: {object}");
}
