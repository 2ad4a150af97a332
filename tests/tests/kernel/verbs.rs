//! Raw queues through libibverbs: on Soft-RoCE, and on libmlx5 as a second provider. The shim
//! `lesser_verbs.c` is in front of both.

use std::time::Duration;

use bellpull_driver::card::Event;
use bellpull_provider::{
    Access, Cq, Device, DeviceBuilder, ErrorKind, Operation, Post, RcQp, Region, Srq, UdQp,
};
use bellpull_tests::process::in_a_child;
use bellpull_tests::sleeping;

use super::support::*;

pub const SOFT: &str = "verbs:rxe0";

/// While this lives, the shim takes what it names from every card, in child processes too.
pub struct Lesser;

impl Lesser {
    pub fn new(what: &str) -> Self {
        println!("lacking: {what}");
        // SAFETY: the harness's own thread is only waiting for this one.
        unsafe { std::env::set_var("CARD_LACKS", what) };
        Self
    }
}

impl Drop for Lesser {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { std::env::remove_var("CARD_LACKS") };
    }
}

fn both(names: [&str; 2]) -> [Device; 2] {
    names.map(|name| Device::open(name).unwrap())
}

/// Queue pairs that send to ones on a shared receive queue, which is kept full.
struct Star {
    senders: Vec<RcQp>,
    receivers: Vec<RcQp>,
    srq: Srq,
    sends: Cq,
    receives: Cq,
    memory: Region,
}

const SLOT: usize = 256;

impl Star {
    fn new(settings: DeviceBuilder, peers: u32) -> Self {
        let device = settings.open(SOFT).unwrap();
        let srq = device.srq().unwrap();
        let memory = device.alloc(srq.capacity() * SLOT, Access::LOCAL).unwrap();
        let (sends, receives) = (device.cq().unwrap(), device.cq().unwrap());
        let mut star = Self { senders: vec![], receivers: vec![], srq, sends, receives, memory };
        (0..star.srq.capacity()).for_each(|slot| star.post(slot as u64));
        (0..peers).for_each(|_| star.join().unwrap());
        star
    }

    fn join(&mut self) -> bellpull_provider::Result<()> {
        let label = self.receivers.len() as u32;
        let mut receiver = self.receives.rc_qp().srq(&self.srq).label(label).build()?;
        let mut sender = self.sends.rc_qp().build()?;
        receiver.connect(&sender.address())?;
        sender.connect(&receiver.address())?;
        self.senders.push(sender);
        self.receivers.push(receiver);
        Ok(())
    }

    fn post(&mut self, slot: u64) {
        let start = slot as usize * SLOT;
        // SAFETY: the region outlives the queues, and is reached only by copies.
        unsafe { self.srq.post_recv(&[self.memory.sge(start..start + SLOT).unwrap()], slot) }
            .unwrap();
    }

    fn receive(&mut self) -> (u32, Vec<u8>) {
        let arrival = complete(&mut self.receives);
        arrival.result().unwrap();
        let mut bytes = vec![0; arrival.len()];
        self.memory.read(arrival.id() as usize * SLOT, &mut bytes).unwrap();
        self.post(arrival.id());
        (arrival.label(), bytes)
    }

    /// Sends unsignalled messages of every inline length, and sees them arrive.
    fn stream(&mut self, from: usize, count: usize) {
        for nth in 0..count {
            let message = &pattern(nth as u8)[..nth * 7 % 221];
            eventually("room", || {
                assert!(self.sends.poll().unwrap().is_none());
                self.senders[from].send_inline(message, Post::unsignalled(0)).ok()
            });
            assert_eq!(self.receive(), (from as u32, message.to_vec()));
        }
    }
}

#[test]
#[ignore = "runs in the guest"]
fn every_request_works_on_soft_roce_whatever_the_card_lacks_on_roce() {
    for lacks in ["", "srq atomics inline room"] {
        let _lesser = Lesser::new(lacks);
        let devices = both([SOFT, "verbs:rxe0:1"]);
        assert_eq!(devices[0].to_string(), SOFT);
        assert_eq!(devices[0].plan().atomics, lacks.is_empty());
        assert!(devices[0].engine().is_none() && devices[0].check_transport("dc").is_err());
        send_datagram(&devices);
        exchange(&mut connect(devices));
    }
}

#[test]
#[ignore = "runs in the guest"]
fn libmlx5_as_the_provider_talks_to_our_own_rings() {
    let devices = both(["verbs:mlx5_0", CARDS[1]]);
    send_datagram(&devices);
    exchange(&mut connect(devices));
}

#[test]
#[ignore = "runs in the guest"]
fn small_rings_go_round_with_more_inline_bytes_than_the_card_takes_on_roce() {
    for lacks in ["", "inline srq"] {
        let _lesser = Lesser::new(lacks);
        Star::new(Device::builder().send_depth(16).recv_depth(8).cq_depth(32), 1).stream(0, 100);
    }
}

#[test]
#[ignore = "runs in the guest"]
fn a_send_leaves_at_its_doorbell_with_no_poll_on_roce() {
    let mut star = Star::new(Device::builder(), 1);
    star.senders[0].send_inline(b"held", Post::unsignalled(0).more()).unwrap();
    std::thread::sleep(Duration::from_millis(50));
    assert!(star.receives.poll().unwrap().is_none());
    star.senders[0].ring();
    assert_eq!(star.receive().1, b"held");
    // More than the relay holds for one call.
    for nth in 0..40 {
        let post = if nth < 39 { Post::unsignalled(0).more() } else { Post::unsignalled(0) };
        star.senders[0].send_inline(&[nth], post).unwrap();
    }
    (0..40).for_each(|nth| assert_eq!(star.receive().1, [nth]));
}

#[test]
#[ignore = "runs in the guest"]
fn without_an_srq_receives_are_lent_and_come_back_from_a_queue_pair_that_ends_on_roce() {
    let _lesser = Lesser::new("srq");
    let mut star = Star::new(Device::builder().send_depth(16).recv_depth(4), 3);
    (0..3).for_each(|from| star.stream(from, 10));
    let full = star.join().unwrap_err();
    assert_eq!(full.kind(), ErrorKind::Exhausted);
    assert_says(full, &["no shared receive queues", "recv_depth"]);
    for is_failed_first in [true, false] {
        if is_failed_first {
            star.receivers[2].fail().unwrap();
            // A shared queue's receives are not flushed with a queue pair.
            std::thread::sleep(Duration::from_millis(50));
            assert!(star.receives.poll().unwrap().is_none());
        }
        drop((star.senders.pop(), star.receivers.pop()));
        star.join().unwrap();
        (0..3).for_each(|from| star.stream(from, 3));
    }
}

#[test]
#[ignore = "runs in the guest"]
fn a_destroyed_queue_pair_gives_back_the_shared_receives_that_it_took_on_roce() {
    let mut star = Star::new(Device::builder(), 1);
    star.senders[0].send_inline(b"last", Post::signalled(0)).unwrap();
    complete(&mut star.sends).result().unwrap();
    star.receivers.clear();
    let orphan = complete(&mut star.receives);
    assert_eq!((orphan.id(), orphan.result().unwrap_err().kind()), (0, ErrorKind::Cancelled));
}

#[test]
#[ignore = "runs in the guest"]
fn a_request_that_the_provider_refuses_fails_and_each_other_ends_once_on_roce() {
    let mut star = Star::new(Device::builder(), 1);
    let posts = [1, 2, 3, 4].map(Post::signalled);
    for post in [posts[0].more(), posts[1].immediate(0xbad).more(), posts[2], posts[3]] {
        star.senders[0].send_inline(b"ding", post).unwrap();
    }
    let [first, rest @ ..] = [(); 4].map(|()| complete(&mut star.sends));
    assert_eq!(first.id(), 1);
    assert_eq!(
        rest.map(|it| (it.id(), it.result().unwrap_err().kind())),
        [(2, ErrorKind::Device), (3, ErrorKind::Cancelled), (4, ErrorKind::Cancelled)]
    );
    std::thread::sleep(Duration::from_millis(50));
    assert!(star.sends.poll().unwrap().is_none());
}

#[test]
#[ignore = "runs in the guest"]
fn failures_come_as_our_errors_and_events_on_roce() {
    let [mut a, b] = connect(both([SOFT; 2]));
    let mut target = b.memory.remote();
    target.key ^= 0xff;
    a.qp.write_inline(b"ding", target, Post::unsignalled(1)).unwrap();
    a.qp.send_inline(b"dong", Post::unsignalled(2)).unwrap();
    let [refused, flushed] = [(); 2].map(|()| complete(&mut a.cq));
    assert_eq!((refused.id(), refused.operation(), flushed.id()), (1, Operation::Write, 2));
    assert_says(refused.result().unwrap_err(), &["remote access error"]);
    assert_eq!(flushed.result().unwrap_err().kind(), ErrorKind::Cancelled);
    let qpn = a.qp.address().qpn;
    eventually("event", || a.device.poll_event().filter(|it| *it == Event::LastWqeReached { qpn }));

    // Soft-RoCE gives no cause for a queue pair that a peer has stopped, and mlx5 does.
    let [mut a, b] = connect(both([CARDS[0], "verbs:mlx5_1"]));
    a.qp.write_inline(b"ding", target, Post::signalled(0)).unwrap();
    let failed = Event::QpFailed { qpn: b.qp.address().qpn, cause: "a peer broke access rights" };
    eventually("event", || b.device.poll_event().filter(|it| *it == failed));
}

#[test]
#[ignore = "runs in the guest"]
fn address_handles_are_given_back_when_the_card_runs_out_on_roce() {
    let _lesser = Lesser::new("handles");
    let device = Device::builder().send_depth(16).open(SOFT).unwrap();
    let memory = device.alloc(SLOT, Access::LOCAL).unwrap();
    let mut cq = device.cq().unwrap();
    let mut qp = cq.ud_qp(7).build().unwrap();
    let paths = [(); 100].map(|()| qp.destination(&qp.address(), 7).unwrap());
    for (nth, to) in (0..).zip(&paths) {
        // SAFETY: the region outlives the queues, and is reached only by copies.
        unsafe { qp.post_recv(&[memory.sge(..).unwrap()], 0) }.unwrap();
        qp.send_inline(&[nth], to, Post::unsignalled(0)).unwrap();
        complete(&mut cq).result().unwrap();
        let mut byte = [0];
        memory.read(UdQp::HEADER, &mut byte).unwrap();
        assert_eq!(byte, [nth]);
    }
}

#[test]
#[ignore = "runs in the guest"]
fn an_armed_queue_of_libibverbs_wakes_its_descriptor_on_roce() {
    let mut star = Star::new(Device::builder(), 1);
    let is_readable = |cq: &Cq| sleeping::is_readable(&[cq.descriptor().unwrap()], Duration::ZERO);
    for _ in 0..3 {
        assert!(star.receives.arm().unwrap() && !is_readable(&star.receives));
        star.senders[0].send_inline(b"wake", Post::unsignalled(0)).unwrap();
        eventually("event", || is_readable(&star.receives).then_some(()));
        star.receives.clear_events();
        assert_eq!(star.receive().1, b"wake");
    }
    // A completion that came before the arming gives no event, so it must forbid the sleep.
    star.senders[0].send_inline(b"early", Post::signalled(0)).unwrap();
    complete(&mut star.sends).result().unwrap();
    assert!(!star.receives.arm().unwrap());
}

#[test]
#[ignore = "runs in the guest"]
fn a_forked_child_leaves_libibverbs_alone_and_a_closed_device_holds_nothing_on_roce() {
    let before = super::limits::holdings();
    let mut ends = Some(connect(both([SOFT; 2])));
    in_a_child(|| {
        let device = ends.take().unwrap()[0].device.clone();
        device.cq().is_err_and(|error| error.to_string().contains("fork"))
    });
    exchange(&mut ends.unwrap());
    send_datagram(&both([SOFT; 2]));
    assert_eq!(super::limits::holdings(), before);
}
