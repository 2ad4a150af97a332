//! A report as JUnit XML.

use super::{Entry, Report, Summary, Verdict};
use crate::outcome::markup;

fn totals(checks: &[Entry]) -> String {
    let Summary { fail, unsupported, .. } = Summary::of(checks);
    let (tests, time) = (checks.len(), checks.iter().map(|check| check.seconds).sum::<f64>());
    format!(
        r#"tests="{tests}" failures="{fail}" errors="0" skipped="{unsupported}" time="{time:.3}""#
    )
}

fn case(check: &Entry) -> String {
    let (name, suite, detail) = (markup(&check.name), markup(&check.suite), markup(&check.detail));
    let body = match check.result {
        Verdict::Pass => format!("<system-out>{detail}</system-out>"),
        Verdict::Unsupported => format!(r#"<skipped message="{detail}"/>"#),
        Verdict::Fail => {
            let blame = check.blame.map_or("unknown".into(), |blame| blame.to_string());
            format!(r#"<failure message="{detail}" type="{blame}">{detail}</failure>"#)
        }
    };
    format!(
        r#"    <testcase name="{name}" classname="{suite}" time="{:.3}">{body}</testcase>"#,
        check.seconds
    )
}

fn properties(report: &Report) -> Vec<String> {
    let cards = [("", Some(&report.device)), ("peer.", report.peer.as_ref())];
    let facts = cards.into_iter().filter_map(|(prefix, card)| Some((prefix, card?))).flat_map(
        |(prefix, card)| {
            let own =
                [("device", Some(card.name.clone())), ("model", Some(card.model.to_string()))];
            own.into_iter().chain(card.facts()).filter_map(move |(name, value)| {
                Some(format!(
                    r#"      <property name="{prefix}{name}" value="{}"/>"#,
                    markup(&value?)
                ))
            })
        },
    );
    ["    <properties>".into()]
        .into_iter()
        .chain(facts)
        .chain(["    </properties>".into()])
        .collect()
}

pub fn render(report: &Report) -> String {
    let mut lines = vec![r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned()];
    lines.push(format!(r#"<testsuites name="bellpull compat" {}>"#, totals(&report.checks)));
    for (suite, checks) in report.suites() {
        lines.push(format!(r#"  <testsuite name="{}" {}>"#, markup(suite), totals(checks)));
        lines.extend(properties(report));
        lines.extend(checks.iter().map(case));
        lines.push("  </testsuite>".into());
    }
    lines.join("\n") + "\n</testsuites>\n"
}
