//! What the runs so far say of one cell, and the verdict on the next.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use super::cell::{Cell, Outcome};
use super::history::{Run, Stamp};
use super::samples::{self, Comparison, PRECEDENTS, Sample, WITNESSES};

/// The samples that make the usual speed: for one placing of the processors, and for all. They are
/// the first ones and not the latest, so that a little loss each night adds up.
const USUAL_ALIKE: usize = 15;
const USUAL: usize = 60;
/// A gain becomes the usual speed after this many runs in a row, so that luck sets no standard.
const FASTER_RUNS: u8 = 3;

/// The gravest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Regressed,
    NeverPassed,
    Noise,
    Improved,
    Passed,
    New,
    Skipped,
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    pub detail: String,
    /// The last run in which it was as it should be, and the first in which it was not.
    pub since: Option<Stamp>,
    pub first_bad: Option<Stamp>,
    /// A sample of the kind that the figures are of. With none, they are of all.
    pub like: Option<Sample>,
    pub usual_ns: Option<f64>,
}

impl Judgement {
    fn new(verdict: Verdict, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { verdict, detail, since: None, first_bad: None, like: None, usual_ns: None }
    }

    fn by(self, comparison: &Comparison) -> Self {
        Self { like: Some(comparison.like), usual_ns: Some(comparison.old.median()), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Standing {
    pub machine: String,
    pub cell: Cell,
    pub usual: Vec<Sample>,
    /// The last run that it passed, and the last that it passed at its usual speed.
    passed: Option<Stamp>,
    at_speed: Option<Stamp>,
    /// The first runs of a failure, and of a loss of speed, that have not ended.
    failing: Option<Stamp>,
    slow: Option<Stamp>,
    faster_runs: u8,
}

impl Standing {
    pub fn new(machine: &str, cell: &Cell) -> Self {
        Self {
            machine: machine.into(),
            cell: cell.clone(),
            usual: Vec::new(),
            passed: None,
            at_speed: None,
            failing: None,
            slow: None,
            faster_runs: 0,
        }
    }

    /// Judges the cell's outcome in the next run, and takes it in.
    pub fn advance(&mut self, run: &Run, outcome: &Outcome) -> Judgement {
        let stamp = run.stamp();
        if let Some(reason) = &outcome.skipped {
            return Judgement {
                since: self.passed.clone(),
                ..Judgement::new(Verdict::Skipped, reason)
            };
        }
        if let Some(error) = &outcome.error {
            let verdict =
                if self.passed.is_some() { Verdict::Regressed } else { Verdict::NeverPassed };
            let first_bad = Some(self.failing.get_or_insert(stamp).clone());
            return Judgement {
                since: self.passed.clone(),
                first_bad,
                ..Judgement::new(verdict, error)
            };
        }
        if run.accepted {
            (self.usual, self.slow) = (Vec::new(), None);
        }
        let factor = 1.0 + run.tolerance / 100.0;
        let mut judgement = self.judge_speed(&outcome.samples, factor);
        judgement.like = judgement.like.or_else(|| samples::commonest(&outcome.samples));
        let was_compared = judgement.usual_ns.is_some();
        match judgement.verdict {
            Verdict::Regressed => drop(self.slow.get_or_insert(stamp.clone())),
            Verdict::Passed | Verdict::Improved if was_compared => {
                (self.at_speed, self.slow) = (Some(stamp.clone()), None)
            }
            Verdict::New => self.at_speed = Some(stamp.clone()),
            // A run that cannot tell does not end a regression.
            _ if self.slow.is_some() => {
                judgement.verdict = Verdict::Regressed;
                judgement.detail = format!("not yet seen at its usual speed: {}", judgement.detail);
            }
            _ => {}
        }
        if judgement.verdict == Verdict::Regressed {
            (judgement.since, judgement.first_bad) = (self.at_speed.clone(), self.slow.clone());
        }
        self.learn(judgement.verdict, &outcome.samples, factor);
        (self.passed, self.failing) = (Some(stamp), None);
        judgement
    }

    fn judge_speed(&self, samples: &[Sample], factor: f64) -> Judgement {
        let all = Comparison::all(&self.usual, samples);
        if let Some(slower) = all.iter().find(|it| it.is_slower(factor)) {
            let (ratio, count) = (slower.ratio(), slower.new.count());
            let detail = format!("{ratio:.2} times as slow, and slow in all {count} samples");
            return Judgement::new(Verdict::Regressed, detail).by(slower);
        }
        if let Some(doubtful) = all.iter().find(|it| it.ratio() > factor) {
            let [best, worst] =
                [doubtful.new.best(), doubtful.new.worst()].map(|ns| self.cell.figure(ns));
            let detail = match doubtful.new.count() {
                ..WITNESSES => "too few samples were taken in like conditions".into(),
                _ => format!("its samples, from {worst} to {best}, come close to the usual ones"),
            };
            return Judgement::new(Verdict::Noise, detail).by(doubtful);
        }
        match all.first() {
            Some(faster) if faster.is_faster(factor) => {
                let detail = format!("{:.2} times as fast", 1.0 / faster.ratio());
                Judgement::new(Verdict::Improved, detail).by(faster)
            }
            Some(same) => Judgement::new(Verdict::Passed, "").by(same),
            None => match samples::median(&self.usual, samples::commonest(&self.usual)) {
                None => Judgement::new(Verdict::New, ""),
                Some(usual) if samples::median(samples, None) > Some(usual * factor) => Judgement {
                    usual_ns: Some(usual),
                    ..Judgement::new(Verdict::Noise, why_unlike(samples))
                },
                Some(_) => Judgement::new(Verdict::Passed, why_unlike(samples)),
            },
        }
    }

    fn learn(&mut self, verdict: Verdict, samples: &[Sample], factor: f64) {
        let is_faster = verdict == Verdict::Improved;
        self.faster_runs = if is_faster { self.faster_runs.saturating_add(1) } else { 0 };
        let room = match verdict {
            Verdict::Improved if self.faster_runs >= FASTER_RUNS => {
                (self.usual, self.faster_runs) = (Vec::new(), 0);
                USUAL_ALIKE
            }
            Verdict::New | Verdict::Passed => USUAL_ALIKE,
            Verdict::Noise => PRECEDENTS,
            _ => 0,
        };
        // Noise teaches what a greater distance costs, and no loss that the distance cannot explain.
        let is_doubtful = |new: &Sample| {
            let belies = |old: &Sample| !new.is_farther_than(old) && new.ns > old.ns * factor;
            verdict == Verdict::Noise && self.usual.iter().any(belies)
        };
        for sample in Vec::from_iter(samples.iter().filter(|it| it.is_steady() && !is_doubtful(it)))
        {
            if self.usual.len() < USUAL && sample.likes(&self.usual).count() < room {
                self.usual.push(*sample);
            }
        }
    }
}

/// Why none of the samples has precedents.
fn why_unlike(samples: &[Sample]) -> String {
    match (samples::commonest(samples), samples.iter().find(|it| it.is_crowded())) {
        (Some(Sample { trip_ns: [Some(trip), _], .. }), _) => {
            format!(
                "a cache line's trip between the processors took {trip} ns, and too few earlier samples are like that"
            )
        }
        (Some(_), _) => "too few earlier samples were taken in like conditions".into(),
        (None, Some(sample)) => format!("other programs had {}% of the processors", sample.others),
        (None, None) => "the processors were moved during each sample".into(),
    }
}
