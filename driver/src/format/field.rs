//! Places in a mailbox, and access to them.
//!
//! Offsets count bits from the most significant bit of the first byte, as the manual does. No
//! access panics: bytes past the end of a slice read as zero and are not written, which is also
//! what a card makes of a short mailbox.

use super::table::{Kind, Layout, Place};

/// The `width` bits at `offset`, which lie within eight bytes.
#[inline]
pub(super) fn read_bits(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let end = offset + width;
    let window = (offset / 8..end.div_ceil(8))
        .fold(0u64, |window, at| window << 8 | u64::from(bytes.get(at).copied().unwrap_or(0)));
    window >> (end.next_multiple_of(8) - end) & ones(width)
}

/// Stores the low `width` bits of `value` at `offset`.
#[inline]
pub(super) fn write_bits(bytes: &mut [u8], offset: usize, width: usize, value: u64) {
    let end = offset + width;
    let shift = end.next_multiple_of(8) - end;
    let (mut mask, mut value) = (ones(width) << shift, value << shift);
    for at in (offset / 8..end.div_ceil(8)).rev() {
        if let Some(byte) = bytes.get_mut(at) {
            *byte = *byte & !(mask as u8) | (value & mask) as u8;
        }
        mask >>= 8;
        value >>= 8;
    }
}

pub(super) const fn ones(width: usize) -> u64 {
    if width >= 64 { u64::MAX } else { (1 << width) - 1 }
}

/// As much of `len` bytes at `start` as there is.
pub(super) fn part(bytes: &[u8], start: usize, len: usize) -> &[u8] {
    let rest = bytes.get(start..).unwrap_or_default();
    &rest[..len.min(rest.len())]
}

fn part_mut(bytes: &mut [u8], start: usize, len: usize) -> &mut [u8] {
    let rest = bytes.get_mut(start..).unwrap_or_default();
    let len = len.min(rest.len());
    &mut rest[..len]
}

/// A number of up to 32 bits, within one big-endian word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub width: usize,
}

impl Field {
    pub const fn new(name: &'static str, offset: usize, width: usize) -> Self {
        assert!(width > 0 && offset % 32 + width <= 32, "a field lies within one word");
        Self { name, offset, width }
    }

    pub const fn place(self) -> Place {
        Place { offset: self.offset, width: self.width, kind: Kind::Number }
    }

    #[inline]
    pub fn get(self, bytes: &[u8]) -> u32 {
        read_bits(bytes, self.offset, self.width) as u32
    }

    #[inline]
    pub fn is_set(self, bytes: &[u8]) -> bool {
        self.get(bytes) != 0
    }

    /// Stores `value`, less the bits over [`max`](Self::max).
    #[inline]
    pub fn set(self, bytes: &mut [u8], value: impl Into<u32>) {
        write_bits(bytes, self.offset, self.width, value.into().into());
    }

    /// The largest value that fits.
    pub const fn max(self) -> u32 {
        ones(self.width) as u32
    }

    /// The byte offset of the field's word, for a register that is read whole.
    pub const fn word_offset(self) -> usize {
        self.offset / 32 * 4
    }

    /// The field's value in its `word`, which is in the host's byte order.
    pub const fn extract(self, word: u32) -> u32 {
        word >> self.shift() & self.max()
    }

    /// A word, in the host's byte order, with `value` in this field and zero elsewhere.
    pub const fn to_word(self, value: u32) -> u32 {
        (value & self.max()) << self.shift()
    }

    const fn shift(self) -> usize {
        32 - self.offset % 32 - self.width
    }
}

/// A 64-bit number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field64 {
    pub name: &'static str,
    pub offset: usize,
}

impl Field64 {
    pub const fn new(name: &'static str, offset: usize) -> Self {
        assert!(offset.is_multiple_of(32), "a 64-bit field starts a word");
        Self { name, offset }
    }

    pub const fn place(self) -> Place {
        Place { offset: self.offset, width: 64, kind: Kind::Number }
    }

    #[inline]
    pub fn get(self, bytes: &[u8]) -> u64 {
        read_bits(bytes, self.offset, 64)
    }

    #[inline]
    pub fn set(self, bytes: &mut [u8], value: u64) {
        write_bits(bytes, self.offset, 64, value);
    }
}

/// A run of bytes: an address, a text, or one of several layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes {
    pub name: &'static str,
    pub offset: usize,
    pub width: usize,
}

impl Bytes {
    pub const fn new(name: &'static str, offset: usize, width: usize) -> Self {
        assert!(offset.is_multiple_of(8) && width.is_multiple_of(8), "bytes are whole");
        Self { name, offset, width }
    }

    pub const fn place(self) -> Place {
        Place { offset: self.offset, width: self.width, kind: Kind::Bytes }
    }

    /// The field's bytes, or as many as the mailbox has.
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        part(bytes, self.offset / 8, self.width / 8)
    }

    pub fn of_mut(self, bytes: &mut [u8]) -> &mut [u8] {
        part_mut(bytes, self.offset / 8, self.width / 8)
    }

    /// The field's first `N` bytes, with zeros for any that are missing.
    pub fn get<const N: usize>(self, bytes: &[u8]) -> [u8; N] {
        let field = self.of(bytes);
        std::array::from_fn(|at| field.get(at).copied().unwrap_or(0))
    }

    /// Copies in as much of `value` as fits.
    pub fn set(self, bytes: &mut [u8], value: &[u8]) {
        self.of_mut(bytes).iter_mut().zip(value).for_each(|(to, from)| *to = *from);
    }
}

/// One layout inside another.
#[derive(Clone, Copy, Debug)]
pub struct Nested {
    pub name: &'static str,
    pub offset: usize,
    pub layout: &'static Layout,
}

impl Nested {
    pub const fn new(name: &'static str, offset: usize, layout: &'static Layout) -> Self {
        assert!(offset.is_multiple_of(8), "a layout starts on a byte");
        Self { name, offset, layout }
    }

    pub const fn place(self) -> Place {
        Place { offset: self.offset, width: self.layout.bits, kind: Kind::Nested(self.layout) }
    }

    /// The inner layout's bytes. One that ends in an array runs to the end of the mailbox.
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        part(bytes, self.offset / 8, self.reach())
    }

    pub fn of_mut(self, bytes: &mut [u8]) -> &mut [u8] {
        part_mut(bytes, self.offset / 8, self.reach())
    }

    /// Copies in as much of `value` as fits.
    pub fn set(self, bytes: &mut [u8], value: &[u8]) {
        self.of_mut(bytes).iter_mut().zip(value).for_each(|(to, from)| *to = *from);
    }

    /// A field of the inner layout, as seen from the outer one.
    pub const fn field(self, inner: Field) -> Field {
        Field::new(inner.name, self.offset + inner.offset, inner.width)
    }

    fn reach(self) -> usize {
        if self.layout.is_open_ended() { usize::MAX } else { self.layout.bytes() }
    }
}

/// Entries of `width` bits that follow a layout, as many as the mailbox holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array {
    pub name: &'static str,
    pub offset: usize,
    pub width: usize,
}

impl Array {
    pub const fn new(name: &'static str, offset: usize, width: usize) -> Self {
        assert!(offset.is_multiple_of(8) && width.is_multiple_of(8), "entries are whole bytes");
        Self { name, offset, width }
    }

    pub const fn place(self) -> Place {
        Place { offset: self.offset, width: self.width, kind: Kind::Array }
    }

    /// All the entries' bytes.
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        part(bytes, self.offset / 8, usize::MAX)
    }

    pub fn of_mut(self, bytes: &mut [u8]) -> &mut [u8] {
        part_mut(bytes, self.offset / 8, usize::MAX)
    }

    /// The length of the enclosing layout with `count` entries.
    pub const fn bytes_with(self, count: usize) -> usize {
        (self.offset / 8).saturating_add(count.saturating_mul(self.width / 8))
    }

    /// How many whole entries the mailbox holds.
    pub fn count(self, bytes: &[u8]) -> usize {
        self.of(bytes).len() / (self.width / 8)
    }

    pub fn entry(self, bytes: &[u8], index: usize) -> &[u8] {
        part(bytes, self.bytes_with(index), self.width / 8)
    }

    pub fn entry_mut(self, bytes: &mut [u8], index: usize) -> &mut [u8] {
        part_mut(bytes, self.bytes_with(index), self.width / 8)
    }

    /// The array's 64-bit word number `index`, whatever the entries' width: a page address.
    pub fn get64(self, bytes: &[u8], index: usize) -> u64 {
        read_bits(part(self.of(bytes), index.saturating_mul(8), 8), 0, 64)
    }

    pub fn set64(self, bytes: &mut [u8], index: usize, value: u64) {
        write_bits(part_mut(self.of_mut(bytes), index.saturating_mul(8), 8), 0, 64, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{create_qp_in, create_rmp_in, qpc, rmpc, wq};

    #[test]
    fn bits_count_from_the_top_of_the_first_byte() {
        let mut bytes = [0; 8];
        Field::new("", 36, 12).set(&mut bytes, 0xabc_u32);
        assert_eq!(bytes, [0, 0, 0, 0, 0x0a, 0xbc, 0, 0]);
    }

    #[test]
    fn every_field_keeps_to_its_own_bits_and_agrees_with_its_word() {
        for (offset, width) in (0..32).flat_map(|at| (1..=32 - at).map(move |width| (at, width))) {
            let field = Field::new("", 32 + offset, width);
            let mut bytes = [0; 12];
            field.set(&mut bytes, u32::MAX);
            assert_eq!(bytes.iter().map(|byte| byte.count_ones()).sum::<u32>(), width as u32);
            assert_eq!(bytes[field.word_offset()..][..4], field.to_word(u32::MAX).to_be_bytes());

            let mut bytes = [0xff; 12];
            field.set(&mut bytes, 0x1234_5678_u32);
            assert_eq!(field.get(&bytes), 0x1234_5678 & field.max());
            assert_eq!(field.extract(field.to_word(0x1234_5678)), field.get(&bytes));
            field.set(&mut bytes, field.max());
            assert_eq!(bytes, [0xff; 12]);
        }
    }

    #[test]
    fn a_short_mailbox_reads_as_zeros_and_takes_what_fits() {
        let mut bytes = [0; 5];
        Field64::new("", 0).set(&mut bytes, 0x0102_0304_0506_0708);
        assert_eq!(Field64::new("", 0).get(&bytes), 0x0102_0304_0500_0000);
        assert_eq!(qpc::PD.get(create_qp_in::QPC.of(&bytes)), 0);
        create_qp_in::PAS.set64(&mut bytes, usize::MAX, 1);
        assert_eq!(create_qp_in::PAS.get64(&bytes, usize::MAX), 0);
        assert_eq!(Bytes::new("", 24, 32).get(&bytes), [4, 5, 0, 0]);
    }

    #[test]
    fn an_array_is_reached_through_the_layouts_around_it() {
        let mut bytes = vec![0; create_rmp_in::BYTES + 16];
        wq::PAS.set64(rmpc::WQ.of_mut(create_rmp_in::CTX.of_mut(&mut bytes)), 1, 7);
        assert_eq!(bytes.last(), Some(&7));
        assert_eq!(wq::PAS.count(rmpc::WQ.of(create_rmp_in::CTX.of(&bytes))), 2);
    }
}
