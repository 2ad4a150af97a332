//! Every setting. A test keeps the table in `docs/operating.md` the same as this one.

use std::time::Duration;

use bellpull_provider::DeviceBuilder;

use super::values::{self, number, size, switch, time};
use crate::context::{PEER_TIMEOUTS, SECRETS, WINDOWS};
use crate::{ContextBuilder, endpoint};

pub const SECRET: &str = "secret";

pub struct Setting {
    pub name: &'static str,
    /// What it takes, to follow "it takes".
    pub allowed: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "for the manual"))]
    pub default: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "for the manual"))]
    pub meaning: &'static str,
    pub effect: Effect,
}

pub enum Effect {
    /// `None` for a bad value.
    Builder(fn(ContextBuilder, &str) -> Option<ContextBuilder>),
    /// The variable is read where it is needed. This says whether a value is good.
    Elsewhere(fn(&str) -> bool),
}

use Effect::{Builder, Elsewhere};

fn card<T>(
    builder: ContextBuilder,
    set: fn(DeviceBuilder, T) -> DeviceBuilder,
    value: Option<T>,
) -> Option<ContextBuilder> {
    let queues = set(builder.queues.clone(), value?);
    Some(builder.device_settings(queues))
}

const SIZE: &str = "a size, such as 512K or 4 MiB";
const TIME: &str = "a time with its unit, such as 200us or 2.5 s, or never";
const SWITCH: &str = "on or off";
const CPU: &str = "a processor's number";
const FILE: &str = "a file's path";

pub static TABLE: &[Setting] = &[
    Setting {
        name: "device",
        allowed: "mlx5_0[:PORT], vfio:0000:3b:00.0, verbs:NAME[:PORT] or auto",
        default: "auto",
        meaning: "the card. `auto` is the first with an active port",
        effect: Builder(|it, text| Some(it.device_or_first(values::device(text)?))),
    },
    Setting {
        name: "transports",
        allowed: "a list of shm, rc, dc, ud and tcp; ^ and a list, for all but those; or all",
        default: "all, or a named device's",
        meaning: "what connections may take. The order does not matter",
        effect: Builder(|it, text| Some(it.transports(values::transports(text)?))),
    },
    Setting {
        name: "gid",
        allowed: "an IP address of the port, or the GID as sysfs has it; not its index",
        default: "the best RoCE v2 one",
        meaning: "the port's own address on RoCE",
        effect: Builder(|it, text| card(it, DeviceBuilder::address, values::gid(text))),
    },
    Setting {
        name: "traffic_class",
        allowed: "0 to 255",
        default: "0",
        meaning: "of every packet of the card's: on RoCE v2, the DSCP times four",
        effect: Builder(|it, text| card(it, DeviceBuilder::traffic_class, number(text, ..))),
    },
    Setting {
        name: "service_level",
        allowed: "0 to 15",
        default: "0",
        meaning: "InfiniBand's service level, or Ethernet's priority (0 to 7)",
        effect: Builder(|it, text| card(it, DeviceBuilder::service_level, number(text, ..16))),
    },
    Setting {
        name: "pkey",
        allowed: "a partition key in hexadecimal, with 0x, such as 0x8001",
        default: "the first with full membership",
        meaning: "the InfiniBand partition",
        effect: Builder(|it, text| card(it, DeviceBuilder::pkey, values::pkey(text))),
    },
    Setting {
        name: "mtu",
        allowed: "256, 512, 1024, 2048 or 4096",
        default: "the ports' own",
        meaning: "lowers the card's path MTU",
        effect: Builder(|it, text| {
            let bytes = size(text, 256..=4096).filter(|bytes| bytes.is_power_of_two());
            card(it, DeviceBuilder::mtu, bytes.map(|bytes| bytes as u32))
        }),
    },
    Setting {
        name: "send_depth",
        allowed: "a count from 1",
        default: "256",
        meaning: "the 64-byte blocks in each send ring, as far as the card allows",
        effect: Builder(|it, text| card(it, DeviceBuilder::send_depth, number(text, 1..))),
    },
    Setting {
        name: "recv_depth",
        allowed: "a count from 1",
        default: "512",
        meaning: "the entries in each receive ring, as far as the card allows",
        effect: Builder(|it, text| card(it, DeviceBuilder::recv_depth, number(text, 1..))),
    },
    Setting {
        name: "relaxed_ordering",
        allowed: SWITCH,
        default: "on for AMD EPYC",
        meaning: "whether the card may reorder its PCIe writes",
        effect: Builder(|it, text| card(it, DeviceBuilder::relaxed_ordering, switch(text))),
    },
    Setting {
        name: "quirks",
        allowed: FILE,
        default: "none",
        meaning: "[your own quirks](capabilities.md)",
        effect: Builder(|it, text| card(it, DeviceBuilder::quirks, Some(text))),
    },
    Setting {
        name: "expected_peers",
        allowed: "a count",
        default: "0",
        meaning: "with over 32, even the first connections prefer DC to RC",
        effect: Builder(|it, text| Some(it.expected_peers(number(text, ..)?))),
    },
    Setting {
        name: "max_endpoints",
        allowed: "1 to 16777216",
        default: "131072",
        meaning: "the most endpoints in one worker",
        effect: Builder(|it, text| Some(it.max_endpoints(number(text, 1..=endpoint::MOST)?))),
    },
    Setting {
        name: SECRET,
        allowed: "16 to 4096 bytes, exactly as written",
        default: "none",
        meaning: "what [a peer must also have](connections.md). No message or log shows it",
        effect: Builder(|it, text| SECRETS.contains(&text.len()).then(|| it.secret(text))),
    },
    Setting {
        name: "receive_window",
        allowed: "a size from 32 KiB to 1 TiB",
        default: "4 MiB",
        meaning: "how far each peer may run ahead of our receives",
        effect: Builder(|it, text| Some(it.receive_window(size(text, WINDOWS)?))),
    },
    Setting {
        name: "send_backlog",
        allowed: SIZE,
        default: "16 MiB",
        meaning: "the copies that `send` and `put` may hold for one endpoint",
        effect: Builder(|it, text| Some(it.send_backlog(size(text, ..)?))),
    },
    Setting {
        name: "cache_limit",
        allowed: SIZE,
        default: "at most 1 GiB",
        meaning: "of the [registration cache](memory.md); 0 turns it off",
        effect: Builder(|it, text| Some(it.cache_limit(size(text, ..)?))),
    },
    Setting {
        name: "connect_timeout",
        allowed: TIME,
        default: "10 s",
        meaning: "how long a connection may take to open",
        effect: Builder(|it, text| Some(it.connect_timeout(time(text)?))),
    },
    Setting {
        name: "close_timeout",
        allowed: TIME,
        default: "5 s",
        meaning: "how long a close may take to deliver what was sent",
        effect: Builder(|it, text| Some(it.close_timeout(time(text)?))),
    },
    Setting {
        name: "send_timeout",
        allowed: TIME,
        default: "10 s",
        meaning: "how long `send` waits for room in a full backlog",
        effect: Builder(|it, text| Some(it.send_timeout(time(text)?))),
    },
    Setting {
        name: "peer_timeout",
        allowed: "a time of at least 100 ms, with its unit, or never",
        default: "10 s",
        meaning: "within how long a peer's death is noticed",
        effect: Builder(|it, text| {
            let is_allowed = |time: &Duration| PEER_TIMEOUTS.contains(time);
            Some(it.peer_timeout(time(text).filter(is_allowed)?))
        }),
    },
    Setting {
        name: "spin_time",
        allowed: TIME,
        default: "200 us",
        meaning: "how long a call that waits polls, before it sleeps",
        effect: Builder(|it, text| Some(it.spin_time(time(text)?))),
    },
    Setting {
        name: "helper_thread",
        allowed: SWITCH,
        default: "on",
        meaning: "whether a context has [its thread](messaging.md#the-helper-thread)",
        effect: Builder(|it, text| Some(it.helper_thread(switch(text)?))),
    },
    Setting {
        name: "helper_cpu",
        allowed: CPU,
        default: "any",
        meaning: "pins that thread",
        effect: Builder(|it, text| Some(it.helper_cpu(number(text, ..)?))),
    },
    Setting {
        name: "monitor_cpu",
        allowed: CPU,
        default: "any",
        meaning: "pins the registration cache's thread",
        effect: Builder(|it, text| Some(it.monitor_cpu(number(text, ..)?))),
    },
    Setting {
        name: "libibverbs",
        allowed: FILE,
        default: "the system's",
        meaning: "another build of [libibverbs](other-cards.md). A variable only",
        effect: Elsewhere(|_| true),
    },
    Setting {
        name: "log",
        allowed: "off, error, warn, info, debug or trace",
        default: "off",
        meaning: "what is [logged](#logs) on standard error. A variable only",
        effect: Elsewhere(|text| values::level(text).is_some()),
    },
    Setting {
        name: "cards_are_models",
        allowed: "any text",
        default: "unset",
        meaning: "has the command label its results as the model's; [the guest](guest.md) sets it. \
                  A variable only",
        effect: Elsewhere(|_| true),
    },
];
