//! Completion events, and asynchronous events from DevX event channels and from the verbs.

use bellpull_driver::card::Event;
use bellpull_provider::{Device, Post};
use bellpull_tests::sleeping;

use super::support::*;

/// Makes the second end's queue pair fail, by writing to it with a key that it never gave.
fn break_in([a, b]: &mut [End; 2]) {
    let mut target = b.memory.remote();
    target.key ^= 0xff;
    a.qp.write_inline(b"ding", target, Post::signalled(0)).unwrap();
    assert_says(complete(&mut a.cq).result().unwrap_err(), &["remote access"]);
}

#[test]
#[ignore = "runs in the guest"]
fn a_failed_queue_pair_is_reported_with_its_cause_and_its_last_receive() {
    for lacks in ["", "since-5.4", "ioctl"] {
        let _lacking = Lacking::new(lacks);
        let mut ends = connect(open_both(&Device::builder()));
        assert_eq!(ends[1].device.poll_event(), None);
        break_in(&mut ends);
        let qpn = ends[1].qp.address().qpn;
        let events = [(); 2].map(|()| eventually("event", || ends[1].device.poll_event()));
        let failed = Event::QpFailed { qpn, cause: "a peer broke access rights" };
        assert!(events.contains(&failed), "{lacks}: {events:?}");
        assert!(events.contains(&Event::LastWqeReached { qpn }), "{lacks}: {events:?}");
    }
}

/// C5
#[test]
#[ignore = "runs in the guest"]
fn polling_works_without_a_devx_event_channel_on_roce() {
    let lacking = Lacking::new("devx-events");
    let mut ends = connect(open_both(&Device::builder()));
    assert!(lacking.refused("event channel"));
    exchange(&mut ends);
    break_in(&mut ends);
    assert_says(
        shell("bellpull probe --device mlx5_0"),
        &["No DevX event channel", "rc         works"],
    );
}

/// An older kernel arms every queue through one page, and C5's lacks no completion channel.
#[test]
#[ignore = "runs in the guest"]
fn an_armed_queue_wakes_its_own_descriptor_alone() {
    for lacks in ["", "cq-create devx-events write-combining", "since-5.4", "ioctl"] {
        println!("lacking: {lacks}");
        let _lacking = Lacking::new(lacks);
        let settings = Device::builder().send_depth(16).recv_depth(16).cq_depth(128);
        let device = settings.open(CARDS[0]).unwrap();
        sleeping::one_event_for_each_arming(&device);
        sleeping::siblings_share_a_descriptor(&device);
        sleeping::descriptors_stay_flat(&device, 2);
        assert_eq!(sleeping::largest_herd(&device, if lacks.is_empty() { 20 } else { 3 }), 1);
    }
}

#[test]
#[ignore = "runs in the guest"]
fn a_wait_sleeps_until_its_deadline_or_a_message_from_the_other_card() {
    let [device, sender] = open_both(&Device::builder());
    sleeping::a_wait_ends_at_its_deadline_or_a_message(&device, &sender);
}
