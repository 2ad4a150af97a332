//! The bytes of a checked message. They differ with the message and the place in it, so that a
//! stale, repeated or shifted part is seen.

use crate::outcome::{Failure, Result};

fn words(sequence: u64) -> impl Iterator<Item = [u8; 8]> {
    let first = (sequence + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    std::iter::successors(Some(first), |word| Some(word.wrapping_add(0xd1b5_4a32_d192_ed03)))
        .map(u64::to_le_bytes)
}

pub fn fill(bytes: &mut [u8], sequence: u64) {
    let (whole, rest) = bytes.as_chunks_mut();
    let mut words = words(sequence);
    whole.iter_mut().zip(&mut words).for_each(|(place, word)| *place = word);
    rest.iter_mut().zip(words.flatten()).for_each(|(place, byte)| *place = byte);
}

pub fn check(bytes: &[u8], sequence: u64) -> Result<()> {
    let sound = bytes
        .as_chunks()
        .0
        .iter()
        .zip(words(sequence))
        .take_while(|(got, word)| *got == word)
        .count();
    let mut rest =
        bytes.iter().enumerate().skip(sound * 8).zip(words(sequence).skip(sound).flatten());
    match rest.find(|&((_, &got), expected)| got != expected) {
        None => Ok(()),
        Some(((at, got), expected)) => Err(Failure::run(format_args!(
            "verification failed: byte {at} of a {}-byte message (number {sequence}) is {got:#04x}, not {expected:#04x}",
            bytes.len()
        ))),
    }
}

#[test]
fn any_changed_byte_and_any_other_message_are_caught() {
    let mut bytes = [0; 21];
    fill(&mut bytes, 5);
    assert!(check(&bytes, 5).is_ok());
    assert!(check(&bytes[..1], 6).is_err());
    for at in 0..bytes.len() {
        let mut damaged = bytes;
        damaged[at] ^= 1;
        assert!(check(&damaged, 5).unwrap_err().text.contains(&format!("byte {at} ")));
    }
}
