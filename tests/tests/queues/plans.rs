//! Plans on the model: quirk files, trials, and cards that nobody has seen.

use std::time::Duration;

use bellpull::raw::internal::plan::{Basis, Plan, State, Transport};
use bellpull::raw::{Access, Device};
use bellpull::{ErrorKind, Result};
use bellpull_driver::format::{create_mkey_in, mbox_in, mkc, opcode};
use bellpull_driver::pci::{PciCard, Settings};
use bellpull_model::{Fabric, Model, Observer, Profile};
use bellpull_tests::bench::{Bench, assert_says, roce};
use proptest::prelude::*;

use crate::properties::seeded;

fn states(plan: &Plan) -> Vec<State> {
    plan.transports.iter().map(|verdict| verdict.state).collect()
}

/// The plan after trials on a card with this fault.
fn tried_with(fault: &str, cqe_size: u32) -> Plan {
    let (device, mut card) = Bench::stepped()
        .open(&roce(&[]), &Device::builder().cqe_size(cqe_size).relaxed_ordering(true))
        .unwrap();
    card.is_sabotaged = true;
    card.model.inject(fault.parse().unwrap());
    assert_eq!(states(device.plan()), [State::Advertised; 3]);
    device.tried_plan().unwrap()
}

/// C1.
#[test]
fn dc_that_is_refused_at_either_end_is_advertised_but_unusable_and_rc_stays() {
    for (fault, command) in
        [("refuse=create_dct", "CREATE_DCT"), ("refuse=create_qp+dci", "CREATE_QP")]
    {
        let plan = tried_with(fault, 64);
        assert_eq!(
            (states(&plan), plan.dc),
            (vec![State::Works, State::Unusable, State::Works], None)
        );
        let error = plan.check_transport(Transport::Dc).unwrap_err();
        assert_says(
            &error,
            "advertised but unusable: model:connectx-6-dx (ConnectX-6 Dx, firmware",
        );
        assert_says(&error, &format!("{command} refused: bad parameter (status 0x3, syndrome 0x"));
    }
}

/// C1.
#[test]
fn a_refusal_is_tried_again_without_options_and_only_the_one_at_fault_goes() {
    let plan = tried_with("refuse=create_dct+inline_scatter", 128);
    let dc = plan.dc.unwrap();
    assert_eq!(states(&plan), [State::Works; 3]);
    assert!(!dc.scatter_receives && dc.atomics && plan.scatter_to_cqe && plan.cqe_size == 128);
    let tried: Vec<_> =
        plan.choices.iter().filter(|it| it.basis == Basis::Trial && it.value == "off").collect();
    assert!(
        matches!(tried[..], [choice] if choice.reason.contains("CREATE_DCT refused")),
        "{tried:?}"
    );

    let plan = tried_with("refuse=create_mkey+relaxed_ordering", 64);
    assert!(states(&plan) == [State::Works; 3] && !plan.relaxed_ordering);
    let plan = tried_with("refuse=create_cq+long_cqes", 128);
    assert!(states(&plan) == [State::Works; 3] && plan.cqe_size == 64 && plan.relaxed_ordering);
}

/// C6, for the commands that make and try the queues of each transport.
#[test]
fn whichever_command_of_a_trial_hangs_is_a_time_out_and_closing_frees_all() {
    let settings = Settings { command_timeout: Duration::from_millis(5), ..Settings::default() };
    let (profile, mut timeouts) = (roce(&[]), 0);
    for nth in 0.. {
        let model = Model::builder(profile.clone()).wire(Fabric::new()).build().unwrap();
        let card = PciCard::open(model.function(), &settings).unwrap();
        let device = Device::builder().open_card(Box::new(card)).unwrap();
        model.hold_command(nth);
        let trials = Transport::ALL.map(|transport| device.try_transport(transport));
        if model.answer_held_commands() == 0 {
            break;
        }
        for error in trials.iter().filter_map(|trial| trial.outcome.as_ref().err()) {
            assert!(
                error.kind() == ErrorKind::TimedOut && error.to_string().contains(" timed out"),
                "{nth}: {error}"
            );
            timeouts += 1;
        }
        assert!(trials.iter().all(|trial| trial.without.is_none()));
        assert_eq!(states(&device.tried_plan().unwrap()), [State::Works; 3], "after command {nth}");
        drop(device);
        assert_eq!(
            (model.live_objects(), model.live_mappings(), model.statistics().dma_refused),
            (0, 0, 0)
        );
    }
    assert!(timeouts > 40, "{timeouts}");
}

fn open_with_quirk(rule: &str) -> Result<Device> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let row = "format = 1\n[[quirk]]\nid = 'ours'\nwhat = 'it stalls'\nsource = 'ticket 7'";
    std::fs::write(file.path(), format!("{row}\n{rule}")).unwrap();
    let model = Model::builder(roce(&[])).wire(Fabric::new()).build()?;
    Device::builder().quirks(file.path()).open_function(model.function())
}

#[test]
fn a_users_quirk_file_shapes_the_queues_that_the_provider_makes() {
    let device = open_with_quirk("avoid = ['dc', 'ud']\nlimit = { send_depth = 32 }").unwrap();
    let cq = device.cq().unwrap();
    assert_says(
        &cq.dc_initiator().build().unwrap_err(),
        "no DC: it stalls (quirk ours, from ticket 7)",
    );
    assert_says(&cq.ud_qp(1).build().unwrap_err(), "no UD: it stalls");
    let mut qp = cq.rc_qp().build().unwrap();
    qp.connect(&qp.address()).unwrap();
    assert_eq!((qp.free(), device.dc_version()), (32, None));

    assert_eq!(open_with_quirk("parts = [0x1021]\navoid = ['dc']").unwrap().dc_version(), Some(2));
    assert_says(&open_with_quirk("avoid = 'dc'").unwrap_err(), "line 6: invalid type");
}

#[test]
fn only_keys_that_no_peer_writes_reach_the_card_relaxed() {
    struct Keys(std::sync::mpsc::Sender<bool>);
    impl Observer for Keys {
        fn command(&mut self, input: &[u8], _: &[u8], _: Option<&str>) {
            if mbox_in::OPCODE.get(input) == u32::from(opcode::CREATE_MKEY) {
                let context = create_mkey_in::MEMORY_KEY_MKEY_ENTRY.of(input);
                self.0.send(mkc::RELAXED_ORDERING_WRITE.is_set(context)).unwrap();
            }
        }
    }
    let (sender, relaxed) = std::sync::mpsc::channel();
    let model =
        Model::builder(roce(&[])).wire(Fabric::new()).observer(Keys(sender)).build().unwrap();
    let device = Device::builder().relaxed_ordering(true).open_function(model.function()).unwrap();
    for access in [Access::LOCAL, Access::LOCAL.remote_write(), Access::LOCAL.remote_atomic()] {
        device.alloc(8, access).unwrap();
    }
    assert_eq!(relaxed.try_iter().collect::<Vec<_>>(), [true, false, false]);
}

/// Each capability with its least and its most.
const RANGES: [(&str, u64, u64); 14] = [
    ("dct", 0, 1),
    ("ud", 0, 1),
    ("atomic", 0, 1),
    ("bf", 0, 1),
    ("sctr_data_cqe", 0, 1),
    ("relaxed_ordering_write", 0, 1),
    ("mkc_order_write_after_write_ro_only", 0, 1),
    ("log_max_qp_sz", 4, 20),
    ("log_max_srq_sz", 2, 20),
    ("log_max_cq_sz", 7, 24),
    ("log_max_msg", 9, 31),
    ("log_max_ra_res_dc", 0, 6),
    ("max_wqe_sz_sq", 128, 4096),
    ("max_wqe_sz_sq_dc", 64, 2048),
];

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn an_unknown_card_passes_the_trial_of_every_transport_that_its_bits_allow(
        values in RANGES.map(|(_, least, most)| least..=most),
        long: bool,
        relaxed: bool,
    ) {
        let mut changes: Vec<_> = RANGES.iter().map(|it| it.0).zip(values).collect();
        // A card that has only relaxed keys has those.
        changes[5].1 |= changes[6].1;
        let mut profile: Profile = roce(&changes);
        (profile.part_id, profile.firmware) = (0x7777, [99, 1, 1]);
        let settings = Device::builder().cqe_size(if long { 128 } else { 64 }).relaxed_ordering(relaxed);
        let (device, card) = Bench::stepped().open(&profile, &settings.send_depth(16).recv_depth(4)).unwrap();
        let tried = device.tried_plan().unwrap();
        for (before, after) in device.plan().transports.iter().zip(&tried.transports) {
            let due = if before.is_usable() { State::Works } else { State::Absent };
            prop_assert_eq!(after.state, due, "{}", after.reason);
        }
        prop_assert!(tried.check_transport(Transport::Rc).is_ok() && tried.ordered_writes == (values[6] == 0));
        let options = |plan: &Plan| (plan.dc, plan.cqe_size, plan.scatter_to_cqe, plan.atomics, plan.relaxed_ordering);
        prop_assert_eq!(options(&tried), options(device.plan()), "a trial had to give something up");
        drop(device);
        drop(card);
    }
}
