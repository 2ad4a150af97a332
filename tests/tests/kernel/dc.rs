//! DC through DevX.

use bellpull_provider::{Device, ErrorKind, Post};

use super::support::*;

#[test]
#[ignore = "runs in the guest"]
fn dc_runs_and_recovers_or_is_refused_for_want_of_devx() {
    for cqe_size in [64, 128] {
        let [a, b] = open_both(&Device::builder().cqe_size(cqe_size));
        let mut ends = [End::new(a, 1), End::new(b, 2)];
        let [a, b] = &mut ends;
        if is_connect_ib() {
            let refusal = a.cq.dc_initiator().build().unwrap_err();
            assert_eq!((refusal.kind(), a.device.dc_version()), (ErrorKind::Unsupported, None));
            return assert_says(refusal, &["DevX"]);
        }
        assert_eq!(a.device.dc_version(), Some(2));
        let targets = [a.dc_target(), b.dc_target()];

        a.aim_at(&targets[1].address(), DC_KEY + 1);
        let (initiator, wrong) = a.dc.as_mut().unwrap();
        initiator.write_inline(b"ding", b.memory.remote(), wrong, Post::signalled(0)).unwrap();
        assert!(!complete(&mut a.cq).is_ok());
        initiator.reset().unwrap();

        a.aim_at(&targets[1].address(), DC_KEY);
        b.aim_at(&targets[0].address(), DC_KEY);
        exchange(&mut ends);
        targets.into_iter().for_each(|target| target.destroy().unwrap());
    }
}
