//! What sysfs and procfs say of a card. None of it takes a privilege.

use std::fs;
use std::path::{Path, PathBuf};

use bellpull::raw::gpu::Distance;
use bellpull::raw::internal::host::GpuDriver;
use bellpull::raw::internal::this_host;

use super::report::{Bond, Device, GpuDirect, Numbers, Pcie, Port};
use super::values::{self, number};

const NVIDIA: u64 = 0x10de;
/// The top byte of a display or 3D controller's PCI class.
const DISPLAY_CLASS: u64 = 0x03;
/// The first Linux whose verbs register a dma-buf.
const DMA_BUF_SINCE: [u64; 2] = [5, 12];

/// A counter is of errors if its name has one of these. Each costs a firmware command to read.
const ERROR_WORDS: [&str; 12] = [
    "err",
    "discard",
    "dropped",
    "downed",
    "out_of",
    "exceeded",
    "duplicate",
    "invalid",
    "icrc",
    "retrans",
    "timeout",
    "violation",
];

pub fn text(file: impl AsRef<Path>) -> Option<String> {
    let bytes = fs::read(file).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

fn value<T: TryFrom<u64>>(file: impl AsRef<Path>) -> Option<T> {
    number(&text(file)?)?.try_into().ok()
}

pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn file_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into_owned())
}

/// Adds what an RDMA device's own folder has.
pub fn describe_device(device: &mut Device, home: &Path) {
    let guid = |file| values::guid(&text(home.join(file))?);
    (device.node_guid, device.system_image_guid) = (guid("node_guid"), guid("sys_image_guid"));
    let revision = text(home.join("hw_rev"));
    device.hardware_version =
        revision.and_then(|it| u64::from_str_radix(it.trim_start_matches("0x"), 16).ok());
    describe_function(device, &home.join("device"));
}

/// Adds what a PCI function's folder has.
pub fn describe_function(device: &mut Device, function: &Path) {
    let Ok(mut function) = function.canonicalize() else { return };
    // A sub-function's folder lies in its PCI function's.
    if !function.join("vendor").exists() {
        function.pop();
    }
    if !function.join("vendor").exists() {
        return;
    }
    device.numa_node = value(function.join("numa_node"));
    device.local_cpus = text(function.join("local_cpulist"));
    device.iommu = match text(function.join("iommu_group/type")).as_deref() {
        _ if !function.join("iommu_group").exists() => Some("off"),
        Some("identity") => Some("passthrough"),
        kind => kind.map(|_| "translated"),
    };
    // A virtual function has no link of its own.
    let physical =
        Some(function.join("physfn")).filter(|it| it.exists()).unwrap_or(function.clone());
    let speed = |file| values::quantity(&text(physical.join(file))?);
    // 0 and 255 stand for a width that the kernel does not know.
    let width = |file| value(physical.join(file)).filter(|width| (1..=32).contains(width));
    let link = Pcie {
        speed: speed("current_link_speed"),
        width: width("current_link_width"),
        max_speed: speed("max_link_speed"),
        max_width: width("max_link_width"),
    };
    device.pcie = (link.speed.is_some() || link.width.is_some()).then_some(link);
    device.bond = entries(function.join("net")).iter().find_map(|netdev| bond(netdev));
    let gpus = entries("/sys/bus/pci/devices");
    let kernel = text("/proc/sys/kernel/osrelease").unwrap_or_default();
    let (ready, reason) = gpudirect(this_host().gpu, &kernel);
    let nearest_gpu = nearest_gpu(&function, &gpus);
    device.gpudirect =
        Some(GpuDirect { ready, reason: reason.into(), nearest_gpu, path: None, gpu: None });
}

/// The bond that a network interface is a member of.
fn bond(netdev: &Path) -> Option<Bond> {
    let master = netdev.join("master").canonicalize().ok()?;
    let members = text(master.join("bonding/slaves"))?;
    let members: Vec<String> = members.split_whitespace().map(Into::into).collect();
    let is_down = |member: &&String| {
        text(master.join(format!("lower_{member}/bonding_slave/mii_status")))
            .is_some_and(|it| it != "up")
    };
    Some(Bond {
        netdev: file_name(&master)?,
        mode: text(master.join("bonding/mode")).and_then(|it| Some(it.split(' ').next()?.into())),
        members_down: members.iter().filter(is_down).cloned().collect(),
        members,
    })
}

fn gpudirect(driver: Option<GpuDriver>, kernel: &str) -> (bool, &'static str) {
    let release: Vec<_> = kernel.split(['.', '-']).take(2).filter_map(number).collect();
    match driver {
        None => (false, "no NVIDIA driver is loaded"),
        Some(GpuDriver { dma_buf: true, .. }) if release[..] >= DMA_BUF_SINCE[..] => {
            (true, "NVIDIA's open kernel module can export dma-bufs")
        }
        Some(GpuDriver { peer_memory: true, .. }) => (true, "the peer memory module is loaded"),
        Some(_) => (
            false,
            "run `modprobe nvidia-peermem`, or use NVIDIA's open kernel module on Linux 5.12 \
             or later",
        ),
    }
}

/// What lies between a function and the nearest GPU among `functions`.
fn nearest_gpu(function: &Path, functions: &[PathBuf]) -> Option<&'static str> {
    let is_gpu = |it: &&PathBuf| {
        value(it.join("vendor")) == Some(NVIDIA)
            && value::<u64>(it.join("class")).is_some_and(|class| class >> 16 == DISPLAY_CLASS)
    };
    let distances =
        functions.iter().filter(is_gpu).filter_map(|gpu| Distance::between(function, gpu));
    Some(match distances.min()? {
        Distance::Node | Distance::Far => "another host bridge",
        Distance::HostBridge => "the host bridge",
        Distance::Switch(_) => "a PCIe switch",
    })
}

/// How many slots a port's GID table has.
pub fn gid_slots(folder: &Path) -> u16 {
    fs::read_dir(folder.join("gids")).map_or(0, Iterator::count).try_into().unwrap_or(u16::MAX)
}

/// Adds what a port's folder has. Its GIDs are already there.
pub fn describe_port(port: &mut Port, folder: &Path) {
    let read = |file: &str| text(folder.join(file)).unwrap_or_default();
    port.physical_state = values::physical_state(&read("phys_state"));
    let rate = read("rate");
    (port.rate_gbps, port.width) = (values::quantity(&rate), values::width(&rate));
    [port.lid, port.sm_lid, port.lmc] =
        ["lid", "sm_lid", "lid_mask_count"].map(|it| number(&read(it)));
    let first = read("gids/0").parse::<std::net::Ipv6Addr>().ok();
    port.guid = first.map(|gid| gid.to_bits() as u64).filter(|&it| it != 0).map(values::show_guid);
    for gid in port.gids.iter_mut().flatten() {
        gid.netdev = text(folder.join(format!("gid_attrs/ndevs/{}", gid.index)));
    }
    port.netdev = port.gids.iter().flatten().find_map(|gid| gid.netdev.clone());
    let netdev = port.netdev.as_ref().map(|name| Path::new("/sys/class/net").join(name));
    port.netdev_mtu = netdev.and_then(|netdev| value(netdev.join("mtu")));
    port.error_counters = error_counters(folder);
}

fn error_counters(port: &Path) -> Numbers {
    let files = ["counters", "hw_counters"].into_iter().flat_map(|it| entries(port.join(it)));
    let counter = |file: PathBuf| {
        let name =
            file_name(&file).filter(|name| ERROR_WORDS.iter().any(|it| name.contains(it)))?;
        Some((name, value(file)?))
    };
    files.filter_map(counter).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    const CARD: &str = "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:00.0";

    pub fn tree(files: &[(&str, &str)], links: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let place = |name: &str| {
            let path = root.path().join(name.replace("CARD", CARD));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        files.iter().for_each(|(name, text)| fs::write(place(name), format!("{text}\n")).unwrap());
        links.iter().for_each(|(name, to)| symlink(place(to), place(name)).unwrap());
        root
    }

    #[test]
    fn a_virtual_function_has_its_parents_link_and_its_own_node_iommu_and_bond() {
        let files = [
            ("CARD/vendor", "0x15b3"),
            ("CARD/numa_node", "1"),
            ("CARD/current_link_width", "0"),
            ("CARD/iommu_group/type", "identity"),
            ("CARD/physfn/current_link_speed", "8.0 GT/s PCIe"),
            ("CARD/physfn/current_link_width", "8"),
            ("CARD/physfn/max_link_speed", "Unknown"),
            ("bond0/bonding/slaves", "eth0 eth1"),
            ("bond0/bonding/mode", "802.3ad 4"),
            ("bond0/lower_eth0/bonding_slave/mii_status", "up"),
            ("bond0/lower_eth1/bonding_slave/mii_status", "down"),
        ];
        let root = tree(&files, &[("CARD/net/eth0/master", "bond0")]);
        let mut device = Device::default();
        describe_function(&mut device, &root.path().join(CARD));
        assert_eq!((device.numa_node, device.iommu), (Some(1), Some("passthrough")));
        let (link, bond) = (device.pcie.unwrap(), device.bond.unwrap());
        assert_eq!((link.speed, link.width, link.max_speed), (Some(8.0), Some(8), None));
        assert_eq!((bond.netdev.as_str(), bond.mode.as_deref()), ("bond0", Some("802.3ad")));
        assert_eq!((bond.members.len(), bond.members_down), (2, vec!["eth1".to_owned()]));
    }

    #[test]
    fn the_nearest_gpu_is_the_one_that_shares_most_bridges() {
        let gpus =
            ["pci0000:80/g", "pci0000:00/0000:00:02.0/g", "pci0000:00/0000:00:01.0/0000:01:00.0/g"];
        let names = gpus.map(|gpu| ["vendor", "class"].map(|file| format!("{gpu}/{file}")));
        let files =
            names.iter().flat_map(|[vendor, class]| [(&**vendor, "0x10de"), (class, "0x030200")]);
        let root = tree(&files.chain([("CARD/vendor", "0x15b3")]).collect::<Vec<_>>(), &[]);
        let root = root.path().canonicalize().unwrap();
        let nearest =
            |count: usize| nearest_gpu(&root.join(CARD), &gpus.map(|it| root.join(it))[..count]);
        let expected =
            [None, Some("another host bridge"), Some("the host bridge"), Some("a PCIe switch")];
        assert_eq!([0, 1, 2, 3].map(nearest), expected);
    }

    #[test]
    fn gpudirect_needs_peer_memory_or_dma_bufs_on_a_kernel_that_takes_them() {
        let ready = |dma_buf, peer_memory, kernel| {
            gpudirect(Some(GpuDriver { dma_buf, peer_memory }), kernel).0
        };
        assert!(ready(true, false, "6.1.0-9") && ready(false, true, "5.4.0"));
        assert!(
            !ready(true, false, "5.4.0")
                && !ready(false, false, "6.1.0")
                && !gpudirect(None, "6.1").0
        );
    }
}
