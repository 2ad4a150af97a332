//! Flow tables for received frames: a table has groups, and a group has a range of entries.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use bellpull_driver::format::*;

use super::destroy;
use crate::device::Device;
use crate::firmware::objects::{Handle, Kind};
use crate::firmware::{Command, Outcome, Refusal, check, require};

/// SET_FLOW_TABLE_ENTRY's `op_mod` for an entry that exists (`mlx5_cmd_update_fte`).
const UPDATE: u32 = 1;

pub(super) struct Table {
    level: u32,
    len: u64,
    groups: BTreeMap<u32, RangeInclusive<u32>>,
    /// The number of each entry's object, by its index.
    entries: BTreeMap<u32, u32>,
}

fn cap(device: &Device, field: Field) -> u32 {
    let tables = device.profile.table(cap_type::FLOW_TABLE);
    field.get(flow_table_nic_cap::FLOW_TABLE_PROPERTIES_NIC_RECEIVE.of(tables))
}

/// Every flow command has the table's type in the same place.
fn check_type(device: &Device, command: &Command<'_>) -> Outcome {
    let offered = cap(device, flow_table_prop_layout::FT_SUPPORT) == 1;
    require(offered, cmd_status::BAD_OP_ERR, "the card has no flow tables")?;
    let wanted = create_flow_table_in::TABLE_TYPE.get(command.input);
    check(wanted == flow_table_type::NIC_RX, "the card has no flow tables of that type")
}

/// The table that a command names, which every flow command does in the same place.
fn named<'a>(device: &'a Device, command: &Command<'_>) -> Outcome<(u32, &'a Table)> {
    check_type(device, command)?;
    let number = destroy_flow_table_in::TABLE_ID.get(command.input);
    device.objects.check(Kind::FlowTable, number, command.uid)?;
    let table = device.stock.flow_tables.get(&number);
    Ok((number, table.ok_or(Refusal::missing(Kind::FlowTable))?))
}

fn change(device: &mut Device, number: u32, change: impl FnOnce(&mut Table)) {
    device.stock.flow_tables.entry(number).and_modify(change);
}

/// A frame only ever goes on to a higher level, so that tables form no loop.
fn onward(device: &Device, level: u32, number: u32) -> Outcome<Handle> {
    let next = device.stock.flow_tables.get(&number).ok_or(Refusal::missing(Kind::FlowTable))?;
    check(next.level > level, "the next flow table's level is not higher")?;
    Ok((Kind::FlowTable, number))
}

fn on_miss(device: &Device, level: u32, context: &[u8]) -> Outcome<Vec<Handle>> {
    use flow_table_context::*;
    match TABLE_MISS_ACTION.get(context) {
        table_miss::DEF => Ok(Vec::new()),
        table_miss::FWD => Ok(vec![onward(device, level, TABLE_MISS_ID.get(context))?]),
        _ => Err(Refusal::parameter("unsupported action on a miss")),
    }
}

pub(super) fn create_table(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    use flow_table_prop_layout::*;
    check_type(device, command)?;
    let context = create_flow_table_in::FLOW_TABLE_CONTEXT.of(command.input);
    let level = flow_table_context::LEVEL.get(context);
    let log_size = flow_table_context::LOG_SIZE.get(context);
    check(level <= cap(device, MAX_FT_LEVEL), "the table is over max_ft_level")?;
    check(log_size <= cap(device, LOG_MAX_FT_SIZE), "the table is over log_max_ft_size")?;
    let uses = on_miss(device, level, context)?;
    let limit = 1 << cap(device, LOG_MAX_FT_NUM).min(u32::BITS);
    let number = device.objects.create(Kind::FlowTable, command.uid, limit, &uses)?;
    let table = Table { level, len: 1 << log_size, groups: [].into(), entries: [].into() };
    device.stock.flow_tables.insert(number, table);
    create_flow_table_out::TABLE_ID.set(command.output, number);
    Ok(())
}

pub(super) fn modify_table(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let (number, table) = named(device, command)?;
    let selected = modify_flow_table_in::MODIFY_FIELD_SELECT.get(command.input);
    check(selected == modify_flow_table::MISS_TABLE_ID, "only the action on a miss can change")?;
    let context = modify_flow_table_in::FLOW_TABLE_CONTEXT.of(command.input);
    let uses = on_miss(device, table.level, context)?;
    device.objects.replace_uses((Kind::FlowTable, number), &uses)
}

/// Being the root does not hold a table: Linux destroys its last one without clearing the root.
pub(super) fn set_root(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    named(device, command).map(drop)
}

pub(super) fn destroy_table(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    check_type(device, command)?;
    let number = destroy(device, command, Kind::FlowTable, destroy_flow_table_in::TABLE_ID)?;
    device.stock.flow_tables.remove(&number);
    Ok(())
}

pub(super) fn create_group(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let (number, table) = named(device, command)?;
    let first = create_flow_group_in::START_FLOW_INDEX.get(command.input);
    let last = create_flow_group_in::END_FLOW_INDEX.get(command.input);
    check(first <= last && u64::from(last) < table.len, "the group does not lie in its table")?;
    let apart = |other: &RangeInclusive<u32>| last < *other.start() || first > *other.end();
    check(table.groups.values().all(apart), "the group overlaps another")?;
    let uses = [(Kind::FlowTable, number)];
    let group = device.objects.create(Kind::FlowGroup, command.uid, u64::MAX, &uses)?;
    change(device, number, |table| _ = table.groups.insert(group, first..=last));
    create_flow_group_out::GROUP_ID.set(command.output, group);
    Ok(())
}

pub(super) fn destroy_group(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let (number, table) = named(device, command)?;
    let field = destroy_flow_group_in::GROUP_ID;
    table.groups.get(&field.get(command.input)).ok_or(Refusal::missing(Kind::FlowGroup))?;
    let group = destroy(device, command, Kind::FlowGroup, field)?;
    change(device, number, |table| _ = table.groups.remove(&group));
    Ok(())
}

fn destinations(device: &Device, level: u32, entry: &[u8]) -> Outcome<Vec<Handle>> {
    let count = flow_context::DESTINATION_LIST_SIZE.get(entry) as usize;
    let forwards = match flow_context::ACTION.get(entry) {
        flow_action::FWD_DEST => true,
        flow_action::ALLOW | flow_action::DROP => false,
        _ => return Err(Refusal::parameter("unsupported flow action")),
    };
    check(forwards == (count > 0), "only an entry that forwards has destinations")?;
    let most = 1 << cap(device, flow_table_prop_layout::LOG_MAX_DESTINATION).min(u16::BITS);
    check(count <= most, "the entry is over log_max_destination")?;
    let list = flow_context::DESTINATION.of(entry).chunks_exact(dest_format_struct::BYTES);
    require(list.len() >= count, cmd_status::BAD_INP_LEN_ERR, "the destinations are cut short")?;
    let handle = |destination| {
        let number = dest_format_struct::DESTINATION_ID.get(destination);
        match dest_format_struct::DESTINATION_TYPE.get(destination) {
            flow_destination::TIR => Ok((Kind::Tir, number)),
            flow_destination::FLOW_TABLE => onward(device, level, number),
            _ => Err(Refusal::parameter("unsupported kind of destination")),
        }
    };
    list.take(count).map(handle).collect()
}

pub(super) fn set_entry(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let (number, table) = named(device, command)?;
    let index = set_fte_in::FLOW_INDEX.get(command.input);
    let entry = set_fte_in::FLOW_CONTEXT.of(command.input);
    let group = flow_context::GROUP_ID.get(entry);
    let range = table.groups.get(&group).ok_or(Refusal::missing(Kind::FlowGroup))?;
    check(range.contains(&index), "the entry does not lie in its group")?;
    let mut uses = destinations(device, table.level, entry)?;
    uses.push((Kind::FlowGroup, group));
    match (table.entries.get(&index), command.op_mod == UPDATE) {
        (Some(&object), true) => device.objects.replace_uses((Kind::FlowEntry, object), &uses),
        (Some(_), false) => Err(Refusal::new(cmd_status::BAD_RES_STATE_ERR, "the entry is taken")),
        (None, true) => Err(Refusal::missing(Kind::FlowEntry)),
        (None, false) => {
            let object = device.objects.create(Kind::FlowEntry, command.uid, u64::MAX, &uses)?;
            change(device, number, |table| _ = table.entries.insert(index, object));
            Ok(())
        }
    }
}

pub(super) fn delete_entry(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let (number, table) = named(device, command)?;
    let index = delete_fte_in::FLOW_INDEX.get(command.input);
    let &object = table.entries.get(&index).ok_or(Refusal::missing(Kind::FlowEntry))?;
    device.objects.destroy(Kind::FlowEntry, object, command.uid)?;
    change(device, number, |table| _ = table.entries.remove(&index));
    Ok(())
}
