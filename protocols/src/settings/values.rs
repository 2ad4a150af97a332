//! Values as people type them. What could mean two things is refused.

use std::net::IpAddr;
use std::ops::RangeBounds;
use std::time::Duration;

pub use bellpull_provider::internal::environment::tidy;
use tracing::level_filters::LevelFilter;

use crate::Transport;

/// A decimal number times its unit, less any fraction.
fn quantity(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u128> {
    let text = text.replace('_', "").to_lowercase();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (whole, fraction) = text[..end].split_once('.').unwrap_or((&text[..end], ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let unit = unit(text[end..].trim())?;
    // With no unit, 1.024 is more likely a thousand than one.
    let scale = 10u128.checked_pow(fraction.len() as u32).filter(|&it| it == 1 || unit > 1)?;
    Some(digits.checked_mul(unit.into())? / scale)
}

pub fn number<T: TryFrom<u128> + PartialOrd>(text: &str, range: impl RangeBounds<T>) -> Option<T> {
    let value = match text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => u128::from_str_radix(digits, 16).ok(),
        _ => quantity(text, |unit| unit.is_empty().then_some(1)),
    };
    value?.try_into().ok().filter(|value| range.contains(value))
}

/// K and KiB are 1,024 bytes, and kB is 1,000.
pub fn size(text: &str, range: impl RangeBounds<usize>) -> Option<usize> {
    let unit = |unit: &str| {
        if let "" | "b" | "byte" | "bytes" = unit {
            return Some(1);
        }
        let (prefix, rest) = unit.split_at_checked(1)?;
        let power = "kmgt".find(prefix)? as u32 + 1;
        match rest {
            "" | "i" | "ib" => Some(1024u64.pow(power)),
            "b" => Some(1000u64.pow(power)),
            _ => None,
        }
    };
    quantity(text, unit)?.try_into().ok().filter(|bytes| range.contains(bytes))
}

pub fn time(text: &str) -> Option<Duration> {
    const SECOND: u64 = 1_000_000_000;
    let unit = |unit: &str| match unit {
        "ns" | "nsec" => Some(1),
        "us" | "\u{b5}s" | "\u{3bc}s" | "usec" => Some(1_000),
        "ms" | "msec" => Some(1_000_000),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60 * SECOND),
        "h" | "hour" | "hours" => Some(3600 * SECOND),
        _ => None,
    };
    match &*text.to_ascii_lowercase() {
        "0" => Some(Duration::ZERO),
        "never" | "forever" | "inf" => Some(Duration::MAX),
        _ => quantity(text, unit)?.try_into().ok().map(Duration::from_nanos),
    }
}

pub fn switch(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "on" | "yes" | "y" | "true" | "1" => Some(true),
        "off" | "no" | "n" | "false" | "0" => Some(false),
        _ => None,
    }
}

pub fn level(text: &str) -> Option<LevelFilter> {
    let name = if text.eq_ignore_ascii_case("warning") { "warn" } else { text };
    name.parse().ok()
}

pub fn transports(text: &str) -> Option<Vec<Transport>> {
    if ["all", "auto"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Some(Transport::ALL.into());
    }
    let (is_wanted, list) = text.strip_prefix('^').map_or((true, text), |list| (false, list));
    let names = list.split(|c: char| c == ',' || c == ';' || c.is_whitespace());
    let named: Vec<Transport> =
        names.filter(|name| !name.is_empty()).map(|it| it.parse().ok()).collect::<Option<_>>()?;
    let all = Transport::ALL.into_iter();
    let chosen = Vec::from_iter(all.filter(|it| named.contains(it) == is_wanted));
    (!named.is_empty() && !chosen.is_empty()).then_some(chosen)
}

/// A device's name, or no name for the first card. Only what is always in lower case is put in it:
/// udev makes names such as `roceP1p1s0`.
pub fn device(text: &str) -> Option<Option<String>> {
    let lower = text.to_ascii_lowercase();
    Some(Some(match lower.split_once(':') {
        Some((kind @ "model", _)) => format!("{kind}{}", &text[kind.len()..]),
        _ if text.contains(|c: char| c == ',' || c.is_whitespace()) => return None,
        _ if lower == "auto" => return Some(None),
        _ if ["mlx5_", "verbs:mlx", "vfio:"].iter().any(|it| lower.starts_with(it)) => lower,
        Some((kind @ "verbs", _)) => format!("{kind}{}", &text[kind.len()..]),
        _ => text.into(),
    }))
}

pub fn gid(text: &str) -> Option<IpAddr> {
    let text = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
    text.parse().ok().map(|it: IpAddr| it.to_canonical()).filter(|it| !it.is_unspecified())
}

/// Tools print keys in hexadecimal, so 8001 is not taken for a decimal number. 1 and 32769 are.
pub fn pkey(text: &str) -> Option<u16> {
    let is_doubtful = (2..=4).contains(&text.len()) && !text.contains(['x', 'X']);
    number(text, ..).filter(|&key: &u16| key & 0x7fff != 0 && !is_doubtful)
}
