//! Asynchronous events. The verbs report on one descriptor, and DevX objects on another.

use std::fs::File;
use std::io::{self, Read};

use zerocopy::{FromBytes, IntoBytes};

use super::abi::{AsyncEvent, DevxEventHeader, mlx5_attr, mlx5_method, mlx5_object, verbs_event};
use super::channel::{Call, Channel, Handle};
use super::context::adopt;
use crate::card::{Event, Object, ObjectKind};
use crate::format::{Eqe, event_type};

/// What the kernel reported, before it is matched with an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Report {
    /// An `event_type` befell the object with this serial number.
    Object {
        serial: u64,
        kind: u8,
    },
    Port(u8),
    DeviceFailed,
    /// Nothing that we act on.
    Other,
}

/// The events that are worth having for a DevX object.
fn wanted(kind: ObjectKind) -> &'static [u8] {
    use event_type::*;
    match kind {
        ObjectKind::Qp => &[WQ_CATAS_ERROR, WQ_INVAL_REQ_ERROR, WQ_ACCESS_ERROR, SRQ_LAST_WQE],
        ObjectKind::Srq => &[SRQ_CATAS_ERROR],
        _ => &[],
    }
}

/// What an `event_type` means for an object.
pub(super) fn event(Object { number, .. }: Object, kind: u8) -> Option<Event> {
    Some(match kind {
        event_type::CQ_ERROR => Event::CqFailed { cqn: number },
        event_type::SRQ_CATAS_ERROR => Event::SrqFailed { srqn: number },
        event_type::SRQ_LAST_WQE => Event::LastWqeReached { qpn: number },
        _ => Event::QpFailed { qpn: number, cause: event_type::words(kind)? },
    })
}

/// The next report from the verbs' descriptor.
pub(super) fn read_verbs(mut file: &File) -> Option<Report> {
    let mut event = AsyncEvent::default();
    match file.read(event.as_mut_bytes()) {
        Ok(len) if len == size_of::<AsyncEvent>() => {}
        // The device was unbound or unplugged.
        Err(error) if error.raw_os_error() == Some(libc::EIO) => return Some(Report::DeviceFailed),
        _ => return None,
    }
    let of_object = |kind| Report::Object { serial: event.element, kind };
    Some(match event.event_type {
        verbs_event::CQ_ERR => of_object(event_type::CQ_ERROR),
        verbs_event::QP_FATAL => of_object(event_type::WQ_CATAS_ERROR),
        verbs_event::QP_REQ_ERR => of_object(event_type::WQ_INVAL_REQ_ERROR),
        verbs_event::QP_ACCESS_ERR => of_object(event_type::WQ_ACCESS_ERROR),
        verbs_event::QP_LAST_WQE_REACHED => of_object(event_type::SRQ_LAST_WQE),
        verbs_event::SRQ_ERR => of_object(event_type::SRQ_CATAS_ERROR),
        verbs_event::DEVICE_FATAL => Report::DeviceFailed,
        verbs_event::PORT_ACTIVE
        | verbs_event::PORT_ERR
        | verbs_event::LID_CHANGE
        | verbs_event::PKEY_CHANGE
        | verbs_event::GID_CHANGE => Report::Port(event.element as u8),
        _ => Report::Other,
    })
}

/// A DevX event channel.
#[derive(Debug)]
pub(super) struct DevxEvents {
    file: File,
    descriptor: Handle,
}

impl DevxEvents {
    pub fn open(channel: &Channel) -> io::Result<Self> {
        let call = Call::create(
            mlx5_object::DEVX_ASYNC_EVENT_FD,
            mlx5_method::DEVX_ASYNC_EVENT_FD_ALLOC,
            mlx5_attr::DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE,
        );
        let descriptor =
            channel.call(call.value(mlx5_attr::DEVX_ASYNC_EVENT_FD_ALLOC_FLAGS, 0u32))?;
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(Self { file: unsafe { adopt(descriptor) }?, descriptor })
    }

    /// Asks for an object's events. Firmware may withhold some; it then asks for the others.
    pub fn subscribe(&self, channel: &Channel, kind: ObjectKind, object: Handle, serial: u64) {
        let subscribe = |events: &[u16]| {
            channel.call(
                Call::new(mlx5_object::DEVX, mlx5_method::DEVX_SUBSCRIBE_EVENT)
                    .handle(mlx5_attr::DEVX_SUBSCRIBE_EVENT_FD_HANDLE, self.descriptor)
                    .handle(mlx5_attr::DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE, object)
                    .input(mlx5_attr::DEVX_SUBSCRIBE_EVENT_TYPE_NUM_LIST, events.as_bytes())
                    .value(mlx5_attr::DEVX_SUBSCRIBE_EVENT_COOKIE, serial),
            )
        };
        let events: Vec<u16> = wanted(kind).iter().map(|&event| event.into()).collect();
        if events.is_empty() || subscribe(&events).is_ok() {
            return;
        }
        for event in events {
            if let Err(error) = subscribe(&[event]) {
                tracing::debug!(event, %error, "an event will not be reported");
            }
        }
    }

    pub fn read(&self) -> Option<Report> {
        let mut bytes = [0; size_of::<DevxEventHeader>() + size_of::<Eqe>()];
        match (&self.file).read(&mut bytes) {
            Ok(len) if len == bytes.len() => {}
            Err(error) if error.raw_os_error() == Some(libc::EOVERFLOW) => {
                tracing::warn!("the kernel dropped events for want of memory");
                return Some(Report::Other);
            }
            _ => return None,
        }
        let (header, entry) = DevxEventHeader::read_from_prefix(&bytes).ok()?;
        Some(Report::Object { serial: header.cookie, kind: Eqe::read_from_bytes(entry).ok()?.kind })
    }
}
