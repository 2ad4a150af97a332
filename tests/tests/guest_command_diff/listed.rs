//! The differences that have a reason.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::compare::Difference;

/// Which of our paths meets which stock software. `differences.toml` describes each.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Comparison {
    Vfio,
    Devx,
    Verbs,
    Ucx,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    #[serde(rename = "in")]
    comparisons: Vec<Comparison>,
    profiles: Option<Vec<String>>,
    lines: Vec<String>,
    reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {
    difference: Vec<Listed>,
}

impl List {
    pub fn parse(text: &str) -> List {
        let list: List = toml::from_str(text).unwrap_or_else(|error| panic!("{error}"));
        for Listed { comparisons, profiles, lines, reason } in &list.difference {
            assert!(!comparisons.is_empty() && !reason.is_empty(), "{lines:?} is incomplete");
            // An entry for no profile would never be found stale.
            let known = |name: &String| bellpull_model::Profile::names().any(|known| known == name);
            assert!(profiles.iter().flatten().all(known), "{profiles:?} has an unknown profile");
        }
        list
    }

    /// A line for each difference that is found and not listed, or listed and not found.
    pub fn judge(
        &self,
        profile: &str,
        comparison: Comparison,
        found: &[Difference],
    ) -> BTreeSet<String> {
        let applies = |listed: &&Listed| {
            listed.comparisons.contains(&comparison)
                && listed
                    .profiles
                    .as_ref()
                    .is_none_or(|names| names.iter().any(|name| name == profile))
        };
        let listed: Vec<&String> =
            self.difference.iter().filter(applies).flat_map(|d| &d.lines).collect();
        let found: Vec<String> = found.iter().map(|d| format!("{}: {}", d.label, d.text)).collect();
        let unlisted =
            found.iter().filter(|line| !listed.iter().any(|pattern| matches(pattern, line)));
        let stale =
            listed.iter().filter(|pattern| !found.iter().any(|line| matches(pattern, line)));
        let unlisted = unlisted.map(|line| format!("unlisted in {comparison:?}: {line}"));
        unlisted.chain(stale.map(|line| format!("stale in {comparison:?}: {line}"))).collect()
    }
}

/// A `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let tail_matches = |tail: &str| (0..=tail.len()).any(|skip| matches(rest, &tail[skip..]));
    text.strip_prefix(start).is_some_and(tail_matches)
}
