//! From ENABLE_HCA to DISABLE_HCA.

use bellpull_driver::format::*;

use super::{Command, Firmware, MELLANOX_OUI, MELLANOX_PCI_VENDOR, Outcome, check, require};
use crate::device::Device;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Disabled,
    Enabled,
    Running,
}

pub(super) fn only_in(device: &Device, phase: Phase) -> Outcome {
    let now = device.firmware.phase == phase;
    require(now, cmd_status::BAD_SYS_STATE_ERR, "too late in the bring-up")
}

pub(super) fn enable(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    check(enable_hca_in::FUNCTION_ID.get(command.input) == 0, "no such function")?;
    only_in(device, Phase::Disabled)?;
    device.firmware.phase = Phase::Enabled;
    Ok(())
}

pub(super) fn disable(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    check(disable_hca_in::FUNCTION_ID.get(command.input) == 0, "no such function")?;
    only_in(device, Phase::Enabled)?;
    let returned = device.firmware.pages.is_empty();
    require(returned, cmd_status::BAD_SYS_STATE_ERR, "the firmware still holds pages")?;
    device.firmware = Firmware::new(&device.profile);
    device.port.reset();
    Ok(())
}

pub(super) fn query_issi(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    query_issi_out::CURRENT_ISSI.set(command.output, device.firmware.issi);
    query_issi_out::SUPPORTED_ISSI_DW0.set(command.output, 1u32 << device.profile.issi);
    Ok(())
}

pub(super) fn set_issi(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    only_in(device, Phase::Enabled)?;
    let issi = set_issi_in::CURRENT_ISSI.get(command.input);
    check(issi == device.profile.issi, "unsupported ISSI")?;
    device.firmware.issi = issi;
    Ok(())
}

pub(super) fn init(device: &mut Device, _: &mut Command<'_>) -> Outcome {
    only_in(device, Phase::Enabled)?;
    let agreed = device.firmware.issi == device.profile.issi;
    require(agreed, cmd_status::BAD_SYS_STATE_ERR, "no ISSI was set")?;
    let ready = device.firmware.pages.suffice_for_init();
    require(ready, cmd_status::NO_RES_ERR, "the boot and init pages were not given")?;
    device.firmware.phase = Phase::Running;
    Ok(())
}

pub(super) fn teardown(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let offered = match teardown_hca_in::PROFILE.get(command.input) {
        teardown_profile::GRACEFUL_CLOSE => true,
        teardown_profile::FORCE_CLOSE => device.cap(cmd_hca_cap::FORCE_TEARDOWN) == 1,
        _ => false,
    };
    check(offered, "the card does not offer this kind of teardown")?;
    device.forget_objects();
    device.firmware.phase = Phase::Enabled;
    Ok(())
}

pub(super) fn query_adapter(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    use query_adapter_param_block::*;
    let block = query_adapter_out::QUERY_ADAPTER_STRUCT.of_mut(command.output);
    IEEE_VENDOR_ID.set(block, MELLANOX_OUI);
    VSD_VENDOR_ID.set(block, MELLANOX_PCI_VENDOR);
    VSD_CONTD_PSID.set(block, device.profile.board_id.as_bytes());
    Ok(())
}
