//! A model behind a PCI function that a test can watch and tamper with.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bellpull_driver::card::*;
use bellpull_driver::command::Request;
use bellpull_driver::error::{Error, ErrorKind, Result};
use bellpull_driver::format::{cmd_status, initial_seg, mbox_in, mbox_out};
use bellpull_driver::memory::Arena;
use bellpull_driver::pci::{PciCard, PciFunction, Settings};
use bellpull_model::{Fabric, Model, Observer};

pub const ROCE: &str = "connectx-6-dx";
pub const INFINIBAND: &str = "connectx-6";

pub const ALL: Access =
    Access { local_write: true, remote_read: true, remote_write: true, remote_atomic: true };

/// Short waits: the model answers a command at once or never.
pub fn quick() -> Settings {
    Settings { command_timeout: Duration::from_millis(20), ..Settings::default() }
}

/// What the function has seen, and how it is to misbehave.
#[derive(Default)]
pub struct Bench {
    pub resets: u32,
    /// Every answered command: its input, and whether it succeeded.
    pub commands: Vec<(Request, bool)>,
    /// Values that registers read as, by offset.
    pub registers: HashMap<usize, u32>,
    /// The number of further DMA mappings that succeed.
    pub mappings_left: Option<usize>,
    pub unmapping_fails: bool,
    /// Runs before each command's doorbell reaches the card.
    pub before_command: Option<Box<dyn FnMut() + Send>>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Bench>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Bench> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl Observer for Shared {
    fn command(&mut self, input: &[u8], output: &[u8], _refusal: Option<&str>) {
        let request = Request { input: input.to_vec(), output_len: output.len() };
        let done = mbox_out::STATUS.get(output) == u32::from(cmd_status::OK);
        self.lock().commands.push((request, done));
    }
}

pub struct Rig {
    pub model: Model,
    bench: Shared,
}

impl Rig {
    pub fn new(profile: &str) -> Self {
        Self::with(profile, &[])
    }

    /// A model with some capabilities changed.
    pub fn with(profile: &str, capabilities: &[(&str, u64)]) -> Self {
        let profile = bellpull_tests::bench::profile(profile, capabilities);
        let bench = Shared::default();
        let model = Model::builder(profile).wire(Fabric::new()).observer(bench.clone());
        Self { model: model.build().unwrap(), bench }
    }

    pub fn bench(&self) -> MutexGuard<'_, Bench> {
        self.bench.lock()
    }

    pub fn try_open(&self, settings: &Settings) -> Result<PciCard> {
        let function = Tampered { inner: self.model.function(), bench: self.bench.clone() };
        PciCard::open(Box::new(function), settings)
    }

    pub fn open(&self) -> PciCard {
        self.try_open(&quick()).unwrap()
    }

    /// The successful commands with this opcode.
    pub fn sent(&self, opcode: u16) -> Vec<Vec<u8>> {
        let bench = self.bench();
        let done = bench.commands.iter().filter(|(r, done)| *done && r.opcode() == opcode);
        done.map(|(request, _)| request.input.clone()).collect()
    }

    /// Those of them with this `op_mod`.
    pub fn sent_as(&self, opcode: u16, op_mod: u32) -> Vec<Vec<u8>> {
        self.sent(opcode).into_iter().filter(|input| mbox_in::OP_MOD.get(input) == op_mod).collect()
    }

    /// The driver has ended every mapping itself, and the card never reached past one.
    #[track_caller]
    pub fn assert_all_freed(&self) {
        assert_eq!(self.model.live_objects(), 0);
        assert_eq!((self.model.live_mappings(), self.model.mappings_abandoned()), (0, 0));
        assert_eq!(self.model.statistics().dma_refused, 0);
    }

    /// All is freed, and by commands alone.
    #[track_caller]
    pub fn assert_closed_in_order(&self) {
        self.assert_all_freed();
        let statistics = self.model.statistics();
        assert_eq!((self.bench().resets, statistics.objects_abandoned), (0, 0), "{statistics:?}");
        let last = self.bench().commands.last().map(|(request, done)| (request.name(), *done));
        assert_eq!(last, Some(("DISABLE_HCA", true)));
    }
}

struct Tampered {
    inner: Box<dyn PciFunction>,
    bench: Shared,
}

impl PciFunction for Tampered {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn part_id(&self) -> u16 {
        self.inner.part_id()
    }

    fn numa_node(&self) -> Option<u32> {
        None
    }

    fn read32(&self, offset: usize) -> u32 {
        let forced = self.bench.lock().registers.get(&offset).copied();
        forced.unwrap_or_else(|| self.inner.read32(offset))
    }

    fn write32(&self, offset: usize, value: u32) {
        if offset == initial_seg::COMMAND_DOORBELL_VECTOR.word_offset() {
            // The hook may make the model answer a command, and its observer takes the lock.
            let mut hook = self.bench.lock().before_command.take();
            hook.iter_mut().for_each(|hook| hook());
            self.bench.lock().before_command = hook;
        }
        self.inner.write32(offset, value);
    }

    fn map_uar(&self, index: u32, doorbell: Doorbell) -> Result<NonNull<u8>> {
        self.inner.map_uar(index, doorbell)
    }

    unsafe fn map_dma(&self, pages: NonNull<[u8]>, align: usize, writable: bool) -> Result<u64> {
        if let Some(left) = &mut self.bench.lock().mappings_left {
            let none = || Error::new(ErrorKind::Exhausted, "no more mappings");
            *left = left.checked_sub(1).ok_or_else(none)?;
        }
        // SAFETY: the contract is the caller's own.
        unsafe { self.inner.map_dma(pages, align, writable) }
    }

    fn unmap_dma(&self, iova: u64, len: usize) -> Result<()> {
        if self.bench.lock().unmapping_fails {
            return Err(Error::new(ErrorKind::Io, "the mapping stays"));
        }
        self.inner.unmap_dma(iova, len)
    }

    fn reset(&self) -> Result<()> {
        self.bench.lock().resets += 1;
        self.inner.reset()
    }

    fn engine(&self) -> Option<Arc<dyn Engine>> {
        self.inner.engine()
    }
}

/// A zeroed ring of `len` bytes, with its record after them.
pub fn ring(arena: &Arena, len: usize) -> Ring {
    Ring { memory: Arc::new(arena.alloc(len + 64).unwrap()), len, record_offset: len }
}

pub fn cq_spec(arena: &Arena, uar: Object) -> CqSpec {
    CqSpec { ring: ring(arena, 64 << 6), log_entries: 6, entry_size: 64, uar, events: None }
}

pub fn path_to_self(port: &Port) -> PathRequest {
    let source = port.gids[0];
    let Port { number, lid, mac, .. } = *port;
    PathRequest {
        port: number,
        source,
        gid: source.gid,
        lid,
        mac,
        traffic_class: 0,
        service_level: 0,
    }
}

/// Makes one object of each kind, with an RC queue pair that is connected to itself, and lists
/// them oldest first. `memory` must outlive the card.
pub fn furnish(card: &dyn Card, memory: &Ring) -> Result<Vec<Object>> {
    let arena = Arena::new(None);
    let pd = card.alloc_pd()?;
    let uar = card.alloc_uar(Doorbell::NonCached)?.object;
    // SAFETY: the caller keeps the memory.
    let key = unsafe { card.register(pd, memory.memory.bytes(), ALL) }?;
    let indirect = card.create_indirect_key(pd, 3)?;
    let cq = card.create_cq(&cq_spec(&arena, uar))?;
    let srq = SrqSpec { ring: ring(&arena, 32 << 8), pd, log_entries: 8, log_stride: 5 };
    let srq = card.create_srq(&srq)?;
    let spec = QpSpec {
        ring: ring(&arena, 64 << 7),
        service: Service::Rc { access: ALL },
        pd,
        uar,
        cq,
        log_send_blocks: 7,
        receives: Receives::Shared(srq),
        port: 1,
        pkey_index: 0,
        scatter_to_cqe: true,
    };
    let ud = card.create_qp(&QpSpec {
        ring: ring(&arena, (16 << 4) + (64 << 7)),
        service: Service::Ud { qkey: 7 },
        receives: Receives::Own { log_entries: 4, log_stride: 4 },
        ..spec.clone()
    })?;
    card.activate_ud(ud)?;
    let rc = card.create_qp(&spec)?;
    let port = card.port(1)?;
    let connection = Connection {
        path: card.resolve_path(&path_to_self(&port))?,
        mtu: port.mtu,
        remote_qpn: rc.number,
        send_psn: 5,
        recv_psn: 5,
        reads_out: 4,
        reads_in: 4,
        ack_timeout: 14,
        retries: 7,
        rnr_retries: 7,
        rnr_timer: 12,
    };
    card.connect_qp(rc, &connection)?;
    Ok(vec![pd, uar, key, indirect, cq, srq, ud, rc])
}

pub fn scratch() -> Ring {
    ring(&Arena::new(None), 4096)
}

#[track_caller]
pub fn assert_error<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
