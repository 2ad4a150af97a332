//! The plain objects: user contexts, their memory, doorbell pages and protection domains.

use bellpull_driver::format::*;

use super::objects::{FIRST_UAR, KERNEL, Kind};
use super::{Command, Outcome, check, require};
use crate::device::Device;
use crate::queues::buffer::{Buffer, Umem};

pub(super) fn create_uctx(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let offered = device.cap(cmd_hca_cap::LOG_MAX_UCTX) > 0;
    require(offered, cmd_status::BAD_OP_ERR, "the card has no user contexts")?;
    check(command.uid == KERNEL, "only the kernel makes user contexts")?;
    let wanted = uctx::CAP.get(create_uctx_in::UCTX.of(command.input));
    check(wanted & !device.cap(cmd_hca_cap::UCTX_CAP) == 0, "unsupported user rights")?;
    let limit = device.limit(cmd_hca_cap::LOG_MAX_UCTX).min((uid::SHARED_RESOURCE_UID - 1).into());
    create_uctx_out::UID
        .set(command.output, device.objects.create(Kind::Uctx, KERNEL, limit, &[])?);
    Ok(())
}

pub(super) fn destroy_uctx(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let context = destroy_uctx_in::UID.get(command.input);
    // A program that closes its device with a CQ alive makes libmlx5 free the CQ's UAR too early.
    // The kernel does not try again, and expects the context to go all the same.
    if command.uid == KERNEL {
        device.objects.destroy_unused(Kind::Uar, context);
    }
    device.objects.destroy(Kind::Uctx, context, command.uid)
}

pub(super) fn create_umem(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let offered = device.cap(cmd_hca_cap::LOG_MAX_UMEM) > 0;
    require(offered, cmd_status::BAD_OP_ERR, "the card has no umems")?;
    let context = create_umem_in::UMEM.of(command.input);
    let count = umem::NUM_OF_MTT.get(context) as usize;
    let listed = (1..=umem::MTT.count(context)).contains(&count);
    require(listed, cmd_status::BAD_INP_LEN_ERR, "fewer pages are listed than counted")?;
    let entries = || (0..count).map(|index| umem::MTT.get64(context, index));
    let writable = entries().all(|entry| entry & mtt::WRITE != 0);
    let pages = entries().map(|entry| entry & !(mtt::READ | mtt::WRITE)).collect();
    let shift = umem::LOG_PAGE_SIZE.get(context) + adapter_page::SHIFT as u32;
    let buffer = Buffer::new(pages, shift, umem::PAGE_OFFSET.get(context).into())?;

    let limit = device.limit(cmd_hca_cap::LOG_MAX_UMEM);
    let number = device.objects.create(Kind::Umem, command.uid, limit, &[])?;
    device.queues.umems.put(number, Umem { buffer, writable });
    create_umem_out::UMEM_ID.set(command.output, number);
    Ok(())
}

pub(super) fn destroy_umem(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = destroy_umem_in::UMEM_ID.get(command.input);
    device.objects.destroy(Kind::Umem, number, command.uid)?;
    device.queues.umems.take(number);
    Ok(())
}

pub(super) fn alloc_uar(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    // The capability gives the size of the UAR area, as a logarithm of megabytes.
    let area =
        device.limit(cmd_hca_cap::UAR_SZ).saturating_mul(1 << 20).min(Device::BAR_LEN as u64);
    let limit = area / adapter_page::SIZE as u64 - u64::from(FIRST_UAR);
    let number = device.objects.create(Kind::Uar, command.uid, limit, &[])?;
    device.doorbells.users.put(number, Vec::new());
    alloc_uar_out::UAR.set(command.output, number);
    Ok(())
}

pub(super) fn dealloc_uar(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = dealloc_uar_in::UAR.get(command.input);
    device.objects.destroy(Kind::Uar, number, command.uid)?;
    device.doorbells.users.take(number);
    Ok(())
}

pub(super) fn alloc_pd(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let limit = device.limit(cmd_hca_cap::LOG_MAX_PD);
    alloc_pd_out::PD.set(command.output, device.objects.create(Kind::Pd, command.uid, limit, &[])?);
    Ok(())
}

pub(super) fn dealloc_pd(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    device.objects.destroy(Kind::Pd, dealloc_pd_in::PD.get(command.input), command.uid)
}
