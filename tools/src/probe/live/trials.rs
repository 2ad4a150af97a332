//! Trying an open card's doorbells and transports.

use bellpull::raw;
use bellpull::raw::internal::plan::{self, Plan, State, Verdict};
use bellpull::raw::internal::trial::Trial;
use bellpull_driver::card::{Card, Doorbell};
use bellpull_driver::error::Error;

use crate::probe::findings;
use crate::probe::report::Level::{Note, Problem, Warning};
use crate::probe::report::{Device, Finding, Transport};

pub fn try_doorbells(report: &mut Device, card: &dyn Card) {
    for (kind, name) in [(Doorbell::BlueFlame, "blueflame"), (Doorbell::NonCached, "non-cached")] {
        match card.alloc_uar(kind).and_then(|page| card.destroy(page.object)) {
            Ok(()) => report.doorbells.push(name),
            Err(error) => report.findings.push(Note.of(format!("No {name} doorbell: {error}"))),
        }
    }
}

pub fn try_transports(report: &mut Device, device: &raw::Device) -> Vec<Trial> {
    let allowed =
        plan::Transport::ALL.into_iter().filter(|&it| device.plan().check_transport(it).is_ok());
    let tried = device.port_address().and_then(|_| {
        let trials: Vec<_> = allowed.map(|transport| device.try_transport(transport)).collect();
        Ok((device.plan_after(&trials)?, trials))
    });
    let (plan, trials) = tried.clone().unwrap_or_else(|_| (device.plan().clone(), Vec::new()));
    let mtu = report.ports.iter().find(|port| port.is_active()).and_then(|port| port.mtu);
    report.transports =
        plan.transports.iter().map(|verdict| transport(verdict, &plan, mtu)).collect();
    for transport in report.transports.iter_mut().filter(|it| it.state == Some(State::Advertised)) {
        transport.usable = Some(false);
        transport.reason = tried.as_ref().err().map(Error::to_string).unwrap_or_default();
    }
    let is_any_usable = report.transports.iter().any(|it| it.usable == Some(true));
    // A finding stands under its device's name already.
    let brief = |it: Finding| Finding { text: it.text.replace(&format!("{device}: "), ""), ..it };
    report.findings.extend(trials.iter().filter_map(|it| of_trial(it, is_any_usable)).map(brief));
    report.findings.extend(plan.quirks.iter().map(findings::of_quirk));
    report.plan = plan.choices;
    trials
}

fn of_trial(Trial { transport, outcome, without }: &Trial, is_any_usable: bool) -> Option<Finding> {
    match (outcome, without) {
        (Err(error), _) => {
            let (level, rest) = match is_any_usable {
                true => (Warning, "bellpull takes another transport"),
                false => (Problem, "No transport is left"),
            };
            Some(level.of(format!(
                "{transport} is advertised but unusable: {}. {rest}; `bellpull compat` shows \
                 what else fails.",
                error.to_string().trim_end_matches('.')
            )))
        }
        (Ok(_), Some((features, error))) => {
            let names: Vec<_> = features.iter().map(|feature| feature.name()).collect();
            Some(
                Warning
                    .of(format!("{transport} works only without {}: {error}", names.join(" and "))),
            )
        }
        (Ok(_), None) => None,
    }
}

/// One transport's row, with what its queues can do.
fn transport(verdict: &Verdict, plan: &Plan, mtu: Option<u32>) -> Transport {
    let reliable = |atomics: bool, inline: u32, sges: u32, reads: u32| {
        let all = ["send", "write", "read", "fetch_add", "compare_swap"];
        let limits = [
            ("max_inline", inline),
            ("max_message", plan.max_message),
            ("max_sges", sges),
            ("max_reads", reads),
        ];
        (all[..if atomics { 5 } else { 3 }].to_vec(), limits.to_vec())
    };
    let (operations, limits) = match (verdict.transport, &plan.dc) {
        _ if verdict.state != State::Works => Default::default(),
        (plan::Transport::Rc, _) => {
            reliable(plan.atomics, plan.max_inline, plan.send_sges, plan.reads_out)
        }
        (plan::Transport::Dc, Some(dc)) => {
            let (operations, mut limits) =
                reliable(dc.atomics, dc.max_inline, dc.send_sges, dc.reads);
            limits.push(("version", dc.version.into()));
            (operations, limits)
        }
        _ => (
            vec!["send"],
            vec![("max_inline", plan.max_ud_inline), ("max_message", mtu.unwrap_or(0))],
        ),
    };
    Transport {
        name: verdict.transport.name(),
        usable: Some(verdict.is_usable()),
        reason: verdict.reason.clone(),
        state: Some(verdict.state),
        operations,
        limits: limits.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
    }
}
