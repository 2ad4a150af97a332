//! `probe --save`: a profile on which the model behaves as this card did.
//!
//! It holds the part, firmware, board and capabilities, and nothing that tells one card from
//! another. Which faults it needs is found by trying them on the model.

use std::path::Path;

use bellpull::raw::internal::plan::{Feature, Transport};
use bellpull::raw::internal::trial::Trial;
use bellpull::raw::{Device, DeviceBuilder};
use bellpull_driver::card::{Capabilities, LinkLayer};
use bellpull_driver::error::{Error, ErrorKind, Result};
use bellpull_driver::format::{COMMANDS, cap_type};
use bellpull_model::{Fabric, Fault, Model, Profile};

use super::live::Probed;

/// The commands behind the kernel's verbs, whose errors do not say which one firmware refused.
const BEHIND_VERBS: [&str; 8] = [
    "create_qp",
    "create_dct",
    "create_rmp",
    "create_srq",
    "rst2init_qp",
    "init2rtr_qp",
    "create_cq",
    "create_mkey",
];

/// The profile's text, and a line for each way in which the model will differ from the card.
pub fn profile(probed: &Probed, faults: &[Fault], file: &Path) -> Result<(String, Vec<String>)> {
    let name = probed.report.label();
    if let Some(model) = name.strip_prefix("model:") {
        // Its own profile knows which values are real, and its faults need no finding out.
        let mut profile = Profile::load(model)?;
        profile.faults.extend(faults);
        profile.name = name_of(file);
        return Ok((profile.to_toml()?, Vec::new()));
    }
    let device = probed.open.as_ref().ok_or_else(|| {
        let why = probed.report.transports.first().map_or("", |it| &it.reason);
        Error::new(ErrorKind::Device, format!("{name} would not open, so nothing is saved: {why}"))
    })?;
    let mut profile = claims_of(device)?;
    profile.name = name_of(file);
    profile.description =
        format!("{}, as a probe found it", probed.report.product.as_deref().unwrap_or("A card"));
    profile.source = match crate::model::is_served() {
        true => "`bellpull probe --save` on the model, in a guest: no value is from a real card",
        false => "`bellpull probe --save` on the card",
    }
    .into();
    let mut notes = imitate(&mut profile, &probed.trials)?;
    if probed.trials.is_empty() {
        notes.push(
            "No transport could be tried, so the profile has the card's claims alone.".into(),
        );
    }
    Ok((profile.to_toml()?, notes))
}

fn name_of(file: &Path) -> String {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let name: String =
        stem.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(32).collect();
    Some(name.trim_matches('-')).filter(|name| !name.is_empty()).unwrap_or("saved").into()
}

fn claims_of(device: &Device) -> Result<Profile> {
    let card = device.card();
    let (identity, claims) = (card.identity(), card.capabilities());
    let layer = if claims.ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand };
    let mut profile = Profile::like(identity.part_id, identity.firmware, layer)?;
    profile.board_id = card.board_id().unwrap_or_default();
    let profile = match card.capability_pages() {
        Some(pages) => {
            let tables = [
                (cap_type::GENERAL, &pages.general),
                (cap_type::ATOMIC, &pages.atomic),
                (cap_type::ROCE, &pages.roce),
            ];
            let mut tables = tables.into_iter().filter(|(_, page)| !page.is_empty());
            tables.try_fold(profile, |profile, (kind, page)| profile.with_real_table(kind, page))?
        }
        None => by_verbs(profile, claims)?,
    };
    // The model has one port.
    if profile.capability("num_ports")? == 1 { Ok(profile) } else { profile.with("num_ports", 1) }
}

/// Without DevX, the verbs give the limits. What needs DevX is taken out, as it was out of reach.
fn by_verbs(mut profile: Profile, claims: &Capabilities) -> Result<Profile> {
    let log = |count: u32| u64::from(count.max(1).ilog2());
    for (name, value) in [
        ("log_max_qp", log(claims.max_qps)),
        ("log_max_qp_sz", log(claims.max_send_blocks)),
        ("log_max_srq_sz", log(claims.max_srq_entries)),
        ("log_max_cq_sz", log(claims.max_cq_entries)),
        ("log_max_msg", log(claims.max_message)),
        ("log_max_ra_res_qp", log(claims.max_reads_out)),
        ("log_max_ra_req_qp", log(claims.max_reads_in)),
        ("max_wqe_sz_sq", claims.max_send_wqe.into()),
        ("max_wqe_sz_rq", claims.max_recv_wqe.into()),
        ("device_frequency_khz", claims.clock_khz.into()),
    ] {
        profile = profile.with_real(name, value)?;
    }
    // The kernel hides BlueFlame on a host without write combining.
    profile = match claims.blueflame_register {
        0 => profile.with("bf", 0)?,
        bytes => profile.with_real("log_bf_reg_size", log(bytes))?,
    };
    let no_atomics = (!claims.atomics).then_some("atomic");
    let lacking = ["log_max_uctx", "dct", "imaicl", "relaxed_ordering_write"];
    lacking.into_iter().chain(no_atomics).try_fold(profile, |profile, name| profile.with(name, 0))
}

/// All that a user would notice of a trial: whether it worked, and without which features.
fn gist(trial: &Trial) -> Option<Vec<Feature>> {
    let without = trial.without.as_ref().map(|(features, _)| features.clone());
    trial.outcome.is_ok().then(|| without.unwrap_or_default())
}

/// Gives `profile` the faults that make the model's trials end as `seen` did.
fn imitate(profile: &mut Profile, seen: &[Trial]) -> Result<Vec<String>> {
    let (mut notes, mut hangs) = (Vec::new(), Vec::new());
    let mut settled: Vec<_> = seen.iter().filter(|it| gist(it) == Some(Vec::new())).collect();
    if !agrees(profile, &settled) {
        notes.push(
            "The model fails a trial that the card passed, so it will not behave alike.".into(),
        );
        settled.clear();
    }
    for trial in seen {
        let Some(error) = trial.outcome.as_ref().err().or(trial.without.as_ref().map(|it| &it.1))
        else {
            continue;
        };
        let command = command_in(error);
        if let (Some(command), ErrorKind::TimedOut) = (&command, error.kind()) {
            // Each later try would wait for it.
            hangs.push(format!("hang={command}").parse::<Fault>()?);
            continue;
        }
        settled.push(trial);
        let with = |fault: Option<Fault>| {
            let mut faulty = profile.clone();
            faulty.faults.extend(fault);
            agrees(&faulty, &settled).then_some(faulty)
        };
        let mut faults = [None].into_iter().chain(candidates(trial, command).into_iter().map(Some));
        if let Some(faulty) = faults.find_map(with) {
            *profile = faulty;
            continue;
        }
        settled.pop();
        let transport = trial.transport;
        let mut note = format!("No fault of the model gives what {transport} did ({error})");
        if trial.outcome.is_err() {
            let bit = if transport == Transport::Dc { "dct" } else { transport.name() };
            *profile = profile.clone().with(bit, 0)?;
            note += ", so the profile does not advertise it";
        }
        notes.push(note + ".");
    }
    hangs.dedup();
    profile.faults.extend(hangs);
    Ok(notes)
}

/// The command that an error is about.
fn command_in(error: &Error) -> Option<String> {
    let text = error.to_string();
    let mut words = text.split([' ', ':']);
    words.find(|word| COMMANDS.iter().any(|it| it.name == *word)).map(str::to_lowercase)
}

/// The faults that could lie behind a trial, the narrowest first.
fn candidates(trial: &Trial, command: Option<String>) -> Vec<Fault> {
    let kind = if trial.transport == Transport::Dc { "dci" } else { trial.transport.name() };
    let features = trial.without.iter().flat_map(|(features, _)| features);
    let features: String = features.map(|feature| format!("+{}", feature.name())).collect();
    let commands = command.map_or(BEHIND_VERBS.map(String::from).into(), |command| vec![command]);
    let refusals = commands.iter().flat_map(|command| {
        [format!("refuse={command}+{kind}{features}"), format!("refuse={command}{features}")]
    });
    let is_damaged = trial.outcome.as_ref().is_err_and(|it| it.to_string().contains("damaged"));
    let spellings = is_damaged.then(|| "corrupt=1".to_owned()).into_iter().chain(refusals);
    spellings.filter_map(|spelling| spelling.parse().ok()).collect()
}

fn agrees(profile: &Profile, seen: &[&Trial]) -> bool {
    let model = Model::builder(profile.clone()).wire(Fabric::new()).build();
    let opened = model.and_then(|model| DeviceBuilder::default().open_function(model.function()));
    opened.is_ok_and(|it| {
        seen.iter().all(|trial| gist(&it.try_transport(trial.transport)) == gist(trial))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(faults: &[&str]) -> (Device, Vec<Trial>) {
        let profile = Profile::load("connectx-6-dx").unwrap().with("log_max_qp_sz", 9).unwrap();
        let faults = faults.iter().map(|fault| fault.parse().unwrap());
        let model = Model::builder(profile).wire(Fabric::new()).faults(faults).build().unwrap();
        let device = Device::builder().open_function(model.function()).unwrap();
        let trials = Transport::ALL.map(|transport| device.try_transport(transport));
        (device, trials.into())
    }

    fn faults_of(profile: &Profile) -> Vec<String> {
        profile.faults.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn the_faults_of_a_card_are_found_again_from_its_trials() {
        for faults in [
            &[][..],
            &["refuse=create_dct"],
            &["refuse=create_qp+dci"],
            &["refuse=create_qp+rc+inline_scatter"],
            &["refuse=create_rmp"],
            &["refuse=create_dct", "refuse=create_qp+ud"],
        ] {
            let (device, trials) = card(faults);
            let mut profile = claims_of(&device).unwrap();
            assert_eq!(imitate(&mut profile, &trials).unwrap(), [""; 0]);
            assert_eq!(faults_of(&profile), faults);
            assert!(
                profile.is_real("log_max_qp_sz") && profile.capability("log_max_qp_sz") == Ok(9)
            );
        }
    }

    #[test]
    fn without_devx_the_limits_are_kept_and_what_was_out_of_reach_is_not() {
        let seen = Capabilities {
            dc: None,
            blueflame_register: 0,
            atomics: false,
            relaxed_ordering: false,
            max_indirect_entries: 0,
            ..card(&[]).0.card().capabilities().clone()
        };
        let profile = by_verbs(Profile::load("connectx-6-dx").unwrap(), &seen).unwrap();
        let model = Model::builder(profile).wire(Fabric::new()).build().unwrap();
        let home = Device::builder().open_function(model.function()).unwrap();
        assert_eq!(*home.card().capabilities(), seen);
    }

    #[test]
    fn a_refusal_with_only_an_errno_is_imitated_for_its_transport_alone() {
        let (device, mut trials) = card(&[]);
        trials[0].outcome = Err(Error::new(ErrorKind::Refused, "making a QP: Invalid argument"));
        let mut profile = claims_of(&device).unwrap();
        imitate(&mut profile, &trials).unwrap();
        assert_eq!(faults_of(&profile), ["refuse=create_qp+rc"]);
    }

    #[test]
    fn a_hang_is_kept_and_what_no_fault_explains_is_taken_out_with_a_note() {
        let (device, mut trials) = card(&[]);
        trials[1].outcome = Err(Error::new(ErrorKind::TimedOut, "x: CREATE_DCT timed out"));
        trials[2].outcome = Err(Error::new(ErrorKind::Refused, "x: QUERY_LAG refused"));
        let mut profile = claims_of(&device).unwrap();
        let notes = imitate(&mut profile, &trials).unwrap();
        assert_eq!(
            (faults_of(&profile), profile.capability("ud")),
            (vec!["hang=create_dct".into()], Ok(0))
        );
        assert!(notes[0].contains("UD") && notes.len() == 1, "{notes:?}");
    }
}
