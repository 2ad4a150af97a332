//! The handles of a worker's connections.

use std::collections::HashMap;
use std::ptr;

use bellpull::ErrorKind;

use crate::handles::{Local, Named};
use crate::status::Result;

/// One of a worker's connections, until bellpull_close. A connection has one handle, so two can be
/// compared.
pub struct Endpoint(bellpull::Endpoint);

impl Named for Endpoint {
    const NAME: &str = "endpoint";
}

pub(crate) struct Endpoints {
    handles: Local<Endpoint>,
    known: HashMap<bellpull::Endpoint, *mut Endpoint>,
    /// The last that was looked up, which saves the hashing.
    recent: Option<(bellpull::Endpoint, *mut Endpoint)>,
}

impl Endpoints {
    pub fn new() -> Self {
        Self { handles: Local::new(), known: HashMap::new(), recent: None }
    }

    #[inline(always)]
    pub fn get(&mut self, handle: *const Endpoint) -> Result<bellpull::Endpoint> {
        Ok(self.handles.get(handle)?.0)
    }

    /// The handle of a connection that the worker has.
    pub fn adopt(&mut self, endpoint: bellpull::Endpoint) -> Result<*mut Endpoint> {
        if let Some(&handle) = self.known.get(&endpoint) {
            return Ok(handle);
        }
        let handle = self.handles.insert(Endpoint(endpoint))?;
        self.known.insert(endpoint, handle);
        Ok(handle)
    }

    /// The handle of a message's peer, which may not be accepted yet. NULL if it has been closed.
    #[inline(always)]
    pub fn peer(&mut self, core: &bellpull::Worker, peer: bellpull::Endpoint) -> *mut Endpoint {
        match self.recent {
            Some((recent, handle)) if recent == peer => handle,
            _ => self.find(core, peer),
        }
    }

    #[inline(never)]
    fn find(&mut self, core: &bellpull::Worker, peer: bellpull::Endpoint) -> *mut Endpoint {
        let handle = self.known.get(&peer).copied().or_else(|| match core.state(peer) {
            Err(error) if error.kind() == ErrorKind::InvalidInput => None,
            _ => self.adopt(peer).ok(),
        });
        self.recent = handle.map(|handle| (peer, handle));
        handle.unwrap_or(ptr::null_mut())
    }

    pub fn remove(&mut self, handle: *const Endpoint) -> Result<bellpull::Endpoint> {
        let Endpoint(endpoint) = self.handles.remove(handle)?;
        self.known.remove(&endpoint);
        self.recent = None;
        Ok(endpoint)
    }
}
