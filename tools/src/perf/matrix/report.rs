//! The last run of a history with its verdicts: the JSON, and what the summary and the page show.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use super::cell::{Cell, Outcome};
use super::history::{History, Run, Stamp};
use super::samples::{self, Comparison, MAX_OTHERS, Sample};
use super::standing::{Judgement, Verdict};
use super::summary::count;
use crate::perf::args::Test;

/// How many times as slow as its twin a cell must be, for that to be pointed out.
const GAP: f64 = 2.0;
/// The runs in the plot of a cell's past.
const TREND: usize = 30;

pub const VERDICTS: [(Verdict, &str); 7] = [
    (Verdict::Regressed, "regressed"),
    (Verdict::NeverPassed, "never passed"),
    (Verdict::Noise, "noise"),
    (Verdict::Improved, "improved"),
    (Verdict::Passed, "passed"),
    (Verdict::New, "new"),
    (Verdict::Skipped, "skipped"),
];

#[derive(Serialize)]
pub struct Report<'a> {
    format: u32,
    pub title: &'a str,
    pub label: &'a str,
    pub time: &'a str,
    pub seconds: u64,
    pub host: &'a str,
    pub machine: &'a str,
    pub facts: &'a BTreeMap<String, String>,
    pub tolerance: f64,
    /// Those of this machine that the history keeps.
    pub earlier_runs: usize,
    pub summary: BTreeMap<Verdict, usize>,
    pub notes: Vec<String>,
    pub cells: Vec<Row<'a>>,
    pub gaps: Vec<Gap>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    pub name: String,
    #[serde(flatten)]
    pub cell: &'a Cell,
    pub model: bool,
    pub verdict: Verdict,
    pub detail: String,
    pub since: Option<Stamp>,
    pub first_bad: Option<Stamp>,
    pub ns: Option<f64>,
    pub usual_ns: Option<f64>,
    msg_per_s: Option<f64>,
    pub gb_per_s: Option<f64>,
    samples: &'a [Sample],
    /// The latest runs, this one last.
    #[serde(skip)]
    pub trend: Vec<(&'a str, Point)>,
}

#[derive(Clone, Copy)]
pub enum Point {
    Ns(f64),
    Failed,
    /// It did not run, or not in conditions like today's.
    Unknown,
}

/// A cell that is far slower than one that does the same work by other calls.
#[derive(Serialize)]
pub struct Gap {
    pub name: String,
    pub twin: String,
    pub ratio: f64,
    /// The two figures.
    #[serde(skip)]
    pub figures: [String; 2],
}

type Index<'a> = HashMap<&'a Cell, &'a Outcome>;

fn index(run: &Run) -> Index<'_> {
    run.outcomes.iter().map(|outcome| (&outcome.cell, outcome)).collect()
}

impl<'a> Report<'a> {
    pub fn of(history: &'a History) -> Option<Self> {
        let run = history.runs.last()?;
        let runs = Vec::from_iter(history.runs.iter().filter(|it| it.machine == run.machine));
        let latest = &runs[runs.len().saturating_sub(TREND)..];
        let latest = Vec::from_iter(latest.iter().map(|run| (&*run.label, index(run))));
        let judged = run.outcomes.iter().zip(history.judge());
        let cells = Vec::from_iter(judged.map(|(outcome, it)| Row::new(outcome, it, &latest)));
        let with = |verdict| cells.iter().filter(|row| row.verdict == verdict).count();
        Some(Self {
            format: 1,
            title: &run.title,
            label: &run.label,
            time: &run.time,
            seconds: run.seconds,
            host: &run.host,
            machine: &run.machine,
            facts: &run.facts,
            tolerance: run.tolerance,
            earlier_runs: runs.len() - 1,
            summary: VERDICTS.iter().map(|&(verdict, _)| (verdict, with(verdict))).collect(),
            notes: notes(run, runs.iter().rev().nth(1).copied(), history.runs.len() > runs.len()),
            gaps: gaps(run),
            cells,
        })
    }

    pub fn is_green(&self, allows_never_passed: bool) -> bool {
        self.summary[&Verdict::Regressed] == 0
            && (allows_never_passed || self.summary[&Verdict::NeverPassed] == 0)
    }
}

impl<'a> Row<'a> {
    fn new(outcome: &'a Outcome, judgement: Judgement, latest: &[(&'a str, Index)]) -> Self {
        let Judgement { verdict, detail, since, first_bad, like, usual_ns } = judgement;
        let Outcome { cell, model, samples, .. } = outcome;
        let ns = samples::median(samples, like).filter(|_| outcome.is_sound());
        let msg_per_s = ns.filter(|_| cell.test.is_stream()).map(|ns| 1e9 / ns);
        let mut past = latest.iter().rev().filter_map(|(_, run)| run.get(cell));
        let like = like.or_else(|| past.find_map(|then| samples::commonest(&then.samples)));
        let point = |then: Option<&&Outcome>| match then {
            Some(then) if then.error.is_some() => Point::Failed,
            Some(then) => samples::median(&then.samples, like).map_or(Point::Unknown, Point::Ns),
            None => Point::Unknown,
        };
        Self {
            name: name(outcome),
            cell,
            model: *model,
            verdict,
            detail,
            since,
            first_bad,
            ns,
            usual_ns,
            msg_per_s,
            gb_per_s: msg_per_s.map(|rate| rate * cell.size as f64 / 1e9),
            samples,
            trend: latest.iter().map(|(label, run)| (*label, point(run.get(cell)))).collect(),
        }
    }
}

/// In a guest, a model has a card's name.
fn name(outcome: &Outcome) -> String {
    let name = outcome.cell.to_string();
    if outcome.model && !name.contains("model:") { name + " (model)" } else { name }
}

fn gaps(run: &Run) -> Vec<Gap> {
    let index = index(run);
    let gap = |outcome: &Outcome, twin: Cell| {
        let twin = index.get(&twin).filter(|twin| twin.is_sound())?;
        let all = Comparison::all(&twin.samples, &outcome.samples);
        let slower = all.iter().find(|it| it.is_slower(GAP))?;
        let figures = [&slower.new, &slower.old].map(|times| twin.cell.figure(times.median()));
        Some(Gap { name: name(outcome), twin: name(twin), ratio: slower.ratio(), figures })
    };
    let of_one = |outcome: &Outcome| {
        let cell = &outcome.cell;
        let test = if cell.test.is_stream() { Test::TagBw } else { Test::TagLat };
        let with_tags = cell.test.is_active().then(|| Cell { test, ..cell.clone() });
        let blocking = cell.is_async.then(|| Cell { is_async: false, ..cell.clone() });
        [with_tags, blocking].map(|twin| gap(outcome, twin?))
    };
    run.outcomes.iter().filter(|it| it.is_sound()).flat_map(of_one).flatten().collect()
}

/// What a reader should know before the figures.
fn notes(run: &Run, before: Option<&Run>, has_other_machines: bool) -> Vec<String> {
    let mut notes = Vec::new();
    let samples = || run.outcomes.iter().flat_map(|outcome| &outcome.samples);
    if run.outcomes.iter().any(|it| it.model && !it.samples.is_empty()) {
        notes.push(
            "Some cells ran on the software model. Their timings say nothing about a card.".into(),
        );
    }
    if let crowded @ 1.. = samples().filter(|it| it.is_crowded()).count() {
        notes.push(format!(
            "Other programs had over {MAX_OTHERS}% of the two processors during {crowded} of {}, which count for no verdict.",
            count(samples().count(), "sample")
        ));
    }
    if run.accepted {
        notes.push("This run's speeds were accepted as the usual ones.".into());
    }
    let Some(before) = before else {
        let text =
            "The history's other runs are of another processor or build, and are not compared.";
        notes.extend(has_other_machines.then(|| text.into()));
        return notes;
    };
    for (name, now) in &run.facts {
        let then = before.facts.get(name).filter(|then| *then != now);
        notes
            .extend(then.map(|then| format!("Changed since {}: {name} was {then}.", before.label)));
    }
    let ran: HashSet<_> =
        run.outcomes.iter().filter(|it| it.skipped.is_none()).map(|it| &it.cell).collect();
    let mut gone = before.outcomes.iter().filter(|it| it.is_sound() && !ran.contains(&it.cell));
    if let Some(first) = gone.next() {
        let cells = count(1 + gone.count(), "cell");
        notes.push(format!(
            "{cells} that passed in {} did not run, such as {}.",
            before.label, first.cell
        ));
    }
    notes
}
