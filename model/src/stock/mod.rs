//! What only stock drivers ask of the card.
//!
//! Linux leaves a RoCE port down without its Ethernet interface, and users may then make raw packet
//! queue pairs on it. A frame goes from an SQ through the transmit tables, and if it is for this
//! port, on through the receive tables and a TIR to an RQ. The wire carries none.

mod counters;
mod flow;
mod frame;
mod hash;
mod interfaces;
mod management;
mod receive;
mod registers;
mod send;
mod steering;
mod work_queues;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bellpull_driver::format::{self, cmd_status, opcode};

use crate::device::Device;
use crate::firmware::objects::Kind;
use crate::firmware::{Command, Handler, Outcome, Refusal, require};
pub(crate) use management::SERVICES;
pub(crate) use registers::access_register;
pub(crate) use send::doorbell;

/// The state behind those commands. A reset or TEARDOWN_HCA puts it back to its default.
#[derive(Default)]
pub(crate) struct Stock {
    sqs: BTreeMap<u32, send::Sq>,
    rqs: BTreeMap<u32, receive::Rq>,
    rqts: BTreeMap<u32, interfaces::Rqt>,
    /// The transport domain of each TIS.
    tis_domains: BTreeMap<u32, u32>,
    /// The context of each TIR.
    tirs: BTreeMap<u32, Vec<u8>>,
    flow_tables: BTreeMap<u32, steering::Table>,
    /// The first table of each `flow_table_type`.
    roots: BTreeMap<u32, u32>,
    flow_counters: BTreeMap<u32, counters::Traffic>,
    registers: registers::Settings,
    /// The management services that the host has announced, in the port's capability mask.
    pub services: u32,
}

fn handler(opcode: u16) -> Option<Handler> {
    use opcode::*;
    Some(match opcode {
        ALLOC_Q_COUNTER => counters::alloc_set,
        QUERY_Q_COUNTER => counters::query_set,
        DEALLOC_Q_COUNTER => counters::dealloc_set,
        QUERY_VPORT_COUNTER => counters::query_vport,
        ALLOC_FLOW_COUNTER => counters::alloc_flow,
        QUERY_FLOW_COUNTER => counters::query_flow,
        DEALLOC_FLOW_COUNTER => counters::dealloc_flow,
        // UCX asks on either link layer. An answer of zeros says that the port is in no bond.
        QUERY_LAG => |_, _| Ok(()),
        MAD_IFC => management::answer,
        MODIFY_HCA_VPORT_CONTEXT => management::modify_port,
        ALLOC_TRANSPORT_DOMAIN => interfaces::alloc_domain,
        DEALLOC_TRANSPORT_DOMAIN => interfaces::dealloc_domain,
        CREATE_TIS => interfaces::create_tis,
        DESTROY_TIS => interfaces::destroy_tis,
        CREATE_TIR => interfaces::create_tir,
        MODIFY_TIR => interfaces::modify_tir,
        DESTROY_TIR => interfaces::destroy_tir,
        CREATE_RQT => interfaces::create_rqt,
        MODIFY_RQT => interfaces::modify_rqt,
        DESTROY_RQT => interfaces::destroy_rqt,
        CREATE_SQ => work_queues::create_sq,
        MODIFY_SQ => work_queues::modify_sq,
        QUERY_SQ => work_queues::query_sq,
        DESTROY_SQ => work_queues::destroy_sq,
        CREATE_RQ => work_queues::create_rq,
        MODIFY_RQ => work_queues::modify_rq,
        QUERY_RQ => work_queues::query_rq,
        DESTROY_RQ => work_queues::destroy_rq,
        CREATE_FLOW_TABLE => flow::create_table,
        MODIFY_FLOW_TABLE => flow::modify_table,
        SET_FLOW_TABLE_ROOT => flow::set_root,
        DESTROY_FLOW_TABLE => flow::destroy_table,
        CREATE_FLOW_GROUP => flow::create_group,
        DESTROY_FLOW_GROUP => flow::destroy_group,
        SET_FLOW_TABLE_ENTRY => flow::set_entry,
        DELETE_FLOW_TABLE_ENTRY => flow::delete_entry,
        _ => return None,
    })
}

/// Runs a command that the core does not know.
pub(crate) fn execute(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let known = handler(command.opcode).zip(format::Command::find(command.opcode));
    let (run, layouts) = known.ok_or(Refusal::new(cmd_status::BAD_OP_ERR, "unknown command"))?;
    command.check_lengths(layouts)?;
    run(device, command)
}

/// How many objects a `log_max_` capability allows. At 0 the card lacks them altogether.
fn offered(device: &Device, log_max: format::Field) -> Outcome<u64> {
    require(device.cap(log_max) > 0, cmd_status::BAD_OP_ERR, "the card has no such objects")?;
    Ok(device.limit(log_max))
}

/// Destroys the object whose number is in `field` of the input, and gives that number.
fn destroy(
    device: &mut Device,
    command: &Command<'_>,
    kind: Kind,
    field: format::Field,
) -> Outcome<u32> {
    let number = field.get(command.input);
    device.objects.destroy(kind, number, command.uid)?;
    Ok(number)
}
