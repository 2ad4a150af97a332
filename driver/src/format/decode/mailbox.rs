//! Commands and their answers.

use super::{Decoded, Reader};
use crate::format::*;

/// Decodes a command's input mailbox.
pub fn command(input: &[u8]) -> Decoded {
    let mut reader = Reader::new(input);
    let code = reader.take(mbox_in::OPCODE.offset, mbox_in::OPCODE.width) as u16;
    reader.layout("", 0, &mbox_in::LAYOUT);
    match code {
        opcode::SET_HCA_CAP => capability(&mut reader, set_hca_cap_in::CAPABILITY, input),
        opcode::ACCESS_REG => register(&mut reader, access_register_in::REGISTER_DATA, input),
        // The manual lists these entries as 32-bit words, which no kind of entry is.
        opcode::CREATE_MKEY => {
            let entries = create_mkey_in::KLM_PAS_MTT;
            reader.array(entries.name, entries.offset, 64);
        }
        _ => {}
    }
    finish(reader, code, |command| command.input)
}

/// Decodes the `output` that the command in `input` got.
pub fn answer(input: &[u8], output: &[u8]) -> Decoded {
    let mut reader = Reader::new(output);
    let code = mbox_in::OPCODE.get(input) as u16;
    reader.layout("", 0, &mbox_out::LAYOUT);
    match code {
        opcode::QUERY_HCA_CAP => capability(&mut reader, query_hca_cap_out::CAPABILITY, input),
        opcode::ACCESS_REG => register(&mut reader, access_register_out::REGISTER_DATA, input),
        _ => {}
    }
    finish(reader, code, |command| command.output)
}

fn finish(mut reader: Reader, code: u16, side: fn(&Command) -> &'static Layout) -> Decoded {
    let Some(command) = Command::find(code) else { return reader.finish(format!("{code:#x}")) };
    reader.layout("", 0, side(command));
    reader.finish(command.name.into())
}

fn capability(reader: &mut Reader, page: Bytes, input: &[u8]) {
    let layout = match mbox_in::OP_MOD.get(input) >> 1 {
        cap_type::GENERAL => &cmd_hca_cap::LAYOUT,
        cap_type::ATOMIC => &atomic_caps::LAYOUT,
        cap_type::ROCE => &roce_cap::LAYOUT,
        _ => return unnamed(reader, page.name, page.offset),
    };
    payload(reader, page.name, page.offset, layout);
}

fn register(reader: &mut Reader, data: Array, input: &[u8]) {
    let layout = match access_register_in::REGISTER_ID.get(input) {
        register_id::HOST_ENDIANNESS => &register_host_endianness::LAYOUT,
        register_id::PAOS => &paos_reg::LAYOUT,
        register_id::PMTU => &pmtu_reg::LAYOUT,
        _ => return unnamed(reader, data.name, data.offset),
    };
    payload(reader, data.name, data.offset, layout);
}

fn payload(reader: &mut Reader, name: &str, offset: usize, layout: &Layout) {
    reader.layout(&format!("{}.", layout.name), offset, layout);
    unnamed(reader, name, offset);
}

/// The rest of a capability page or a register, by word.
fn unnamed(reader: &mut Reader, name: &str, offset: usize) {
    reader.array(name, offset, 32);
}
