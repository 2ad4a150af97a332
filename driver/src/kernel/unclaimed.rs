//! Cards on the PCI bus that the kernel offers no RDMA device for.

use std::path::Path;

use super::sysfs::{hex, link_name, names_in, text};
use crate::card::Identity;

/// An mlx5 card without an RDMA device.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unclaimed {
    /// Its PCI address.
    pub address: String,
    /// What it is.
    pub product: &'static str,
    /// The driver that has it, if any.
    pub driver: Option<String>,
}

/// The cards that [`list`](super::list) cannot show.
pub fn unclaimed() -> Vec<Unclaimed> {
    unclaimed_under(Path::new("/sys/bus/pci/devices"))
}

fn unclaimed_under(bus: &Path) -> Vec<Unclaimed> {
    let examine = |address: String| {
        let home = bus.join(&address);
        let id = |file| hex(&text(home.join(file))?);
        let has_device = names_in(&home.join("infiniband")).is_ok_and(|names| !names.is_empty());
        if id("vendor")? != Identity::VENDOR_ID || has_device {
            return None;
        }
        let (name, part_id) = (String::new(), id("device")?);
        let product = Identity { name, part_id, firmware: [0; 3], numa_node: None }.product()?;
        Some(Unclaimed { address, product, driver: link_name(home.join("driver")) })
    };
    names_in(bus).unwrap_or_default().into_iter().filter_map(examine).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_an_mlx5_card_without_a_device_is_listed() {
        let bus = tempfile::tempdir().unwrap();
        for (address, vendor, part) in [
            ("claimed", "0x15b3", "0x101d"),
            ("connectx-3", "0x15b3", "0x1003"),
            ("left", "0x15b3", "0x1021"),
            ("other-make", "0x8086", "0x101d"),
        ] {
            let home = bus.path().join(address);
            fs::create_dir(&home).unwrap();
            fs::write(home.join("vendor"), vendor).unwrap();
            fs::write(home.join("device"), part).unwrap();
        }
        fs::create_dir_all(bus.path().join("claimed/infiniband/mlx5_0")).unwrap();
        let left = Unclaimed { address: "left".into(), product: "ConnectX-7", driver: None };
        assert_eq!(unclaimed_under(bus.path()), [left]);
    }
}
