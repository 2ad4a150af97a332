//! What the host is, and which libraries it has.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bellpull::raw::internal::this_host;
use bellpull_driver::{locked, memory};

use super::report::Host;
use super::sysfs::{entries, file_name, text};

const LIBRARIES: [&str; 4] = ["libibverbs", "libmlx5", "librdmacm", "libcuda"];

pub fn describe() -> Host {
    let machine = this_host();
    let system = text("/etc/os-release").and_then(|release| {
        let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
        Some(name.trim_matches('"').to_owned())
    });
    let folders = library_folders();
    let libraries: BTreeMap<_, _> =
        LIBRARIES.into_iter().map(|name| (name, library(&folders, name))).collect();
    // libibverbs.so.1.14.44.0 is from rdma-core 44.0.
    let release = |version: &String| Some(version.splitn(3, '.').nth(2)?.to_owned());
    Host {
        bellpull: env!("CARGO_PKG_VERSION"),
        system,
        kernel: text("/proc/sys/kernel/osrelease"),
        mlx5_core: Some(machine.driver.clone()).filter(|version| !version.is_empty()),
        rdma_core: libraries["libibverbs"].as_ref().and_then(release).filter(|it| it.contains('.')),
        libraries,
        architecture: std::env::consts::ARCH,
        cpu: Some(machine.cpu.clone()).filter(|brand| !brand.is_empty()),
        page_size: memory::page_size(),
        locked_memory_limit: locked::limit(),
        iommu: !entries("/sys/kernel/iommu_groups").is_empty(),
        gpu_driver: text("/sys/module/nvidia/version"),
        cuda: None,
    }
}

/// Where the loader looks, in its order.
fn library_folders() -> Vec<PathBuf> {
    let own = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let configured = entries("/etc/ld.so.conf.d").into_iter().filter_map(text).collect::<Vec<_>>();
    let configured = configured.iter().flat_map(|file| file.lines()).map(PathBuf::from);
    let usual = ["/usr/lib64", "/usr/lib"].map(PathBuf::from);
    std::env::split_paths(&own)
        .chain(configured)
        .chain(usual)
        .filter(|it| it.is_absolute())
        .collect()
}

/// A library's version, from the name of the file that its soname leads to. Nothing is loaded.
fn library(folders: &[PathBuf], name: &str) -> Option<String> {
    let found =
        folders.iter().find_map(|it| it.join(format!("{name}.so.1")).canonicalize().ok())?;
    Some(file_name(&found)?.split_once(".so.")?.1.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::sysfs::tests::tree;

    #[test]
    fn a_librarys_version_is_in_the_name_that_its_soname_leads_to() {
        let root = tree(
            &[("b/libmlx5.so.1.24.44.0", "")],
            &[("b/libmlx5.so.1", "b/libmlx5.so.1.24.44.0")],
        );
        let folders = ["a", "b"].map(|folder| root.path().join(folder));
        assert_eq!(library(&folders, "libmlx5").as_deref(), Some("1.24.44.0"));
        assert_eq!(library(&folders, "libcuda"), None);
    }
}
