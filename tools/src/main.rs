//! The `bellpull` command.

mod child;
mod compat;
mod completions;
mod explain;
mod files;
mod model;
mod outcome;
mod paste;
mod perf;
mod probe;

use std::process::ExitCode;

use bellpull::settings::Environment;
use clap::{CommandFactory, Parser, Subcommand};

/// Messages over ConnectX cards, with no kernel on the data path.
///
/// Exits with 0 for success, 1 for a failed run or check, and 2 for bad usage or input.
#[derive(Parser)]
#[command(name = "bellpull", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Perf(perf::Args),
    Probe(probe::Args),
    Compat(compat::Args),
    Explain(explain::Args),
    /// The software ConnectX
    Model(model::Args),
    Completions(completions::Args),
}

/// Tells of the `BELLPULL_*` variables that are wrong or unknown, and starts the log.
fn read_environment() -> outcome::Result<()> {
    let environment = Environment::read()?;
    environment.warnings.iter().for_each(|it| outcome::note(format_args!("warning: {it}")));
    environment.start_log(|line| outcome::note(line));
    Ok(())
}

fn main() -> ExitCode {
    let Cli { command, json } = Cli::try_parse().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|arg| arg == "--json") {
            let text = error.to_string();
            let first = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            outcome::print(serde_json::json!({ "error": first }));
        }
        error.exit()
    });
    if let Err(failure) = read_environment() {
        return failure.report(json);
    }
    let outcome = match command {
        Command::Perf(args) => perf::run(&args, json),
        Command::Probe(args) => probe::run(&args, json),
        Command::Compat(args) => compat::run(&args, json),
        Command::Explain(args) => explain::run(&args, json),
        Command::Model(args) => model::run(&args, json),
        Command::Completions(args) => completions::run(&args, json, Cli::command()),
    };
    outcome.map_or_else(|failure| failure.report(json), |()| ExitCode::SUCCESS)
}
