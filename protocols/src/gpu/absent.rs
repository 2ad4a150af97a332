//! What the protocol knows of GPUs without the feature `cuda`: types with no values. It still sends
//! and takes messages in parts, for a peer that has a GPU.

use std::ptr::NonNull;

use bellpull_provider::{Access, Device, MemoryKey, Sge};

use crate::exposed::Backing;
use crate::logic::frame::HANDLE;
use crate::{Buffer, Endpoint, Result};

pub enum GpuView {}

pub enum Copying {}

pub enum Mapped {}

#[derive(Default)]
pub struct Partners(());

#[derive(Clone, Copy)]
pub enum Direction {
    FromGpu,
    ToGpu,
}

#[derive(Default)]
pub struct Copier(());

#[derive(Clone, Default)]
pub struct Keys(());

impl GpuView {
    pub fn len(&self) -> usize {
        match *self {}
    }

    pub fn write(&self, _: usize, _: &[u8]) -> Result<()> {
        match *self {}
    }

    pub fn to_vec(&self, _: usize) -> Result<Vec<u8>> {
        match *self {}
    }

    pub fn has_key(&self) -> bool {
        match *self {}
    }

    pub fn prepare(&mut self, _: Option<(&Keys, &Device)>, _: bool) -> Result<bool> {
        match *self {}
    }

    pub fn window(&self, _: usize, _: usize) -> Self {
        match *self {}
    }

    pub fn sge(&self, _: usize, _: usize) -> Result<Sge> {
        match *self {}
    }

    pub unsafe fn register_exactly(&self, _: &Device, _: Access) -> Result<MemoryKey> {
        match *self {}
    }

    pub fn handle(&self) -> Result<[u8; HANDLE]> {
        match *self {}
    }

    pub fn flush(&self) -> Result<()> {
        match *self {}
    }
}

impl Copying {
    pub fn outcome(&self) -> Option<Result<()>> {
        match *self {}
    }
}

impl Copier {
    pub fn pinned(&mut self, gpu: &GpuView, _: usize) -> Result<Buffer> {
        match *gpu {}
    }

    pub unsafe fn start(
        &mut self,
        gpu: &GpuView,
        _: usize,
        _: NonNull<[u8]>,
        _: Direction,
    ) -> Result<Copying> {
        match *gpu {}
    }

    pub unsafe fn start_from(&mut self, source: Mapped, _: &GpuView, _: usize) -> Result<Copying> {
        match source {}
    }

    pub fn recycle(&mut self, copying: Copying) {
        match copying {}
    }

    pub fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Mapped {
    pub fn copy(&self, _: &Backing, _: usize, _: bool) -> Result<()> {
        match *self {}
    }
}

impl Partners {
    pub fn may_ask(&mut self, _: Endpoint, gpu: &GpuView) -> bool {
        match *gpu {}
    }

    pub fn refused(&mut self, _: Endpoint, gpu: &GpuView, _: String) {
        match *gpu {}
    }

    pub fn map_for(&mut self, _: Endpoint, _: &[u8], _: usize, gpu: &GpuView) -> Result<Mapped> {
        match *gpu {}
    }

    pub fn map_for_exposed(
        &mut self,
        _: Endpoint,
        _: &[u8],
        _: usize,
        _: &Backing,
    ) -> Option<Result<Mapped>> {
        None
    }

    pub fn forget(&mut self, _: Endpoint) {}
}
