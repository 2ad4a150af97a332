//! The file of earlier runs. It holds what was measured, from which the verdicts follow.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::cell::{Cell, Outcome};
use super::standing::{Judgement, Standing};
use crate::files::{self, Format};
use crate::outcome::{Failure, Result, note, plain};

const FORMAT: Format =
    Format { noun: "history", command: "perf matrix", version: 1, max_bytes: 64 << 20 };

/// Which run it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stamp {
    pub label: String,
    pub time: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Run {
    pub title: String,
    pub label: String,
    /// Its start, as in RFC 3339.
    pub time: String,
    pub seconds: u64,
    pub host: String,
    /// The kind of processor and of build. Runs are compared only where it is the same.
    pub machine: String,
    /// What else could explain a change: the kernel, the cards and the GPU.
    pub facts: BTreeMap<String, String>,
    pub tolerance: f64,
    pub accepted: bool,
    pub outcomes: Vec<Outcome>,
}

impl Run {
    pub fn stamp(&self) -> Stamp {
        Stamp { label: self.label.clone(), time: self.time.clone() }
    }
}

/// A field that is not known is refused, since writing the file again would lose it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct History {
    format: u32,
    /// What the runs that are no longer kept came to.
    earlier: Vec<Standing>,
    /// The oldest first.
    pub runs: Vec<Run>,
}

impl Default for History {
    fn default() -> Self {
        Self { format: FORMAT.version, earlier: Vec::new(), runs: Vec::new() }
    }
}

/// Those of one machine.
pub struct Standings(HashMap<Cell, Standing>);

impl Standings {
    fn advance(&mut self, run: &Run, outcome: &Outcome) -> Judgement {
        let new = || Standing::new(&run.machine, &outcome.cell);
        self.0.entry(outcome.cell.clone()).or_insert_with(new).advance(run, outcome)
    }

    /// What the verdict would be, if the run ended now.
    pub fn foresee(&self, run: &Run, outcome: &Outcome) -> Option<Judgement> {
        Some(self.0.get(&outcome.cell)?.clone().advance(run, outcome))
    }
}

impl History {
    pub fn read(path: &Path) -> Result<Self> {
        check_kind(path)?;
        let history: Self = FORMAT.read(path)?;
        let outcomes = || history.runs.iter().flat_map(|run| &run.outcomes);
        let usual = history.earlier.iter().flat_map(|standing| &standing.usual);
        let mut samples = outcomes().flat_map(|outcome| &outcome.samples).chain(usual);
        if samples.any(|sample| !(1e-3..1e15).contains(&sample.ns)) {
            return Err(files::bad(path, "it has a sample that is no time"));
        }
        match outcomes().find(|outcome| outcome.is_sound() && outcome.samples.is_empty()) {
            Some(outcome) => Err(files::bad(path, format_args!("{} has no result", outcome.cell))),
            None => Ok(history),
        }
    }

    /// After the first `count` runs.
    pub fn standings(&self, machine: &str, count: usize) -> Standings {
        let earlier = self.earlier.iter().filter(|it| it.machine == machine);
        let mut standings = Standings(earlier.map(|it| (it.cell.clone(), it.clone())).collect());
        for run in self.runs.iter().take(count).filter(|run| run.machine == machine) {
            run.outcomes.iter().for_each(|outcome| drop(standings.advance(run, outcome)));
        }
        standings
    }

    /// The verdict on each outcome of the last run.
    pub fn judge(&self) -> Vec<Judgement> {
        let Some((last, before)) = self.runs.split_last() else { return Vec::new() };
        let mut standings = self.standings(&last.machine, before.len());
        last.outcomes.iter().map(|outcome| standings.advance(last, outcome)).collect()
    }

    pub fn add(&mut self, run: Run, keep: usize) {
        self.runs.push(run);
        self.drop_oldest(self.runs.len().saturating_sub(keep));
    }

    /// No verdict changes by it. A cell is forgotten only once no run that is kept has it.
    fn drop_oldest(&mut self, count: usize) {
        let (mut seen, mut earlier) = (HashSet::new(), Vec::new());
        let mut of_machines = HashMap::new();
        for run in &self.runs[count..] {
            let machine = &*run.machine;
            let standings =
                of_machines.entry(machine).or_insert_with(|| self.standings(machine, count));
            let cells = run.outcomes.iter().map(|outcome| &outcome.cell);
            let new = cells.filter(|&cell| seen.insert((machine, cell)));
            earlier.extend(new.filter_map(|cell| standings.0.remove(cell)));
        }
        self.earlier = earlier;
        self.runs.drain(..count);
    }

    /// The file's text, with as many runs as fit.
    fn text(&mut self, max_bytes: u64) -> Result<String> {
        loop {
            let text = serde_json::to_string(self).map_err(Failure::run)? + "\n";
            match self.runs.len() {
                _ if text.len() as u64 <= max_bytes => return Ok(text),
                ..2 => return Err(Failure::run("this run alone is too large for a history")),
                runs => self.drop_oldest(runs.div_ceil(8)),
            }
        }
    }
}

fn check_kind(path: &Path) -> Result<()> {
    let is_other = path.metadata().is_ok_and(|it| !it.is_file());
    if is_other { Err(files::bad(path, "a history is a regular file")) } else { Ok(()) }
}

/// The right to add to a history. The kernel takes it back however the process ends.
pub struct Lock {
    path: PathBuf,
    _held: File,
}

/// The history itself is replaced by each run, so the lock is on a file beside it, which stays.
pub fn lock(path: &Path, patience: Duration) -> Result<Lock> {
    check_kind(path)?;
    let beside = files::target(path).with_added_extension("lock");
    let failed = |error| files::bad(&beside, error);
    let file = File::options().create(true).append(true).open(&beside).map_err(failed)?;
    let (start, mut is_told) = (Instant::now(), false);
    let busy = format!("another run has {}", path.display());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Lock { path: path.into(), _held: file }),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
            Err(_) if start.elapsed() >= patience => {
                let seconds = patience.as_secs_f64();
                return Err(Failure::run(format_args!("{busy}, and did not end in {seconds} s")));
            }
            Err(_) if !std::mem::replace(&mut is_told, true) => {
                note(format_args!("Waiting: {}.", plain(&busy)))
            }
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

impl Lock {
    /// A file that is missing or empty is a new history.
    pub fn read(&self) -> Result<History> {
        match self.path.metadata() {
            Ok(file) if file.len() == 0 => Ok(History::default()),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(History::default()),
            _ => History::read(&self.path).map_err(|failure| {
                let advice = "It is left as it is: to start a new history, move it away";
                Failure::usage(format_args!("{}. {advice}", failure.text))
            }),
        }
    }

    pub fn write(&self, history: &mut History) -> Result<()> {
        files::replace(&self.path, &history.text(FORMAT.max_bytes)?)
    }
}

#[test]
fn a_history_that_outgrows_its_file_loses_runs_and_no_verdict() {
    let text = include_str!("../../../tests/perf/matrix/history-1.json");
    let mut history: History = serde_json::from_str(text).unwrap();
    let (verdicts, runs) = (format!("{:?}", history.judge()), history.runs.len());
    let most = history.text(u64::MAX).unwrap().len() as u64 - 1;
    let shorter: History = serde_json::from_str(&history.text(most).unwrap()).unwrap();
    assert!(shorter.runs.len() < runs);
    assert_eq!(format!("{:?}", shorter.judge()), verdicts);
    assert!(history.text(100).is_err());
}
