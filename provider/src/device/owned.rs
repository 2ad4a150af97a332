//! An object on the card that is destroyed with its owner.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use bellpull_driver::card::Object;

use crate::{Device, Result};

pub(crate) struct Owned {
    pub device: Device,
    pub object: Object,
    destroyed: AtomicBool,
}

impl Owned {
    pub fn new(device: &Device, object: Object) -> Self {
        Self { device: device.clone(), object, destroyed: false.into() }
    }

    /// Whether [`Self::destroy`] is still to come.
    pub fn is_live(&self) -> bool {
        !self.destroyed.load(Ordering::Relaxed) && self.device.is_ours()
    }

    /// Destroys it now, to learn whether that worked. It is tried once: after a time-out the
    /// number may already belong to another object.
    pub fn destroy(&self) -> Result<()> {
        if !self.is_live() {
            return Ok(());
        }
        self.destroyed.store(true, Ordering::Relaxed);
        self.device.card().destroy(self.object)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Err(error) = self.destroy() {
            tracing::warn!(%error, object = ?self.object, "left on the card");
        }
    }
}

impl fmt::Debug for Owned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:#x} of {}", self.object.kind, self.object.number, self.device.name())
    }
}
