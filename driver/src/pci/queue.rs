//! The command queue: a page of slots, and chains of mailbox blocks for what a slot cannot hold.

use std::mem::offset_of;
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::PciFunction;
use super::dma::Buffer;
use crate::command::Request;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{
    CommandEntry, Field, MailboxBlock, adapter_page, cmd_entry, cmd_queue, cmd_queue_entry,
    delivery_status, initial_seg, mbox_in,
};
use crate::memory::Arena;
use crate::mmio;

/// The bytes of each mailbox that are in the slot itself.
const INLINE: usize = mbox_in::BYTES;

/// A slot's blocks are enough for any command without a long page list.
const USUAL_BLOCKS: usize = 16;

/// Which end of the queue a command takes its slot from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// From the front, and never the last slot.
    Ordinary,
    /// From the back: firmware may be unable to finish any other command until it has its pages.
    Pages,
}

#[derive(Default)]
struct Slot {
    /// The input's blocks, then the output's.
    blocks: Option<Buffer>,
    /// From posting until the answer is collected; for ever, if nobody waited that long.
    taken: bool,
}

/// A command that firmware has. Dropping this retires its slot and blocks, so that a late answer
/// lands where nothing else is.
#[derive(Debug)]
pub struct Ticket {
    slot: usize,
    first_output_block: usize,
    output_len: usize,
}

pub struct CommandQueue {
    function: Arc<dyn PciFunction>,
    entries: Buffer,
    log_stride: u32,
    slots: Vec<Slot>,
    token: u8,
}

/// Reads a field of the init segment.
pub fn read_field(function: &dyn PciFunction, field: Field) -> u32 {
    field.extract(function.read32(field.word_offset()))
}

impl CommandQueue {
    /// Makes a queue of the shape that firmware asks for, and gives firmware its address.
    pub fn start(function: &Arc<dyn PciFunction>, arena: &Arena) -> Result<Self> {
        let revision = read_field(&**function, initial_seg::CMD_INTERFACE_REV) as usize;
        if revision != cmd_queue::REVISION {
            let known = cmd_queue::REVISION;
            let text =
                format!("the command interface has revision {revision}, and we know {known}");
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        let count = 1 << read_field(&**function, initial_seg::LOG_CMDQ_SIZE);
        let log_stride = read_field(&**function, initial_seg::LOG_CMDQ_STRIDE);
        if !(2..=cmd_queue::MAX_SLOTS).contains(&count)
            || 1 << log_stride < size_of::<CommandEntry>()
            || count << log_stride > adapter_page::SIZE
        {
            let stride = 1 << log_stride;
            let text = format!("firmware asks for {count} command slots of {stride} bytes");
            return Err(Error::new(ErrorKind::Device, text + ", which no command queue can be"));
        }
        let entries = Buffer::alloc(function, arena, adapter_page::SIZE)?;
        // The low word goes last, as it starts the interface. Its low bits are zero, which asks
        // for the full driver interface.
        let iova = entries.iova();
        function.write32(initial_seg::CMDQ_PHY_ADDR_63_32.word_offset(), (iova >> 32) as u32);
        function.write32(initial_seg::CMDQ_PHY_ADDR_31_12.word_offset(), iova as u32);
        let slots = std::iter::repeat_with(Slot::default).take(count).collect();
        Ok(Self { function: function.clone(), entries, log_stride, slots, token: 0 })
    }

    /// How many commands firmware has been given and we have had no answer to.
    pub fn unanswered(&self) -> usize {
        self.slots.iter().filter(|slot| slot.taken).count()
    }

    fn free_slot(&self, lane: Lane) -> Result<usize> {
        let mut free = (0..self.slots.len()).filter(|&slot| !self.slots[slot].taken);
        let slot = match lane {
            Lane::Ordinary => free.next().filter(|slot| slot + 1 < self.slots.len()),
            Lane::Pages => free.next_back(),
        };
        slot.ok_or_else(|| {
            Error::new(ErrorKind::Device, "every command slot holds a command that timed out")
                .hint("Close the card and open it again, which resets it")
        })
    }

    /// Hands a command to firmware.
    pub fn post(&mut self, arena: &Arena, request: &Request, lane: Lane) -> Result<Ticket> {
        let slot = self.free_slot(lane)?;
        // Linux never sends token 0.
        self.token = self.token.checked_add(1).unwrap_or(1);
        let mut entry = CommandEntry {
            kind: cmd_entry::TYPE_PCIE,
            inlen: (request.input.len() as u32).into(),
            outlen: (request.output_len as u32).into(),
            token: self.token,
            status_own: cmd_entry::OWNER_HW,
            ..CommandEntry::default()
        };
        let (inline, rest) = request.input.split_at(INLINE.min(request.input.len()));
        entry.input[..inline.len()].copy_from_slice(inline);

        let (inputs, outputs) = (blocks_for(request.input.len()), blocks_for(request.output_len));
        let needed = (inputs + outputs).max(USUAL_BLOCKS) * cmd_queue::BLOCK_ALIGN;
        let mut blocks = match self.slots[slot].blocks.take() {
            Some(blocks) if blocks.len() >= needed => blocks,
            _ => Buffer::alloc(&self.function, arena, needed)?,
        };
        entry.in_ptr = write_chain(&mut blocks, 0..inputs, rest, self.token).into();
        entry.out_ptr = write_chain(&mut blocks, inputs..inputs + outputs, &[], self.token).into();
        // Blocks go unsigned, as under Linux: firmware starts by checking the entry alone.
        entry.sig = !entry.as_bytes().iter().fold(0, |sum, byte| sum ^ byte);

        self.entries.write(slot << self.log_stride, entry);
        self.slots[slot] = Slot { blocks: Some(blocks), taken: true };
        self.function.write32(initial_seg::COMMAND_DOORBELL_VECTOR.word_offset(), 1 << slot);
        Ok(Ticket { slot, first_output_block: inputs, output_len: request.output_len })
    }

    /// The output mailbox, once firmware has given the slot back. It is an error if firmware
    /// could not read the command; whether it then refused is for the caller to check.
    pub fn collect(&mut self, ticket: &Ticket) -> Option<Result<Vec<u8>>> {
        let offset = ticket.slot << self.log_stride;
        let owner = self.entries.peek(offset + offset_of!(CommandEntry, status_own));
        if owner & cmd_entry::OWNER_HW != 0 {
            return None;
        }
        mmio::after_ownership_check();
        let entry: CommandEntry = self.entries.read(offset);
        let slot = &mut self.slots[ticket.slot];
        let mut output = entry.output.to_vec();
        if let Some(blocks) = &slot.blocks {
            for block in (ticket.first_output_block..).take(blocks_for(ticket.output_len)) {
                output.extend(blocks.read::<MailboxBlock>(block * cmd_queue::BLOCK_ALIGN).data);
            }
        }
        output.truncate(ticket.output_len);
        slot.taken = false;

        Some(match cmd_queue_entry::STATUS.get(entry.as_bytes()) as u8 {
            delivery_status::OK => Ok(output),
            status => {
                let words = delivery_status::words(status).unwrap_or("unknown status");
                let text = format!("not delivered: {words} (delivery status {status:#x})");
                Err(Error::new(ErrorKind::Device, text))
            }
        })
    }
}

fn blocks_for(mailbox_len: usize) -> usize {
    mailbox_len.saturating_sub(INLINE).div_ceil(cmd_queue::BLOCK_DATA_BYTES)
}

/// Links the blocks at `places`, fills them with `data` and then zeros, and gives the address of
/// the first, or 0 if there are none.
fn write_chain(blocks: &mut Buffer, places: std::ops::Range<usize>, data: &[u8], token: u8) -> u64 {
    let base = blocks.iova();
    let address = |place| match places.contains(&place) {
        true => base + (place * cmd_queue::BLOCK_ALIGN) as u64,
        false => 0,
    };
    let mut pieces = data.chunks(cmd_queue::BLOCK_DATA_BYTES);
    for (number, place) in places.clone().enumerate() {
        let mut block = MailboxBlock {
            next: address(place + 1).into(),
            block_num: (number as u32).into(),
            token,
            ..MailboxBlock::default()
        };
        let piece = pieces.next().unwrap_or_default();
        block.data[..piece.len()].copy_from_slice(piece);
        blocks.write(place * cmd_queue::BLOCK_ALIGN, block);
    }
    address(places.start)
}
