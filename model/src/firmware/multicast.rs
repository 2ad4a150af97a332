//! Attaching UD queue pairs to multicast groups.

use std::net::Ipv6Addr;

use bellpull_driver::format::*;

use super::objects::Kind;
use super::{Command, Outcome, Refusal, check, require};
use crate::device::Device;
use crate::transport::qp::Service;

/// The group and the queue pair that a command names. Both commands have one layout.
fn membership(device: &Device, command: &Command<'_>) -> Outcome<(Ipv6Addr, u32)> {
    let qpn = attach_to_mcg_in::QPN.get(command.input);
    device.objects.check(Kind::Qp, qpn, command.uid)?;
    let datagrams = device.queues.qps.get(qpn).is_some_and(|qp| qp.service == Service::Ud);
    check(datagrams, "only a UD QP joins a group")?;
    Ok((attach_to_mcg_in::MULTICAST_GID.get::<16>(command.input).into(), qpn))
}

pub(super) fn attach(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let (gid, qpn) = membership(device, command)?;
    let groups = &device.queues.groups;
    let members = groups.get(&gid).map_or(&[][..], Vec::as_slice);
    if members.contains(&qpn) {
        return Ok(());
    }
    let room = members.len() < device.cap(cmd_hca_cap::MAX_QP_MCG) as usize
        && (!members.is_empty() || (groups.len() as u64) < device.limit(cmd_hca_cap::LOG_MAX_MCG));
    require(room, cmd_status::LIM_ERR, "there are as many groups or members as the card holds")?;
    device.queues.groups.entry(gid).or_default().push(qpn);
    Ok(())
}

pub(super) fn detach(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let (gid, qpn) = membership(device, command)?;
    let members = device.queues.groups.get_mut(&gid).filter(|members| members.contains(&qpn));
    let members =
        members.ok_or(Refusal::new(cmd_status::BAD_RES_ERR, "the QP is not in that group"))?;
    members.retain(|&member| member != qpn);
    if members.is_empty() {
        device.queues.groups.remove(&gid);
    }
    Ok(())
}
