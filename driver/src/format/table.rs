//! The tables as data, for the header check, card profiles and the decoder.

use super::field::{ones, read_bits, write_bits};

/// What stands behind a row's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Its name, or an expression for it, in C, where that is not our name.
    pub c_name: Option<&'static str>,
    /// Where the numbers come from, when no installed header has them.
    pub source: Option<&'static str>,
}

/// What a row holds.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Number,
    Bytes,
    Nested(&'static Layout),
    /// Entries up to the end of the mailbox; the row's width is one entry's.
    Array,
}

/// Where a row lies, in bits.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub offset: usize,
    pub width: usize,
    pub kind: Kind,
}

/// One field of a [`Layout`].
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// The manual's name, in lower case.
    pub name: &'static str,
    pub place: Place,
    pub origin: Origin,
}

impl Row {
    /// The row's value, if it is a number.
    pub fn get(&self, bytes: &[u8]) -> Option<u64> {
        let Place { offset, width, kind } = self.place;
        matches!(kind, Kind::Number).then(|| read_bits(bytes, offset, width))
    }

    /// Stores `value`, if the row is a number that can hold it.
    #[must_use = "false means that nothing was stored"]
    pub fn set(&self, bytes: &mut [u8], value: u64) -> bool {
        let Place { offset, width, kind } = self.place;
        let fits = matches!(kind, Kind::Number) && value <= self.max();
        if fits {
            write_bits(bytes, offset, width, value);
        }
        fits
    }

    /// The largest value that fits.
    pub const fn max(&self) -> u64 {
        ones(self.place.width)
    }
}

/// A mailbox, context, register or capability page.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub name: &'static str,
    /// The size without any trailing array.
    pub bits: usize,
    pub rows: &'static [Row],
    pub origin: Origin,
}

impl Layout {
    pub const fn bytes(&self) -> usize {
        self.bits / 8
    }

    /// The row with this name, in either case.
    pub fn row(&self, name: &str) -> Option<&'static Row> {
        self.rows.iter().find(|row| row.name.eq_ignore_ascii_case(name))
    }

    /// Whether an array follows the fixed part.
    pub fn is_open_ended(&self) -> bool {
        self.rows.last().is_some_and(|row| match row.place.kind {
            Kind::Array => true,
            Kind::Nested(inner) => inner.is_open_ended(),
            Kind::Number | Kind::Bytes => false,
        })
    }
}

/// One value of a [`Group`].
#[derive(Clone, Copy, Debug)]
pub struct Constant {
    pub name: &'static str,
    pub value: u64,
    /// What the value means, as an error message would put it.
    pub words: Option<&'static str>,
    pub origin: Origin,
}

/// Constants that belong together.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub name: &'static str,
    /// What C puts before each name.
    pub prefix: &'static str,
    /// The header that has them, as `#include` names it.
    pub header: &'static str,
    pub constants: &'static [Constant],
}

impl Group {
    /// The first constant with this value.
    pub fn find(&self, value: u64) -> Option<&'static Constant> {
        self.constants.iter().find(|constant| constant.value == value)
    }
}

/// One field of a [`Struct`], in bytes. A name that starts with `_` is padding.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
    pub origin: Origin,
}

/// A `#[repr(C)]` struct, as the Rust compiler laid it out.
#[derive(Clone, Copy, Debug)]
pub struct Struct {
    pub name: &'static str,
    /// The C type, such as `struct mlx5_cqe64`.
    pub c_type: &'static str,
    /// The header that has it, as `#include` names it.
    pub header: &'static str,
    /// Where it comes from, when no installed header has it.
    pub source: Option<&'static str>,
    pub size: usize,
    pub members: &'static [Member],
}
