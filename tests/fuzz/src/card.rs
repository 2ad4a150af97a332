//! Damaged packets, sent to a software card that has live queues of every kind.

use bellpull::raw::{Access, Cq, Device, Post, Region};
use bellpull_tests::bench::{Bench, roce};

use crate::damage::Damage;

/// Three packets at the model's MTU.
const LONG: usize = 9000;
/// Undamaged, the traffic takes under 20.
const TURNS: usize = 300;
const KEY: u32 = 7;

/// Every operation on RC, UD and DC. Whatever arrives, the receiver must stay within its keys, and
/// write only completions that fit a request.
pub fn card(script: &[u8]) {
    let bench = Bench::stepped();
    let profile = roce(&[("log_max_eq_sz", 8)]);
    let settings = Device::builder().send_depth(32).recv_depth(16).cq_depth(256);
    let [(a, _card_a), (b, _card_b)] = [(); 2].map(|()| bench.open(&profile, &settings).unwrap());
    let open = Access::LOCAL.remote_read().remote_write().remote_atomic();
    let (source, target) = (a.alloc(LONG, Access::LOCAL).unwrap(), b.alloc(LONG, open).unwrap());
    let private = b.alloc(LONG, Access::LOCAL).unwrap();
    let mut cqs = [a.cq().unwrap(), b.cq().unwrap()];
    let mut damage = Damage::new(&bench.fabric, script);
    run_traffic(&a, &b, &mut cqs, [&source, &target], &mut damage);
    let mut bytes = [1; LONG];
    private.read(0, &mut bytes).unwrap();
    assert!(bytes == [0; LONG], "a peer wrote to memory to which it has no right");
}

fn run_traffic(
    a: &Device,
    b: &Device,
    cqs: &mut [Cq; 2],
    memory: [&Region; 2],
    damage: &mut Damage,
) {
    let ([ours, theirs], [source, target]) = (&*cqs, memory);
    let mut srq = b.srq().unwrap();
    let mut rc = ours.rc_qp().psn(0xff_fffe).build().unwrap();
    let mut responder = theirs.rc_qp().srq(&srq).psn(0).build().unwrap();
    rc.connect(&responder.address()).unwrap();
    responder.connect(&rc.address()).unwrap();
    let (mut ud, mut listener) =
        (ours.ud_qp(KEY).build().unwrap(), theirs.ud_qp(KEY).build().unwrap());
    let to_listener = ud.destination(&listener.address(), KEY).unwrap();
    let (mut dci, dct) =
        (ours.dc_initiator().build().unwrap(), theirs.dc_target(&srq, KEY.into()).build().unwrap());
    let to_target = dci.destination(&dct.address(), KEY.into()).unwrap();

    let (all, word) = ([source.sge(..).unwrap()], source.sge(..8).unwrap());
    let (room, at, post) = ([target.sge(..).unwrap()], target.remote(), Post::signalled(0));
    // SAFETY: both regions outlive the queues, and are never referred to.
    unsafe {
        (0..8).for_each(|id| srq.post_recv(&room, id).unwrap());
        (0..2).for_each(|id| listener.post_recv(&room, id).unwrap());
        ud.send_inline(b"ding", &to_listener, post.immediate(1)).unwrap();
        rc.write_inline(b"dong", at, post.immediate(2)).unwrap();
        rc.send(&all, post).unwrap();
        rc.write(&all, at, post).unwrap();
        rc.read(&all, at, post).unwrap();
        rc.fetch_add(word, at, 1, post).unwrap();
        rc.compare_swap(word, at, 1, 2, post).unwrap();
        dci.send(&all, &to_target, post).unwrap();
        dci.write(&all, at, &to_target, post).unwrap();
        dci.read(&all, at, &to_target, post).unwrap();
        dci.fetch_add(word, at, 1, &to_target, post).unwrap();
    }
    let (mut idle, mut succeeded) = (0, 0);
    for _ in 0..TURNS {
        idle = if a.drive() | damage.carry() { 0 } else { idle + 1 };
        for cq in cqs.iter_mut() {
            succeeded += std::iter::from_fn(|| cq.poll().unwrap()).filter(|it| it.is_ok()).count();
        }
        if idle == 3 {
            break;
        }
    }
    assert!(damage.did_any() || succeeded == 11 + 4, "{succeeded} completions without damage");
}
