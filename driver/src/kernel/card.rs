//! [`Card`] on an open device.

use std::collections::{HashMap, VecDeque};
use std::mem;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::channel::Handle;
use super::completions::CompletionChannel;
use super::context::Context;
use super::devx::Devx;
use super::doorbells::Doorbells;
use super::events::{self, DevxEvents, Report};
use super::table::{Entry, Held, Table, unknown};
use super::{Device, Interface, advice, port, verbs};
use crate::card::*;
use crate::command::{self, HcaCaps};
use crate::error::{Error, ErrorKind, Result};
use crate::host::lock;

/// An mlx5 device, open through the kernel. Dropping it destroys the objects that are left.
///
/// A forked child shares the descriptor, and through it could destroy its parent's objects and
/// take its parent's events. So in a child this sends nothing and frees nothing.
#[derive(Debug)]
pub struct KernelCard {
    pub(super) owner: u32,
    pub(super) device: Device,
    pub(super) identity: Identity,
    pub(super) capabilities: Capabilities,
    pub(super) interface: Interface,
    /// The capability pages, where there is DevX.
    pub(super) firmware: Option<HcaCaps>,
    pub(super) devx_events: Option<DevxEvents>,
    /// Not held over calls that may take long, such as registering memory or finding a path.
    pub(super) state: Mutex<State>,
    pub(super) context: Context,
}

#[derive(Debug, Default)]
pub(super) struct State {
    pub table: Table,
    /// The kernel's counter set for each port that has had a DevX queue pair.
    pub counter_sets: HashMap<u8, u32>,
    doorbells: Doorbells,
    last_serial: u64,
    /// The domain of the address handles with which paths are found.
    path_pd: Option<Handle>,
    /// What has been read from the kernel and not yet polled.
    reports: VecDeque<Report>,
    /// Partition key tables by port, each until its port changes.
    pkeys: HashMap<u8, Vec<u16>>,
    /// Whether the device has failed, after which there is nothing more to read.
    failed: bool,
}

impl State {
    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}

impl KernelCard {
    /// What the kernel and the firmware offered, and why the rest is missing.
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    fn is_forked(&self) -> bool {
        std::process::id() != self.owner
    }

    /// Every operation starts here. The check comes first, as a child may inherit the lock held.
    pub(super) fn state(&self) -> Result<MutexGuard<'_, State>> {
        if self.is_forked() {
            let text = "it was opened before a fork: the child must open it again";
            return Err(self.named(Error::new(ErrorKind::InvalidInput, text)));
        }
        Ok(lock(&self.state))
    }

    pub(super) fn named(&self, error: Error) -> Error {
        error.context(&self.identity)
    }

    pub(super) fn devx(&self) -> Devx<'_> {
        Devx { channel: &self.context.channel, device: &self.identity }
    }

    /// The handle of an object of this kind that was made through verbs.
    pub(super) fn verbs_handle(&self, object: Object, kind: ObjectKind) -> Result<Handle> {
        match self.state()?.table.get(object) {
            Ok((Held::Verbs(handle), _)) if object.kind == kind => Ok(handle),
            _ => Err(self.named(unknown(object))),
        }
    }

    /// Takes charge of an object that has no events.
    pub(super) fn keep(&self, entry: Entry) -> Result<Object> {
        let (mut state, object) = (self.state()?, entry.object);
        let serial = state.next_serial();
        state.table.insert(serial, entry);
        Ok(object)
    }

    pub(super) fn check_port(&self, number: u8) -> Result<()> {
        drop(self.state()?);
        let ports = self.capabilities.ports;
        if (1..=ports).contains(&number) {
            return Ok(());
        }
        let text = format!("there is no port {number}: it has {ports}, numbered from 1");
        Err(self.named(Error::new(ErrorKind::NotFound, text)))
    }

    fn new_pd(&self) -> Result<verbs::Made> {
        verbs::alloc_pd(&self.context.channel)
            .map_err(|error| advice::refused("making a protection domain", &error))
    }

    fn path_pd(&self) -> Result<Handle> {
        let mut state = self.state()?;
        let handle = state.path_pd.map_or_else(|| self.new_pd().map(|pd| pd.handle), Ok)?;
        Ok(*state.path_pd.insert(handle))
    }

    fn collect_reports(&self, state: &mut State) {
        let next = || {
            events::read_verbs(&self.context.events).or_else(|| self.devx_events.as_ref()?.read())
        };
        while !state.failed
            && let Some(report) = next()
        {
            match report {
                Report::Port(port) => drop(state.pkeys.remove(&port)),
                Report::DeviceFailed => state.failed = true,
                Report::Object { .. } | Report::Other => {}
            }
            state.reports.push_back(report);
        }
    }

    /// Each of a table's 128 or more slots costs the kernel a firmware command, so it is kept.
    fn pkeys(&self, port: u8, read: impl FnOnce() -> Vec<u16>) -> Vec<u16> {
        // The lock is held while reading, so that a change meanwhile is collected afterwards.
        let Ok(mut state) = self.state() else { return Vec::new() };
        self.collect_reports(&mut state);
        let table = state.pkeys.remove(&port).unwrap_or_else(read);
        // Every port has a key, so a table of zeros is a failure to read it.
        if table.iter().any(|&key| key != 0) {
            state.pkeys.insert(port, table.clone());
        }
        table
    }

    /// Destroys an object that the table no longer lists.
    fn release(&self, entry: &Entry) -> Result<()> {
        let (channel, Object { kind, number }) = (&self.context.channel, entry.object);
        tracing::trace!(verb = %format_args!("DESTROY_{}", format!("{kind:?}").to_uppercase()));
        let result = match entry.held {
            Held::Verbs(handle) => verbs::destroy(channel, kind, handle),
            Held::Devx { object, umem } => self.devx().destroy(object).inspect(|()| {
                umem.into_iter().for_each(|umem| self.devx().release_umem(umem));
            }),
            Held::Doorbell(register) => {
                self.state()?.doorbells.give_back(channel, register);
                Ok(())
            }
        };
        let doing = format_args!("destroying {kind:?} {number:#x}");
        result.map_err(|error| self.named(advice::refused(doing, &error)))
    }
}

impl Card for KernelCard {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn board_id(&self) -> Option<String> {
        self.device.board_id.clone()
    }

    fn capability_pages(&self) -> Option<&HcaCaps> {
        self.firmware.as_ref()
    }

    fn port(&self, number: u8) -> Result<Port> {
        self.check_port(number)?;
        let device = self.device.as_named_now();
        let pkeys = |slots| self.pkeys(number, || device.pkeys(number, slots));
        port::query(&self.context.channel, &device, number, pkeys).map_err(|e| self.named(e))
    }

    fn alloc_pd(&self) -> Result<Object> {
        drop(self.state()?);
        self.keep(self.new_pd().map_err(|error| self.named(error))?.entry(ObjectKind::Pd))
    }

    fn alloc_uar(&self, doorbell: Doorbell) -> Result<Uar> {
        let mut state = self.state()?;
        tracing::trace!(verb = "ALLOC_UAR");
        let (held, register) = (state.doorbells.take(&self.context, doorbell))
            .map_err(|error| self.named(advice::doorbell_refused(doorbell, &error)))?;
        // Threads share a UAR, and old kernels hide its index, so the number is our own.
        let serial = state.next_serial();
        let object = Object { kind: ObjectKind::Uar, number: serial as u32 };
        state.table.insert(serial, Entry::new(object, Held::Doorbell(held)));
        Ok(Uar { object, register, doorbell })
    }

    unsafe fn register_ordered(
        &self,
        pd: Object,
        memory: NonNull<[u8]>,
        access: Access,
        order: Order,
    ) -> Result<Object> {
        let (handle, len) = (self.verbs_handle(pd, ObjectKind::Pd)?, memory.len());
        if len == 0 {
            let text = "a memory region cannot be empty";
            return Err(self.named(Error::new(ErrorKind::InvalidInput, text)));
        }
        let doing = format_args!("registering {len} bytes");
        let made = verbs::register(&self.context.channel, handle, memory, access, order)
            .map_err(|error| self.named(advice::pinning_refused(doing, len, &error)))?;
        self.keep(Entry { needs: vec![pd], ..made.entry(ObjectKind::Mkey) })
    }

    fn register_dma_buf(
        &self,
        pd: Object,
        buf: &DmaBuf<'_>,
        access: Access,
        order: Order,
    ) -> Result<Object> {
        self.make_dma_buf_key(pd, buf, access, order)
    }

    fn create_indirect_key(&self, pd: Object, entries: u32) -> Result<Object> {
        self.verbs_handle(pd, ObjectKind::Pd)?;
        let Some(caps) = &self.firmware else {
            let text = "indirect keys need DevX, which this device does not have";
            return Err(self.named(Error::new(ErrorKind::Unsupported, text)));
        };
        // A changing tag makes it less likely that a stale key opens the index's next user.
        let tag = self.state()?.next_serial() as u8;
        let request = command::create_indirect_mkey(caps, pd, entries, tag);
        let (handle, object) = self.devx().create(&request.map_err(|e| self.named(e))?)?;
        let held = Held::Devx { object: handle, umem: None };
        self.keep(Entry { needs: vec![pd], ..Entry::new(object, held) })
    }

    fn open_event_channel(&self) -> Result<Arc<dyn EventChannel>> {
        let page = self.state()?.doorbells.arming_page(&self.context);
        let channel = page.and_then(|page| CompletionChannel::open(&self.context.channel, page));
        let refused = |error| self.named(advice::refused("opening a completion channel", &error));
        Ok(Arc::new(channel.map_err(refused)?))
    }

    fn create_cq(&self, spec: &CqSpec) -> Result<Object> {
        self.make_cq(spec)
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<Object> {
        self.make_srq(spec)
    }

    fn create_qp(&self, spec: &QpSpec) -> Result<Object> {
        self.make_qp(spec)
    }

    fn connect_qp(&self, qp: Object, connection: &Connection) -> Result<()> {
        self.connect(qp, connection)
    }

    fn activate_ud(&self, qp: Object) -> Result<()> {
        self.activate(qp)
    }

    fn fail_qp(&self, qp: Object) -> Result<()> {
        self.fail(qp)
    }

    fn reset_qp(&self, qp: Object) -> Result<()> {
        self.reset(qp)
    }

    fn check_dc(&self) -> Result<()> {
        self.dc_caps().map(drop)
    }

    fn create_dct(&self, spec: &DctSpec) -> Result<Object> {
        self.make_dct(spec)
    }

    fn activate_dci(&self, qp: Object, settings: &Initiator) -> Result<()> {
        self.activate_initiator(qp, settings)
    }

    fn resolve_path(&self, request: &PathRequest) -> Result<Path> {
        self.check_port(request.port)?;
        port::resolve(&self.context.channel, request, || self.path_pd()).map_err(|e| self.named(e))
    }

    fn destroy(&self, object: Object) -> Result<()> {
        if self.is_forked() {
            return Ok(());
        }
        // Out of the table first: once it is destroyed, another thread may be given its number.
        let (serial, entry) = self.state()?.table.remove(object).map_err(|e| self.named(e))?;
        let result = self.release(&entry);
        if result.is_err() {
            self.state()?.table.insert(serial, entry);
        }
        result
    }

    fn poll_event(&self) -> Option<Event> {
        let mut state = self.state().ok()?;
        self.collect_reports(&mut state);
        while let Some(report) = state.reports.pop_front() {
            let event = match report {
                Report::Object { serial, kind } => {
                    state.table.by_serial(serial).and_then(|object| events::event(object, kind))
                }
                Report::Port(port) => Some(Event::PortChanged { port }),
                Report::DeviceFailed => {
                    let error = Error::new(ErrorKind::Device, "the card failed, or was removed");
                    Some(Event::CardFailed(self.named(error.hint("See `dmesg`"))))
                }
                Report::Other => None,
            };
            if event.is_some() {
                return event;
            }
        }
        None
    }
}

impl Drop for KernelCard {
    fn drop(&mut self) {
        // Closing the descriptor would do this only if no child held a copy of it.
        let left = self.state().map(|state| state.table.newest_first()).unwrap_or_default();
        for object in left {
            if let Err(error) = self.destroy(object) {
                tracing::warn!(%error, "an object outlives its device");
            }
        }
        let forked = self.is_forked();
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if forked {
            // The child has none of these mappings, and may have put its own in their place.
            mem::forget(mem::take(state));
        } else {
            state.table.leak_rings();
        }
    }
}
