//! BAR 0: the init segment, and the way to the UAR pages.

use std::mem::offset_of;

use bellpull_driver::format::{HealthBuffer, InitSeg, adapter_page, cmd_queue, initial_seg};

use super::command_queue::{LOG_SLOTS, LOG_STRIDE};
use super::{Device, HealthFault};
use crate::firmware::objects::FIRST_UAR;

const FW_REV: usize = offset_of!(InitSeg, fw_rev);
const INTERFACE_REV: usize = offset_of!(InitSeg, cmdif_rev_fw_sub);
const QUEUE_HIGH: usize = offset_of!(InitSeg, cmdq_addr_h);
const QUEUE_LOW: usize = offset_of!(InitSeg, cmdq_addr_l_sz);
const COMMAND_DOORBELL: usize = offset_of!(InitSeg, cmd_dbell);
const INITIALIZING: usize = offset_of!(InitSeg, initializing);
const TIMER_HIGH: usize = offset_of!(InitSeg, internal_timer_h);
const TIMER_LOW: usize = offset_of!(InitSeg, internal_timer_l);
const HEALTH_COUNTER: usize = offset_of!(InitSeg, health_counter);
const HEALTH: usize = offset_of!(InitSeg, health);
const HEALTH_FW_VER: usize = HEALTH + offset_of!(HealthBuffer, fw_ver);
const HEALTH_SYNDROME: usize = HEALTH + offset_of!(HealthBuffer, synd);
const HEALTH_SYNDROME_WORD: usize = HEALTH_SYNDROME / 4 * 4;

/// For how many reads the firmware says that it is initialising, so that a driver has to wait.
const INITIALIZING_READS: u8 = 1;

pub(super) struct Registers {
    queue_high: u32,
    queue_low: u32,
    /// Reads of the initialising bit that have yet to find it set.
    busy_reads: u8,
    /// It advances with each read, not with time, so that a virtual clock at rest is no failure.
    health_counter: u32,
}

impl Default for Registers {
    fn default() -> Self {
        Self { queue_high: 0, queue_low: 0, busy_reads: INITIALIZING_READS, health_counter: 1 }
    }
}

impl Device {
    /// Reads BAR 0. Whatever is no register reads as zero.
    pub fn read_bar(&mut self, offset: usize, into: &mut [u8]) {
        let inside = offset.checked_add(into.len()).is_some_and(|end| end <= Self::BAR_LEN);
        if !inside || self.sabotage.health == Some(HealthFault::OffBus) {
            return into.fill(0xff);
        }
        let mut word = [0; 4];
        for (at, byte) in (offset..).zip(into) {
            if at == offset || at % 4 == 0 {
                word = self.read_register(at / 4 * 4).to_be_bytes();
            }
            *byte = word[at % 4];
        }
    }

    fn read_register(&mut self, offset: usize) -> u32 {
        use initial_seg::*;
        let [major, minor, subminor] = self.profile.firmware.map(u32::from);
        match (offset, self.sabotage.health) {
            (FW_REV, _) => FW_REV_MAJOR.to_word(major) | FW_REV_MINOR.to_word(minor),
            (INTERFACE_REV, _) => {
                CMD_INTERFACE_REV.to_word(cmd_queue::REVISION as u32)
                    | FW_REV_SUBMINOR.to_word(subminor)
            }
            (QUEUE_HIGH, _) => self.registers.queue_high,
            (QUEUE_LOW, _) => {
                self.registers.queue_low
                    | LOG_CMDQ_SIZE.to_word(LOG_SLOTS)
                    | LOG_CMDQ_STRIDE.to_word(LOG_STRIDE)
            }
            (self::INITIALIZING, _) => {
                let busy = self.registers.busy_reads > 0;
                self.registers.busy_reads -= u8::from(busy);
                initial_seg::INITIALIZING.to_word(busy.into())
            }
            (TIMER_HIGH, _) => (self.ticks() >> 32) as u32,
            (TIMER_LOW, _) => self.ticks() as u32,
            (self::HEALTH_COUNTER, health) => {
                let counter = &mut self.registers.health_counter;
                *counter = counter.wrapping_add(health.is_none().into());
                initial_seg::HEALTH_COUNTER.to_word(*counter & initial_seg::HEALTH_COUNTER.max())
            }
            (HEALTH_FW_VER, _) => major << 28 | minor << 16 | subminor,
            (HEALTH_SYNDROME_WORD, Some(HealthFault::Syndrome(syndrome))) => {
                let mut word = [0; 4];
                word[self::HEALTH_SYNDROME % 4] = syndrome;
                u32::from_be_bytes(word)
            }
            _ => 0,
        }
    }

    /// Writes BAR 0. Whatever is no register ignores it.
    pub fn write_bar(&mut self, offset: usize, bytes: &[u8]) {
        self.now = self.link.now();
        let page = offset / adapter_page::SIZE;
        if offset >= Self::BAR_LEN {
            return;
        }
        if page >= FIRST_UAR as usize {
            if self.is_healthy() {
                self.write_uar(page as u32, offset % adapter_page::SIZE, bytes);
            }
            return;
        }
        for (at, &word) in (offset..).step_by(4).zip(bytes.as_chunks::<4>().0) {
            self.write_register(at, u32::from_be_bytes(word));
        }
    }

    fn write_register(&mut self, offset: usize, value: u32) {
        let registers = &mut self.registers;
        match offset {
            // Firmware that is still starting hears nothing.
            _ if registers.busy_reads > 0 => {}
            QUEUE_HIGH => registers.queue_high = value,
            QUEUE_LOW => {
                // The low word comes last, and hands over the whole address.
                registers.queue_low = value & !(adapter_page::SIZE as u32 - 1);
                registers.busy_reads = INITIALIZING_READS;
                let address =
                    u64::from(registers.queue_high) << 32 | u64::from(registers.queue_low);
                self.commands.address = Some(address);
            }
            COMMAND_DOORBELL => self.ring_commands(value),
            _ => {}
        }
    }
}
