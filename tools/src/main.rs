//! The bellpull command.

mod model;

use std::process::ExitCode;

use clap::Parser;

/// Messages over ConnectX cards, with no kernel on the data path
#[derive(Parser)]
#[command(name = "bellpull", version)]
enum Command {
    /// The software ConnectX
    Model(model::Args),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Model(args) => model::run(args),
    }
}
