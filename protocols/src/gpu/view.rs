//! A range of GPU memory, as a buffer or a request has it.

use std::sync::Arc;

use bellpull_provider::gpu::{Event, Key, Route, Span};
use bellpull_provider::{Access, Device, MemoryKey, Sge};

use super::keys::{Holders, Keys};
use crate::{Error, ErrorKind, Result};

struct Storage {
    whole: Span,
    holders: Holders,
    /// `None` if the application goes on owning the memory, whose keys are then worth keeping.
    owner: Option<Box<dyn Send>>,
}

// SAFETY: the owner is only ever dropped.
unsafe impl Sync for Storage {}

impl Drop for Storage {
    fn drop(&mut self) {
        if self.owner.is_some() {
            self.holders.forget(&self.whole);
        }
    }
}

/// The end of some work of the application's.
struct Gate(Event);

// SAFETY: the driver lets any number of threads query an event, or wait for it.
unsafe impl Sync for Gate {}

pub struct GpuView {
    /// All of its capacity.
    span: Span,
    len: usize,
    /// Only while a request has it, so that an idle buffer keeps no key from being evicted.
    key: Option<(Key, Keys)>,
    /// The device, buffer id and wish to write for which there will never be a key.
    refused: Option<(usize, u64, bool)>,
    /// What must have ended before its bytes are touched.
    gates: Vec<Arc<Gate>>,
    storage: Arc<Storage>,
}

impl GpuView {
    pub(super) fn new(span: Span, owner: Option<Box<dyn Send>>) -> Self {
        let storage = Arc::new(Storage { whole: span, holders: Holders::default(), owner });
        Self { span, len: span.len(), key: None, refused: None, gates: Vec::new(), storage }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub(super) fn capacity(&self) -> &Span {
        &self.span
    }

    pub fn span(&self) -> Result<Span> {
        self.span.slice(0, self.len)
    }

    pub(super) fn set_len(&mut self, len: usize) -> Result<()> {
        self.span.slice(0, len).map(|_| self.len = len)
    }

    pub(super) fn split_off(&mut self, at: usize) -> Result<Self> {
        let (front, len) = (self.span()?.slice(0, at)?, self.len - at);
        let span = self.span.slice(at, self.span.len() - at)?;
        (self.span, self.len) = (front, at);
        Ok(Self { span, len, gates: self.gates.clone(), ..self.window(0, 0) })
    }

    /// Another way to some of its bytes, under the same key. It is empty if they are not its own.
    pub fn window(&self, offset: usize, len: usize) -> Self {
        let (span, len) = self.span.slice(offset, len).map_or((self.span, 0), |span| (span, len));
        Self {
            span,
            len,
            key: self.key.clone(),
            refused: self.refused,
            gates: Vec::new(),
            storage: self.storage.clone(),
        }
    }

    pub(super) fn wait_for(&mut self, event: Event) {
        self.gates.retain(|gate| gate.0.is_done() != Ok(true));
        self.gates.push(Arc::new(Gate(event)));
    }

    /// Its bytes as they are now, once the work that it waits for has ended.
    pub fn settled(&self) -> Result<Span> {
        self.gates.iter().try_for_each(|gate| gate.0.wait())?;
        self.span()?.refresh()
    }

    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: the driver has just said that the memory is there.
        unsafe { self.settled()?.slice(offset, into.len())?.read(into) }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: as in `read`.
        unsafe { self.settled()?.slice(offset, bytes.len())?.write(bytes) }
    }

    /// A copy of its first `len` bytes.
    pub fn to_vec(&self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(0, &mut bytes).map(|()| bytes)
    }

    /// Readies it for a request, with a key if there is a card to reach it and it can. False while
    /// it waits for a stream.
    pub fn prepare(&mut self, card: Option<(&Keys, &Device)>, writes: bool) -> Result<bool> {
        while let Some(gate) = self.gates.last() {
            if !gate.0.is_done()? {
                return Ok(false);
            }
            self.gates.pop();
        }
        self.span = self.span.refresh()?;
        self.key = None;
        let Some((keys, device)) = card else { return Ok(true) };
        let question = Some((device.id(), self.span.id(), writes));
        if self.refused != question {
            match self.route(keys, device, writes)? {
                Route::Direct(key, _) => self.key = Some((key, keys.clone())),
                Route::Staged(why) if why.kind() == ErrorKind::Unsupported => {
                    self.refused = question
                }
                Route::Staged(why) => tracing::debug!(%why, "staging GPU memory"),
            }
        }
        Ok(true)
    }

    pub(super) fn route(&self, keys: &Keys, device: &Device, writes: bool) -> Result<Route<Key>> {
        if self.storage.owner.is_some() {
            self.storage.holders.add(keys);
        }
        keys.get(device, &self.span()?, writes)
    }

    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }

    /// Its key, and the cache that that is from.
    fn key(&self) -> Result<&(Key, Keys)> {
        self.key
            .as_ref()
            .ok_or_else(|| Error::new(ErrorKind::InvalidInput, "the GPU buffer has no key"))
    }

    pub(super) fn drop_key(&mut self) {
        self.key = None;
    }

    pub fn sge(&self, offset: usize, len: usize) -> Result<Sge> {
        let address = self.span()?.slice(offset, len)?.address() as usize;
        Ok(Sge::new(std::ptr::without_provenance(address), len, self.key()?.0.local()))
    }

    /// # Safety
    /// It must be kept until the key is destroyed.
    pub unsafe fn register_exactly(&self, device: &Device, access: Access) -> Result<MemoryKey> {
        match self.key()?.1.exact(device, &self.span()?, access)? {
            Route::Direct(key, _) => Ok(key),
            Route::Staged(why) => Err(why),
        }
    }

    /// Lets kernels see what a card has written by its key.
    pub fn flush(&self) -> Result<()> {
        self.span.flush_writes()
    }
}
