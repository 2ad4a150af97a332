//! `bellpull perf matrix`: many runs of `perf`, judged against those of earlier nights.

mod cell;
mod cores;
mod file;
mod history;
mod html;
mod markdown;
mod plot;
mod process;
mod report;
mod runner;
mod samples;
mod standing;
mod summary;
mod survey;

use std::path::{Path, PathBuf};
use std::time::Duration;

use history::History;
use report::Report;
use runner::Runner;
pub use survey::answer;

use crate::files;
use crate::outcome::{Failure, Result, plain, print};

#[derive(Clone, Debug, clap::Subcommand)]
pub enum Action {
    Matrix(Args),
}

/// Runs every combination of test, call, transport, memory and size, for a nightly report.
///
/// Prints a summary in Markdown. Exits with 1 if a cell has failed or regressed.
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// A TOML file that says what to run [default: tags and active messages, blocking and async,
    /// on every transport, from host and GPU memory, at 8, 8K and 1M]
    file: Option<PathBuf>,

    /// Judge this run against those in FILE, and add it to them
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,

    /// Write a page with plots, which needs no other file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Write the summary to a file too
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// What is under test, such as a commit or a firmware: the VERSION of "regressed since VERSION"
    /// [default: bellpull's version]
    #[arg(long, value_name = "VERSION", value_parser = file::line)]
    #[arg(default_value = env!("CARGO_PKG_VERSION"), hide_default_value = true)]
    label: String,

    /// Take this run's speeds as the usual ones from now on
    #[arg(long, requires = "history")]
    accept: bool,

    /// Exit with 0 if the only cells that fail have never passed
    #[arg(long, requires = "history")]
    allow_never_passed: bool,

    /// Seconds to wait for another run that has the same history
    #[arg(long, value_name = "SECONDS", default_value = "3600", value_parser = super::args::seconds)]
    wait: Duration,

    /// Run nothing, and list the cells, with the reason for each that would be skipped
    #[arg(long, conflicts_with_all = ["history", "html", "markdown", "label"])]
    list: bool,

    /// Run nothing, and report the last run of the history
    #[arg(long, requires = "history", conflicts_with_all = ["file", "label", "accept", "list"])]
    last: bool,
}

pub fn run(Action::Matrix(args): &Action, json: bool) -> Result<()> {
    args.check_paths()?;
    if let Some(path) = args.history.as_deref().filter(|_| args.last) {
        return publish(args, &History::read(path)?, json);
    }
    let matrix = file::read(args.file.as_deref())?;
    if args.list {
        return Runner::new(&matrix).map(|runner| list(&runner, json));
    }
    // Two runs at once would spoil each other's timings, so the lock is for the whole run.
    let lock = args.history.as_deref().map(|path| history::lock(path, args.wait)).transpose()?;
    let mut history = lock.as_ref().map_or(Ok(History::default()), history::Lock::read)?;
    let run = Runner::new(&matrix)?.run(&args.label, args.accept, &history)?;
    history.add(run, matrix.keep);
    let saved = lock.as_ref().map_or(Ok(()), |lock| lock.write(&mut history));
    // The results are worth having even so.
    let saved = saved.map_err(tell);
    publish(args, &history, json).and(saved)
}

impl Args {
    fn check_paths(&self) -> Result<()> {
        let [file, history, html, markdown] =
            [&self.file, &self.history, &self.html, &self.markdown].map(Option::as_deref);
        let outputs = [
            ("--history", history.filter(|_| !self.last)),
            ("--html", html),
            ("--markdown", markdown),
        ];
        let input = file.or(history.filter(|_| self.last));
        let is_input =
            |path: Option<&Path>| path.zip(input).is_some_and(|it| files::is_same(it.0, it.1));
        match outputs.iter().find(|output| is_input(output.1)) {
            Some((name, _)) => {
                Err(Failure::usage(format!("{name} names the file that is to be read")))
            }
            None => files::check_outputs(&outputs),
        }
    }
}

/// Tells of a failure on standard error alone, since standard output has the report.
fn tell(failure: Failure) -> Failure {
    failure.report(false);
    Failure::reported()
}

fn list(runner: &Runner, json: bool) {
    let cells = runner.outcomes().map(|outcome| (outcome.cell.to_string(), &outcome.skipped));
    if json {
        let cells = cells.map(|(name, why)| serde_json::json!({ "name": name, "skipped": why }));
        return print(serde_json::json!({ "cells": cells.collect::<Vec<_>>() }));
    }
    for (name, why) in cells {
        print(plain(&why.iter().fold(name, |name, why| format!("{name}: skipped: {why}"))));
    }
}

fn publish(args: &Args, history: &History, json: bool) -> Result<()> {
    let report = Report::of(history).ok_or_else(|| Failure::usage("the history has no run"))?;
    let summary = markdown::render(&report);
    let page = args.html.as_deref().map(|path| files::replace(path, &html::render(&report)?));
    let copy = args.markdown.as_deref().map(|path| files::replace(path, &summary));
    let written = [page, copy].map(|written| written.unwrap_or(Ok(())).map_err(tell));
    match json {
        true => print(serde_json::to_string(&report).map_err(Failure::run)?),
        false => print(summary.trim_end()),
    }
    match report.is_green(args.allow_never_passed) {
        true => written.into_iter().collect(),
        false => Err(Failure::reported()),
    }
}
