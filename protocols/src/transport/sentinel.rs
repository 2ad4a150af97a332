//! The UD queue pair on which the helper thread answers for its context's workers. A card answers
//! for RC and DC by itself, but on UD a worker that computes would seem dead.

use std::collections::HashMap;

use bellpull_provider::internal::{Origin, Path, PathRequest};
use bellpull_provider::{Cq, Device, UdDestination};

use super::Id;
use super::datagrams::Datagrams;
use crate::Result;
use crate::logic::contact::WorkerId;
use crate::logic::notice::{Cause, Notice, Ping};

/// The most paths that it remembers, and the most probes that it answers in one go.
const PATHS: usize = 4096;
const BURST: usize = 1024;

pub struct Sentinel {
    datagrams: Datagrams,
    cq: Cq,
    origin: Option<Origin>,
    paths: HashMap<PathRequest, Path>,
    device: Device,
}

// SAFETY: its queues share `Rc`s only with each other, and they move together.
unsafe impl Send for Sentinel {}

impl Sentinel {
    pub fn new(device: &Device, qkey: u32) -> Result<Self> {
        let cq = device.cq()?;
        let datagrams = Datagrams::new(device, cq.ud_qp(qkey).build()?)?;
        Ok(Self { datagrams, cq, origin: None, paths: HashMap::new(), device: device.clone() })
    }

    pub fn qpn(&self) -> u32 {
        self.datagrams.qp.address().qpn
    }

    pub fn forget_paths(&mut self) {
        self.origin = None;
        self.paths.clear();
    }

    /// Answers the probes that have come, and says whether any had. An error means that its queue
    /// pair has stopped.
    pub fn answer(&mut self, is_alive: impl Fn(WorkerId) -> Option<bool>) -> Result<bool> {
        for count in 0..BURST {
            let Some(completion) = self.cq.poll()? else { return Ok(count > 0) };
            completion.result()?;
            // SAFETY: the slice is not used past `repost`.
            let bytes = unsafe { self.datagrams.received(completion.id(), completion.len()) };
            if let Some(Notice::Ping(ping)) = Notice::decode(bytes)
                && let Some(is_alive) = is_alive(ping.worker)
                && let Err(error) = self.reply(&ping, is_alive)
            {
                tracing::debug!(%error, "a probe goes unanswered");
            }
            self.datagrams.repost(completion.id())?;
        }
        Ok(true)
    }

    fn reply(&mut self, ping: &Ping, is_alive: bool) -> Result<()> {
        let queue = ping.reach.queue()?;
        let origin = *self.origin.insert(self.origin.map_or_else(|| Origin::of(&self.device), Ok)?);
        let request = origin.towards(&self.device, &queue)?;
        if self.paths.len() == PATHS {
            self.paths.clear();
        }
        let known = self.paths.get(&request).copied();
        let path = known.map_or_else(|| self.device.resolve_path(&request), Ok)?;
        self.paths.insert(request, path);
        let cookie = ping.asker.get();
        let notice = match is_alive {
            true => Notice::Pong { cookie },
            false => Notice::End { cookie, cause: Cause::Reset, reason: b"its worker is gone" },
        };
        let to = UdDestination::new(&path, queue.qpn, ping.reach.key.get() as u32);
        self.datagrams.qp.send_inline(&notice.encode(), &to, Id::UNWATCHED)
    }
}
