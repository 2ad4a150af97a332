//! What completion events must do on every back end. Each check takes a device of any kind.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use bellpull::ErrorKind;
use bellpull::raw::{Access, Cq, Device, Post, UdDestination, UdQp};

use crate::process::open_descriptors;

/// Long enough for an interrupt in an emulated guest on a busy host.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Sleeps until one of the descriptors is readable, for at most `limit`, and says whether one is.
pub fn is_readable(descriptors: &[BorrowedFd<'_>], limit: Duration) -> bool {
    let entry =
        |fd: &BorrowedFd<'_>| libc::pollfd { fd: fd.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut entries: Vec<_> = descriptors.iter().map(entry).collect();
    let millis = limit.as_micros().div_ceil(1000) as i32;
    // SAFETY: the pointer and the count describe `entries`.
    unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as libc::nfds_t, millis) > 0 }
}

/// A completion queue that can be given a completion at will.
pub struct Sleeper {
    qp: UdQp,
    to: UdDestination,
    /// The queue.
    pub cq: Cq,
    device: Device,
}

impl Sleeper {
    /// One with a descriptor of its own.
    pub fn new(device: &Device) -> Self {
        Self::on(device, device.cq().unwrap())
    }

    /// One that shares this one's descriptor.
    pub fn sibling(&self) -> Self {
        Self::on(&self.device, self.cq.larger_sibling().unwrap())
    }

    fn on(device: &Device, cq: Cq) -> Self {
        let qp = cq.ud_qp(1).build().unwrap();
        let to = qp.destination(&qp.address(), 1).unwrap();
        Self { qp, to, cq, device: device.clone() }
    }

    /// Sends a datagram that nobody receives, and returns once its completion is in the queue.
    pub fn complete(&mut self) {
        self.qp.send_inline(b"ding", &self.to, Post::signalled(0)).unwrap();
        let deadline = Instant::now() + PATIENCE;
        while !self.cq.has_entry() {
            assert!(Instant::now() < deadline, "a datagram was never sent");
            if !self.device.drive() {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }

    /// Polls that completion.
    #[track_caller]
    pub fn take(&mut self) {
        self.cq.poll().unwrap().unwrap().result().unwrap();
    }

    /// Arms a queue that must be empty.
    #[track_caller]
    pub fn arm(&mut self) {
        assert!(self.cq.arm().unwrap());
    }

    /// Whether the descriptor is readable within `limit`.
    pub fn wakes(&self, limit: Duration) -> bool {
        is_readable(&[self.cq.descriptor().unwrap()], limit)
    }

    /// Checks that an event comes, and that clearing it leaves the descriptor quiet.
    #[track_caller]
    pub fn wake(&mut self) {
        assert!(self.wakes(PATIENCE), "the wake-up was lost");
        self.cq.clear_events();
        assert!(!self.wakes(Duration::ZERO), "the descriptor stays readable");
    }
}

/// One event for each arming, in whatever order a caller polls, arms and clears.
pub fn one_event_for_each_arming(device: &Device) {
    let mut queue = Sleeper::new(device);
    queue.cq.clear_events();
    queue.complete();
    assert!(!queue.cq.arm().unwrap(), "there is an entry to poll");
    assert!(!queue.wakes(Duration::from_millis(20)), "it was never armed");
    queue.take();
    // The sequence number has two bits.
    for round in 0..10 {
        for _ in 0..=round % 3 {
            queue.arm();
            queue.cq.clear_events();
            device.drive();
        }
        assert!(!queue.wakes(Duration::ZERO), "round {round}: nothing has completed");
        queue.complete();
        queue.take();
        if round % 2 == 1 {
            // The event has not been cleared, so it must stand for this arming too.
            queue.arm();
            queue.complete();
            queue.take();
        }
        queue.wake();
    }
    queue.complete();
    assert!(!queue.wakes(Duration::from_millis(20)), "it was not armed again");
}

/// Siblings share a descriptor and a doorbell page, and keep sequence numbers of their own.
pub fn siblings_share_a_descriptor(device: &Device) {
    let first = Sleeper::new(device);
    let (second, third) = (first.sibling(), first.sibling());
    let mut family = [first, second, third];
    let numbers = family.each_ref().map(|queue| queue.cq.descriptor().unwrap().as_raw_fd());
    assert_eq!(numbers, [numbers[0]; 3]);
    for at in [0, 1, 0, 0, 2, 1, 0, 0, 2] {
        family.iter_mut().for_each(Sleeper::arm);
        family[at].complete();
        family[(at + 1) % 3].wake();
        family[at].take();
    }

    // The successor is likely to have the number of the queue whose event was never cleared.
    let [first, mut second, _] = family;
    second.arm();
    second.complete();
    assert!(first.wakes(PATIENCE));
    drop(second);
    let mut successor = first.sibling();
    assert!(!successor.wakes(Duration::ZERO), "a destroyed queue has no events");
    for _ in 0..2 {
        successor.arm();
        successor.cq.clear_events();
        successor.complete();
        successor.wake();
        successor.take();
    }
}

/// Gives each of `count` armed queues a completion in turn, and lets all others that wake go
/// first. Returns the most that one completion woke.
pub fn largest_herd(device: &Device, count: usize) -> usize {
    let mut queues: Vec<_> = (0..count).map(|_| Sleeper::new(device)).collect();
    queues.iter_mut().for_each(Sleeper::arm);
    let herds = (0..count).map(|at| {
        queues[at].complete();
        assert!(queues[at].wakes(PATIENCE), "queue {at} slept on");
        let others: Vec<_> = (0..count)
            .filter(|&other| other != at && queues[other].wakes(Duration::ZERO))
            .collect();
        others.iter().for_each(|&other| queues[other].cq.clear_events());
        queues[at].wake();
        queues[at].take();
        queues[at].arm();
        others.len() + 1
    });
    herds.max().unwrap()
}

/// For a process with one thread.
pub fn descriptors_stay_flat(device: &Device, cycles: usize) {
    let cycle = || {
        let mut queue = Sleeper::new(device);
        queue.arm();
        queue.complete();
        assert!(queue.wakes(PATIENCE));
    };
    let before = open_descriptors();
    (0..cycles).for_each(|_| cycle());
    assert_eq!(open_descriptors(), before);
}

/// `Cq::wait` times out, and is then woken by a datagram that another thread sends from `sender`.
pub fn a_wait_ends_at_its_deadline_or_a_message(device: &Device, sender: &Device) {
    let memory = device.alloc(64, Access::LOCAL).unwrap();
    let mut cq = device.cq().unwrap();
    let mut qp = cq.ud_qp(1).label(9).build().unwrap();
    // SAFETY: the memory outlives the queue pair.
    unsafe { qp.post_recv(&[memory.sge(..).unwrap()], 5) }.unwrap();

    let (start, limit) = (Instant::now(), Duration::from_millis(30));
    assert_eq!(cq.wait(limit).unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(start.elapsed() >= limit);
    assert_eq!(cq.wait(Duration::ZERO).unwrap_err().kind(), ErrorKind::TimedOut);

    let address = qp.address();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(limit);
            let mut cq = sender.cq().unwrap();
            let mut qp = cq.ud_qp(2).build().unwrap();
            let to = qp.destination(&address, 1).unwrap();
            qp.send_inline(b"ding", &to, Post::signalled(0)).unwrap();
            cq.wait(Duration::MAX).unwrap().result().unwrap();
        });
        let start = Instant::now();
        let received = cq.wait(PATIENCE).unwrap();
        assert!(start.elapsed() < PATIENCE, "only the deadline woke it");
        assert_eq!((received.id(), received.label(), received.len()), (5, 9, UdQp::HEADER + 4));
    });
}
