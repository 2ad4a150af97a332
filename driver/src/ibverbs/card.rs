//! [`Card`] on a device of libibverbs.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use super::abi::{DeviceAttr, ibv_access, ibv_offset};
use super::calls::Operations;
use super::events::Channel;
use super::library::{Context, Handle, made, status};
use crate::card::*;
use crate::error::{Error, ErrorKind, Result};
use crate::host::lock;
use crate::kernel::{self, advice};
use crate::memory::{Arena, Block};

/// A card of any make, open through libibverbs. In a forked child it does nothing and frees nothing.
///
/// An object must not be destroyed while another thread names it in a call.
#[derive(Debug)]
pub struct VerbsCard {
    pub(super) device: kernel::Device,
    pub(super) identity: Identity,
    pub(super) attributes: DeviceAttr,
    pub(super) capabilities: Capabilities,
    pub(super) operations: Operations,
    /// Not held over calls that may take long, such as registering memory or finding a path.
    pub(super) state: Mutex<State>,
    pub(super) context: Arc<Context>,
}

#[derive(Debug, Default)]
pub(super) struct State {
    objects: HashMap<Object, Entry>,
    last_serial: u32,
    /// What has been read from the kernel and not yet polled.
    pub events: VecDeque<Event>,
    /// Partition key tables by port, each until its port changes.
    pub pkeys: HashMap<u8, Vec<u16>>,
    /// The inline size that the card took, by the type of queue pair.
    pub inline_sizes: HashMap<u32, u32>,
    /// Whether the device has failed, after which there is nothing more to read.
    pub has_failed: bool,
    /// What stands for every doorbell page. Nothing is stored to it.
    page: Option<Block>,
}

impl State {
    /// A number for an object that the verbs give none.
    pub fn next_serial(&mut self) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1);
        self.last_serial
    }
}

/// What is kept of an object.
#[derive(Debug, Default)]
pub(super) struct Entry {
    /// A doorbell page has none, nor has a shared receive queue that the card does not have.
    pub handle: Option<Handle>,
    /// Of such a queue: the entries that each of its queue pairs needs, and their ranges.
    pub lends: (u32, u32),
    /// Of a queue pair.
    pub max_inline: u32,
    /// Of a completion queue.
    pub _channel: Option<Arc<dyn EventChannel>>,
}

impl Entry {
    pub fn of(handle: Handle) -> Self {
        Self { handle: Some(handle), ..Self::default() }
    }
}

pub(super) fn rights(access: Access) -> u32 {
    let rights = [
        (access.local_write, ibv_access::LOCAL_WRITE),
        (access.remote_read, ibv_access::REMOTE_READ),
        (access.remote_write, ibv_access::REMOTE_WRITE),
        (access.remote_atomic, ibv_access::REMOTE_ATOMIC),
    ];
    rights.into_iter().filter_map(|(is_given, bit)| is_given.then_some(bit)).sum()
}

fn key_flags(access: Access, order: Order) -> u32 {
    rights(access) | if order == Order::Relaxed { ibv_access::RELAXED_ORDERING } else { 0 }
}

impl VerbsCard {
    /// What the device claims, as libibverbs gives it.
    pub fn attributes(&self) -> kernel::Attributes {
        kernel::numbers(&DeviceAttr::STRUCT, zerocopy::IntoBytes::as_bytes(&self.attributes))
    }

    /// How many objects of this kind have been made and not destroyed.
    pub fn live(&self, kind: ObjectKind) -> Result<usize> {
        Ok(self.state()?.objects.keys().filter(|object| object.kind == kind).count())
    }

    /// The key by which a peer names registered memory. The object's number is the local one.
    pub fn remote_key(&self, key: Object) -> Result<u32> {
        // SAFETY: the table lists the region.
        Ok(unsafe { self.handle(key, ObjectKind::Mkey)?.member(ibv_offset::RKEY) })
    }

    /// Every operation starts here. The check comes first, as a child may inherit the lock held.
    pub(super) fn state(&self) -> Result<MutexGuard<'_, State>> {
        if self.context.is_forked() {
            return Err(self.invalid("it was opened before a fork: the child must open it again"));
        }
        Ok(lock(&self.state))
    }

    pub(super) fn named(&self, error: Error) -> Error {
        error.context(&self.identity)
    }

    fn invalid(&self, text: impl Into<String>) -> Error {
        self.named(Error::new(ErrorKind::InvalidInput, text))
    }

    fn unknown(&self, object: Object) -> Error {
        self.invalid(format!("it has no such {:?} as {:#x}", object.kind, object.number))
    }

    fn lacks(&self, what: &str) -> Error {
        self.named(Error::new(ErrorKind::Unsupported, format!("the verbs have no {what}")))
    }

    pub(super) fn no_dc(&self) -> Error {
        self.lacks("DC")
    }

    pub(super) fn entry<T>(&self, object: Object, read: impl FnOnce(&Entry) -> T) -> Result<T> {
        self.state()?.objects.get(&object).map(read).ok_or_else(|| self.unknown(object))
    }

    pub(super) fn handle(&self, object: Object, kind: ObjectKind) -> Result<Handle> {
        let handle = self.entry(object, |entry| entry.handle)?;
        handle.filter(|_| object.kind == kind).ok_or_else(|| self.unknown(object))
    }

    pub(super) fn keep(&self, kind: ObjectKind, number: u32, entry: Entry) -> Result<Object> {
        let object = Object { kind, number };
        self.state()?.objects.insert(object, entry);
        Ok(object)
    }

    fn keep_region(&self, region: Handle) -> Result<Object> {
        // SAFETY: the region was just made.
        self.keep(ObjectKind::Mkey, unsafe { region.member(ibv_offset::LKEY) }, Entry::of(region))
    }

    pub(super) fn release(&self, object: Object) -> Result<()> {
        // Out of the table first: once it is destroyed, another thread may be given its number.
        let entry = self.state()?.objects.remove(&object).ok_or_else(|| self.unknown(object))?;
        let Some(handle) = entry.handle else { return Ok(()) };
        let library = self.context.library;
        let destroy = match object.kind {
            ObjectKind::Pd => library.ibv_dealloc_pd,
            ObjectKind::Mkey => library.ibv_dereg_mr,
            ObjectKind::Cq => library.ibv_destroy_cq,
            ObjectKind::Srq => library.ibv_destroy_srq,
            _ => library.ibv_destroy_qp,
        };
        // SAFETY: the handle is live and of that kind, and the table no longer gives it out.
        let Err(error) = status(unsafe { destroy(handle) }) else { return Ok(()) };
        self.state()?.objects.insert(object, entry);
        let doing = format_args!("destroying {:?} {:#x}", object.kind, object.number);
        Err(self.named(advice::refused(doing, &error)))
    }

    fn check_port(&self, number: u8) -> Result<()> {
        drop(self.state()?);
        match self.capabilities.ports {
            ports if (1..=ports).contains(&number) => Ok(()),
            ports => {
                let text = format!("there is no port {number}: it has {ports}, numbered from 1");
                Err(self.named(Error::new(ErrorKind::NotFound, text)))
            }
        }
    }
}

impl Card for VerbsCard {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn board_id(&self) -> Option<String> {
        self.device.board_id.clone()
    }

    fn port(&self, number: u8) -> Result<Port> {
        self.check_port(number)?;
        self.query_port(number).map_err(|error| self.named(error))
    }

    fn alloc_pd(&self) -> Result<Object> {
        let number = self.state()?.next_serial();
        // SAFETY: the device is open.
        let pd = made(unsafe { (self.context.library.ibv_alloc_pd)(self.context.handle) })
            .map_err(|error| self.named(advice::refused("making a protection domain", &error)))?;
        self.keep(ObjectKind::Pd, number, Entry::of(pd))
    }

    fn alloc_uar(&self, doorbell: Doorbell) -> Result<Uar> {
        if doorbell == Doorbell::BlueFlame {
            return Err(self.lacks("BlueFlame"));
        }
        let (number, register) = {
            let mut state = self.state()?;
            let page = state.page.take().map_or_else(|| Arena::new(None).alloc(1), Ok)?;
            (state.next_serial(), state.page.insert(page).as_ptr())
        };
        Ok(Uar {
            object: self.keep(ObjectKind::Uar, number, Entry::default())?,
            register,
            doorbell,
        })
    }

    unsafe fn register_ordered(
        &self,
        pd: Object,
        memory: NonNull<[u8]>,
        access: Access,
        order: Order,
    ) -> Result<Object> {
        let (pd, library) = (self.handle(pd, ObjectKind::Pd)?, self.context.library);
        let (start, len) = (memory.cast::<u8>().as_ptr(), memory.len());
        if len == 0 {
            return Err(self.invalid("a memory region cannot be empty"));
        }
        // SAFETY: the table lists the domain, and the memory is the caller's promise.
        let region = made(unsafe {
            match library.ibv_reg_mr_iova2.filter(|_| order == Order::Relaxed) {
                Some(newer) => newer(pd, start, len, start.addr() as u64, key_flags(access, order)),
                None => (library.ibv_reg_mr)(pd, start, len, rights(access)),
            }
        });
        let refused = |error: io::Error| {
            self.named(advice::pinning_refused(
                format_args!("registering {len} bytes"),
                len,
                &error,
            ))
        };
        self.keep_region(region.map_err(refused)?)
    }

    fn register_dma_buf(
        &self,
        pd: Object,
        buf: &DmaBuf<'_>,
        access: Access,
        order: Order,
    ) -> Result<Object> {
        let (pd, DmaBuf { fd, offset, len, address, way }) =
            (self.handle(pd, ObjectKind::Pd)?, *buf);
        if way == Some(DmaBufWay::Umem) {
            return Err(self.lacks("umems"));
        }
        let register = self.context.library.ibv_reg_dmabuf_mr;
        let register =
            register.ok_or_else(|| self.lacks("dma-bufs in this build of libibverbs"))?;
        let (fd, flags) = (fd.as_raw_fd(), key_flags(access, order));
        // SAFETY: the table lists the domain, and the region keeps the dma-buf alive.
        let region = made(unsafe { register(pd, offset, len, address, fd, flags) });
        let doing = format_args!("registering {len} bytes of a dma-buf");
        self.keep_region(region.map_err(|it| self.named(advice::dma_buf_refused(doing, &it)))?)
    }

    fn create_indirect_key(&self, _: Object, _: u32) -> Result<Object> {
        Err(self.lacks("indirect keys"))
    }

    fn open_event_channel(&self) -> Result<Arc<dyn EventChannel>> {
        drop(self.state()?);
        Ok(Arc::new(Channel::open(&self.context).map_err(|error| self.named(error))?))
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

    fn reset_qp(&self, _: Object) -> Result<()> {
        Err(self.no_dc())
    }

    fn check_dc(&self) -> Result<()> {
        Err(self.no_dc())
    }

    fn create_dct(&self, _: &DctSpec) -> Result<Object> {
        Err(self.no_dc())
    }

    fn activate_dci(&self, _: Object, _: &Initiator) -> Result<()> {
        Err(self.no_dc())
    }

    fn resolve_path(&self, request: &PathRequest) -> Result<Path> {
        self.check_port(request.port)?;
        self.find_path(request).map_err(|error| self.named(error))
    }

    fn destroy(&self, object: Object) -> Result<()> {
        if self.context.is_forked() { Ok(()) } else { self.release(object) }
    }

    fn poll_event(&self) -> Option<Event> {
        let mut state = self.state().ok()?;
        self.collect_events(&mut state);
        state.events.pop_front()
    }

    fn as_verbs(&self) -> Option<&VerbsCard> {
        Some(self)
    }
}

impl Drop for VerbsCard {
    fn drop(&mut self) {
        // The child does not have the page, and may have put a mapping of its own in its place.
        if self.context.is_forked() {
            std::mem::forget(std::mem::take(&mut self.state));
        }
    }
}
