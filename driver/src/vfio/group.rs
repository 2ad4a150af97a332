//! Sharing an IOMMU group. The kernel lets a group be opened once, and the two functions of a
//! dual-port card are often in the same one.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use vfio_ioctls::{VfioContainer, VfioDevice};

use super::host::HostFunction;
use super::iommu::Iommu;
use crate::error::{Error, ErrorKind, Result};

/// The functions that this process has open.
static CLAIMS: Mutex<Vec<Weak<Claim>>> = Mutex::new(Vec::new());

/// This process's hold on one function, which lasts while this lives.
pub struct Claim {
    function: PathBuf,
    group: String,
    pub iommu: Arc<Iommu>,
}

/// Opens the function, in the container that already has its group if there is one.
pub fn open(host: &HostFunction) -> Result<(VfioDevice, Arc<Claim>)> {
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    claims.retain(|claim| claim.strong_count() > 0);
    let live: Vec<Arc<Claim>> = claims.iter().filter_map(Weak::upgrade).collect();
    // Within one group the kernel would allow it, and the two owners would wreck each other.
    if live.iter().any(|claim| claim.function == host.path) {
        return Err(Error::new(
            ErrorKind::Refused,
            "the function is already in use by this process",
        )
        .hint("Share the card that is open"));
    }

    let shared = live.iter().find(|claim| claim.group == host.group).map(|c| c.iommu.clone());
    let container = match &shared {
        Some(iommu) => iommu.container.clone(),
        None => Arc::new(VfioContainer::new(None).map_err(|error| host.explain(error))?),
    };
    let device = VfioDevice::new(&host.path, container.clone(), true)
        .map_err(|error| host.explain(error))?;
    let iommu = match shared {
        Some(iommu) => iommu,
        None => Arc::new(Iommu::new(container)?),
    };
    let claim = Arc::new(Claim { function: host.path.clone(), group: host.group.clone(), iommu });
    claims.push(Arc::downgrade(&claim));
    Ok((device, claim))
}
