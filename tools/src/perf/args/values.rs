//! Sizes, processors and times, as the command line and a matrix's file give them.

use std::time::Duration;

use super::MAX_SIZE;

#[derive(Clone, Copy, Debug)]
pub struct Cpus {
    pub ours: usize,
    pub theirs: Option<usize>,
}

pub fn size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit: Option<u64> = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    };
    let Some(unit) = unit.filter(|_| !digits.is_empty()) else {
        return Err(
            "a size is a whole number of bytes, with K, M or G (powers of 1024) or kB, MB or GB"
                .into(),
        );
    };
    let bytes = digits.parse::<u64>().ok().and_then(|count| count.checked_mul(unit));
    bytes.filter(|&bytes| bytes <= MAX_SIZE).ok_or_else(|| "a message has at most 64 GiB".into())
}

pub fn cpus(text: &str) -> Result<Cpus, String> {
    let number = |text: &str| {
        text.trim().parse().map_err(|_| "write one or two processor numbers, as in 0,1".to_string())
    };
    Ok(match text.split_once(',') {
        Some((ours, theirs)) => Cpus { ours: number(ours)?, theirs: Some(number(theirs)?) },
        None => Cpus { ours: number(text)?, theirs: None },
    })
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "write a number of seconds from 0.01 to 86400".into())
}

#[test]
fn sizes_take_binary_and_decimal_units_and_nothing_doubtful() {
    let good =
        ["0", "8", "4K", "4 KiB", "2m", "5G", "3kB", "64GiB"].map(|text| size(text).unwrap());
    assert_eq!(good, [0, 8, 4096, 4096, 2 << 20, 5 << 30, 3000, 64 << 30]);
    for bad in ["", "-1", "K", "1.5M", "1,024", "8 bits", "65G", "99999999999999999999"] {
        assert!(size(bad).is_err(), "{bad}");
    }
}
