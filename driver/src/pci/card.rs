//! [`Card`] for a PCI function that this process owns.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use super::dma::Mapping;
use super::ethernet::Ethernet;
use super::firmware::Firmware;
use super::life::{self, Running};
use super::objects::Objects;
use super::{PciFunction, Settings, infiniband};
use crate::card::*;
use crate::command::{self, Qp, Request};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{opcode, query_adapter_out, query_adapter_param_block, uar};
use crate::host::lock;

/// A card whose firmware we talk to ourselves. Commands go one at a time.
///
/// Dropping it destroys what is left on the card, takes firmware's pages back and disables the
/// function. Where that cannot be done, or any command has timed out, it resets the function.
pub struct PciCard {
    identity: Identity,
    capabilities: Capabilities,
    running: Running,
    /// `None` on InfiniBand.
    ethernet: Option<Ethernet>,
    engine: Option<Arc<dyn Engine>>,
    /// The process that opened the card. A forked child has none of the card's memory.
    owner: u32,
    state: ManuallyDrop<Mutex<State>>,
}

struct State {
    objects: Objects,
    firmware: Firmware,
}

impl PciCard {
    /// Brings the function up, as far as a port with its addresses. The link may come up later.
    pub fn open(function: Box<dyn PciFunction>, settings: &Settings) -> Result<Self> {
        settings.check().map_err(|error| error.context(function.name()))?;
        let mut firmware = Firmware::attach(function.into(), settings)?;
        let mut objects = Objects::default();
        let (running, ethernet) = bring_up(&mut firmware, &mut objects, settings)
            .inspect_err(|error| reset(&firmware, error))?;
        tracing::debug!(card = %firmware.identity, pages = firmware.pages.lent(), "opened");
        let mut capabilities = running.caps.capabilities();
        if ethernet.is_some() {
            capabilities.ports = 1;
        }
        Ok(Self {
            identity: firmware.identity.clone(),
            capabilities,
            running,
            ethernet,
            engine: firmware.function.engine(),
            owner: std::process::id(),
            state: ManuallyDrop::new(Mutex::new(State { objects, firmware })),
        })
    }

    fn is_inherited(&self) -> bool {
        std::process::id() != self.owner
    }

    fn lock(&self) -> Result<MutexGuard<'_, State>> {
        if self.is_inherited() {
            let text = format!("{}: the card belongs to process {}", self.identity, self.owner);
            return Err(Error::new(ErrorKind::InvalidInput, text));
        }
        Ok(lock(&self.state))
    }

    fn check_port(&self, number: u8) -> Result<()> {
        let ports = self.capabilities.ports;
        if (1..=ports).contains(&number) {
            return Ok(());
        }
        let text = format!("{}: there is no port {number}; it has {ports}, from 1", self.identity);
        Err(Error::new(ErrorKind::NotFound, text))
    }

    fn modify_qp<const N: usize>(
        &self,
        qp: Object,
        build: impl FnOnce(Qp) -> Result<[Request; N]>,
    ) -> Result<()> {
        let State { objects, firmware } = &mut *self.lock()?;
        objects.modify_qp(firmware, qp, build)
    }

    fn shut_down(&self, State { objects, firmware }: &mut State) -> Result<()> {
        firmware.quiesce()?;
        objects.destroy_all(firmware, &self.running)?;
        objects.lines.destroy_all(firmware)?;
        self.ethernet.iter().try_for_each(|port| port.take_down(firmware))?;
        life::stop(firmware, &self.running)
    }
}

fn bring_up(
    firmware: &mut Firmware,
    objects: &mut Objects,
    settings: &Settings,
) -> Result<(Running, Option<Ethernet>)> {
    let running = life::start(firmware)?;
    if running.issi == 0 {
        objects.make_placeholders(firmware, &running)?;
    }
    let ethernet = match running.caps.link_layer() {
        LinkLayer::Ethernet => Some(Ethernet::bring_up(firmware, &running.caps, settings)?),
        LinkLayer::InfiniBand => {
            if settings.address.is_some() || settings.mac.is_some() || settings.mtu.is_some() {
                return Err(firmware
                    .error(ErrorKind::InvalidInput, "an IP address, MAC or MTU is for RoCE")
                    .hint("This port is InfiniBand, and the subnet manager sets it up"));
            }
            None
        }
    };
    Ok((running, ethernet))
}

/// Makes the card let go of our memory. If even this fails, ending the mappings shuts it out.
fn reset(firmware: &Firmware, reason: &Error) {
    tracing::warn!(%reason, "resetting the function");
    if let Err(error) = firmware.function.reset() {
        tracing::warn!(card = %firmware.identity, %error, "the reset failed");
    }
}

impl Drop for PciCard {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        // SAFETY: the field is not used again.
        let state = unsafe { ManuallyDrop::take(&mut self.state) };
        let mut state = state.into_inner().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = self.shut_down(&mut state) {
            reset(&state.firmware, &error);
        }
    }
}

impl std::fmt::Debug for PciCard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PciCard").field("identity", &self.identity).finish_non_exhaustive()
    }
}

impl Card for PciCard {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn board_id(&self) -> Option<String> {
        let answer =
            self.lock().ok()?.firmware.execute(&Request::new(opcode::QUERY_ADAPTER)).ok()?;
        let block = query_adapter_out::QUERY_ADAPTER_STRUCT.of(&answer);
        let id = query_adapter_param_block::VSD_CONTD_PSID.of(block).iter();
        let id: String =
            id.take_while(|byte| byte.is_ascii_graphic()).map(|&byte| char::from(byte)).collect();
        (!id.is_empty()).then_some(id)
    }

    fn capability_pages(&self) -> Option<&command::HcaCaps> {
        Some(&self.running.caps)
    }

    fn port(&self, number: u8) -> Result<Port> {
        self.check_port(number)?;
        let firmware = &mut self.lock()?.firmware;
        match &self.ethernet {
            Some(port) => port.query(firmware),
            None => infiniband::query(firmware, &self.running.caps, number),
        }
    }

    fn alloc_pd(&self) -> Result<Object> {
        let State { objects, firmware } = &mut *self.lock()?;
        objects.alloc(firmware, command::alloc_pd())
    }

    fn alloc_uar(&self, doorbell: Doorbell) -> Result<Uar> {
        let State { objects, firmware } = &mut *self.lock()?;
        if doorbell == Doorbell::BlueFlame && self.capabilities.blueflame_register == 0 {
            return Err(firmware.error(ErrorKind::Unsupported, "the card has no BlueFlame"));
        }
        let object =
            objects.alloc(firmware, command::alloc_uar()).map_err(|error| match error.kind() {
                ErrorKind::Exhausted => error.hint("Raise PF_LOG_BAR_SIZE with mlxconfig"),
                _ => error,
            })?;
        match firmware.function.map_uar(object.number, doorbell) {
            Ok(page) => {
                // SAFETY: the offset is inside the 4 KiB page.
                let register = unsafe { page.add(uar::BF_OFFSET) };
                Ok(Uar { object, register, doorbell })
            }
            Err(error) => {
                // If this fails as well, closing destroys the page.
                let _ = objects.destroy(firmware, &self.running, object);
                Err(error.context(&self.identity))
            }
        }
    }

    unsafe fn register_ordered(
        &self,
        pd: Object,
        memory: NonNull<[u8]>,
        access: Access,
        order: Order,
    ) -> Result<Object> {
        let State { objects, firmware } = &mut *self.lock()?;
        let start = memory.addr().get() as u64;
        let range = start..start.wrapping_add(memory.len() as u64);
        objects.register(firmware, &self.running, pd, (access, order), range, |function| {
            // SAFETY: the mapping ends with the key, and the caller keeps the memory until then.
            unsafe { Mapping::for_key(function, memory, start, access.local_write) }
        })
    }

    fn register_dma_buf(
        &self,
        pd: Object,
        buf: &DmaBuf<'_>,
        access: Access,
        order: Order,
    ) -> Result<Object> {
        let State { objects, firmware } = &mut *self.lock()?;
        let range = buf.address..buf.address.wrapping_add(buf.len as u64);
        objects.register(firmware, &self.running, pd, (access, order), range, |function| {
            Mapping::for_dma_buf(function, buf, access.local_write)
        })
    }

    fn create_indirect_key(&self, pd: Object, entries: u32) -> Result<Object> {
        let State { objects, firmware } = &mut *self.lock()?;
        objects.create_indirect_key(firmware, &self.running, pd, entries)
    }

    fn open_event_channel(&self) -> Result<Arc<dyn EventChannel>> {
        let State { objects, firmware } = &mut *self.lock()?;
        Ok(objects.lines.open(firmware, &self.running)?)
    }

    fn create_cq(&self, spec: &CqSpec) -> Result<Object> {
        let State { objects, firmware } = &mut *self.lock()?;
        objects.create_cq(firmware, &self.running, spec)
    }

    fn create_srq(&self, spec: &SrqSpec) -> Result<Object> {
        let State { objects, firmware } = &mut *self.lock()?;
        objects.create_srq(firmware, &self.running, spec)
    }

    fn create_qp(&self, spec: &QpSpec) -> Result<Object> {
        self.check_port(spec.port)?;
        let State { objects, firmware } = &mut *self.lock()?;
        objects.create_qp(firmware, &self.running, spec)
    }

    fn connect_qp(&self, qp: Object, connection: &Connection) -> Result<()> {
        self.modify_qp(qp, |qp| qp.connect(&self.running.caps, connection))
    }

    fn activate_ud(&self, qp: Object) -> Result<()> {
        self.modify_qp(qp, |qp| qp.activate())
    }

    fn fail_qp(&self, qp: Object) -> Result<()> {
        self.modify_qp(qp, |qp| Ok([qp.fail()]))
    }

    fn reset_qp(&self, qp: Object) -> Result<()> {
        self.modify_qp(qp, |qp| Ok(qp.reset()))
    }

    fn check_dc(&self) -> Result<()> {
        self.running.caps.check_dc().map_err(|error| error.context(&self.identity))
    }

    fn create_dct(&self, spec: &DctSpec) -> Result<Object> {
        self.check_port(spec.port)?;
        let State { objects, firmware } = &mut *self.lock()?;
        objects.create_dct(firmware, &self.running, spec)
    }

    fn activate_dci(&self, qp: Object, settings: &Initiator) -> Result<()> {
        self.modify_qp(qp, |qp| qp.activate_dci(&self.running.caps, settings))
    }

    fn resolve_path(&self, request: &PathRequest) -> Result<Path> {
        self.check_port(request.port)?;
        let firmware = &mut self.lock()?.firmware;
        match &self.ethernet {
            Some(port) => port.resolve(firmware, request),
            None => infiniband::resolve(firmware, &self.running.caps, request),
        }
    }

    fn destroy(&self, object: Object) -> Result<()> {
        let State { objects, firmware } = &mut *self.lock()?;
        objects.destroy(firmware, &self.running, object)
    }

    fn poll_event(&self) -> Option<Event> {
        if self.is_inherited() {
            return None;
        }
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            // The thread that waits for a command does the upkeep, and keeps the events for us.
            Err(TryLockError::WouldBlock) => return None,
        };
        state.firmware.upkeep();
        state.firmware.next_event()
    }

    fn engine(&self) -> Option<Arc<dyn Engine>> {
        self.engine.clone()
    }
}
