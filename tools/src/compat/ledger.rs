//! The kernel's count of the commands that a card's firmware refused.
//!
//! Ordinary verbs give only an errno. Where mlx5_core's debugfs folder can be read, its counters
//! tell whether the firmware was behind one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bellpull_driver::format::cmd_status;
use bellpull_driver::host::lock;

/// For the folder of each command, how many refusals it showed when last read.
static COUNTS: Mutex<BTreeMap<PathBuf, u64>> = Mutex::new(BTreeMap::new());

const REFUSALS: &str = "failed_mbox_status";

fn number(folder: &Path, file: &str) -> Option<u64> {
    let text = fs::read_to_string(folder.join(file)).ok()?;
    match text.trim().strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.trim().parse().ok(),
    }
}

/// Starts following the card at this PCI address.
pub fn follow(bus_address: &str) {
    let commands = Path::new("/sys/kernel/debug/mlx5").join(bus_address).join("commands");
    let folders = fs::read_dir(commands).into_iter().flatten().flatten().map(|entry| entry.path());
    let counts = folders.filter_map(|folder| Some((folder.clone(), number(&folder, REFUSALS)?)));
    lock(&COUNTS).extend(counts);
}

/// What has been refused since the last call, or `None` if that cannot be known.
pub fn new_refusals() -> Option<Vec<String>> {
    let mut counts = lock(&COUNTS);
    let mut refusals = Vec::new();
    for (folder, before) in counts.iter_mut() {
        let now = number(folder, REFUSALS)?;
        if std::mem::replace(before, now) < now {
            let status = number(folder, "last_failed_mbox_status")? as u8;
            refusals.push(format!(
                "{} refused: {} (status {status:#x}, syndrome {:#x})",
                folder.file_name()?.display(),
                cmd_status::words(status).unwrap_or("unknown status"),
                number(folder, "last_failed_syndrome")?,
            ));
        }
    }
    (!counts.is_empty()).then_some(refusals)
}
