//! Which setting a name is, or was meant to be.

use super::table::{Setting, TABLE};

pub const PREFIX: &str = "BELLPULL_";

/// What users of UCX, NCCL and verbs call some of them.
pub const FAMILIAR: [(&str, &str); 7] = [
    ("gid_index", "gid"),
    ("hca", "device"),
    ("net_devices", "device"),
    ("partition", "pkey"),
    ("sl", "service_level"),
    ("tc", "traffic_class"),
    ("tls", "transports"),
];

/// In lower case, with no prefix. No name is near this long, and comparing takes time.
fn bare(name: &str) -> String {
    let name = name.trim().chars().take(64).collect::<String>().to_ascii_lowercase();
    let name = name.replace(['-', ' '], "_");
    name.strip_prefix(&PREFIX.to_ascii_lowercase()).unwrap_or(&name).into()
}

pub fn find(name: &str) -> Option<&'static Setting> {
    let name = bare(name);
    TABLE.iter().find(|setting| setting.name == name)
}

/// Whether `name` is so like `right` that it must have been meant for it. No two settings are, and
/// no later one may be: that is what lets a program tell a slip from a later release's variable.
pub fn is_slip(name: &str, right: &str) -> bool {
    distance(name, right) <= if right.len() < 6 { 1 } else { 2 }
}

fn distance(name: &str, right: &str) -> usize {
    strsim::osa_distance(&name.replace('_', ""), &right.replace('_', ""))
}

/// The setting that is most like the name, and whether the name must have been meant for it.
pub fn nearest(name: &str) -> (&'static Setting, bool) {
    let name = bare(name);
    if let Some(setting) = FAMILIAR.iter().find(|it| it.0 == name).and_then(|it| find(it.1)) {
        return (setting, true);
    }
    let rank = |setting: &&Setting| {
        let has_its_words = setting.name.contains(&name) || name.contains(setting.name);
        (!is_slip(&name, setting.name), !has_its_words, distance(&name, setting.name))
    };
    let setting = TABLE.iter().min_by_key(rank).unwrap_or(&TABLE[0]);
    (setting, is_slip(&name, setting.name))
}

/// The setting of a variable whose slip is in the prefix, such as `BELPULL_MTU` or `bellpull_mtu`.
pub fn behind_bad_prefix(variable: &str) -> Option<&'static Setting> {
    let (prefix, name) = variable.split_once('_')?;
    find(name).filter(|_| distance(&bare(prefix), "bellpull") <= 1)
}
