//! Starting and stopping a function, in the order that Linux does.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::events::EventQueue;
use super::firmware::{Firmware, access_register};
use super::pages::Wish;
use super::queue::read_field;
use super::wait::{Wait, await_ready};
use crate::card::{Doorbell, Object};
use crate::command::{self, HcaCaps, Request, query_hca_cap, set_hca_cap};
use crate::error::{ErrorKind, Result};
use crate::format::*;

/// More QPs than this only cost firmware pages; Linux stops here too.
const LOG_MAX_QP: u32 = 18;

/// The pages to ask back at a time when closing: twelve mailbox blocks of addresses.
const RECLAIM_BATCH: i32 = 768;

/// How long firmware may go without returning a page when closing.
const RECLAIM_WAIT: Duration = Duration::from_secs(5);

/// A function that has been through INIT_HCA.
pub struct Running {
    pub caps: HcaCaps,
    /// The revision of the command set: 1, or 0 on the oldest firmware.
    pub issi: u32,
    pub eqn: u32,
    /// The doorbell page of every event queue.
    pub eq_uar: Object,
}

pub fn start(firmware: &mut Firmware) -> Result<Running> {
    await_ready(&*firmware.function, firmware.timeout)
        .map_err(|error| error.context(&firmware.identity))?;
    let embedded_cpu = is_embedded_cpu(firmware);
    firmware.execute(
        &Request::new(opcode::ENABLE_HCA).with(enable_hca_in::EMBEDDED_CPU_FUNCTION, embedded_cpu),
    )?;
    let issi = agree_issi(firmware)?;
    give_startup_pages(firmware, query_pages_op::BOOT_PAGES)?;

    if !firmware.identity.is_virtual_function() {
        // Zero is little-endian, which every host that we build for is.
        let little = [0; register_host_endianness::BYTES];
        let register = register_id::HOST_ENDIANNESS;
        firmware.execute(&access_register(register, access_reg_op::WRITE, &little))?;
    }
    let general = choose_general_caps(firmware)?;
    if cmd_hca_cap::ATOMIC.is_set(&general) {
        choose_atomic_caps(firmware)?;
    }
    if cmd_hca_cap::ROCE.is_set(&general) {
        choose_roce_caps(firmware)?;
    }
    give_startup_pages(firmware, query_pages_op::INIT_PAGES)?;
    firmware.execute(&init_hca(&general))?;

    let caps = HcaCaps::query(|request| firmware.execute(request))?;
    let (eq_uar, eqn) = start_events(firmware, &caps)?;
    Ok(Running { caps, issi, eqn, eq_uar })
}

/// Whether we run on a BlueField's own processors.
fn is_embedded_cpu(firmware: &Firmware) -> bool {
    read_field(&*firmware.function, initial_seg::EMBEDDED_CPU) != 0
}

fn agree_issi(firmware: &mut Firmware) -> Result<u32> {
    // Firmware from before there were revisions refuses the question, or lists none.
    let output = firmware.attempt(&Request::new(opcode::QUERY_ISSI))?.unwrap_or_default();
    match query_issi_out::SUPPORTED_ISSI_DW0.get(&output) {
        supported if supported & 1 << 1 != 0 => {
            firmware
                .execute(&Request::new(opcode::SET_ISSI).with(set_issi_in::CURRENT_ISSI, 1u32))?;
            Ok(1)
        }
        supported if supported == 0 || supported & 1 != 0 => Ok(0),
        supported => Err(firmware.error(
            ErrorKind::Unsupported,
            format_args!("firmware has neither ISSI 0 nor ISSI 1 (mask {supported:#x})"),
        )),
    }
}

fn give_startup_pages(firmware: &mut Firmware, stage: u32) -> Result<()> {
    let embedded_cpu = is_embedded_cpu(firmware);
    let output = firmware.execute(
        &Request::new(opcode::QUERY_PAGES)
            .with(mbox_in::OP_MOD, stage)
            .with(query_pages_in::EMBEDDED_CPU_FUNCTION, embedded_cpu),
    )?;
    let function_id = query_pages_out::FUNCTION_ID.get(&output) as u16;
    match query_pages_out::NUM_PAGES.get(&output).cast_signed() {
        ..=0 => Ok(()),
        pages => firmware.grant(Wish { function_id, embedded_cpu, pages }),
    }
}

fn read_caps(firmware: &mut Firmware, page: u32, mode: u32) -> Result<Vec<u8>> {
    let output = firmware.execute(&query_hca_cap(page, mode))?;
    Ok(query_hca_cap_out::CAPABILITY.of(&output).to_vec())
}

/// Returns the page as it was set.
fn choose_general_caps(firmware: &mut Firmware) -> Result<Vec<u8>> {
    let most = read_caps(firmware, cap_type::GENERAL, cap_mode::MAX)?;
    let mut caps = read_caps(firmware, cap_type::GENERAL, cap_mode::CUR)?;
    caps.truncate(cmd_hca_cap::BYTES);
    // The smallest table, of 128 keys.
    cmd_hca_cap::PKEY_TABLE_SIZE.set(&mut caps, 0u32);
    cmd_hca_cap::LOG_MAX_QP.set(&mut caps, cmd_hca_cap::LOG_MAX_QP.get(&most).min(LOG_MAX_QP));
    cmd_hca_cap::CMDIF_CHECKSUM.set(&mut caps, cmdif_checksum::DISABLED);
    // The BAR is mapped whole, so UARs can be 4 KiB apart whatever the host's page size is.
    cmd_hca_cap::LOG_UAR_PAGE_SZ.set(&mut caps, 0u32);
    // We take every page back by command.
    cmd_hca_cap::RELEASE_ALL_PAGES.set(&mut caps, false);
    let mut wanted = vec![cmd_hca_cap::DCT, cmd_hca_cap::MKEY_BY_NAME];
    if cmd_hca_cap::ROCE_RW_SUPPORTED.is_set(&caps) {
        wanted.push(cmd_hca_cap::ROCE);
    }
    for feature in wanted.into_iter().filter(|feature| feature.is_set(&most)) {
        feature.set(&mut caps, true);
    }
    firmware.execute(&set_hca_cap(cap_type::GENERAL, &caps))?;
    Ok(caps)
}

/// Has the results of atomics arrive in the host's byte order.
fn choose_atomic_caps(firmware: &mut Firmware) -> Result<()> {
    let current = read_caps(firmware, cap_type::ATOMIC, cap_mode::CUR)?;
    if atomic_caps::SUPPORTED_ATOMIC_REQ_8B_ENDIANNESS_MODE_1.is_set(&current) {
        // Firmware takes this one field from the page, and Linux sends the rest as zeros.
        let mut caps = [0; atomic_caps::BYTES];
        atomic_caps::ATOMIC_REQ_8B_ENDIANNESS_MODE.set(&mut caps, 1u32);
        firmware.execute(&set_hca_cap(cap_type::ATOMIC, &caps))?;
    }
    Ok(())
}

/// Has firmware use the UDP source port that a QP's context gives, and not one of its own.
fn choose_roce_caps(firmware: &mut Firmware) -> Result<()> {
    let most = read_caps(firmware, cap_type::ROCE, cap_mode::MAX)?;
    let mut caps = read_caps(firmware, cap_type::ROCE, cap_mode::CUR)?;
    let own_port = roce_cap::SW_R_ROCE_SRC_UDP_PORT;
    if own_port.is_set(&most) && !own_port.is_set(&caps) {
        own_port.set(&mut caps, true);
        caps.truncate(roce_cap::BYTES);
        firmware.execute(&set_hca_cap(cap_type::ROCE, &caps))?;
    }
    Ok(())
}

fn init_hca(general: &[u8]) -> Request {
    let mut request = Request::new(opcode::INIT_HCA);
    if cmd_hca_cap::SW_OWNER_ID.is_set(general) {
        // Firmware lets functions with the same id share resources, so ours is like no other.
        let id = [0, 1].map(|half: u8| RandomState::new().hash_one(half).to_be_bytes());
        init_hca_in::SW_OWNER_ID.set(&mut request.input, id.as_flattened());
    }
    request
}

/// Returns the queue's doorbell page and its number.
fn start_events(firmware: &mut Firmware, caps: &HcaCaps) -> Result<(Object, u32)> {
    let request = command::alloc_uar();
    let uar = command::created(&request, &firmware.execute(&request)?)?;
    let queue = (firmware.function.map_uar(uar.number, Doorbell::NonCached))
        .and_then(|_| EventQueue::new(&firmware.function, &firmware.arena, caps, uar.number))
        .map_err(|error| error.context(&firmware.identity))?;
    // The ring must outlive a command that times out.
    let request = firmware.eq.insert(queue).create();
    let eqn = create_eq_out::EQ_NUMBER.get(&firmware.execute(&request)?);
    firmware.eq.iter_mut().for_each(|queue| queue.start(eqn));
    Ok((uar, eqn))
}

/// Undoes [`start`]. Every other object must be gone.
pub fn stop(firmware: &mut Firmware, running: &Running) -> Result<()> {
    firmware.quiesce()?;
    firmware.eq.iter_mut().for_each(EventQueue::stop);
    firmware
        .execute(&Request::new(opcode::DESTROY_EQ).with(destroy_eq_in::EQ_NUMBER, running.eqn))?;
    firmware.execute(&command::destroy(running.eq_uar))?;
    firmware.execute(
        &Request::new(opcode::TEARDOWN_HCA)
            .with(teardown_hca_in::PROFILE, teardown_profile::GRACEFUL_CLOSE),
    )?;
    reclaim_all_pages(firmware)?;
    let embedded_cpu = is_embedded_cpu(firmware);
    firmware.execute(
        &Request::new(opcode::DISABLE_HCA)
            .with(disable_hca_in::EMBEDDED_CPU_FUNCTION, embedded_cpu),
    )?;
    Ok(())
}

fn reclaim_all_pages(firmware: &mut Firmware) -> Result<()> {
    let embedded_cpu = is_embedded_cpu(firmware);
    let limit = RECLAIM_WAIT.min(firmware.timeout);
    let mut wait = Wait::new(limit);
    while let lent @ 1.. = firmware.pages.lent() {
        let late = wait.is_over();
        firmware.grant(Wish { function_id: 0, embedded_cpu, pages: -RECLAIM_BATCH })?;
        if firmware.pages.lent() < lent {
            wait = Wait::new(limit);
        } else if late {
            return Err(firmware.error(ErrorKind::TimedOut, format!("firmware keeps {lent} pages")));
        } else {
            wait.pause(&*firmware.function);
        }
    }
    Ok(())
}
