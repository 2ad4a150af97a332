//! Gives checks to a worker, and holds it to their deadlines.

use std::collections::HashMap;
use std::process::Stdio;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::checks::{Body, Check, OPEN, Selection, Suite};
use super::lines::{self, Heard, Inbox, Word};
use super::problem::{Kind, Problem, Result};
use super::report::{About, Entry, Report};
use super::worker::{Done, GRACE, Order, Peer, Setup};
use crate::child::Child;
use crate::outcome::{self, Failure};

/// How much longer a check of `--exclusive` may take.
const EXCLUSIVE_FACTOR: u32 = 20;
/// VFIO resets the card, and then waits up to 20 s for its link.
const LINK_ALLOWANCE: Duration = Duration::from_secs(25);
/// A step that has hung twice gets only this long, or a stuck command would cost every check its
/// whole deadline.
const KNOWN_HANG: Duration = Duration::from_secs(1);

struct Worker {
    words: Inbox<Word<Done>>,
    child: Child,
}

pub struct Runner {
    setup: Setup,
    deadline: Duration,
    worker: Option<Worker>,
    /// How often each step has hung.
    hangs: HashMap<String, u32>,
}

impl Runner {
    pub fn new(setup: Setup, deadline: Duration) -> Self {
        Self { setup, deadline, worker: None, hangs: HashMap::new() }
    }

    /// Runs every chosen check, and calls `beat` after each run.
    pub fn run(
        &mut self,
        selection: &Selection,
        repeat: u32,
        mut beat: impl FnMut() -> outcome::Result<()>,
    ) -> outcome::Result<Report> {
        let (device, peer) = match self.open() {
            Ok(opened) => opened,
            Err(problem) => return self.unopened(problem),
        };
        let ways: &[bool] = if peer.is_some() { &[false, true] } else { &[false] };
        let bar = progress_bar((selection.chosen.len() * ways.len()) as u64 * u64::from(repeat))?;
        let mut entries = Vec::new();
        for (check, &inbound) in
            selection.chosen.iter().flat_map(|it| ways.iter().map(move |way| (it, way)))
        {
            let name = if inbound { format!("{}.inbound", check.name) } else { check.name.clone() };
            bar.set_message(name.clone());
            let (mut entry, goal) =
                (Entry::new(name, check.suite), bar.position() + u64::from(repeat));
            for _ in 0..repeat {
                let start = Instant::now();
                let is_worth_repeating = entry.add(self.once(check, inbound), start.elapsed());
                beat()?;
                bar.inc(1);
                if !is_worth_repeating {
                    break;
                }
            }
            bar.set_position(goal);
            entries.push(entry.finished());
        }
        self.retire();
        let left_out = selection.left_out.iter().map(|check| check.name.clone()).collect();
        Ok(Report::new(device, peer, entries, left_out))
    }

    /// A name that is no device is the user's mistake. A card that will not open fails a check.
    fn unopened(&self, problem: Problem) -> outcome::Result<Report> {
        if problem.kind == Kind::BadInput {
            return Err(Failure::usage(problem.text));
        }
        let mut entry = Entry::new(OPEN.into(), Suite::Lifecycle);
        entry.add(Err(problem.context("no other check could run")), Duration::ZERO);
        Ok(Report::new(self.setup.target.describe_unopened(), None, vec![entry], Vec::new()))
    }

    fn once(&mut self, check: &Check, inbound: bool) -> Result<String> {
        if matches!(check.body, Body::Open) {
            let interface = self.open()?.0.interface.unwrap_or_default();
            return Ok(format!("it opened, by {interface}"));
        }
        if self.worker.is_none() {
            self.open()?;
        }
        let order = match check.body {
            Body::Close => Order::Close,
            _ => Order::Run { name: check.name.clone(), inbound },
        };
        let factor = if check.exclusive { EXCLUSIVE_FACTOR } else { 1 };
        let done = self.order(&order, self.deadline * factor);
        if matches!(order, Order::Close) {
            self.retire();
        }
        match done? {
            Done::Passed(detail) => Ok(detail),
            Done::Opened { .. } => Err(Problem::other("the worker answered another order")),
        }
    }

    /// Starts a new worker, and has it open the card.
    fn open(&mut self) -> Result<(About, Option<About>)> {
        self.retire();
        let mut child = Child::spawn(&["compat", "worker"], Stdio::piped(), Stdio::piped())
            .map_err(|error| Problem::other(format_args!("starting a worker: {error}")))?;
        let output =
            child.0.stdout.take().ok_or_else(|| Problem::other("the worker has no pipe"))?;
        self.worker = Some(Worker { words: Inbox::new(output), child });

        let may_be_vfio = match &self.setup.peer {
            Some(Peer::Here(peer)) => peer.is_vfio(),
            peer => peer.is_some(),
        };
        let resets = u32::from(self.setup.target.is_vfio()) + u32::from(may_be_vfio);
        let order = Order::Open(self.setup.clone());
        self.setup.target.nth += 1;
        match self.order(&order, self.deadline + LINK_ALLOWANCE * resets)? {
            Done::Opened { device, peer } => Ok((*device, peer.map(|peer| *peer))),
            Done::Passed(_) => Err(Problem::other("the worker answered another order")),
        }
    }

    /// After a failure, the worker is gone.
    fn order(&mut self, order: &Order, most: Duration) -> Result<Done> {
        let mut worker = self.worker.take().ok_or_else(|| Problem::other("there is no worker"))?;
        // If it has died, that shows below.
        let _ = worker.child.0.stdin.as_mut().map(|input| lines::send(input, order));
        let (deadline, mut step) = (Instant::now() + most, String::from("starting"));
        let reply = loop {
            let is_known = self.hangs.get(&step).is_some_and(|&hangs| hangs >= 2);
            let left = deadline.saturating_duration_since(Instant::now());
            // A worker that keeps talking is held to the deadline too.
            let heard = match left.is_zero() {
                true => Heard::Nothing,
                false => worker.words.wait(if is_known { left.min(KNOWN_HANG) } else { left }),
            };
            match heard {
                Heard::Message(Word::Step(next)) => step = next,
                Heard::Message(Word::Reply(reply)) => break reply,
                Heard::Nothing if left < KNOWN_HANG / 10 => {
                    let text = format_args!("it was still busy after {most:?}, at {step}");
                    return Err(Problem::other(format_args!("{text}. Raise --deadline")));
                }
                Heard::Nothing => {
                    *self.hangs.entry(step.clone()).or_default() += 1;
                    return Err(Problem::wrong(match is_known {
                        true => format!("it hung at {step}, as earlier checks did"),
                        false => format!("it hung at {step}: no answer within {most:?}"),
                    }));
                }
                Heard::End => {
                    let status =
                        worker.child.wait(GRACE).map_or("stuck".into(), |it| it.to_string());
                    return Err(Problem::other(format_args!(
                        "its process ended at {step} ({status})"
                    )));
                }
            }
        };
        self.worker = Some(worker);
        if reply.as_ref().is_err_and(|problem| problem.kind != Kind::Unsupported) {
            self.retire();
        }
        reply
    }

    /// Lets the worker close its card, so that the next one can open it.
    fn retire(&mut self) {
        let Some(Worker { words, mut child }) = self.worker.take() else { return };
        child.0.stdin = None;
        let deadline = Instant::now() + GRACE.min(self.deadline);
        let left = || deadline.saturating_duration_since(Instant::now());
        while let Heard::Message(_) = words.wait(left()) {}
        child.wait(left());
    }
}

/// It is drawn only where standard error is a terminal.
fn progress_bar(runs: u64) -> outcome::Result<ProgressBar> {
    let style = ProgressStyle::with_template("[{bar:24}] {pos}/{len} {wide_msg}");
    let bar = ProgressBar::new(runs).with_style(style.map_err(Failure::run)?.progress_chars("=> "));
    Ok(bar.with_finish(ProgressFinish::AndClear))
}
