//! Every table. The header check compares all that is listed here with the C headers.

use super::{Group, Layout, Struct};

const LAYOUTS: &[&[Layout]] = &[
    super::caps::LAYOUTS,
    super::contexts::LAYOUTS,
    super::counters::LAYOUTS,
    super::dc::LAYOUTS,
    super::ethernet::LAYOUTS,
    super::flow::LAYOUTS,
    super::management::LAYOUTS,
    super::objects::LAYOUTS,
    super::port::LAYOUTS,
    super::qp::LAYOUTS,
    super::registers::LAYOUTS,
    super::startup::LAYOUTS,
];

const GROUPS: &[&[Group]] = &[
    crate::ibverbs::abi::GROUPS,
    crate::kernel::abi::ids::GROUPS,
    crate::kernel::abi::watch::GROUPS,
    crate::vfio::abi::GROUPS,
    super::commands::GROUPS,
    super::completion::GROUPS,
    super::counters::GROUPS,
    super::dc::GROUPS,
    super::ethernet::GROUPS,
    super::event::GROUPS,
    super::flow::GROUPS,
    super::interface::GROUPS,
    super::management::GROUPS,
    super::values::GROUPS,
    super::wqe::GROUPS,
];

const STRUCTS: &[&[Struct]] = &[
    crate::ibverbs::abi::STRUCTS,
    crate::kernel::abi::mlx5::STRUCTS,
    crate::kernel::abi::verbs::STRUCTS,
    crate::kernel::abi::watch::STRUCTS,
    crate::vfio::abi::STRUCTS,
    super::completion::STRUCTS,
    super::ethernet::STRUCTS,
    super::event::STRUCTS,
    super::interface::STRUCTS,
    super::management::STRUCTS,
    super::wqe::STRUCTS,
];

pub fn layouts() -> impl Iterator<Item = &'static Layout> {
    LAYOUTS.iter().copied().flatten()
}

/// The layout that the manual calls `name`.
pub fn layout(name: &str) -> Option<&'static Layout> {
    layouts().find(|layout| layout.name == name)
}

pub fn groups() -> impl Iterator<Item = &'static Group> {
    GROUPS.iter().copied().flatten()
}

pub fn structs() -> impl Iterator<Item = &'static Struct> {
    STRUCTS.iter().copied().flatten()
}
