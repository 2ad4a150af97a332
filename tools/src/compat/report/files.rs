//! Reports on disk.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{FORMAT, Report, junit};
use crate::files::{self, Format};
use crate::outcome::{Failure, Result};

const SAVED: Format =
    Format { noun: "report", command: "compat --save", version: FORMAT, max_bytes: 4 << 20 };

/// Files that are known to be writable, and that keep what they hold until the run has ended.
pub struct Outputs {
    json: Option<PathBuf>,
    junit: Option<PathBuf>,
}

impl Outputs {
    pub fn prepare(json: Option<&Path>, junit: Option<&Path>) -> Result<Self> {
        files::check_outputs(&[("--save", json), ("--junit", junit)])?;
        Ok(Self { json: json.map(Into::into), junit: junit.map(Into::into) })
    }

    pub fn write(self, report: &Report) -> Result<()> {
        let text = serde_json::to_string_pretty(report).map_err(Failure::run)? + "\n";
        let saved = self.json.map_or(Ok(()), |path| files::replace(&path, &text));
        saved.and(self.junit.map_or(Ok(()), |path| files::replace(&path, &junit::render(report))))
    }
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        let report: Self = SAVED.read(path)?;
        let mut names = HashSet::new();
        let problem = match report.checks.iter().find(|check| !names.insert(&check.name)) {
            Some(twice) => format!("the check \"{:.80}\" is in it twice", twice.name),
            None if names.is_empty() => "it has no checks".into(),
            None => return Ok(report),
        };
        Err(files::bad(path, problem))
    }
}
