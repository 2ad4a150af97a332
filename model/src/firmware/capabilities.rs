//! QUERY_HCA_CAP and SET_HCA_CAP. The profile is the maximum; a driver may lower a few values.

use bellpull_caps::profile::Profile;
use bellpull_driver::format::*;

use super::lifecycle::{Phase, only_in};
use super::{Command, Firmware, Outcome, Refusal, check, require};
use crate::device::Device;

/// The general capabilities that a driver may set, up to the maximum.
const ADJUSTABLE: [Field; 7] = {
    use cmd_hca_cap::*;
    [LOG_MAX_QP, PKEY_TABLE_SIZE, UAR_4K, CACHE_LINE_128BYTE, DCT, RELEASE_ALL_PAGES, MKEY_BY_NAME]
};

/// The current values of the tables that can change.
pub(super) struct Capabilities {
    general: Vec<u8>,
    atomic: Vec<u8>,
}

impl Capabilities {
    pub fn new(profile: &Profile) -> Self {
        let mut atomic = profile.table(cap_type::ATOMIC).to_vec();
        // Until a driver asks for host order, results come big-endian.
        atomic_caps::ATOMIC_REQ_8B_ENDIANNESS_MODE.set(&mut atomic, 0u32);
        Self { general: profile.table(cap_type::GENERAL).to_vec(), atomic }
    }
}

impl Firmware {
    pub fn general(&self) -> &[u8] {
        &self.capabilities.general
    }

    pub fn atomic(&self) -> &[u8] {
        &self.capabilities.atomic
    }
}

pub(super) fn query(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    check(!query_hca_cap_in::OTHER_FUNCTION.is_set(command.input), "no such function")?;
    let table = match (command.op_mod >> 1, command.op_mod & 1) {
        (cap_type::GENERAL, cap_mode::CUR) => device.firmware.general(),
        (cap_type::ATOMIC, cap_mode::CUR) => device.firmware.atomic(),
        (kind, _) => device.profile.table(kind),
    };
    query_hca_cap_out::CAPABILITY.set(command.output, table);
    Ok(())
}

pub(super) fn set(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    check(!set_hca_cap_in::OTHER_FUNCTION.is_set(command.input), "no such function")?;
    only_in(device, Phase::Enabled)?;
    let booted = device.firmware.pages.suffice_for_boot();
    require(booted, cmd_status::NO_RES_ERR, "the boot pages were not given")?;
    let wanted = set_hca_cap_in::CAPABILITY.of(command.input);
    let kind = command.op_mod >> 1;
    let most = device.profile.table(kind);
    let current = &mut device.firmware.capabilities;
    match kind {
        cap_type::GENERAL => {
            let within = ADJUSTABLE.iter().all(|field| field.get(wanted) <= field.get(most));
            check(within, "a capability is above its maximum")?;
            for field in ADJUSTABLE.into_iter().chain([cmd_hca_cap::LOG_UAR_PAGE_SZ]) {
                field.set(&mut current.general, field.get(wanted));
            }
        }
        cap_type::ATOMIC => {
            // The kernel sends this table zeroed but for the one field.
            let mode = atomic_caps::ATOMIC_REQ_8B_ENDIANNESS_MODE.get(wanted);
            let supported = atomic_caps::SUPPORTED_ATOMIC_REQ_8B_ENDIANNESS_MODE_1.get(most);
            check(mode <= supported, "unsupported byte order for atomics")?;
            atomic_caps::ATOMIC_REQ_8B_ENDIANNESS_MODE.set(&mut current.atomic, mode);
        }
        _ if most.is_empty() => return Err(Refusal::parameter("the card has no such table")),
        _ => {}
    }
    Ok(())
}
