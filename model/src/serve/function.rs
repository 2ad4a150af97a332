//! One card as a vfio-user device.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;

use bellpull_driver::card::LinkLayer;
use vfio_bindings::bindings::vfio::*;
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use super::bench::Bench;
use super::config::{self, ConfigSpace};
use super::guest::Guest;
use crate::Device;

fn region_len(index: u32) -> usize {
    match index {
        VFIO_PCI_BAR0_REGION_INDEX => Device::BAR_LEN,
        VFIO_PCI_CONFIG_REGION_INDEX => config::LEN,
        _ => 0,
    }
}

/// No region can be mapped, so that the card sees every doorbell, in order.
fn region(index: u32) -> ServerRegion {
    let size = region_len(index) as u64;
    let flags = if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
    let argsz = size_of::<vfio_region_info>() as u32;
    let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
    ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
}

fn interrupts(index: u32) -> IrqInfo {
    let count = if index == VFIO_PCI_MSIX_IRQ_INDEX { Device::VECTORS.into() } else { 0 };
    IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count }
}

pub(super) fn listen(socket: &Path) -> io::Result<vfio_user::Server> {
    let regions = (0..VFIO_PCI_NUM_REGIONS).map(region).collect();
    let irqs = (0..VFIO_PCI_NUM_IRQS).map(interrupts).collect();
    Ok(vfio_user::Server::from_owned_fd(UnixListener::bind(socket)?.into(), true, irqs, regions))
}

fn guest(device: &mut Device) -> &mut Guest {
    device.host_mut().expect("a served card was built with a guest")
}

/// Where an access starts, if all of it lies in its region.
fn within(region: u32, offset: u64, len: usize) -> io::Result<usize> {
    let fits = |start: &usize| start.checked_add(len).is_some_and(|end| end <= region_len(region));
    usize::try_from(offset).ok().filter(fits).ok_or(ErrorKind::InvalidInput.into())
}

pub(super) struct Function {
    bench: Arc<Bench>,
    card: usize,
    config: ConfigSpace,
}

impl Function {
    pub fn new(bench: Arc<Bench>, card: usize) -> Self {
        let config = bench.with(card, |device| {
            let profile = device.profile();
            let infiniband = profile.link_layer() == LinkLayer::InfiniBand;
            ConfigSpace::new(profile.part_id, infiniband, Device::BAR_LEN as u32, Device::VECTORS)
        });
        Self { bench, card, config }
    }

    /// Each client finds a card that has just been reset.
    pub fn serve(&mut self, listener: &vfio_user::Server) {
        loop {
            match listener.run(self) {
                Err(error @ vfio_user::Error::SocketAccept(_)) => {
                    return tracing::error!(%error, "the card is served no longer");
                }
                Err(error) => tracing::debug!(%error, "a client went away"),
                Ok(()) => {}
            }
            self.with_guest(|guest| *guest = Guest::default());
            self.reset_card();
        }
    }

    fn with_guest<T>(&self, change: impl FnOnce(&mut Guest) -> T) -> T {
        self.bench.with(self.card, |device| change(guest(device)))
    }

    fn reset_card(&mut self) {
        self.config.reset();
        self.bench.with(self.card, |device| {
            device.reset();
            guest(device).bus_master = false;
        });
    }
}

impl ServerBackend for Function {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let offset = within(region, offset, data.len())?;
        match region {
            VFIO_PCI_CONFIG_REGION_INDEX => self.config.read(offset, data),
            _ => self.bench.with(self.card, |device| device.read_bar(offset, data)),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        let offset = within(region, offset, data.len())?;
        if region != VFIO_PCI_CONFIG_REGION_INDEX {
            self.bench.with(self.card, |device| device.write_bar(offset, data));
        } else if self.config.write(offset, data) {
            self.reset_card();
        } else {
            self.with_guest(|guest| guest.bus_master = self.config.is_bus_master());
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // The client offers its ROMs too, without a descriptor. They stay closed to the card.
        let Some(file) = file else { return Ok(()) };
        let writable = flags.contains(DmaMapFlags::WRITE);
        self.with_guest(|guest| guest.map(address, size, &file, offset, writable))
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let all = flags.contains(DmaUnmapFlags::UNMAP_ALL);
        let (address, size) = if all { (0, u64::MAX) } else { (address, size) };
        self.with_guest(|guest| guest.unmap(address, size));
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.reset_card();
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        eventfds: Vec<File>,
    ) -> io::Result<()> {
        if index == VFIO_PCI_MSIX_IRQ_INDEX && flags & VFIO_IRQ_SET_ACTION_TRIGGER != 0 {
            // No vectors at all is how a client turns them all off.
            let (start, count) = if count == 0 { (0, u32::MAX) } else { (start, count) };
            self.with_guest(|guest| guest.set_vectors(start as usize, count as usize, eventfds));
        }
        Ok(())
    }
}
