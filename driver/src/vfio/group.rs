//! Opening a function through its IOMMU group. The kernel lets a group be opened once, and the two
//! functions of a dual-port card are often in the same one.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use super::abi::{GroupStatus, request, vfio};
use super::host::HostFunction;
use super::ioctl::{argsz, with_argument, with_number};
use super::iommu::Iommu;
use crate::error::{Error, ErrorKind, Result};
use crate::host::lock;

/// The functions that this process has open.
static CLAIMS: Mutex<Vec<Weak<Claim>>> = Mutex::new(Vec::new());

/// This process's hold on one function, which lasts while this lives.
pub struct Claim {
    function: PathBuf,
    pub group: Arc<Group>,
}

/// A group, in a container of its own. Closing the two parts them.
pub struct Group {
    number: String,
    file: File,
    pub iommu: Iommu,
}

/// Opens the function, and its group unless that is open already.
pub fn open(host: &HostFunction) -> Result<(File, Arc<Claim>)> {
    let mut claims = lock(&CLAIMS);
    claims.retain(|claim| claim.strong_count() > 0);
    let live: Vec<Arc<Claim>> = claims.iter().filter_map(Weak::upgrade).collect();

    // Within one group the kernel would allow it, and the two owners would wreck each other.
    if live.iter().any(|claim| claim.function == host.path) {
        let text = "the function is already in use by this process";
        return Err(Error::new(ErrorKind::Refused, text).hint("Share the card that is open"));
    }
    let group = match live.iter().find(|claim| claim.group.number == host.group) {
        Some(claim) => claim.group.clone(),
        None => Arc::new(Group::open(host)?),
    };
    let device = group.device(host)?;
    let claim = Arc::new(Claim { function: host.path.clone(), group });
    claims.push(Arc::downgrade(&claim));
    Ok((device, claim))
}

impl Group {
    fn open(host: &HostFunction) -> Result<Self> {
        let open = |name: &str| {
            let path = format!("/dev/vfio/{name}");
            let file = File::options().read(true).write(true).open(&path);
            file.map_err(|cause| host.explain_open(&path, &cause))
        };
        let container = open("vfio")?;
        if with_number(&container, request::CHECK_EXTENSION, vfio::TYPE1V2_IOMMU).unwrap_or(0) == 0
        {
            return Err(Error::new(ErrorKind::Unsupported, "VFIO offers no type 1 IOMMU")
                .hint("Load it with `modprobe vfio_iommu_type1`"));
        }

        let file = open(&host.group)?;
        let mut status = GroupStatus { argsz: argsz::<GroupStatus>(), flags: 0 };
        with_argument(&file, request::GROUP_GET_STATUS, &mut status)
            .map_err(|cause| Error::io("asking for the IOMMU group's status", &cause))?;
        // A host driver that takes a neighbour after the first check shows up in the second.
        if status.flags & vfio::GROUP_FLAGS_VIABLE == 0
            || with_argument(&file, request::GROUP_SET_CONTAINER, &mut container.as_raw_fd())
                .is_err()
        {
            return Err(host.not_viable());
        }

        with_number(&container, request::SET_IOMMU, vfio::TYPE1V2_IOMMU).map_err(|cause| {
            let error = Error::io("attaching the IOMMU", &cause);
            match cause.raw_os_error() {
                Some(libc::EPERM) => error.hint(
                    "The host has no interrupt remapping: enable it, or load vfio_iommu_type1 \
                     with allow_unsafe_interrupts=1",
                ),
                _ => error,
            }
        })?;
        Ok(Self { number: host.group.clone(), file, iommu: Iommu::new(container)? })
    }

    fn device(&self, host: &HostFunction) -> Result<File> {
        let mut address = [host.path.file_name().unwrap_or_default().as_bytes(), b"\0"].concat();
        let descriptor = with_argument(&self.file, request::GROUP_GET_DEVICE_FD, &mut *address)
            .map_err(|cause| Error::io("opening the function through its group", &cause))?;
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(unsafe { File::from_raw_fd(descriptor) })
    }
}
