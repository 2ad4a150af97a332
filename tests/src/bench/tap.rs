//! A back end that passes everything on, and notes where the provider's rings are.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use bellpull_driver::card::*;
use bellpull_driver::error::{Error, ErrorKind, Result};
use bellpull_driver::host::lock;
use bellpull_driver::pci::PciCard;

use crate::cuda;

/// Where a ring is. The addresses are good while its queue lives.
#[derive(Clone, Copy, Debug)]
pub struct RingAt {
    /// Its first entry.
    pub start: usize,
    /// The bytes of its entries.
    pub len: usize,
    /// Its doorbell record.
    pub record: usize,
}

impl RingAt {
    fn of(ring: &Ring) -> Self {
        let start = ring.memory.as_ptr().as_ptr().expose_provenance();
        Self { start, len: ring.len, record: start + ring.record_offset }
    }
}

/// What has been asked of a card, oldest first.
#[derive(Default)]
pub struct Seen {
    /// The completion rings.
    pub cqs: Vec<RingAt>,
    /// The queue pairs' rings.
    pub qps: Vec<RingAt>,
    /// The addresses of the doorbell registers.
    pub registers: Vec<usize>,
    /// The kinds of doorbell that the host is to refuse.
    pub refused_doorbells: Vec<Doorbell>,
    /// Whether the host is to refuse event channels.
    pub refuses_events: bool,
    /// Events that the card is to report before its own.
    pub events: Vec<Event>,
    /// The numbers of the completion queues.
    pub cqns: Vec<u32>,
    pub(super) failures: Vec<String>,
    /// The back end destroys what is left when it closes, which would hide a leak from the model.
    pub(super) live: usize,
    pub(super) is_closed: bool,
}

pub(super) struct Tap {
    pub card: PciCard,
    pub engine: Option<Arc<dyn Engine>>,
    pub seen: Arc<Mutex<Seen>>,
}

impl Tap {
    fn seen(&self) -> MutexGuard<'_, Seen> {
        lock(&self.seen)
    }

    fn note<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.seen().failures.push(error.to_string()))
    }

    fn made<T>(&self, result: Result<T>) -> Result<T> {
        self.note(result).inspect(|_| self.seen().live += 1)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.seen().is_closed = true;
    }
}

impl Card for Tap {
    fn identity(&self) -> &Identity {
        self.card.identity()
    }

    fn capabilities(&self) -> &Capabilities {
        self.card.capabilities()
    }

    fn port(&self, number: u8) -> Result<Port> {
        self.card.port(number)
    }

    fn alloc_pd(&self) -> Result<Object> {
        self.made(self.card.alloc_pd())
    }

    fn alloc_uar(&self, doorbell: Doorbell) -> Result<Uar> {
        if self.seen().refused_doorbells.contains(&doorbell) {
            return Err(Error::new(
                ErrorKind::Refused,
                format!("the host maps no {doorbell:?} page"),
            ));
        }
        let uar = self.made(self.card.alloc_uar(doorbell))?;
        self.seen().registers.push(uar.register.as_ptr().expose_provenance());
        Ok(uar)
    }

    unsafe fn register_ordered(
        &self,
        pd: Object,
        memory: NonNull<[u8]>,
        access: Access,
        order: Order,
    ) -> Result<Object> {
        // SAFETY: the caller's promise.
        self.made(unsafe { self.card.register_ordered(pd, memory, access, order) })
    }

    fn register_dma_buf(
        &self,
        pd: Object,
        buf: &DmaBuf<'_>,
        access: Access,
        order: Order,
    ) -> Result<Object> {
        match self.card.register_dma_buf(pd, buf, access, order) {
            // The model cannot map a real GPU's memory, and only a try can tell.
            Err(error) if error.kind() == ErrorKind::Unsupported && cuda::is_real() => Err(error),
            result => self.made(result),
        }
    }

    fn create_indirect_key(&self, pd: Object, entries: u32) -> Result<Object> {
        self.made(self.card.create_indirect_key(pd, entries))
    }

    fn open_event_channel(&self) -> Result<Arc<dyn EventChannel>> {
        if self.seen().refuses_events {
            return Err(Error::new(ErrorKind::Refused, "the host has no event channel"));
        }
        self.note(self.card.open_event_channel())
    }

    fn create_cq(&self, spec: &CqSpec) -> Result<Object> {
        self.seen().cqs.push(RingAt::of(&spec.ring));
        self.made(self.card.create_cq(spec)).inspect(|cq| self.seen().cqns.push(cq.number))
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<Object> {
        self.made(self.card.create_srq(spec))
    }

    fn create_qp(&self, spec: &QpSpec) -> Result<Object> {
        self.seen().qps.push(RingAt::of(&spec.ring));
        self.made(self.card.create_qp(spec))
    }

    fn connect_qp(&self, qp: Object, connection: &Connection) -> Result<()> {
        self.note(self.card.connect_qp(qp, connection))
    }

    fn activate_ud(&self, qp: Object) -> Result<()> {
        self.note(self.card.activate_ud(qp))
    }

    fn fail_qp(&self, qp: Object) -> Result<()> {
        self.note(self.card.fail_qp(qp))
    }

    fn reset_qp(&self, qp: Object) -> Result<()> {
        self.note(self.card.reset_qp(qp))
    }

    fn check_dc(&self) -> Result<()> {
        self.card.check_dc()
    }

    fn create_dct(&self, spec: &DctSpec) -> Result<Object> {
        self.made(self.card.create_dct(spec))
    }

    fn activate_dci(&self, qp: Object, settings: &Initiator) -> Result<()> {
        self.note(self.card.activate_dci(qp, settings))
    }

    fn resolve_path(&self, request: &PathRequest) -> Result<Path> {
        self.card.resolve_path(request)
    }

    fn destroy(&self, object: Object) -> Result<()> {
        self.note(self.card.destroy(object)).inspect(|()| self.seen().live -= 1)
    }

    fn poll_event(&self) -> Option<Event> {
        let event = self.seen().events.pop();
        event.or_else(|| self.card.poll_event())
    }

    fn engine(&self) -> Option<Arc<dyn Engine>> {
        self.engine.clone().or_else(|| self.card.engine())
    }
}
