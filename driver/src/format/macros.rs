//! The three macros that declare formats. Each may appear once in a file.
//!
//! Each also makes a list of what it declared (`LAYOUTS`, `GROUPS` or `STRUCTS`), which belongs in
//! `registry.rs`. The header check fails for a declaration that is not there.
//!
//! Any row may end in `as "c_name"`, where C's name differs, and in `from "source"`, where no
//! installed header has it.

/// Declares mailbox layouts, each as a module of fields with its `BYTES` and `LAYOUT`.
///
/// Sizes, offsets and widths are in bits. The check looks for `struct mlx5_ifc_NAME_bits`.
macro_rules! layouts {
    ($(
        $(#[$doc:meta])*
        $layout:ident[$bits:literal] $(as $c:literal)? $(from $source:literal)? {$(
            $(#[$row_doc:meta])*
            $row:ident: $kind:ident($($place:expr),+)
                $(as $row_c:literal)? $(from $row_source:literal)?;
        )*}
    )*) => {
        $(
            $(#[$doc])*
            pub mod $layout {
                use $crate::format::*;

                $(
                    $(#[$row_doc])*
                    pub const $row: $kind = $kind::new(lower_case!($row), $($place),+);
                )*

                /// The size without any trailing array.
                pub const BYTES: usize = $bits / 8;
                pub const LAYOUT: Layout = Layout {
                    name: stringify!($layout),
                    bits: $bits,
                    rows: &[$(Row {
                        name: $row.name,
                        place: $row.place(),
                        origin: origin!($($row_c)?; $($row_source)?),
                    }),*],
                    origin: origin!($($c)?; $($source)?),
                };
            }
        )*

        pub(crate) const LAYOUTS: &[$crate::format::Layout] = &[$($layout::LAYOUT),*];
    };
}

/// Declares groups of constants, each as a module with `name`, `words` and its `GROUP`.
///
/// C's name for a constant is the group's prefix and then ours. `as` gives any C expression.
macro_rules! constants {
    ($(
        $(#[$doc:meta])*
        $group:ident: $type:ty = $prefix:literal in $header:literal {$(
            $(#[$row_doc:meta])*
            $name:ident = $value:literal $(<< $shift:literal)?
                $(as $c:literal)? $(from $source:literal)? $(=> $words:literal)?;
        )*}
    )*) => {
        $(
            $(#[$doc])*
            #[allow(dead_code, reason = "not every group is looked up by value")]
            pub mod $group {
                use $crate::format::{Constant, Group, optional, origin};

                $(
                    $(#[$row_doc])*
                    pub const $name: $type = $value $(<< $shift)?;
                )*

                pub const GROUP: Group = Group {
                    name: stringify!($group),
                    prefix: $prefix,
                    header: $header,
                    constants: &[$(Constant {
                        name: stringify!($name),
                        value: $name as u64,
                        words: optional!($($words)?),
                        origin: origin!($($c)?; $($source)?),
                    }),*],
                };

                /// The name of the first constant with this value.
                pub fn name(value: $type) -> Option<&'static str> {
                    Some(GROUP.find(value as u64)?.name)
                }

                /// What the value means, where its row says.
                pub fn words(value: $type) -> Option<&'static str> {
                    GROUP.find(value as u64)?.words
                }
            }
        )*

        pub(crate) const GROUPS: &[$crate::format::Group] = &[$($group::GROUP),*];
    };
}

/// Declares `#[repr(C)]` structs of plain bytes, whose default is all zeros.
///
/// A field whose name starts with `_` is padding, which C may name as it likes.
macro_rules! structs {
    ($(
        $(#[$doc:meta])*
        $struct:ident = $c_type:literal in $header:literal $(from $source:literal)? {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:ty $(as $c:literal $(from $renamed_source:literal)?)?;
        )*}
    )*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            #[derive(zerocopy::FromBytes, zerocopy::IntoBytes)]
            #[derive(zerocopy::Immutable, zerocopy::KnownLayout)]
            $(#[$doc])*
            pub struct $struct {$(
                $(#[$field_doc])*
                pub $field: $type,
            )*}

            impl Default for $struct {
                fn default() -> Self {
                    zerocopy::FromZeros::new_zeroed()
                }
            }

            impl $struct {
                pub const STRUCT: $crate::format::Struct = $crate::format::Struct {
                    name: stringify!($struct),
                    c_type: $c_type,
                    header: $header,
                    source: $crate::format::optional!($($source)?),
                    size: size_of::<$struct>(),
                    members: &[$($crate::format::Member {
                        name: stringify!($field),
                        offset: std::mem::offset_of!($struct, $field),
                        size: size_of::<$type>(),
                        origin: $crate::format::origin!($($c)?; $($($renamed_source)?)?),
                    }),*],
                };
            }
        )*

        pub(crate) const STRUCTS: &[$crate::format::Struct] = &[$($struct::STRUCT),*];
    };
}

macro_rules! optional {
    () => {
        None
    };
    ($value:literal) => {
        Some($value)
    };
}

macro_rules! origin {
    ($($c:literal)?; $($source:literal)?) => {
        $crate::format::Origin {
            c_name: $crate::format::optional!($($c)?),
            source: $crate::format::optional!($($source)?),
        }
    };
}

macro_rules! lower_case {
    ($name:ident) => {
        $crate::format::macros::text(
            &const {
                $crate::format::macros::lower::<{ stringify!($name).len() }>(stringify!($name))
            },
        )
    };
}

pub(crate) use {constants, layouts, lower_case, optional, origin, structs};

pub(crate) const fn lower<const N: usize>(name: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes.copy_from_slice(name.as_bytes());
    bytes.make_ascii_lowercase();
    bytes
}

pub(crate) const fn text(bytes: &'static [u8]) -> &'static str {
    match str::from_utf8(bytes) {
        Ok(text) => text,
        Err(_) => panic!("names are ASCII"),
    }
}
