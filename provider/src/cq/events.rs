//! Sleeping until a completion comes: arming, and the events of a queue and its siblings.

use std::cell::{Cell, RefCell};
use std::os::fd::BorrowedFd;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use bellpull_driver::card::EventChannel;

use super::Cq;
use crate::{Device, ErrorKind, Result};

/// Where one queue stands between arming and its event.
pub(super) struct Arming {
    cqn: u32,
    /// How many events it has had. The card ignores a request that has the count of an answered one.
    events: Cell<u32>,
    /// Whether an event has been asked for and not yet cleared.
    is_armed: Cell<bool>,
}

/// What a queue shares with its siblings.
pub(super) struct Family {
    channel: Result<Arc<dyn EventChannel>>,
    members: RefCell<Vec<Weak<Arming>>>,
}

impl Family {
    pub fn new(device: &Device) -> Result<Self> {
        let channel = match device.card().open_event_channel() {
            Err(error) if error.kind() == ErrorKind::TimedOut => return Err(error),
            Err(error) => {
                tracing::info!(%error, "no completion events");
                Err(error.hint("Polling works, but no thread can sleep until a completion"))
            }
            channel => channel,
        };
        Ok(Self { channel, members: RefCell::default() })
    }

    pub fn channel(&self) -> Result<&Arc<dyn EventChannel>> {
        self.channel.as_ref().map_err(Clone::clone)
    }

    pub fn add(&self, cqn: u32) -> Rc<Arming> {
        let arming = Rc::new(Arming { cqn, events: Cell::new(0), is_armed: Cell::new(false) });
        let mut members = self.members.borrow_mut();
        members.retain(|member| member.strong_count() > 0);
        members.push(Rc::downgrade(&arming));
        arming
    }

    fn fired(&self, cqn: u32) {
        for member in self.members.borrow().iter().filter_map(Weak::upgrade) {
            if member.cqn == cqn && member.is_armed.replace(false) {
                member.events.set(member.events.get().wrapping_add(1));
            }
        }
    }
}

impl Cq {
    /// A descriptor for `poll` or `epoll`. It becomes readable when the queue is
    /// [armed](Self::arm) and gets a completion, and stays so until
    /// [`clear_events`](Self::clear_events). It may also become readable for nothing.
    ///
    /// Never read it yourself. If the host gave no event channel, this fails with the reason, and
    /// polling still works. A software card completes nothing unless it is
    /// [driven](Device::drive).
    pub fn descriptor(&self) -> Result<BorrowedFd<'_>> {
        self.0.family.channel()?.descriptor()
    }

    /// Asks for one event, at the next completion. False means that there is an entry to poll
    /// already, so do not sleep.
    ///
    /// After true, any completion that comes makes the [descriptor](Self::descriptor) readable.
    /// Arming again with no event in between costs little, and loses nothing.
    ///
    /// ```no_run
    /// # fn wait_until_readable(_: std::os::fd::BorrowedFd<'_>) {}
    /// # let mut cq = bellpull_provider::Device::open("mlx5_0")?.cq()?;
    /// let completion = loop {
    ///     if let Some(completion) = cq.poll()? {
    ///         break completion;
    ///     }
    ///     if cq.arm()? {
    ///         wait_until_readable(cq.descriptor()?);
    ///         cq.clear_events();
    ///     }
    /// };
    /// # Ok::<(), bellpull_provider::Error>(())
    /// ```
    pub fn arm(&mut self) -> Result<bool> {
        let cq = &*self.0;
        cq.owned.device.check_ours()?;
        let channel = cq.family.channel()?;
        channel.descriptor()?;
        if let Some(relay) = &cq.relay {
            return cq.arm_relayed(relay, &cq.arming.is_armed);
        }
        if self.has_entry() {
            return Ok(false);
        }
        // If it is armed, either the card still waits, or its event is on the way to the descriptor.
        if !cq.arming.is_armed.replace(true) {
            let page = channel.arming_page().unwrap_or(cq.page.address);
            // SAFETY: that is the page which the card has for this queue, and both keep it mapped.
            unsafe { cq.ring.arm(page, cq.arming.cqn, cq.arming.events.get()) };
        }
        Ok(true)
    }

    /// Takes the events that have come, if any, so that the [descriptor](Self::descriptor) is
    /// quiet again. Poll and arm afterwards, before the next sleep.
    pub fn clear_events(&mut self) {
        let family = &self.0.family;
        // A forked child would take its parent's events.
        if let Ok(channel) = &family.channel
            && self.0.owned.device.is_ours()
        {
            channel.drain(&mut |cqn| family.fired(cqn));
        }
    }
}
