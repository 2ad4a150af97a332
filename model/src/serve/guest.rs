//! The client's memory and interrupt lines, as the card sees them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use memmap2::MmapRaw;

use crate::{Device, DmaFault, Host};

/// A range of bus addresses, within one of the client's RAM files.
#[derive(Clone)]
struct Window {
    ram: Arc<MmapRaw>,
    offset: u64,
    len: u64,
    writable: bool,
}

#[derive(Default)]
pub(super) struct Guest {
    /// By first bus address; none overlap.
    windows: BTreeMap<u64, Window>,
    /// Behind an IOMMU every page is a window, so windows share one mapping of each file.
    files: BTreeMap<(u64, u64), Weak<MmapRaw>>,
    vectors: [Option<File>; Device::VECTORS as usize],
    pub bus_master: bool,
}

impl Guest {
    pub fn map(
        &mut self,
        address: u64,
        len: u64,
        file: &File,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let metadata = file.metadata()?;
        let within = offset.checked_add(len).is_some_and(|end| end <= metadata.len());
        if len == 0 || !within || address.checked_add(len).is_none() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let identity = (metadata.dev(), metadata.ino());
        let ram = match self.files.get(&identity).and_then(Weak::upgrade) {
            Some(ram) if ram.len() as u64 >= metadata.len() => ram,
            _ => {
                let ram = Arc::new(MmapRaw::map_raw(file)?);
                self.files.retain(|_, ram| ram.strong_count() > 0);
                self.files.insert(identity, Arc::downgrade(&ram));
                ram
            }
        };
        self.unmap(address, len);
        self.windows.insert(address, Window { ram, offset, len, writable });
        Ok(())
    }

    /// The range may cover parts of windows, and addresses that were never mapped.
    pub fn unmap(&mut self, address: u64, len: u64) {
        let end = address.saturating_add(len);
        self.split_at(address);
        self.split_at(end);
        while let Some((&start, _)) = self.windows.range(address..end).next() {
            self.windows.remove(&start);
        }
    }

    fn split_at(&mut self, address: u64) {
        if let Some((&start, head)) = self.windows.range_mut(..address).next_back()
            && address - start < head.len
        {
            let kept = address - start;
            let tail = Window { offset: head.offset + kept, len: head.len - kept, ..head.clone() };
            head.len = kept;
            self.windows.insert(address, tail);
        }
    }

    /// Gives `count` vectors from `first` these eventfds, or none where they run out.
    pub fn set_vectors(&mut self, first: usize, count: usize, eventfds: Vec<File>) {
        let mut eventfds = eventfds.into_iter();
        for vector in self.vectors.iter_mut().skip(first).take(count) {
            *vector = eventfds.next();
        }
    }

    /// Calls `copy` with each contiguous piece of a range: where it is mapped, and which bytes of
    /// the range it holds.
    fn pieces(
        &self,
        address: u64,
        len: usize,
        write: bool,
        mut copy: impl FnMut(*mut u8, std::ops::Range<usize>),
    ) -> Result<(), DmaFault> {
        let mut done = 0;
        while done < len {
            let at = address.checked_add(done as u64).ok_or(DmaFault)?;
            let (start, window) = self.windows.range(..=at).next_back().ok_or(DmaFault)?;
            let skipped = at - start;
            if !self.bus_master || skipped >= window.len || write && !window.writable {
                return Err(DmaFault);
            }
            let piece = (window.len - skipped).min((len - done) as u64) as usize;
            let place = window.ram.as_mut_ptr().wrapping_add((window.offset + skipped) as usize);
            copy(place, done..done + piece);
            done += piece;
        }
        Ok(())
    }
}

impl Host for Guest {
    fn read(&self, address: u64, data: &mut [u8]) -> Result<(), DmaFault> {
        self.pieces(address, data.len(), false, |place, range| {
            let data = &mut data[range];
            if data.len() == 4 && place.cast::<u32>().is_aligned() {
                // A doorbell record must not be read in halves while the guest changes it.
                // SAFETY: `pieces` gives four mapped bytes, and they are aligned.
                data.copy_from_slice(&unsafe { place.cast::<u32>().read_volatile() }.to_ne_bytes());
            } else {
                // SAFETY: `pieces` gives as many mapped bytes, and no reference points into them.
                unsafe { place.copy_to_nonoverlapping(data.as_mut_ptr(), data.len()) };
            }
        })
    }

    fn write(&self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        self.pieces(address, data.len(), true, |place, range| {
            let data = &data[range];
            // SAFETY: `pieces` gives as many mapped bytes, and no reference points into them.
            unsafe { place.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        })
    }

    fn interrupt(&self, vector: u16) {
        if let Some(Some(eventfd)) = self.vectors.get(usize::from(vector))
            && self.bus_master
            && let Err(error) = (&*eventfd).write_all(&1u64.to_ne_bytes())
        {
            tracing::warn!(vector, %error, "an interrupt was lost");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;

    fn guest_and_ram() -> (Guest, File) {
        let ram = tempfile::tempfile().unwrap();
        ram.set_len(4 * PAGE).unwrap();
        (Guest { bus_master: true, ..Guest::default() }, ram)
    }

    #[test]
    fn an_access_crosses_windows_that_lie_apart_in_ram() {
        let (mut guest, ram) = guest_and_ram();
        guest.map(0, PAGE, &ram, 3 * PAGE, true).unwrap();
        guest.map(PAGE, PAGE, &ram, 0, true).unwrap();
        guest.map(8 * PAGE, PAGE, &ram, 0, false).unwrap();
        guest.write(PAGE - 2, b"abcdef").unwrap();
        let mut seen = [0; 4];
        guest.read(8 * PAGE, &mut seen).unwrap();
        assert_eq!(&seen, b"cdef");
        assert!(guest.write(8 * PAGE, b"x").is_err(), "the window is read-only");
        assert!(guest.read(2 * PAGE - 2, &mut seen).is_err(), "the end is not mapped");
    }

    #[test]
    fn unmapping_the_middle_of_a_window_keeps_its_ends() {
        let (mut guest, ram) = guest_and_ram();
        guest.map(0, 3 * PAGE, &ram, 0, true).unwrap();
        guest.write(2 * PAGE, b"z").unwrap();
        guest.unmap(PAGE, PAGE);
        guest.unmap(100 * PAGE, u64::MAX);
        let byte = |at| {
            let mut byte = [9];
            guest.read(at, &mut byte).ok().map(|()| byte[0])
        };
        let seen = [PAGE - 1, PAGE, 2 * PAGE - 1, 2 * PAGE].map(byte);
        assert_eq!(seen, [Some(0), None, None, Some(b'z')]);
    }

    #[test]
    fn a_window_past_the_end_of_its_file_is_refused() {
        let (mut guest, ram) = guest_and_ram();
        assert!(guest.map(0, 2 * PAGE, &ram, 3 * PAGE, true).is_err());
        assert!(guest.map(u64::MAX, PAGE, &ram, 0, true).is_err());
    }

    #[test]
    fn only_a_bus_master_reaches_memory() {
        let (mut guest, ram) = guest_and_ram();
        guest.map(0, PAGE, &ram, 0, true).unwrap();
        guest.bus_master = false;
        assert!(guest.read(0, &mut [0]).is_err());
    }
}
