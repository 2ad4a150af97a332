//! The words and tables that the Markdown and the page share. None of it is escaped yet.

use super::cell::word;
use super::history::Stamp;
use super::report::{Report, Row, VERDICTS};
use super::standing::Verdict;

pub const MODEL: &str = "Timings of the software model. They say nothing about a card.";

pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn verdict(verdict: Verdict) -> &'static str {
    VERDICTS.iter().find(|it| it.0 == verdict).map_or("", |it| it.1)
}

/// In the order in which they first come.
pub fn grouped<T, K: PartialEq>(
    all: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in all {
        let key = key(&item);
        match groups.iter_mut().rfind(|group| group.0 == key) {
            Some(group) => group.1.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups
}

/// A table of findings.
pub struct Section<'a> {
    pub title: &'static str,
    pub meaning: String,
    pub header: &'static [&'static str],
    /// Each with the cell that it is about, if it is about one.
    pub lines: Vec<(Vec<String>, Option<&'a Row<'a>>)>,
}

/// The cells of one transport and memory.
pub struct Panel<'a> {
    pub title: String,
    pub is_model: bool,
    pub sizes: Vec<u64>,
    /// Each has its name, and a place for each size.
    pub series: Vec<(String, Vec<Option<&'a Row<'a>>>)>,
}

impl Row<'_> {
    /// Its figure, or the lack of one.
    pub fn figure(&self) -> String {
        let lack = if self.verdict == Verdict::Skipped { "skipped" } else { "failed" };
        self.ns.map_or(lack.into(), |ns| self.cell.figure(ns))
    }

    /// Whether its verdict should stand beside its figure.
    pub fn is_notable(&self) -> bool {
        self.verdict < Verdict::Passed
    }

    fn usual(&self) -> String {
        self.usual_ns.map_or(String::new(), |ns| self.cell.figure(ns))
    }
}

fn when(stamp: &Option<Stamp>) -> String {
    stamp.as_ref().map_or(String::new(), |it| format!("{} ({:.10})", it.label, it.time))
}

impl<'a> Report<'a> {
    /// The verdicts that some cell has, with how many.
    pub fn tally(&self) -> impl Iterator<Item = (Verdict, String)> {
        let some = self.summary.iter().filter(|(_, count)| **count > 0);
        some.map(|(&it, count)| (it, format!("{count} {}", verdict(it))))
    }

    pub fn about(&self) -> Vec<(&str, String)> {
        let run = format!("{}, at {}, for {} s", self.label, self.time, self.seconds);
        let own = [
            ("run", run),
            ("host", format!("{}: {}", self.host, self.machine)),
            ("history", count(self.earlier_runs, "earlier run")),
        ];
        own.into_iter().chain(self.facts.iter().map(|(name, it)| (&**name, it.clone()))).collect()
    }

    /// Those that have something in them.
    pub fn sections(&'a self) -> Vec<Section<'a>> {
        let with = |verdict: Verdict, columns: fn(&Row) -> Vec<String>| {
            let rows = self.cells.iter().filter(|row| row.verdict == verdict);
            let line = |row: &Row| [vec![row.name.clone()], columns(row), vec![row.detail.clone()]];
            Vec::from_iter(rows.map(|row| (line(row).concat(), Some(row))))
        };
        let tolerance = self.tolerance;
        let gaps = self.gaps.iter().map(|gap| {
            let ([ours, theirs], ratio) = (gap.figures.clone(), format!("{:.1}", gap.ratio));
            (vec![gap.name.clone(), ours, gap.twin.clone(), theirs, ratio], None)
        });
        let mut sections = vec![
            Section {
                title: "Regressed",
                meaning: format!(
                    "These have passed, and now fail or are over {tolerance}% slower."
                ),
                header: &["cell", "verdict", "first bad", "now", "usual", "why"],
                lines: with(Verdict::Regressed, |row| {
                    let since = format!("regressed since {}", when(&row.since));
                    vec![since, when(&row.first_bad), row.figure(), row.usual()]
                }),
            },
            Section {
                title: "Never passed",
                meaning: "These fail, and no run on record has seen them pass.".into(),
                header: &["cell", "first tried", "why"],
                lines: with(Verdict::NeverPassed, |row| vec![when(&row.first_bad)]),
            },
            Section {
                title: "Noise",
                meaning: "These look slower, but the machine or chance can explain it.".into(),
                header: &["cell", "now", "usual", "why"],
                lines: with(Verdict::Noise, |row| vec![row.figure(), row.usual()]),
            },
            Section {
                title: "Improved",
                meaning: format!("These are over {tolerance}% faster in every sample."),
                header: &["cell", "now", "usual", "gain"],
                lines: with(Verdict::Improved, |row| vec![row.figure(), row.usual()]),
            },
            Section {
                title: "Gaps",
                meaning: "These are under half as fast as the same messages with tags, or with \
                          blocking calls."
                    .into(),
                header: &["cell", "figure", "its twin", "figure", "times as slow"],
                lines: gaps.collect(),
            },
            Section {
                title: "Skipped",
                meaning: "These cannot run here.".into(),
                header: &["cells", "transports", "memory", "why"],
                lines: self.skipped().map(|line| (line, None)).collect(),
            },
        ];
        sections.retain(|section| !section.lines.is_empty());
        sections
    }

    /// A line for each reason.
    fn skipped(&self) -> impl Iterator<Item = Vec<String>> {
        let rows = self.cells.iter().filter(|row| row.verdict == Verdict::Skipped);
        grouped(rows, |row| row.detail.clone()).into_iter().map(|(why, rows)| {
            let list = |of: fn(&&&Row) -> String| {
                Vec::from_iter(grouped(&rows, of).into_iter().map(|it| it.0)).join(", ")
            };
            let transports = list(|row| word(&row.cell.transport));
            vec![rows.len().to_string(), transports, list(|row| word(&row.cell.memory)), why]
        })
    }

    /// Those in which something ran.
    pub fn panels(&'a self) -> Vec<Panel<'a>> {
        let mut places = grouped(&self.cells, |row| row.cell.place());
        places.retain(|(_, rows)| rows.iter().any(|row| row.verdict != Verdict::Skipped));
        let panel = |(title, rows): (String, Vec<&'a Row<'a>>)| {
            let mut sizes = Vec::from_iter(rows.iter().map(|row| row.cell.size));
            sizes.sort_unstable();
            sizes.dedup();
            let is_model = rows.iter().any(|row| row.model);
            let series = grouped(rows, |row| row.cell.series()).into_iter().map(|(name, rows)| {
                let at = |&size: &u64| rows.iter().find(|row| row.cell.size == size).copied();
                (name, sizes.iter().map(at).collect())
            });
            Panel { title, is_model, series: series.collect(), sizes }
        };
        places.into_iter().map(panel).collect()
    }
}
