//! Making queues and changing their state: through DevX where it can be, else through verbs.
//!
//! The mailbox builders check every spec, even one that goes to the verbs. The kernel would trust
//! a ring's size, and cut a value that does not fit.

use std::{io, mem};

use super::abi::{ModifyQp, verbs_qp_state};
use super::card::KernelCard;
use super::channel::Handle;
use super::doorbells::UarName;
use super::table::{Detail, Entry, Held, unknown};
use super::verbs::{self, Made, QpParts};
use super::{advice, port};
use crate::card::*;
use crate::command::{self, HcaCaps, Placement, Qp, Request};
use crate::error::{ErrorKind, Result};
use crate::format::{opcode, qpc, query_qp_in, query_qp_out, rst2init_qp_in};

/// Stands in for the ring where a mailbox is built only to check a spec.
const UNPLACED: Placement = Placement::Umem(0);

impl KernelCard {
    fn uar_name(&self, uar: Object) -> Result<UarName> {
        match self.state()?.table.get(uar) {
            Ok((Held::Doorbell(register), _)) => Ok(register.name),
            _ => Err(self.named(unknown(uar))),
        }
    }

    /// Makes a queue on `ring` with `make`, which is given its serial number.
    fn make_queue(
        &self,
        ring: &Ring,
        needs: Vec<Object>,
        make: impl FnOnce(u64) -> Result<Entry>,
    ) -> Result<Object> {
        let serial = self.state()?.next_serial();
        let entry = make(serial).inspect_err(|error| {
            if error.kind() == ErrorKind::TimedOut {
                // The command may yet complete, and the card then owns the ring.
                mem::forget(ring.memory.clone());
            }
        })?;
        let (object, ring) = (entry.object, Some(ring.memory.clone()));
        self.state()?.table.insert(serial, Entry { needs, ring, ..entry });
        Ok(object)
    }

    fn by_verbs(&self, kind: ObjectKind, ring: &Ring, made: io::Result<Made>) -> Result<Entry> {
        let len = ring.memory.bytes().len();
        let doing = format_args!("making a {kind:?} of {} bytes through verbs", ring.len);
        Ok(made.map_err(|e| self.named(advice::pinning_refused(doing, len, &e)))?.entry(kind))
    }

    fn by_devx(
        &self,
        ring: &Ring,
        serial: u64,
        build: impl FnOnce(Placement) -> Result<Request>,
    ) -> Result<Entry> {
        let devx = self.devx();
        let umem = devx.register_umem(ring.memory.bytes())?;
        let request = build(Placement::Umem(umem.id)).map_err(|error| self.named(error));
        let (handle, object) = (request.and_then(|request| devx.create(&request)))
            .inspect_err(|_| devx.release_umem(umem.handle))?;
        if let Some(events) = &self.devx_events {
            events.subscribe(devx.channel, object.kind, handle, serial);
        }
        Ok(Entry::new(object, Held::Devx { object: handle, umem: Some(umem.handle) }))
    }

    pub(super) fn make_cq(&self, spec: &CqSpec) -> Result<Object> {
        let uar = self.uar_name(spec.uar)?;
        command::create_cq(spec, 0, UNPLACED).map_err(|error| self.named(error))?;
        self.make_queue(&spec.ring, vec![spec.uar], |serial| {
            let made = verbs::create_cq(&self.context.channel, spec, uar, serial);
            let detail = Detail::Cq { entry_size: spec.entry_size };
            Ok(Entry { detail, ..self.by_verbs(ObjectKind::Cq, &spec.ring, made)? })
        })
    }

    pub(super) fn make_srq(&self, spec: &SrqSpec) -> Result<Object> {
        let pd = self.verbs_handle(spec.pd, ObjectKind::Pd)?;
        self.make_queue(&spec.ring, vec![spec.pd], |serial| {
            if self.firmware.is_some() {
                return self.by_devx(&spec.ring, serial, |umem| command::create_rmp(spec, umem));
            }
            command::create_rmp(spec, UNPLACED).map_err(|error| self.named(error))?;
            let made = verbs::create_srq(&self.context.channel, spec, pd, serial);
            self.by_verbs(ObjectKind::Srq, &spec.ring, made)
        })
    }

    pub(super) fn make_qp(&self, spec: &QpSpec) -> Result<Object> {
        self.make_qp_with(self.firmware.as_ref(), spec)
    }

    /// Without `firmware`, the queue pair is made through verbs.
    fn make_qp_with(&self, firmware: Option<&HcaCaps>, spec: &QpSpec) -> Result<Object> {
        self.check_port(spec.port)?;
        let parts = QpParts {
            pd: self.verbs_handle(spec.pd, ObjectKind::Pd)?,
            cq: self.verbs_handle(spec.cq, ObjectKind::Cq)?,
            srq: None,
            uar: self.uar_name(spec.uar)?,
        };
        let mut needs = vec![spec.pd, spec.cq, spec.uar];
        if let Receives::Shared(srq) = spec.receives {
            needs.push(srq);
        }
        let object =
            self.make_queue(&spec.ring, needs, |serial| match (firmware, spec.service) {
                (Some(caps), Service::Rc { .. }) => self.devx_qp(caps, spec, parts, serial),
                _ => self.verbs_qp(spec, parts, serial),
            })?;
        let initialised = self.qp(object).and_then(|(held, qp)| match held {
            Held::Verbs(handle) => self.by_modify(object, handle, &[verbs::to_init(spec)]),
            _ => {
                let mut request = qp.rst2init();
                let context = rst2init_qp_in::QPC.of_mut(&mut request.input);
                qpc::COUNTER_SET_ID.set(context, self.counter_set(spec)?);
                self.by_command(object, held, &[request])
            }
        });
        if let Err(error) = initialised {
            // If this fails too, the table keeps the ring.
            let _ = self.destroy(object);
            return Err(error);
        }
        Ok(object)
    }

    /// The set behind the port's `hw_counters` in sysfs, which count only the QPs that name it.
    fn counter_set(&self, spec: &QpSpec) -> Result<u32> {
        if let Some(&known) = self.state()?.counter_sets.get(&spec.port) {
            return Ok(known);
        }
        let set = self.find_counter_set(spec).unwrap_or_else(|error| {
            tracing::warn!(%error, "the port's hw_counters will miss our RC traffic");
            0
        });
        self.state()?.counter_sets.insert(spec.port, set);
        Ok(set)
    }

    /// No call names the set, but the kernel gives it to every verbs QP. This one never leaves
    /// INIT, so it can borrow the ring.
    fn find_counter_set(&self, spec: &QpSpec) -> Result<u32> {
        let qp = self.make_qp_with(None, &QpSpec { receives: Receives::None, ..spec.clone() })?;
        let request = Request::new(opcode::QUERY_QP).with(query_qp_in::QPN, qp.number);
        let handle = self.verbs_handle(qp, ObjectKind::Qp);
        let output = handle.and_then(|handle| self.devx().query(handle, &request));
        self.destroy(qp)?;
        Ok(qpc::COUNTER_SET_ID.get(query_qp_out::QPC.of(&output?)))
    }

    fn devx_qp(&self, caps: &HcaCaps, spec: &QpSpec, parts: QpParts, serial: u64) -> Result<Entry> {
        let Ok((_, Detail::Cq { entry_size })) = self.state()?.table.get(spec.cq) else {
            return Err(self.named(unknown(spec.cq)));
        };
        let number = self.devx().uar_index(parts.uar, (parts.cq, spec.cq.number))?;
        let spec = QpSpec { uar: Object { number, ..spec.uar }, ..spec.clone() };
        let build = |umem| command::create_qp(caps, &spec, entry_size, umem);
        let entry = self.by_devx(&spec.ring, serial, build)?;
        Ok(Entry { detail: Detail::Qp(Qp::new(entry.object.number, &spec, UNPLACED)), ..entry })
    }

    fn verbs_qp(&self, spec: &QpSpec, mut parts: QpParts, serial: u64) -> Result<Entry> {
        if let Receives::Shared(srq) = spec.receives {
            let hint = "Where there is DevX, a UD queue pair needs a receive ring of its own";
            parts.srq = Some(self.verbs_handle(srq, ObjectKind::Srq).map_err(|e| e.hint(hint))?);
        }
        command::create_qp(&HcaCaps::default(), spec, 0, UNPLACED).map_err(|e| self.named(e))?;
        let made = verbs::create_qp(&self.context, spec, parts, serial);
        let entry = self.by_verbs(ObjectKind::Qp, &spec.ring, made)?;
        // Rights are the kernel's to check, since only it has the capability pages.
        let service = match spec.service {
            Service::Rc { .. } => Service::Rc { access: Access::default() },
            datagram => datagram,
        };
        let qp = Qp::new(entry.object.number, &QpSpec { service, ..spec.clone() }, UNPLACED);
        Ok(Entry { detail: Detail::Qp(qp), ..entry })
    }

    fn qp(&self, object: Object) -> Result<(Held, Qp)> {
        match self.state()?.table.get(object) {
            Ok((held, Detail::Qp(qp))) => Ok((held, qp)),
            _ => Err(self.named(unknown(object))),
        }
    }

    fn by_modify(&self, qp: Object, handle: Handle, changes: &[ModifyQp]) -> Result<()> {
        changes.iter().try_for_each(|&change| {
            let state = verbs_qp_state::name(change.qp_state).unwrap_or_default();
            let doing = format_args!("taking QP {:#x} to {state} through verbs", qp.number);
            verbs::modify_qp(&self.context.channel, handle, change)
                .map_err(|error| self.named(advice::refused(doing, &error)))
        })
    }

    fn by_command(&self, qp: Object, held: Held, requests: &[Request]) -> Result<()> {
        let Held::Devx { object, .. } = held else { return Err(self.named(unknown(qp))) };
        requests.iter().try_for_each(|request| self.devx().modify(object, request))
    }

    pub(super) fn connect(&self, object: Object, connection: &Connection) -> Result<()> {
        let ((held, qp), none) = (self.qp(object)?, HcaCaps::default());
        let requests = qp.connect(self.firmware.as_ref().unwrap_or(&none), connection);
        let requests = requests.map_err(|error| self.named(error))?;
        let Held::Verbs(handle) = held else { return self.by_command(object, held, &requests) };
        let mtu = port::mtu_code(connection.mtu).map_err(|error| self.named(error))?;
        self.by_modify(object, handle, &verbs::connection(connection, mtu))
    }

    pub(super) fn activate(&self, object: Object) -> Result<()> {
        self.qp(object)?.1.activate().map_err(|error| self.named(error))?;
        self.by_modify(object, self.verbs_handle(object, ObjectKind::Qp)?, &verbs::activation())
    }

    pub(super) fn fail(&self, object: Object) -> Result<()> {
        match self.qp(object)? {
            (Held::Verbs(handle), _) => {
                self.by_modify(object, handle, &[verbs::to_state(verbs_qp_state::ERR)])
            }
            (held, qp) => self.by_command(object, held, &[qp.fail()]),
        }
    }
}
