//! What the tests of the kernel back end share. They all run in a guest, on one thread.

use std::process::Command;
use std::time::{Duration, Instant};

use bellpull_driver::card::Card;
use bellpull_driver::kernel;
use bellpull_provider::{
    Access, Completion, Cq, DcDestination, DcInitiator, DcTarget, Device, DeviceBuilder, Post,
    QpAddress, RcQp, Region, Srq,
};

pub const CARDS: [&str; 2] = ["mlx5_0", "mlx5_1"];
/// More than one packet at any MTU.
pub const LEN: usize = 5000;

/// Where things are in an [`End`]'s memory; the same as `struct memory` in `verbs_rc.c`.
pub const WORD: usize = 0;
pub const OLD: usize = 8;
pub const OWN: usize = 16;
pub const WRITTEN: usize = OWN + LEN;
pub const READ: usize = WRITTEN + LEN;
pub const RECEIVED: usize = READ + LEN;

pub const DC_KEY: u64 = 0x0123_4567_89ab_cdef;

pub fn is_connect_ib() -> bool {
    kernel::find(CARDS[0]).unwrap().identity().product() == Some("Connect-IB")
}

/// While this lives, the shim `older_kernel.c` refuses what it names, in child processes too.
pub struct Lacking(tempfile::NamedTempFile);

impl Lacking {
    pub fn new(what: &str) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        // SAFETY: the harness's own thread is only waiting for this one.
        unsafe {
            std::env::set_var("KERNEL_LACKS", what);
            std::env::set_var("KERNEL_REFUSALS", log.path());
        }
        Self(log)
    }

    pub fn refused(&self, what: &str) -> bool {
        std::fs::read_to_string(&self.0).unwrap().lines().any(|line| line == what)
    }
}

impl Drop for Lacking {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { std::env::remove_var("KERNEL_LACKS") };
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "no {what} in 30 s");
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[track_caller]
pub fn complete(cq: &mut Cq) -> Completion {
    eventually("completion", || cq.poll().unwrap())
}

/// Runs a shell command that must succeed, and gives its output.
#[track_caller]
pub fn shell(command: &str) -> String {
    let run = Command::new("bash").args(["-ec", command]).output().unwrap();
    let text = String::from_utf8_lossy(&run.stdout).into_owned();
    assert!(run.status.success(), "{command}: {text}{}", String::from_utf8_lossy(&run.stderr));
    text
}

#[track_caller]
pub fn assert_says(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in: {text}");
}

pub fn pattern(seed: u8) -> Vec<u8> {
    (0..LEN).map(|at| ((at + usize::from(seed) * 37) % 251) as u8).collect()
}

/// One end of an RC connection, whose data follows from its `seed`. The queues are dropped first.
pub struct End {
    pub qp: RcQp,
    /// Takes the place of `qp` where it is there.
    pub dc: Option<(DcInitiator, DcDestination)>,
    srq: Srq,
    pub cq: Cq,
    pub memory: Region,
    pub device: Device,
    seed: u8,
}

/// Posts on an end's initiator if it has one, and else on its queue pair.
macro_rules! post {
    ($end:ident.$method:ident($($argument:expr),+; $post:expr)) => {
        match &mut $end.dc {
            Some((initiator, to)) => initiator.$method($($argument),+, to, $post).unwrap(),
            None => $end.qp.$method($($argument),+, $post).unwrap(),
        }
    };
}

impl End {
    pub fn new(device: Device, seed: u8) -> Self {
        let mut access = Access::LOCAL.remote_read().remote_write();
        if device.plan().atomics {
            access = access.remote_atomic();
        }
        let mut memory = device.alloc(RECEIVED + LEN, access).unwrap();
        memory.write(OWN, &pattern(seed)).unwrap();
        memory.store(WORD, 1000 * u64::from(seed)).unwrap();
        let (cq, mut srq) = (device.cq().unwrap(), device.srq().unwrap());
        // SAFETY: the region outlives the queues, and is reached only by copies.
        unsafe { srq.post_recv(&[memory.sge(RECEIVED..).unwrap()], 0) }.unwrap();
        // The sequence number wraps within the first message.
        let qp = cq.rc_qp().srq(&srq).psn(0xff_fffe).build().unwrap();
        Self { qp, dc: None, srq, cq, memory, device, seed }
    }

    pub fn dc_target(&self) -> DcTarget {
        self.cq.dc_target(&self.srq, DC_KEY).build().unwrap()
    }

    pub fn aim_at(&mut self, target: &QpAddress, key: u64) {
        let initiator =
            self.dc.take().map_or_else(|| self.cq.dc_initiator().build().unwrap(), |dc| dc.0);
        let destination = initiator.destination(target, key).unwrap();
        self.dc = Some((initiator, destination));
    }

    #[track_caller]
    fn assert_holds(&self, at: usize, seed: u8) {
        let mut bytes = vec![0; LEN];
        self.memory.read(at, &mut bytes).unwrap();
        assert!(bytes == pattern(seed), "the bytes at {at} are not the peer's");
    }

    /// Writes, reads, adds, swaps and sends, on the peer whose memory is at `peer`.
    pub fn take_turn(&mut self, peer: bellpull_provider::Remote, peer_seed: u8) {
        let range = |at: usize, len: usize| self.memory.sge(at..at + len).unwrap();
        let (own, read, old) = (range(OWN, LEN), range(READ, LEN), range(OLD, 8));
        let (post, seed) = (Post::signalled(0), u64::from(self.seed));
        // SAFETY: the region outlives the queues, and is reached only by copies.
        unsafe {
            post!(self.write(&[own], peer.offset(WRITTEN as u64); post));
            complete(&mut self.cq).result().unwrap();
            post!(self.read(&[read], peer.offset(OWN as u64); post));
            complete(&mut self.cq).result().unwrap();
            self.assert_holds(READ, peer_seed);
            if self.device.plan().atomics {
                let first = 1000 * u64::from(peer_seed);
                post!(self.fetch_add(old, peer, 300; post));
                complete(&mut self.cq).result().unwrap();
                assert_eq!(self.memory.load(OLD).unwrap(), first);
                post!(self.compare_swap(old, peer, first + 300, SWAPPED + seed; post));
                complete(&mut self.cq).result().unwrap();
                assert_eq!(self.memory.load(OLD).unwrap(), first + 300);
            }
            post!(self.send(&[own]; post.immediate(IMMEDIATE + seed as u32)));
        }
    }

    /// Waits for the peer's turn to end, and checks all that it left here.
    pub fn check_turn(&mut self, peer_seed: u8) {
        let arrival = loop {
            let completion = complete(&mut self.cq);
            completion.result().unwrap();
            if completion.is_recv() {
                break completion;
            }
        };
        let expected = (LEN, Some(IMMEDIATE + u32::from(peer_seed)));
        assert_eq!((arrival.len(), arrival.immediate()), expected);
        self.assert_holds(RECEIVED, peer_seed);
        self.assert_holds(WRITTEN, peer_seed);
        let word = match self.device.plan().atomics {
            true => SWAPPED + u64::from(peer_seed),
            false => 1000 * u64::from(self.seed),
        };
        assert_eq!(self.memory.load(WORD).unwrap(), word);
    }
}

// No two bytes are alike, so that a wrong byte order shows.
const SWAPPED: u64 = 0x0102_0304_0506_0700;
const IMMEDIATE: u32 = 0x0102_0300;

pub fn open_both(settings: &DeviceBuilder) -> [Device; 2] {
    CARDS.map(|card| settings.open(card).unwrap())
}

pub fn connect([a, b]: [Device; 2]) -> [End; 2] {
    let (mut a, mut b) = (End::new(a, 1), End::new(b, 2));
    a.qp.connect(&b.qp.address()).unwrap();
    b.qp.connect(&a.qp.address()).unwrap();
    [a, b]
}

/// Every kind of request, both ways.
pub fn exchange([a, b]: &mut [End; 2]) {
    a.take_turn(b.memory.remote(), b.seed);
    b.check_turn(a.seed);
    b.take_turn(a.memory.remote(), a.seed);
    a.check_turn(b.seed);
    complete(&mut b.cq).result().unwrap();
}

/// A datagram from the first device to the second, after one with the wrong key that is dropped.
pub fn send_datagram([from, to]: &[Device; 2]) {
    const QKEY: u32 = 0x1234_5678;
    let memory = to.alloc(1024, Access::LOCAL).unwrap();
    let (mut sends, mut receives) = (from.cq().unwrap(), to.cq().unwrap());
    let (mut sender, mut receiver) =
        (sends.ud_qp(1).build().unwrap(), receives.ud_qp(QKEY).build().unwrap());
    // SAFETY: the region outlives the queues, and is reached only by copies.
    unsafe { receiver.post_recv(&[memory.sge(..).unwrap()], 7) }.unwrap();
    for (qkey, text) in [(QKEY + 1, b"wrong"), (QKEY, b"right")] {
        let destination = sender.destination(&receiver.address(), qkey).unwrap();
        sender.send_inline(text, &destination, Post::signalled(0)).unwrap();
        complete(&mut sends).result().unwrap();
    }
    let arrival = complete(&mut receives);
    arrival.result().unwrap();
    assert_eq!((arrival.id(), arrival.source_qpn()), (7, sender.address().qpn));
    let mut text = [0; 5];
    memory.read(bellpull_provider::UdQp::HEADER, &mut text).unwrap();
    assert_eq!(&text, b"right");
}

/// RC and UD between the two cards.
pub fn all_traffic(settings: &DeviceBuilder) {
    let devices = open_both(settings);
    send_datagram(&devices);
    exchange(&mut connect(devices));
}

pub fn first_port(card: &str) -> bellpull_driver::card::Port {
    kernel::open(card).unwrap().port(1).unwrap()
}
