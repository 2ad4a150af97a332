//! `bellpull completions`: a script that completes the command's words in a shell.

use clap_complete::Shell;
use serde_json::json;

use crate::outcome::{self, print};

const WHERE: &str = "\
To use it, add a line to the shell's start-up file:
  source <(bellpull completions bash)
  source <(bellpull completions zsh)     # after compinit
  bellpull completions fish | source";

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = WHERE)]
pub struct Args {
    /// The shell that is to read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args, json: bool, mut command: clap::Command) -> outcome::Result<()> {
    // Not straight to standard output: the generator panics if that is closed.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "bellpull", &mut script);
    let script = String::from_utf8_lossy(&script);
    match json {
        true => print(json!({ "shell": args.shell.to_string(), "script": script })),
        false => print(script.trim_end()),
    }
    Ok(())
}
