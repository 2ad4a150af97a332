//! Pairs each of bellpull's entries with stock software's, and lists where they differ.

use std::collections::BTreeSet;

use crate::record::Entry;

/// One field in which bellpull differs from stock software.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Difference {
    /// The [`Entry::label`].
    pub label: String,
    /// Such as `qpc.mtu is 0x3, not 0x5`.
    pub text: String,
}

const ONLY_OURS: &str = "stock software does not send it";
const ONLY_THEIRS: &str = "bellpull does not send it";

fn between(ours: &Entry, theirs: &Entry) -> Vec<Difference> {
    let paths: BTreeSet<&String> = ours.fields.keys().chain(theirs.fields.keys()).collect();
    let differ = |path: &String| {
        let [we, they] = [ours, theirs].map(|entry| entry.fields.get(path).map_or("0", |v| v));
        (we != they).then(|| about(ours, &format!("{path} is {we}, not {they}")))
    };
    paths.into_iter().filter_map(differ).collect()
}

fn about(entry: &Entry, text: &str) -> Difference {
    Difference { label: entry.label.clone(), text: text.into() }
}

/// Who owns an object says nothing about which object it is.
fn distance(differences: &[Difference]) -> (usize, usize) {
    let counted = differences.iter().filter(|difference| !difference.text.starts_with("uid "));
    (counted.count(), differences.len())
}

/// Stock software also sends commands for objects of its own, so each of our commands meets the
/// closest of its label, and the first of those that are equally close.
pub fn commands(ours: &[&Entry], theirs: &[&Entry]) -> Vec<Difference> {
    let compare = |ours: &&Entry| {
        let alike = theirs.iter().filter(|theirs| theirs.label == ours.label);
        let closest = alike.map(|theirs| between(ours, theirs)).min_by_key(|found| distance(found));
        closest.unwrap_or_else(|| vec![about(ours, ONLY_OURS)])
    };
    ours.iter().flat_map(compare).collect()
}

/// The entries of `theirs` for which we have none with the same label.
pub fn omissions(ours: &[&Entry], theirs: &[&Entry]) -> Vec<Difference> {
    let omitted = theirs.iter().filter(|theirs| ours.iter().all(|ours| ours.label != theirs.label));
    omitted.map(|entry| about(entry, ONLY_THEIRS)).collect()
}

/// Both programs post the same requests in the same order.
pub fn requests(ours: &[&Entry], theirs: &[&Entry]) -> Vec<Difference> {
    let labels = |entries: &[&Entry]| entries.iter().map(|e| e.label.clone()).collect::<Vec<_>>();
    assert_eq!(labels(ours), labels(theirs), "the two programs are out of step");
    ours.iter().zip(theirs).flat_map(|(ours, theirs)| between(ours, theirs)).collect()
}
