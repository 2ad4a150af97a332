//! The kernel's user-space ABI for RDMA: ids and structs, all in the header check.

pub(crate) mod ids;
pub(crate) mod mlx5;
pub(crate) mod verbs;

pub use ids::*;
pub use mlx5::*;
pub use verbs::*;
