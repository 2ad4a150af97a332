use proptest::prelude::*;

use super::*;

fn card() -> Capabilities {
    Capabilities {
        ports: 1,
        max_qps: 1 << 17,
        max_send_blocks: 1 << 15,
        max_rq_entries: 1 << 15,
        max_srq_entries: 1 << 15,
        max_cq_entries: 1 << 22,
        max_send_wqe: 1024,
        max_recv_wqe: 512,
        max_message: 1 << 30,
        max_reads_out: 16,
        max_reads_in: 16,
        blueflame_register: 512,
        scatter_to_cqe: true,
        atomics: true,
        max_indirect_entries: 1 << 16,
        ..Capabilities::default()
    }
}

#[test]
fn a_sound_card_gets_every_default_wish() {
    let plan = plan(&card(), &Wishes::default()).unwrap();
    assert_eq!(plan.reasons, Vec::<String>::new());
    assert_eq!((plan.send_blocks, plan.recv_entries, plan.cqe_size), (256, 512, 64));
    assert_eq!(plan.doorbells, [Doorbell::BlueFlame, Doorbell::NonCached]);
}

#[test]
fn what_the_card_lacks_is_left_out_with_a_reason() {
    let card = Capabilities {
        blueflame_register: 0,
        max_send_blocks: 64,
        max_indirect_entries: 0,
        ..card()
    };
    let plan = plan(&card, &Wishes::default()).unwrap();
    assert_eq!((plan.send_blocks, plan.indirect_entries), (64, 0));
    assert_eq!(plan.doorbells, [Doorbell::NonCached]);
    assert_eq!(plan.reasons.len(), 3, "{:?}", plan.reasons);
}

#[test]
fn long_cache_lines_get_long_entries() {
    let wishes = Wishes { cache_line: 128, ..Wishes::default() };
    assert_eq!(plan(&card(), &wishes).unwrap().cqe_size, 128);
}

#[test]
fn senseless_wishes_and_empty_cards_are_named() {
    let error = plan(&card(), &Wishes { cqe_size: Some(96), ..Wishes::default() }).unwrap_err();
    assert!(error.to_string().contains("not 96"), "{error}");
    let error = plan(&Capabilities::default(), &Wishes::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

fn count() -> impl Strategy<Value = u32> {
    (any::<u32>(), 0..26u32).prop_map(|(value, shift)| value >> shift)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_plan_exceeds_a_capability(c in prop::array::uniform10(count()), w in prop::array::uniform4(count())) {
        let card = Capabilities {
            max_send_blocks: c[0], max_rq_entries: c[1], max_srq_entries: c[2], max_cq_entries: c[3],
            max_send_wqe: c[4], max_recv_wqe: c[5], max_message: c[6], max_reads_out: c[7],
            max_reads_in: c[8], max_indirect_entries: c[9], ..card()
        };
        let wishes = Wishes {
            send_blocks: w[0], recv_entries: w[1], cq_entries: w[2], recv_sges: w[3], ..Wishes::default()
        };
        let Ok(plan) = plan(&card, &wishes) else { return Ok(()) };
        prop_assert!(plan.send_blocks <= card.max_send_blocks);
        prop_assert!(plan.recv_entries <= card.max_srq_entries.min(card.max_rq_entries));
        prop_assert!(plan.send_blocks + plan.recv_entries <= plan.cq_entries);
        prop_assert!(plan.cq_entries <= plan.max_cq_entries && plan.max_cq_entries <= card.max_cq_entries);
        prop_assert!(plan.max_send_wqe <= card.max_send_wqe.min(plan.send_blocks * BLOCK / 2));
        prop_assert!(((plan.recv_sges + 1) * UNIT).next_power_of_two() <= card.max_recv_wqe);
        prop_assert!(plan.max_message <= card.max_message);
        prop_assert!(plan.reads_out <= card.max_reads_out && plan.reads_in <= card.max_reads_in);
        prop_assert!(plan.indirect_entries <= card.max_indirect_entries);
        prop_assert!(UMR_OVERHEAD + plan.indirect_entries * UNIT <= plan.max_send_wqe);
    }
}
