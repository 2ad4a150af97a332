use super::Verdict::*;
use super::*;
use crate::perf::matrix::history::History;

/// Nights with a `|` between them, named v1, v2 and so on. Each is `fail`, `skip`, or samples in
/// ns. A sample is on near processors, unless it ends in `f` (far), `m` (moved) or `b` (busy).
fn runs(nights: &str) -> Vec<Run> {
    let sample = |word: &str| {
        let (trips, others) = match word.chars().last() {
            Some('f') => ([330, 345], 0),
            Some('m') => ([80, 330], 0),
            Some('b') => ([80, 85], 45),
            _ => ([80, 85], 0),
        };
        let ns = word.trim_end_matches(char::is_alphabetic).parse().ok()?;
        Some(Sample { ns, trip_ns: trips.map(Some), others })
    };
    let run = |(index, night): (usize, &str)| {
        let has = |word: &str| night.contains(word).then(|| word.to_owned());
        let cell = r#"{"test":"tag_lat","async":false,"transport":"shm","memory":"heap","size":8}"#;
        let outcome = Outcome {
            cell: serde_json::from_str(cell).unwrap(),
            model: false,
            skipped: has("skip"),
            error: has("fail"),
            samples: night.split_whitespace().filter_map(sample).collect(),
        };
        Run {
            label: format!("v{}", index + 1),
            machine: has("elsewhere").unwrap_or_default(),
            tolerance: 25.0,
            accepted: has("accept").is_some(),
            outcomes: vec![outcome],
            ..Run::default()
        }
    };
    nights.split('|').enumerate().map(run).collect()
}

/// The last night's, which must not depend on how many runs are kept.
#[track_caller]
fn judge(nights: &str) -> (Verdict, String) {
    let [kept, folded] = [1000, 2].map(|keep| {
        let mut history = History::default();
        runs(nights).into_iter().for_each(|run| history.add(run, keep));
        let Judgement { verdict, since, first_bad, .. } = history.judge().remove(0);
        let labels = [since, first_bad].map(|it| it.map_or("-".into(), |it| it.label));
        (verdict, labels.join(" "))
    });
    assert_eq!(kept, folded, "{nights}");
    kept
}

const USUAL: &str = "100 104 98";
const SLOW: &str = "150 160 155";

/// B1
#[test]
fn a_failure_is_a_regression_only_if_the_cell_has_passed() {
    assert_eq!(judge("fail | fail | skip | fail"), (NeverPassed, "- v1".into()));
    assert_eq!(judge("fail | 100 | 100 | fail | skip | fail"), (Regressed, "v3 v4".into()));
    assert_eq!(judge("100 | 100 100 fail"), (Regressed, "v1 v2".into()));
    assert_eq!(judge("100 100 | fail | 100"), (Passed, "- -".into()));
    assert_eq!(judge("100 | skip"), (Skipped, "v1 -".into()));
}

/// B1
#[test]
fn a_loss_of_speed_keeps_its_version_until_it_is_mended_or_accepted() {
    let lost = format!("{USUAL} | {USUAL} | {}", [SLOW; 30].join("|"));
    assert_eq!(judge(&lost), (Regressed, "v2 v3".into()));
    for cannot_tell in ["100b 100b 100b", "100f 100f 100f", "150 150"] {
        assert_eq!(judge(&format!("{lost} | {cannot_tell}")), (Regressed, "v2 v3".into()));
    }
    assert_eq!(judge(&format!("{lost} | {USUAL}")).0, Passed);
    assert_eq!(judge(&format!("{lost} | accept {SLOW} | {SLOW}")).0, Passed);
    assert_eq!(judge(&format!("{lost} | {USUAL} | {SLOW}")), (Regressed, "v33 v34".into()));
}

#[test]
fn a_small_loss_every_night_adds_up() {
    let nights = (0..20).map(|night| format!("{0} {0} {0}", 100 + 3 * night));
    assert_eq!(judge(&Vec::from_iter(nights).join("|")).0, Regressed);
}

/// B1
#[test]
fn what_the_machine_did_is_noise() {
    for night in ["350f 360f 355f", "350m 360m 355m", "900b 800b 950b", "99 150 160", "150 150"] {
        assert_eq!(judge(&format!("{USUAL} | {night}")).0, Noise, "{night}");
    }
    assert_eq!(judge(&format!("{USUAL} | 100 400 102")).0, Passed);
    assert_eq!(judge(&format!("100 180 120 | {SLOW}")).0, Noise);
    assert_eq!(judge(&format!("{USUAL} | elsewhere {SLOW}")).0, New);
}

#[test]
fn near_and_far_processors_each_have_a_usual_speed() {
    let both = format!("{USUAL} | 350f 360f 355f");
    for night in ["352f 349f 370f", "101 352f 99", USUAL] {
        assert_eq!(judge(&format!("{both} | {night}")).0, Passed, "{night}");
    }
    assert_eq!(judge(&format!("{both} | 500f 520f 510f")), (Regressed, "v1 v3".into()));
    assert_eq!(judge(&format!("{both} | 352f 349f 370f {SLOW}")).0, Regressed);
    // Coming closer is no gain.
    assert_eq!(judge(&format!("350f 360f 355f | {USUAL}")).0, Passed);
}

#[test]
fn a_loss_that_cannot_be_proved_does_not_become_usual() {
    assert_eq!(judge(&format!("100 | {SLOW} | {USUAL} | {SLOW}")).0, Regressed);
    assert_eq!(judge(&format!("100f 104f 98f | {SLOW} | {SLOW}")).0, Noise);
}

#[test]
fn a_gain_sets_the_standard_only_once_it_has_lasted() {
    assert_eq!(judge(&format!("{SLOW} | {USUAL}")).0, Improved);
    assert_eq!(judge(&format!("{SLOW} | {USUAL} | {USUAL} | {SLOW}")).0, Passed);
    let lasted = format!("{SLOW} | {USUAL} | {USUAL} | {USUAL}");
    assert_eq!(judge(&format!("{lasted} | {SLOW}")), (Regressed, "v4 v5".into()));
}
