//! Taking the samples of a run.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::{Duration, Instant, SystemTime};

use super::cell::Outcome;
use super::cores::Cores;
use super::file::Matrix;
use super::history::{History, Run};
use super::process;
use super::samples::Sample;
use super::standing::Verdict;
use super::survey::Survey;
use crate::outcome::{Result, note, plain};
use crate::perf::report::Report;
use crate::perf::rounds::progress_bar;

/// How many more samples a cell gets while it looks slow.
const RETAKES: usize = 4;

pub struct Runner<'a> {
    matrix: &'a Matrix,
    survey: Survey,
    /// Each with the time that one sample may take.
    cells: Vec<(Outcome, Duration)>,
}

impl<'a> Runner<'a> {
    pub fn new(matrix: &'a Matrix) -> Result<Self> {
        let (mut survey, mut cells, mut seen) = (Survey::default(), Vec::new(), HashSet::new());
        for (cell, timeout) in &matrix.cells {
            // One group may name the device that another is given.
            let outcome = survey.prepare(cell)?;
            cells.extend(seen.insert(outcome.cell.clone()).then_some((outcome, *timeout)));
        }
        Ok(Self { matrix, survey, cells })
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.cells.iter().map(|(outcome, _)| outcome)
    }

    /// Each pass takes one sample of every cell, so that a bad minute spoils no cell wholly.
    pub fn run(self, label: &str, accepted: bool, history: &History) -> Result<Run> {
        let Self { matrix, survey, mut cells } = self;
        let (start, cores) = (Instant::now(), matrix.cores.or_else(Cores::first));
        let mut run = Run {
            title: matrix.title.clone(),
            label: label.into(),
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            host: of_kernel("hostname"),
            machine: machine(),
            facts: survey.facts,
            tolerance: matrix.tolerance,
            accepted,
            ..Run::default()
        };
        run.facts.insert("bellpull".into(), env!("CARGO_PKG_VERSION").into());
        run.facts.insert("kernel".into(), of_kernel("osrelease"));
        run.facts.extend(cores.map(|cores| ("processors".into(), cores.to_string())));

        let standings = history.standings(&run.machine, history.runs.len());
        let looks_slow = |outcome: &Outcome| {
            let verdict = standings.foresee(&run, outcome).map(|it| it.verdict);
            matches!(verdict, Some(Verdict::Regressed | Verdict::Noise))
        };
        for pass in 1..=matrix.repeats + RETAKES {
            let is_retake = pass > matrix.repeats;
            let is_due =
                |outcome: &Outcome| outcome.is_sound() && (!is_retake || looks_slow(outcome));
            let due = Vec::from_iter(cells.iter_mut().filter(|(outcome, _)| is_due(outcome)));
            let name = match is_retake {
                true => "Again, what looks slow".into(),
                false => format!("Pass {pass} of {}", matrix.repeats),
            };
            take_pass(&name, due, cores)?;
        }
        run.outcomes = cells.into_iter().map(|(outcome, _)| outcome).collect();
        run.seconds = start.elapsed().as_secs();
        Ok(run)
    }
}

fn take_pass(name: &str, due: Vec<&mut (Outcome, Duration)>, cores: Option<Cores>) -> Result<()> {
    if !due.is_empty() && !std::io::stderr().is_terminal() {
        note(format_args!("{name}: {}", super::summary::count(due.len(), "cell")));
    }
    let bar = progress_bar(true, due.len() as u64)?.with_message(name.to_owned());
    for (outcome, timeout) in bar.wrap_iter(due.into_iter()) {
        if let Err(failure) = take_sample(outcome, *timeout, cores) {
            bar.suspend(|| note(plain(&format!("{}: {}", outcome.cell, failure.text))));
            outcome.error = Some(failure.text);
        }
    }
    Ok(())
}

fn take_sample(outcome: &mut Outcome, timeout: Duration, cores: Option<Cores>) -> Result<()> {
    let mut options = outcome.cell.options();
    options.extend(cores.map(|cores| format!("--cpus={cores}")));
    let perf = || process::perf::<Report>(&options, timeout);
    let before = cores.and_then(Cores::trip);
    let (report, others) = cores.map_or_else(|| (perf(), 0), |cores| cores.watch(perf));
    let (Report { model, first: row, .. }, after) = (report?, cores.and_then(Cores::trip));
    let ns = match outcome.cell.test.is_stream() {
        true => (1e11 / row.msg_per_s).round() / 100.0,
        false => row.latency_ns.p50 as f64,
    };
    outcome.model = model;
    outcome.samples.push(Sample { ns: ns.max(0.01), trip_ns: [before, after], others });
    Ok(())
}

fn of_kernel(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().into()
}

fn machine() -> String {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |name: &str| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields.find(|field| field.0.trim() == name).map(|field| field.1.trim())
    };
    // The first is of x86-64, and the second of aarch64.
    let processor = field("model name").or_else(|| field("CPU part")).unwrap_or("unknown");
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    format!("{processor} ({}), {build} build", std::env::consts::ARCH)
}
