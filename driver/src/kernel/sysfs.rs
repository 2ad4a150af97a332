//! What sysfs says about RDMA devices. Reading it takes no privilege and opens no device.

use std::fs;
use std::io;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use crate::card::{GidEntry, GidKind, Identity, LinkLayer, PortState};
use crate::error::{Error, ErrorKind, Result};

const CLASSES: &str = "/sys/class";

/// An RDMA device that the kernel knows, of any make.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Device {
    /// The kernel's name for it, which udev may have changed (`rocep59s0f0`).
    pub name: String,
    /// The driver of its parent, such as `mlx5_core`.
    pub driver: Option<String>,
    /// Its parent's address, such as `0000:3b:00.0`.
    pub bus_address: Option<String>,
    /// Its PCI device id.
    pub part_id: Option<u16>,
    /// Its firmware version, as its driver writes it.
    pub firmware: Option<String>,
    /// Its board id (PSID), which tells which firmware image it takes.
    pub board_id: Option<String>,
    classes: PathBuf,
    node: Option<String>,
}

/// What can be said of a port without opening its device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortSummary {
    /// Its number, from 1.
    pub number: u8,
    /// Its logical state.
    pub state: Option<PortState>,
    /// Its physical state, in the kernel's words, such as `LinkUp`.
    pub physical_state: Option<String>,
    /// What it is cabled to.
    pub link_layer: Option<LinkLayer>,
    /// Its speed, in the kernel's words.
    pub rate: Option<String>,
}

/// The kernel's RDMA devices, by name. There are none on a host without RDMA drivers.
pub fn list() -> Result<Vec<Device>> {
    list_under(Path::new(CLASSES))
}

/// The device with this name.
pub fn find(name: &str) -> Result<Device> {
    pick(list()?, name)
}

fn list_under(classes: &Path) -> Result<Vec<Device>> {
    let directory = classes.join("infiniband");
    match names_in(&directory) {
        Ok(names) => Ok(names.into_iter().map(|name| Device::read(classes, name)).collect()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(Error::io(format_args!("listing {}", directory.display()), &error)),
    }
}

fn pick(mut devices: Vec<Device>, name: &str) -> Result<Device> {
    if let Some(at) = devices.iter().position(|device| device.name == name) {
        return Ok(devices.swap_remove(at));
    }
    let names: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
    let error = Error::new(ErrorKind::NotFound, format!("there is no RDMA device {name:?}"));
    Err(if names.is_empty() {
        error.hint("The kernel lists none at all; if there is a card, run `modprobe mlx5_ib`")
    } else {
        error.hint(format_args!("The kernel lists {}", names.join(", ")))
    })
}

impl Device {
    fn read(classes: &Path, name: String) -> Self {
        let home = classes.join("infiniband").join(&name);
        // A sub-function has no PCI id of its own, but mlx5_ib gives its parent's as "MT4125".
        let part_id = text(home.join("hca_type"))
            .and_then(|kind| kind.strip_prefix("MT")?.parse().ok())
            .or_else(|| hex(&text(home.join("device/device"))?));
        let nodes = classes.join("infiniband_verbs");
        let is_ours = |node: &String| text(nodes.join(node).join("ibdev")).as_ref() == Some(&name);
        Self {
            node: names_in(&nodes).unwrap_or_default().into_iter().find(is_ours),
            driver: link_name(home.join("device/driver")),
            bus_address: link_name(home.join("device")),
            part_id,
            firmware: text(home.join("fw_ver")),
            board_id: text(home.join("board_id")),
            classes: classes.to_owned(),
            name,
        }
    }

    /// Its folder in sysfs.
    pub fn home(&self) -> PathBuf {
        self.classes.join("infiniband").join(&self.name)
    }

    fn port_file(&self, port: u8, file: impl AsRef<Path>) -> PathBuf {
        self.home().join("ports").join(port.to_string()).join(file)
    }

    /// Whether `mlx5_ib` drives it.
    pub fn is_mlx5(&self) -> bool {
        // Neither the name nor the parent's driver tells: Soft-RoCE may sit on an mlx5 netdev.
        ["fw_pages", "reg_pages"].iter().all(|file| self.home().join(file).exists())
    }

    /// Which card it is, with zeros for what sysfs does not say.
    pub fn identity(&self) -> Identity {
        let mut parts = self.firmware.as_deref().unwrap_or_default().split('.');
        Identity {
            name: self.name.clone(),
            part_id: self.part_id.unwrap_or(0),
            firmware: [(); 3].map(|()| parts.next().and_then(|n| n.parse().ok()).unwrap_or(0)),
            // The kernel writes -1 where it does not know.
            numa_node: text(self.home().join("device/numa_node")).and_then(|n| n.parse().ok()),
        }
    }

    /// Its ports, by number.
    pub fn ports(&self) -> Vec<PortSummary> {
        let names = names_in(&self.home().join("ports")).unwrap_or_default();
        let mut numbers: Vec<u8> = names.iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        numbers.into_iter().map(|number| self.port(number)).collect()
    }

    fn port(&self, number: u8) -> PortSummary {
        let read = |file| text(self.port_file(number, file));
        // States are written as "4: ACTIVE".
        let words = |file| Some(read(file)?.split_once(": ")?.1.to_owned());
        let state = words("state").and_then(|state| match state.as_str() {
            "DOWN" => Some(PortState::Down),
            "INIT" => Some(PortState::Init),
            "ARMED" => Some(PortState::Armed),
            "ACTIVE" | "ACTIVE_DEFER" => Some(PortState::Active),
            _ => None,
        });
        let link_layer = read("link_layer").and_then(|layer| match layer.as_str() {
            "InfiniBand" => Some(LinkLayer::InfiniBand),
            "Ethernet" => Some(LinkLayer::Ethernet),
            _ => None,
        });
        let physical_state = words("phys_state");
        PortSummary { number, state, physical_state, link_layer, rate: read("rate") }
    }

    fn node_file(&self, file: &str) -> Option<String> {
        text(self.classes.join("infiniband_verbs").join(self.node.as_ref()?).join(file))
    }

    /// The name of its node under `/dev/infiniband`, and that node's major and minor.
    pub(super) fn uverbs_node(&self) -> Option<(String, libc::dev_t)> {
        let number = self.node_file("dev")?;
        let (major, minor) = number.split_once(':')?;
        Some((self.node.clone()?, libc::makedev(major.parse().ok()?, minor.parse().ok()?)))
    }

    /// The same device under the name that it has now: udev may rename one that is open.
    pub(super) fn as_named_now(&self) -> Self {
        Self { name: self.node_file("ibdev").unwrap_or_else(|| self.name.clone()), ..self.clone() }
    }

    /// The slots of a GID table that are in use. A container may be unable to read some.
    pub fn gids(&self, port: u8, layer: LinkLayer, slots: u16) -> Vec<GidEntry> {
        let entry = |index: u16| {
            let gid: Ipv6Addr =
                text(self.port_file(port, format!("gids/{index}")))?.parse().ok()?;
            if gid.is_unspecified() {
                return None;
            }
            let kind = match layer {
                LinkLayer::InfiniBand => GidKind::InfiniBand,
                LinkLayer::Ethernet => {
                    match &*text(self.port_file(port, format!("gid_attrs/types/{index}")))? {
                        "RoCE v2" => GidKind::RoceV2,
                        "IB/RoCE v1" => GidKind::RoceV1,
                        _ => return None,
                    }
                }
            };
            Some(GidEntry { index, gid, kind })
        };
        (0..slots).filter_map(entry).collect()
    }

    /// A partition key table, with 0 (no key) for a slot that cannot be read.
    pub(super) fn pkeys(&self, port: u8, slots: u16) -> Vec<u16> {
        let key = |index| hex(&text(self.port_file(port, format!("pkeys/{index}")))?);
        (0..slots).map(|index| key(index).unwrap_or(0)).collect()
    }

    /// The MAC of the network interface behind a GID, if it is in our network namespace.
    pub(crate) fn mac(&self, port: u8, gid_index: u16) -> Option<[u8; 6]> {
        let interface = text(self.port_file(port, format!("gid_attrs/ndevs/{gid_index}")))?;
        let address = text(self.classes.join("net").join(interface).join("address"))?;
        let bytes = address.split(':').map(|byte| u8::from_str_radix(byte, 16).ok());
        bytes.collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}

pub(super) fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    Ok(names)
}

pub(super) fn text(file: PathBuf) -> Option<String> {
    let bytes = fs::read(file).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

pub(crate) fn link_name(link: PathBuf) -> Option<String> {
    Some(fs::read_link(link).ok()?.file_name()?.to_string_lossy().into_owned())
}

pub(super) fn hex(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(files: &[(&str, &str)]) -> (tempfile::TempDir, Vec<Device>) {
        let classes = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let file = classes.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        }
        let devices = list_under(classes.path()).unwrap();
        (classes, devices)
    }

    #[test]
    fn a_host_without_rdma_has_no_devices_and_says_what_to_load() {
        let error = pick(host(&[]).1, "mlx5_0").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
        assert!(error.to_string().contains("modprobe mlx5_ib"), "{error}");
    }

    #[test]
    fn a_card_is_known_by_its_driver_and_not_by_its_name() {
        let (_classes, devices) = host(&[
            ("infiniband/mlx5_9/node_type", "1: CA"),
            ("infiniband/rocep1s0/fw_pages", "9"),
            ("infiniband/rocep1s0/reg_pages", "0"),
            ("infiniband/rocep1s0/hca_type", "MT4125"),
            ("infiniband/rocep1s0/fw_ver", "22.36.1010"),
            ("infiniband/rocep1s0/device/numa_node", "-1"),
            ("infiniband_verbs/uverbs0/ibdev", "mlx5_9"),
            ("infiniband_verbs/uverbs1/ibdev", "rocep1s0"),
            ("infiniband_verbs/uverbs1/dev", "231:193"),
        ]);
        assert_eq!(devices.iter().map(Device::is_mlx5).collect::<Vec<_>>(), [false, true]);
        let identity = devices[1].identity();
        assert_eq!(identity.to_string(), "rocep1s0 (ConnectX-6 Dx, firmware 22.36.1010)");
        assert_eq!(identity.numa_node, None);
        assert_eq!(devices[1].uverbs_node(), Some(("uverbs1".into(), libc::makedev(231, 193))));
        let error = pick(devices, "../mlx5_9").unwrap_err();
        assert!(error.to_string().ends_with("lists mlx5_9, rocep1s0"), "{error}");
    }

    #[test]
    fn ports_come_in_numeric_order_with_gaps_for_what_is_unknown() {
        let (_classes, devices) = host(&[
            ("infiniband/x/ports/10/state", "0: NOP"),
            ("infiniband/x/ports/2/state", "1: DOWN"),
            ("infiniband/x/ports/2/phys_state", "5: LinkUp"),
        ]);
        let ports = devices[0].ports();
        assert_eq!((ports[0].number, ports[0].state), (2, Some(PortState::Down)));
        assert_eq!(ports[0].physical_state.as_deref(), Some("LinkUp"));
        assert_eq!((ports[1].number, ports[1].state, ports[1].link_layer), (10, None, None));
    }

    /// F8
    #[test]
    fn empty_and_unreadable_gid_slots_are_skipped() {
        let (_classes, devices) = host(&[
            ("infiniband/x/ports/1/gids/0", "0000:0000:0000:0000:0000:0000:0000:0000"),
            ("infiniband/x/ports/1/gid_attrs/types/0", "RoCE v2"),
            ("infiniband/x/ports/1/gids/2", "fe80:0000:0000:0000:0000:0000:0000:0001"),
            ("infiniband/x/ports/1/gids/5", "0000:0000:0000:0000:0000:ffff:0a00:0001"),
            ("infiniband/x/ports/1/gid_attrs/types/5", "RoCE v2"),
        ]);
        let gid = "::ffff:10.0.0.1".parse().unwrap();
        let expected = [GidEntry { index: 5, gid, kind: GidKind::RoceV2 }];
        assert_eq!(devices[0].gids(1, LinkLayer::Ethernet, 8), expected);
    }
}
