//! Two cards with a connection between them.

use bellpull::raw::{
    Access, Completion, Cq, Device, DeviceBuilder, Doorbell, Post, RcQp, Region, Remote, Sge, Srq,
};
use bellpull::{ErrorKind, Result};
use bellpull_model::Profile;
use bellpull_tests::bench::{Bench, Card, pattern, profile, roce};

pub const MEMORY: usize = 256 << 10;
/// No test needs more turns than this for one completion.
const PATIENCE: usize = 100_000;

/// An offset in an end's memory, and a length.
pub type Span = (usize, usize);

/// One card with a queue of each kind. Its memory outlives them, and is never referred to, so any
/// span of it may be posted.
pub struct End {
    pub qp: RcQp,
    pub srq: Srq,
    pub cq: Cq,
    pub memory: Region,
    pub device: Device,
    pub card: Card,
}

impl End {
    pub fn new(bench: &Bench, profile: &Profile, settings: &DeviceBuilder) -> Self {
        let (device, card) = bench.open(profile, settings).unwrap();
        let (cq, srq) = (device.cq().unwrap(), device.srq().unwrap());
        let access = Access::LOCAL.remote_read().remote_write();
        let access = if device.plan().atomics { access.remote_atomic() } else { access };
        let memory = device.alloc(MEMORY, access).unwrap();
        let qp = cq.rc_qp().srq(&srq).label(7).build().unwrap();
        Self { qp, srq, cq, memory, device, card }
    }

    pub fn sge(&self, (offset, len): Span) -> Sge {
        self.memory.sge(offset..offset + len).unwrap()
    }

    pub fn sges(&self, spans: &[Span]) -> Vec<Sge> {
        spans.iter().map(|&span| self.sge(span)).collect()
    }

    pub fn at(&self, offset: usize) -> Remote {
        self.memory.remote().offset(offset as u64)
    }

    /// Writes a pattern to a span, and returns it.
    pub fn fill(&mut self, (offset, len): Span, seed: usize) -> Vec<u8> {
        let bytes = pattern(seed, len);
        self.memory.write(offset, &bytes).unwrap();
        bytes
    }

    pub fn clear(&mut self, (offset, len): Span) {
        self.memory.write(offset, &vec![0; len]).unwrap();
    }

    pub fn bytes(&self, (offset, len): Span) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.read(offset, &mut bytes).unwrap();
        bytes
    }

    pub fn gather(&self, spans: &[Span]) -> Vec<u8> {
        spans.iter().flat_map(|&span| self.bytes(span)).collect()
    }

    /// Fails unless `bytes` are at `offset` with a zero on either side, and then clears them.
    #[track_caller]
    pub fn take(&mut self, offset: usize, bytes: &[u8]) {
        let found = self.bytes((offset - 1, bytes.len() + 2));
        assert!(found == [&[0], bytes, &[0]].concat(), "{} bytes at {offset}", bytes.len());
        self.clear((offset, bytes.len()));
    }

    pub fn recv(&mut self, spans: &[Span], id: u64) -> Result<()> {
        let sges = self.sges(spans);
        // SAFETY: see `End`.
        unsafe { self.srq.post_recv(&sges, id) }
    }

    pub fn send(&mut self, spans: &[Span], post: Post) -> Result<()> {
        let sges = self.sges(spans);
        // SAFETY: see `End`.
        unsafe { self.qp.send(&sges, post) }
    }

    pub fn write(&mut self, spans: &[Span], to: Remote, post: Post) -> Result<()> {
        let sges = self.sges(spans);
        // SAFETY: see `End`.
        unsafe { self.qp.write(&sges, to, post) }
    }

    pub fn read(&mut self, spans: &[Span], from: Remote, post: Post) -> Result<()> {
        let sges = self.sges(spans);
        // SAFETY: see `End`.
        unsafe { self.qp.read(&sges, from, post) }
    }

    pub fn fetch_add(&mut self, old: Span, word: Remote, add: u64, post: Post) -> Result<()> {
        let old = self.sge(old);
        // SAFETY: see `End`.
        unsafe { self.qp.fetch_add(old, word, add, post) }
    }

    /// Turns the cards until they have had nothing to do for a few timers.
    pub fn settle(&self) {
        let mut idle = 0;
        for _ in 0..PATIENCE {
            idle = if self.device.drive() { 0 } else { idle + 1 };
            if idle == 3 {
                return;
            }
        }
        panic!("the cards never came to rest");
    }

    #[track_caller]
    pub fn next(&mut self) -> Completion {
        for _ in 0..PATIENCE {
            if let Some(completion) = self.cq.poll().unwrap() {
                return completion;
            }
            self.device.drive();
        }
        panic!("no completion: {:?}", self.card.model.statistics());
    }

    /// The next completion, which must be the success of `id`.
    #[track_caller]
    pub fn done(&mut self, id: u64) -> Completion {
        let completion = self.next();
        if let Err(error) = completion.result() {
            panic!("{error}: {:?}", self.card.model.statistics());
        }
        assert_eq!(completion.id(), id);
        completion
    }

    /// Every completion that is there or to come.
    pub fn drain(&mut self) -> Vec<Completion> {
        self.settle();
        std::iter::from_fn(|| self.cq.poll().unwrap()).collect()
    }
}

pub fn connect(a: &mut RcQp, b: &mut RcQp) {
    a.connect(&b.address()).unwrap();
    b.connect(&a.address()).unwrap();
}

pub fn pair_of(profile: &Profile, settings: &DeviceBuilder) -> (End, End) {
    let bench = Bench::stepped();
    let [mut a, mut b] = [(); 2].map(|()| End::new(&bench, profile, settings));
    connect(&mut a.qp, &mut b.qp);
    (a, b)
}

pub fn pair_with(settings: DeviceBuilder) -> (End, End) {
    pair_of(&roce(&[]), &settings)
}

pub fn pair() -> (End, End) {
    pair_with(Device::builder())
}

/// Q4. A pair for each size of CQE, with inline scatter on and off, on both kinds of doorbell and
/// both link layers.
pub fn every_pair() -> impl Iterator<Item = (End, End)> {
    [
        ("connectx-6-dx", 64, true, Doorbell::BlueFlame),
        ("connectx-6", 128, true, Doorbell::NonCached),
        ("connectx-6", 64, false, Doorbell::BlueFlame),
        ("connectx-6-dx", 128, false, Doorbell::NonCached),
    ]
    .into_iter()
    .map(|(name, cqe_size, scatter, doorbell)| {
        println!("{name}, CQEs of {cqe_size}, inline scatter {scatter}, {doorbell:?}");
        let settings = Device::builder().cqe_size(cqe_size).inline_scatter(scatter);
        pair_of(&profile(name, &[]), &settings.doorbell(doorbell).recv_sges(4))
    })
}

pub fn ids(completions: &[Completion]) -> Vec<u64> {
    completions.iter().map(Completion::id).collect()
}

/// Posts until the ring is full, and says how many went in.
pub fn fill_ring(mut post: impl FnMut(u64) -> Result<()>) -> u64 {
    let (count, error) = (0..1 << 16).find_map(|n| Some((n, post(n).err()?))).unwrap();
    assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}");
    count
}

/// Fails unless the call was refused as bad input, with these words.
#[track_caller]
pub fn assert_invalid<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    bellpull_tests::bench::assert_says(&error, words);
}
