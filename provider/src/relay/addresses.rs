//! The address handles of one UD queue pair. A [`UdDestination`](crate::UdDestination) is plain data
//! and holds none, so each is made at the first send along its path and kept while that is in use.

use std::collections::BTreeMap;

use bellpull_driver::card::AddressVector;
use bellpull_driver::format::DatagramSeg;
use bellpull_driver::ibverbs::{AddressHandle, VerbsCard, ah_attr};

use crate::device::Local;
use crate::{Device, Result};

/// Unused handles are first looked for when there are this many.
const FIRST_SWEEP: usize = 256;

/// An address vector less its key and its queue pair. What differs most often comes first.
type Key = (u128, u128);

struct Held {
    handle: AddressHandle,
    /// The count of sends at its last use.
    used: u64,
}

pub(super) struct Addresses {
    held: BTreeMap<Key, Held>,
    sends: u64,
    /// The count of sends at the last sweep, and the count of handles at which the next is due.
    swept: u64,
    sweep_at: usize,
    /// A send has completed once this many have followed it.
    depth: u64,
    local: Local,
}

impl Addresses {
    pub fn new(local: Local, depth: u32) -> Self {
        let (held, depth) = (BTreeMap::new(), depth.into());
        Self { held, sends: 0, swept: 0, sweep_at: FIRST_SWEEP, depth, local }
    }

    /// The handle for a send that is about to be posted.
    #[inline]
    pub fn for_send(&mut self, device: &Device, to: &DatagramSeg) -> Result<usize> {
        let [_, _, _, rate_and_lid, _, rest @ ..]: [u32; 12] = zerocopy::transmute!(*to);
        let [mac, mac_and_class, slot, gid @ ..] = rest;
        let way = [rate_and_lid, mac, mac_and_class, slot];
        let key = (zerocopy::transmute!(way), zerocopy::transmute!(gid));
        let address = match self.held.get_mut(&key) {
            Some(held) => {
                held.used = self.sends;
                held.handle.address()
            }
            None => self.add(device, key, to)?,
        };
        self.sends += 1;
        Ok(address)
    }

    #[cold]
    fn add(&mut self, device: &Device, key: Key, to: &DatagramSeg) -> Result<usize> {
        if self.held.len() >= self.sweep_at {
            self.drop_unused_since(self.swept);
            (self.swept, self.sweep_at) = (self.sends, FIRST_SWEEP.max(2 * self.held.len()));
        }
        let vector = AddressVector {
            stat_rate_sl: to.stat_rate_sl,
            rlid: to.rlid.get(),
            rmac: to.rmac,
            tclass: to.tclass,
            hop_limit: to.hop_limit,
            grh_gid_fl: to.grh_gid_fl.get(),
            rgid: to.rgid,
        };
        let way = ah_attr(&vector, self.local.gid.kind, self.local.port);
        let make = |card: &VerbsCard| card.address_handle(device.pd(), way);
        let handle = match device.verbs().and_then(make) {
            // The card may have run out of them.
            Err(error) if error.kind() != crate::ErrorKind::Unreachable => {
                self.drop_unused_since(self.sends);
                device.verbs().and_then(make)?
            }
            made => made?,
        };
        let address = handle.address();
        self.held.insert(key, Held { handle, used: self.sends });
        Ok(address)
    }

    /// It keeps those that an outstanding send may name.
    fn drop_unused_since(&mut self, since: u64) {
        let since = since.min(self.sends.saturating_sub(self.depth));
        self.held.retain(|_, held| held.used >= since);
    }
}
