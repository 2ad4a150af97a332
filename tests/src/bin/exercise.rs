//! bellpull's side of the command diff: makes one object of each kind and posts one request of
//! each kind. `tests/peers/exercise.c` does the same with libmlx5; keep the two in step.

use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use bellpull::raw::{Access, Cq, Device, MemoryKey, Post, RcQp, Remote, Result, Sge};

/// Both programs use this address, so that their requests can be compared as they are.
const MEMORY: usize = 0x2000_0000_0000;
const MEMORY_BYTES: usize = 4096;
const INBOX: usize = 1024;
const TARGET: u64 = 2048;

const PSN: u32 = 0x12_3456;
const QKEY: u32 = 0x1111;
const DC_KEY: u64 = 0x0123_4567_89ab_cdef;
const IMMEDIATE: u32 = 0x0102_0304;
const TEXT: &[u8] = b"ding dong";
const POST: Post = Post::signalled(0);

struct Bench {
    device: Device,
    cq: Cq,
    pieces: [Sge; 2],
    word: Sge,
    inbox: Sge,
    target: Remote,
    _memory: MemoryKey,
}

fn main() -> Result<()> {
    let argument = |index| std::env::args().nth(index).expect("usage: exercise DEVICE all|basic");
    let (name, all) = (argument(1), argument(2) == "all");
    let sizes = Device::builder().cq_depth(2048).send_depth(64).recv_depth(64).recv_sges(2);
    let device = sizes.mtu(1024).traffic_class(0x68).service_level(3).open(&name)?;
    let mut bench = Bench::new(device, all)?;
    // SAFETY: every request names the registered memory, which is never unmapped or borrowed.
    unsafe {
        bench.rc(all)?;
        bench.ud()?;
        if all { bench.dc() } else { Ok(()) }
    }
}

impl Bench {
    fn new(device: Device, atomics: bool) -> Result<Self> {
        let cq = device.cq()?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let (wanted, rights) = (MEMORY as *mut libc::c_void, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: this replaces no mapping.
        let start = unsafe { libc::mmap(wanted, MEMORY_BYTES, rights, flags, -1, 0) };
        assert_eq!(start, wanted, "the address is taken");
        let range =
            NonNull::new(ptr::slice_from_raw_parts_mut(start.cast(), MEMORY_BYTES)).unwrap();
        let access = Access::LOCAL.remote_read().remote_write();
        let access = if atomics { access.remote_atomic() } else { access };
        // SAFETY: the memory is never unmapped.
        let memory = unsafe { device.register(range, access) }?;
        let sge = |offset, len| Sge::new((MEMORY + offset) as *const u8, len, memory.local());
        let (pieces, word, inbox) = ([sge(0, 100), sge(256, 200)], sge(512, 8), sge(INBOX, 1024));
        let target = memory.remote().offset(TARGET);
        Ok(Self { device, cq, pieces, word, inbox, target, _memory: memory })
    }

    fn finish(&mut self, posted: Result<()>, mut completions: usize) -> Result<()> {
        posted?;
        let deadline = Instant::now() + Duration::from_secs(60);
        while completions > 0 {
            assert!(Instant::now() < deadline, "a completion did not come");
            match self.cq.poll()? {
                Some(completion) => completion.result().map(|()| completions -= 1)?,
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        Ok(())
    }

    unsafe fn rc(&mut self, all: bool) -> Result<()> {
        let mut srq = self.device.srq()?;
        let mut qp = self.cq.rc_qp().psn(PSN).build()?;
        let mut responder = self.cq.rc_qp().psn(PSN).srq(&srq).build()?;
        qp.connect(&responder.address())?;
        responder.connect(&qp.address())?;
        let Self { pieces, word, inbox, target, .. } = *self;
        // SAFETY: the caller's promise.
        unsafe {
            (0..4).try_for_each(|id| srq.post_recv(&[inbox], id))?;
            self.finish(qp.send(&pieces, POST), 2)?;
            self.finish(qp.send_inline(TEXT, POST), 2)?;
            self.finish(qp.send(&[], POST.immediate(IMMEDIATE).solicited()), 2)?;

            self.finish(qp.write(&pieces, target, POST), 1)?;
            self.finish(qp.write_inline(TEXT, target, POST.fence()), 1)?;
            self.finish(qp.write(&pieces[..1], target, POST.immediate(IMMEDIATE)), 2)?;
            self.finish(qp.read(&pieces, target, POST), 1)?;
            if all {
                self.finish(qp.fetch_add(word, target, 5, POST), 1)?;
                self.finish(qp.compare_swap(word, target, 6, 7, POST), 1)?;
                self.key_changes(&mut qp)?;
            }
        }
        qp.fail().and_then(|()| responder.fail())
    }

    /// Binds an indirect key, reads through it and invalidates it.
    unsafe fn key_changes(&mut self, qp: &mut RcQp) -> Result<()> {
        let mut key = self.device.indirect_key()?;
        // SAFETY: the caller's promise.
        unsafe {
            let bound = qp.bind(&mut key, &self.pieces, Access::READ_ONLY.remote_read(), POST)?;
            self.finish(Ok(()), 1)?;
            self.finish(qp.read(&[self.word], bound, POST), 1)?;
        }
        self.finish(qp.invalidate(&key, POST), 1)
    }

    unsafe fn dc(&mut self) -> Result<()> {
        let mut srq = self.device.srq()?;
        let (dct, mut dci) =
            (self.cq.dc_target(&srq, DC_KEY).build()?, self.cq.dc_initiator().build()?);
        let to = &dci.destination(&dct.address(), DC_KEY)?;
        let Self { pieces, word, inbox, target, .. } = *self;
        // SAFETY: the caller's promise.
        unsafe {
            (0..4).try_for_each(|id| srq.post_recv(&[inbox], id))?;
            self.finish(dci.send(&pieces, to, POST), 2)?;
            self.finish(dci.send_inline(TEXT, to, POST), 2)?;
            self.finish(dci.send(&[], to, POST.immediate(IMMEDIATE).solicited()), 2)?;

            self.finish(dci.write(&pieces, target, to, POST), 1)?;
            self.finish(dci.write_inline(TEXT, target, to, POST.fence()), 1)?;
            self.finish(dci.write(&pieces[..1], target, to, POST.immediate(IMMEDIATE)), 2)?;
            self.finish(dci.read(&pieces, target, to, POST), 1)?;
            for again in [true, false] {
                self.finish(dci.fetch_add(word, target, 5, to, POST), 1)?;
                self.finish(dci.compare_swap(word, target, 6, 7, to, POST), 1)?;
                if again {
                    dci.reset()?;
                }
            }
        }
        Ok(())
    }

    unsafe fn ud(&mut self) -> Result<()> {
        let mut qp = self.cq.ud_qp(QKEY).build()?;
        let destination = qp.destination(&qp.address(), QKEY)?;
        // SAFETY: the caller's promise.
        unsafe {
            (0..2).try_for_each(|id| qp.post_recv(&[self.inbox], id))?;
            self.finish(qp.send(&self.pieces, &destination, POST), 2)?;
        }
        self.finish(qp.send_inline(TEXT, &destination, POST), 2)
    }
}
