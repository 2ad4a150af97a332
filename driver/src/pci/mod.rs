//! A card driven directly, as a PCI function.

mod function;

pub use function::PciFunction;
