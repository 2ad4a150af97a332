//! Telling devices of other makes.

use crate::probe::report::Device;

/// Other makes, by the start of a device's name and by vendor id.
const OTHER_MAKES: [(&str, Option<u64>, &str); 9] = [
    ("mlx4_", None, "a ConnectX-3 or older, which mlx4 drives"),
    ("rxe", None, "Soft-RoCE, which is software"),
    ("siw", None, "Soft-iWARP, which is software"),
    ("efa", Some(0x1d0f), "Amazon's EFA, which is not InfiniBand whatever a listing says"),
    ("bnxt_re", Some(0x14e4), "a Broadcom card"),
    ("irdma", Some(0x8086), "an Intel card"),
    ("hfi1", Some(0x1175), "an Omni-Path card"),
    ("qedr", Some(0x1077), "a QLogic card"),
    ("cxgb", Some(0x1425), "a Chelsio card"),
];

const CONNECTX_3: [u16; 4] = [4099, 4100, 4103, 4104];

/// What a device of another make is.
pub fn other_make(device: &Device) -> Option<&'static str> {
    let is_old = device.part_id.is_some_and(|id| CONNECTX_3.contains(&id));
    let row = OTHER_MAKES.iter().find(|(start, vendor, _)| {
        device.label().starts_with(start) || vendor.is_some() && *vendor == device.vendor_id
    });
    row.map(|row| row.2).or(is_old.then_some(OTHER_MAKES[0].2))
}

/// Whether it is of a make that has neither InfiniBand nor RoCE, whatever its listing says.
pub fn has_own_transport(device: &Device) -> bool {
    let is_such = |row: &&(&str, _, _)| ["siw", "efa", "cxgb"].contains(&row.0);
    OTHER_MAKES.iter().filter(is_such).any(|row| other_make(device) == Some(row.2))
}
