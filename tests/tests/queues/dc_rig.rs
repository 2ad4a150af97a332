//! Cards with both ends of DC.

use std::ops::{Deref, DerefMut};

use bellpull::Result;
use bellpull::raw::{DcDestination, DcInitiator, DcTarget, Device, DeviceBuilder, Post, Remote};
use bellpull_model::Profile;
use bellpull_tests::bench::{Bench, roce};

use crate::rig::{End, Span};

pub const KEY: u64 = 0x0123_4567_89ab_cdef;
pub const TARGET: u32 = 21;
pub const INITIATOR: u32 = 22;

/// An [`End`] with both ends of DC.
pub struct Node {
    pub dci: DcInitiator,
    pub dct: DcTarget,
    pub end: End,
}

impl Deref for Node {
    type Target = End;

    fn deref(&self) -> &End {
        &self.end
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut End {
        &mut self.end
    }
}

impl Node {
    pub fn new(bench: &Bench, profile: &Profile, settings: &DeviceBuilder) -> Self {
        let end = End::new(bench, profile, settings);
        let dct = end.cq.dc_target(&end.srq, KEY).label(TARGET).build().unwrap();
        Self { dci: end.cq.dc_initiator().label(INITIATOR).build().unwrap(), dct, end }
    }

    pub fn way_to(&self, other: &Self) -> DcDestination {
        self.dci.destination(&other.dct.address(), KEY).unwrap()
    }

    pub fn send(&mut self, spans: &[Span], to: &DcDestination, post: Post) -> Result<()> {
        let sges = self.sges(spans);
        // SAFETY: see `End`.
        unsafe { self.dci.send(&sges, to, post) }
    }

    pub fn write(
        &mut self,
        spans: &[Span],
        at: Remote,
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        let sges = self.sges(spans);
        // SAFETY: see `End`.
        unsafe { self.dci.write(&sges, at, to, post) }
    }

    pub fn read(
        &mut self,
        spans: &[Span],
        at: Remote,
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        let sges = self.sges(spans);
        // SAFETY: see `End`.
        unsafe { self.dci.read(&sges, at, to, post) }
    }

    pub fn add_one(
        &mut self,
        old: usize,
        word: Remote,
        to: &DcDestination,
        post: Post,
    ) -> Result<()> {
        let old = self.sge((old, 8));
        // SAFETY: see `End`.
        unsafe { self.dci.fetch_add(old, word, 1, to, post) }
    }

    pub fn connections(&self) -> usize {
        self.card.model.with_device(|card| card.dc_connections())
    }
}

pub fn nodes_of<const N: usize>(profile: &Profile, settings: &DeviceBuilder) -> [Node; N] {
    let bench = Bench::stepped();
    [(); N].map(|()| Node::new(&bench, profile, settings))
}

pub fn nodes<const N: usize>() -> [Node; N] {
    nodes_of(&roce(&[]), &Device::builder())
}
