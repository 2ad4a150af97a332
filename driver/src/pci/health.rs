//! Telling whether firmware is still alive.

use std::mem::offset_of;
use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use super::PciFunction;
use crate::format::{HealthBuffer, InitSeg, health, health_syndrome, initial_seg, nic_interface};

/// How many checks in a row may find the counter unchanged; Linux's figure.
const MOST_MISSES: u32 = 3;

pub struct Health {
    interval: Duration,
    due: Instant,
    counter: Option<u32>,
    misses: u32,
    /// The last syndrome that was logged.
    syndrome: u8,
}

impl Health {
    pub fn new(interval: Duration) -> Self {
        Self { interval, due: Instant::now() + interval, counter: None, misses: 0, syndrome: 0 }
    }

    /// What has killed the card, in words, if a check is due and finds it dead.
    pub fn check(&mut self, function: &dyn PciFunction) -> Option<String> {
        let now = Instant::now();
        if now < self.due {
            return None;
        }
        self.due = now + self.interval;
        // Software that nobody has turned is idle, not dead.
        if let Some(engine) = function.engine() {
            engine.turn();
        }
        if let Some(cause) = fatal_sign(function) {
            return Some(cause);
        }

        let counter = super::queue::read_field(function, initial_seg::HEALTH_COUNTER);
        self.misses =
            if self.counter.replace(counter) == Some(counter) { self.misses + 1 } else { 0 };
        let report = read_report(function);
        if self.misses >= MOST_MISSES {
            let still = self.interval * MOST_MISSES;
            return Some(format!(
                "its health counter has not moved for {still:?}{}",
                words(&report)
            ));
        }
        // Firmware that keeps counting and wants no reset still works: it may only be too hot.
        if std::mem::replace(&mut self.syndrome, report.synd) != report.synd && report.synd != 0 {
            tracing::warn!("{}: firmware reports trouble{}", function.name(), words(&report));
        }
        None
    }
}

/// What has killed the card, if it is something that shows at one look.
pub fn fatal_sign(function: &dyn PciFunction) -> Option<String> {
    let report = read_report(function);
    let interface = function.read32(offset_of!(InitSeg, cmdq_addr_l_sz)) >> health::NIC_STATE_SHIFT
        & health::NIC_STATE_MASK;
    let cause = match interface {
        _ if report.fw_ver.get() == u32::MAX => return Some(OFF_THE_BUS.to_owned()),
        nic_interface::DISABLED => "firmware has disabled the function",
        nic_interface::SW_RESET => "another function is resetting the card",
        _ if report.synd != 0 && u32::from(report.rfr_severity) & health::RESET_WANTED != 0 => {
            "firmware asks to be reset"
        }
        _ => return None,
    };
    Some(format!("{cause}{}", words(&report)))
}

pub const OFF_THE_BUS: &str = "its registers read as all ones, so it is off the PCI bus";

fn read_report(function: &dyn PciFunction) -> HealthBuffer {
    let mut report = HealthBuffer::default();
    let offsets = (offset_of!(InitSeg, health)..).step_by(size_of::<u32>());
    for (word, offset) in report.as_mut_bytes().chunks_exact_mut(size_of::<u32>()).zip(offsets) {
        word.copy_from_slice(&function.read32(offset).to_be_bytes());
    }
    report
}

/// Firmware's own account, as the end of a sentence.
fn words(report: &HealthBuffer) -> String {
    if report.synd == 0 {
        return String::new();
    }
    format!(
        ": {} (health syndrome {:#x}, extended {:#06x}, assert at {:#010x})",
        health_syndrome::words(report.synd).unwrap_or("unknown cause"),
        report.synd,
        report.ext_synd.get(),
        report.assert_exit_ptr.get(),
    )
}
