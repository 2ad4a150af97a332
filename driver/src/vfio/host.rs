//! What the host knows of a PCI function, and what the user must change before we can open it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::card::Identity;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::link_name;

/// Drivers that leave DMA to the owner of an IOMMU group, and so do not make it unusable.
const HARMLESS_DRIVERS: [&str; 2] = ["pcieport", "pci-stub"];

/// An mlx5 function that is behind an IOMMU and bound to VFIO.
#[derive(Debug)]
pub struct HostFunction {
    /// Its folder in sysfs.
    pub path: PathBuf,
    /// Its PCI device id.
    pub part_id: u16,
    /// Its NUMA node, if the host has several.
    pub numa_node: Option<u32>,
    /// The number of its IOMMU group.
    pub group: String,
}

impl HostFunction {
    /// Looks `address` up in `devices`, the sysfs folder of all PCI functions.
    pub fn find(devices: &Path, address: &str) -> Result<Self> {
        let path = devices.join(address);
        if !path.exists() {
            return Err(Error::new(ErrorKind::NotFound, "there is no such PCI function")
                .hint("`lspci -D -d 15b3:` lists the NVIDIA/Mellanox ones"));
        }
        let (vendor, part_id) = (read_id(&path, "vendor")?, read_id(&path, "device")?);
        let part = Identity { name: String::new(), part_id, firmware: [0; 3], numa_node: None };
        if vendor != Identity::VENDOR_ID || part.product().is_none() {
            let text = format!("PCI device {vendor:04x}:{part_id:04x} is not an mlx5 part");
            return Err(Error::new(ErrorKind::Unsupported, text)
                .hint("bellpull drives Connect-IB, ConnectX-4 and later, and BlueField"));
        }
        // Without an IOMMU vfio-pci refuses to bind, so this is the first thing to put right.
        let Some(group) = link_name(path.join("iommu_group")) else {
            return Err(no_iommu("the function is behind no IOMMU"));
        };
        if fs::read_to_string(path.join("iommu_group/name")).is_ok_and(|n| n.contains("noiommu")) {
            return Err(no_iommu("VFIO is in its no-IOMMU mode, which cannot map our memory"));
        }
        check_driver(link_name(path.join("driver")).as_deref(), address)?;
        // A host with one node says -1.
        let node = fs::read_to_string(path.join("numa_node")).unwrap_or_default();
        Ok(Self { path, part_id, numa_node: node.trim().parse().ok(), group })
    }

    /// Says why its group cannot be used, and what to do.
    pub fn not_viable(&self) -> Error {
        let text = format!("IOMMU group {} is not viable{}", self.group, self.neighbours());
        Error::new(ErrorKind::Refused, text).hint(
            "Every function in the group must be bound to vfio-pci or to no driver. Rebind the \
             others, or move the card to a slot with a group of its own",
        )
    }

    /// Puts a failure to open one of VFIO's files into words that say what to do.
    pub fn explain_open(&self, file: &str, cause: &io::Error) -> Error {
        let error = Error::io(format_args!("opening {file}"), cause);
        match cause.raw_os_error() {
            Some(libc::EBUSY) => {
                let text = format!("IOMMU group {} is already in use", self.group);
                Error::new(ErrorKind::Refused, text).hint(format_args!(
                    "A card on VFIO has one owner at a time; `fuser {file}` names the process"
                ))
            }
            Some(libc::EACCES | libc::EPERM) => error.hint(format_args!(
                "Give this user read and write access, for example with `sudo chown $USER {file}`"
            )),
            Some(libc::ENOENT) => error.hint(
                "Load the module with `modprobe vfio-pci`; a container must be given the file",
            ),
            _ => error,
        }
    }

    /// The functions of the group that host drivers hold, as the end of a sentence.
    fn neighbours(&self) -> String {
        let members = fs::read_dir(self.path.join("iommu_group/devices")).into_iter().flatten();
        let mut held: Vec<String> = members
            .flatten()
            .filter_map(|member| {
                let driver = link_name(member.path().join("driver"))?;
                let blocks = !is_vfio(&driver) && !HARMLESS_DRIVERS.contains(&&*driver);
                blocks.then(|| format!("{} is bound to {driver}", member.file_name().display()))
            })
            .collect();
        held.sort();
        if held.is_empty() { String::new() } else { format!(": {}", held.join(", ")) }
    }
}

/// `vfio-pci`, or a variant of it such as `mlx5_vfio_pci`.
fn is_vfio(driver: &str) -> bool {
    driver.contains("vfio")
}

fn check_driver(driver: Option<&str>, address: &str) -> Result<()> {
    let folder = format!("/sys/bus/pci/devices/{address}");
    let (text, unbind) = match driver {
        Some(driver) if is_vfio(driver) => return Ok(()),
        Some(driver) => (
            format!("the function is still bound to {driver}, which bellpull never unbinds"),
            format!("echo {address} > {folder}/driver/unbind; "),
        ),
        None => ("the function is bound to no driver".to_owned(), String::new()),
    };
    Err(Error::new(ErrorKind::Refused, text).hint(format_args!(
        "To take it from the host, run as root: modprobe vfio-pci; \
         echo vfio-pci > {folder}/driver_override; {unbind}\
         echo {address} > /sys/bus/pci/drivers_probe"
    )))
}

fn no_iommu(text: &str) -> Error {
    Error::new(ErrorKind::Unsupported, text).hint(
        "Enable VT-d, AMD-Vi or the SMMU in the machine's firmware, and on Intel boot with \
         intel_iommu=on",
    )
}

fn read_id(folder: &Path, name: &str) -> Result<u16> {
    let file = folder.join(name);
    let failed = |cause| Error::io(format_args!("reading {}", file.display()), &cause);
    let text = fs::read_to_string(&file).map_err(failed)?;
    u16::from_str_radix(text.trim().trim_start_matches("0x"), 16)
        .map_err(|cause| failed(io::Error::other(cause)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;

    const CARD: &str = "0000:3b:00.0";

    /// Adds a function to a folder that is laid out as sysfs is.
    fn add(root: &Path, address: &str, id: (u16, u16), driver: Option<&str>, group: Option<&str>) {
        let folder = root.join(address);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("vendor"), format!("{:#06x}\n", id.0)).unwrap();
        fs::write(folder.join("device"), format!("{:#06x}\n", id.1)).unwrap();
        fs::write(folder.join("numa_node"), "1\n").unwrap();
        if let Some(driver) = driver {
            symlink(format!("../drivers/{driver}"), folder.join("driver")).unwrap();
        }
        if let Some(group) = group {
            let members = root.join(group).join("devices");
            fs::create_dir_all(&members).unwrap();
            symlink(&folder, members.join(address)).unwrap();
            symlink(root.join(group), folder.join("iommu_group")).unwrap();
        }
    }

    #[test]
    fn each_obstacle_is_named_with_its_remedy() {
        let dx = (Identity::VENDOR_ID, 0x101d);
        for (id, driver, group, cause, remedy) in [
            ((0x8086, 0x101d), Some("vfio-pci"), Some("7"), "8086:101d is not", "ConnectX-4"),
            (
                (Identity::VENDOR_ID, 0x1003),
                Some("vfio-pci"),
                Some("7"),
                "not an mlx5 part",
                "ConnectX-4",
            ),
            (dx, Some("mlx5_core"), None, "no IOMMU", "intel_iommu=on"),
            (dx, Some("mlx5_core"), Some("7"), "still bound to mlx5_core", "driver/unbind"),
            (dx, None, Some("7"), "bound to no driver", "driver_override"),
        ] {
            let root = TempDir::new().unwrap();
            add(root.path(), CARD, id, driver, group);
            let text = HostFunction::find(root.path(), CARD).unwrap_err().to_string();
            assert!(text.contains(cause) && text.contains(remedy), "{text}");
        }
    }

    #[test]
    fn a_group_that_is_not_viable_names_the_functions_to_rebind() {
        let root = TempDir::new().unwrap();
        add(root.path(), CARD, (Identity::VENDOR_ID, 0x101d), Some("vfio-pci"), Some("7"));
        add(
            root.path(),
            "0000:3b:00.1",
            (Identity::VENDOR_ID, 0x101d),
            Some("mlx5_core"),
            Some("7"),
        );
        add(root.path(), "0000:3a:00.0", (0x8086, 0x2030), Some("pcieport"), Some("7"));
        let function = HostFunction::find(root.path(), CARD).unwrap();
        assert_eq!((function.part_id, function.numa_node), (0x101d, Some(1)));
        let text = function.not_viable().to_string();
        assert!(text.contains("7 is not viable: 0000:3b:00.1 is bound to mlx5_core. "), "{text}");
    }
}
