//! Each fault of the model's firmware is caught by a check that names it.

use std::time::{Duration, Instant};

use bellpull::raw::internal::plan::Transport;

use crate::*;

/// A fault, a check that passes without it, and what that check then says.
const CAUGHT: &[(&str, &str, &str)] = &[
    (
        "refuse=create_dct",
        "lifecycle.dc.create_dct",
        "CREATE_DCT refused: bad parameter (status 0x3",
    ),
    ("refuse=create_qp+dci", "lifecycle.dc.init", "CREATE_QP refused"),
    (
        "refuse=create_mkey+relaxed_ordering",
        "lifecycle.key.relaxed_ordering",
        "CREATE_MKEY refused",
    ),
    ("refuse=2rst_qp", "lifecycle.dc.reset", "RST_QP refused"),
    ("refuse=destroy_rmp", "opcodes.rc.send", "DESTROY_RMP refused"),
    ("hang=rtr2rts_qp", "lifecycle.rc.ready", "RTR2RTS_QP timed out"),
    ("hang=drain_dct", "lifecycle.dc.create_dct", "DRAIN_DCT timed out"),
    ("hang=init_hca", "lifecycle.open", "INIT_HCA timed out"),
    ("ignore=2err_qp", "lifecycle.rc.init_to_error", "accepted a change from ERR to RTR"),
    ("ignore=destroy_cq", "leaks.cq", "leaked 24 objects"),
    ("ignore=dealloc_pd", "lifecycle.in_use.pd", "accepted destroying it"),
    ("lie=log_max_qp_sz", "limits.rc.send_depth.edge", "advertises a send ring of 512 blocks"),
    ("lie=log_max_srq_sz", "limits.srq_depth.edge", "advertises an SRQ of 512 entries"),
    ("lie=log_max_cq_sz", "limits.cq_depth.edge", "advertises a CQ of 4096 entries"),
    ("lie=log_max_qp", "limits.qp_count", "advertises 256 queue pairs, and gave 128"),
    ("lie=log_max_msg", "lifecycle.rc.ready", "INIT2RTR_QP refused"),
    ("lie=log_max_ra_res_qp", "limits.rc.reads_out.edge", "advertises 16 reads outstanding"),
    ("lie=log_max_klm_list_size", "limits.key_ranges.edge", "advertises an indirect key of 65536"),
    ("lie=max_wqe_sz_sq", "limits.rc.send_wqe.edge", "the largest WQE that the card advertises"),
    ("lie=max_wqe_sz_sq_dc", "limits.dc.send_wqe.edge", "the largest WQE that the card advertises"),
    ("lie=max_wqe_sz_rq", "limits.srq_wqe.edge", "advertises an SRQ entry of 512 bytes"),
    ("lax=log_max_qp_sz", "limits.ud.recv_depth.past", "accepted a receive ring of 1024 entries"),
    ("lax=log_max_qp", "limits.qp_count", "accepted more than its 256 queue pairs"),
    ("flaw=wrong_add", "opcodes.rc.fetch_add", "fetch-add on 0xffffffff left 0x0, not 0x100000000"),
    ("flaw=wrong_compare", "opcodes.dc.compare_swap", "compare-swap on 0x102030405060708 left"),
    ("flaw=swapped_result", "opcodes.rc.fetch_add", "returned 0x807060504030201"),
    ("flaw=lost_send_completion", "opcodes.rc.write", "write of 1 bytes: it never completed"),
    ("flaw=lost_recv_completion", "opcodes.ud.send", "its receive never completed"),
    (
        "flaw=lost_flush",
        "errors.rc.flush",
        "flushing: an unsignalled send behind one that failed never",
    ),
    ("flaw=double_completion", "opcodes.rc.write", "no such request is outstanding"),
    ("flaw=lost_event", "opcodes.rc.completion_event", "raised no event"),
    (
        "flaw=no_rights_check",
        "errors.rc.write_without_right",
        "allowed a write under a key without",
    ),
    (
        "flaw=no_bounds_check",
        "errors.dc.read_out_of_bounds",
        "allowed a read that ends a byte past",
    ),
    ("flaw=no_domain_check", "errors.rc.other_domain", "allowed a write under a key of another"),
    ("flaw=no_tag_check", "errors.rc.wrong_tag", "allowed a write under a key with a wrong tag"),
    ("flaw=no_qkey_check", "errors.ud.wrong_qkey", "allowed a datagram with a wrong Q_Key"),
    ("flaw=no_dc_key_check", "errors.dc.wrong_dc_key", "allowed a write with a wrong DC key"),
    ("flaw=no_invalidate", "errors.rc.invalidated_key", "allowed a read under an invalidated key"),
    ("flaw=wrong_immediate", "opcodes.dc.write_immediate", "immediate data arrived as 0xb0a00201"),
    ("flaw=wrong_length", "opcodes.rc.send", "it is shorter"),
    ("flaw=wrong_syndrome", "errors.rc.destroyed_key", "the wrong syndrome"),
    ("flaw=damaged_scatter", "pairs.rc.inline_scatter", "the data is damaged: byte 7 of 8"),
    ("flaw=damaged_write", "opcodes.rc.write_long", "the data is damaged: byte 262144 of 262145"),
    ("flaw=damaged_read", "opcodes.dc.read_long", "the data is damaged"),
    ("flaw=stuck_clock", "opcodes.rc.timestamps", "timestamp 1, after one with 1"),
    ("corrupt=1", "opcodes.ud.send", "the data is damaged"),
];

#[test]
fn each_fault_is_caught_by_a_check_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let card = changed_card(folder.path(), SMALL);
    let missed = CAUGHT.iter().filter_map(|&(fault, check, words)| {
        let (status, report) = json(&format!("{card} --exclusive --fault {fault} --only {check}"));
        let failures = with_result(&report, "fail");
        let is_named =
            matches!(failures[..], [(name, detail)] if name == check && detail.contains(words));
        (status != 1 || !is_named).then(|| format!("{fault}: {failures:?}"))
    });
    assert_eq!(missed.collect::<Vec<_>>(), Vec::<String>::new());
}

#[test]
fn every_flaw_of_the_model_is_among_them() {
    let error = json("--fault flaw=").1["error"].as_str().unwrap().to_owned();
    let flaws: Vec<_> = error.split_once("is none of ").unwrap().1.split(", ").collect();
    assert!(flaws.len() >= 15);
    for flaw in flaws {
        assert!(CAUGHT.iter().any(|row| row.0 == format!("flaw={flaw}")), "{flaw}");
    }
}

/// C1.
#[test]
fn a_card_that_advertises_dc_and_refuses_its_target_fails_those_checks_alone() {
    let (status, report) = json(&format!("{MODEL} --fault refuse=create_dct"));
    let failures = with_result(&report, "fail");
    assert!(status == 1 && failures.len() > 50, "{}", report["summary"]);
    for (name, detail) in failures {
        assert!(name.contains(".dc.") && detail.contains("CREATE_DCT refused"), "{name}: {detail}");
    }
    let checks = report["checks"].as_array().unwrap().iter();
    assert!(checks.filter(|it| it["result"] == "fail").all(|it| it["blame"] == "firmware"));
}

/// C8.
#[test]
fn firmware_that_hangs_an_unload_is_named_and_the_run_ends() {
    let (status, report) = json(&format!("{MODEL} --fault hang=teardown_hca --suite lifecycle"));
    let failures = with_result(&report, "fail");
    assert!(status == 1 && report["summary"]["pass"].as_u64().unwrap() > 30, "{report}");
    assert!(
        matches!(failures[..], [("lifecycle.close", detail)] if detail.contains("TEARDOWN_HCA timed out")),
        "{failures:?}"
    );
}

/// C8, where the call never returns: the worker is stopped, as one inside a stuck kernel would be.
#[test]
fn a_check_that_never_returns_fails_at_its_deadline_and_the_rest_still_run() {
    let args = format!("{MODEL} --json --deadline 2 --repeat 100 --only errors.rc.late_receive");
    let run = command(&args).spawn().unwrap();
    let children = format!("/proc/{0}/task/{0}/children", run.id());
    let deadline = Instant::now() + Duration::from_secs(20);
    let worker = loop {
        let listed = std::fs::read_to_string(&children).unwrap();
        if let Ok(pid) = listed.trim().parse() {
            break nix::unistd::Pid::from_raw(pid);
        }
        assert!(Instant::now() < deadline, "no worker started");
        std::thread::sleep(Duration::from_millis(10));
    };
    // Past the opening of the card, and within the two seconds that the runs pause for.
    std::thread::sleep(Duration::from_secs(1));
    nix::sys::signal::kill(worker, nix::sys::signal::Signal::SIGSTOP).unwrap();
    let (status, report) = finish(run);
    let check = &report["checks"][0];
    assert_eq!(
        (status, check["runs"].as_u64(), check["failures"].as_u64()),
        (1, Some(100), Some(1)),
        "{report}"
    );
    assert!(check["detail"].as_str().unwrap().contains("it hung at "), "{check}");
}

/// C9.
#[test]
fn two_features_that_are_refused_only_together_fail_as_a_pair() {
    let (status, report) = json("--fault refuse=create_qp+inline_scatter+long_cqes --suite pairs");
    let failures = with_result(&report, "fail");
    let pair_and_all = |it: Transport| {
        ["inline_scatter+long_cqes", "all"].map(|name| format!("pairs.{}.{name}", it.name()))
    };
    let names: Vec<_> = failures.iter().map(|it| it.0.to_owned()).collect();
    assert_eq!((status, names), (1, [Transport::Rc, Transport::Dc].map(pair_and_all).concat()));
    assert!(failures.iter().all(|it| it.1.starts_with("each works alone, but not together")));
}

#[test]
fn a_fault_that_shows_now_and_then_gets_its_rate() {
    let (status, report) =
        json("--fault flaky=create_cq:0.05 --only lifecycle.cq.short_entries --repeat 400");
    let check = &report["checks"][0];
    let (failures, rate) =
        (check["failures"].as_u64().unwrap(), check["failure_rate"].as_f64().unwrap());
    assert!(status == 1 && check["runs"] == 400 && (8..=35).contains(&failures), "{check}");
    assert!((rate * 400.0 - failures as f64).abs() < 1e-6);
    assert!(
        check["detail"].as_str().unwrap().starts_with(&format!("{failures} of 400 runs failed"))
    );
}

#[test]
fn a_log_does_not_hide_a_refused_destroy() {
    let args = format!("{MODEL} --json --fault refuse=destroy_rmp --only opcodes.rc.send");
    let (status, report) = finish(command(&args).env("BELLPULL_LOG", "info").spawn().unwrap());
    let failures = with_result(&report, "fail");
    assert!(status == 1 && failures[0].1.contains("DESTROY_RMP refused"), "{report}");
}
