//! `bellpull compat`: whether a card does what it advertises.
//!
//! This process never touches the card. It gives the checks one by one to a worker process, which
//! it replaces after every failure, so that neither a hang nor a damaged card context outlives its
//! check.

mod args;
mod checks;
mod end;
mod ledger;
mod lines;
mod link;
mod meeting;
mod problem;
mod report;
mod runner;
mod subject;
mod watch;
mod worker;

use args::Action;
pub use args::Args;
use checks::Selection;
use meeting::Call;
use report::{Outputs, Report};
use runner::Runner;
use worker::{Peer, Setup};

use crate::outcome::{Failure, Result, print};

pub fn run(args: &Args, json: bool) -> Result<()> {
    match &args.action {
        Some(Action::Diff { old, new }) => return report::diff::run(old, new, json),
        Some(Action::Worker) => return worker::work(),
        Some(Action::Helper { target }) => return worker::help(target),
        None => {}
    }
    let selection = Selection::of(args)?;
    if args.list {
        list(&selection, json);
        return Ok(());
    }
    let target = args.target()?;
    let outputs = Outputs::prepare(args.save.as_deref(), args.junit.as_deref())?;
    let report = match &args.listen {
        Some(address) => meeting::listen(address, target)?,
        None => {
            check(args, Setup { target, peer: args.peer_target().map(Peer::Here) }, &selection)?
        }
    };
    // The files come first, as a reader of the output may be waiting for them.
    let written = outputs.write(&report);
    match json {
        true => print(serde_json::to_string(&report).map_err(Failure::run)?),
        false => print(report::text::render(&report)),
    }
    if let Err(failure) = written {
        failure.report(false);
        return Err(Failure::reported());
    }
    if report.summary.fail > 0 { Err(Failure::reported()) } else { Ok(()) }
}

fn check(args: &Args, mut setup: Setup, selection: &Selection) -> Result<Report> {
    let mut call = args.connect.as_deref().map(Call::dial).transpose()?;
    if let Some(call) = &call {
        setup.peer = Some(Peer::There(call.ticket()));
    }
    let mut runner = Runner::new(setup, args.deadline());
    let report = runner.run(selection, args.repeat, || call.iter_mut().try_for_each(Call::beat))?;
    if let Some(call) = call {
        call.finish(&report);
    }
    Ok(report)
}

fn list(selection: &Selection, json: bool) {
    let checks = selection.chosen.iter().chain(&selection.left_out);
    if json {
        let describe = |check: &checks::Check| {
            serde_json::json!({
                "name": check.name,
                "suite": check.suite.name(),
                "exclusive": check.exclusive,
            })
        };
        return print(serde_json::json!({ "checks": checks.map(describe).collect::<Vec<_>>() }));
    }
    for check in checks {
        print(format_args!(
            "{}{}",
            check.name,
            if check.exclusive { " (--exclusive)" } else { "" }
        ));
    }
}
