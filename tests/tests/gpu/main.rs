//! GPU memory in the provider: on the stand-in for NVIDIA's driver, and under `tests/gpu` on the
//! real one.

mod bandwidth;
mod guest;
mod ipc;
mod keys;
mod pointers;
mod rig;
mod stand_in;
mod streams;

use std::process::Command;

use bellpull::raw::gpu::{Allocation, Gpu, Kind, Span};
use bellpull_tests::bench::pattern;
use bellpull_tests::cuda::{self, stand_in};

const MIB: usize = 1 << 20;
const KINDS: [Kind; 4] = [Kind::Device, Kind::Managed, Kind::Pool, Kind::Virtual];

fn filled(gpu: Gpu, len: usize, seed: usize) -> Allocation {
    let memory = Allocation::new(gpu, len).unwrap();
    memory.write(0, &pattern(seed, len)).unwrap();
    memory
}

fn contents(span: &Span) -> Vec<u8> {
    let mut bytes = vec![0; span.len()];
    // SAFETY: tests read only memory that they hold.
    unsafe { span.read(&mut bytes) }.unwrap();
    bytes
}

/// Whether this is the process that [`again`] started.
fn is_child() -> bool {
    std::env::var_os("BELLPULL_TEST_GPU_CHILD").is_some()
}

/// The running test, in another process.
fn again() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let test = std::thread::current().name().unwrap().to_owned();
    command.args(["--include-ignored", "--nocapture", "--exact", &test]);
    cuda::select(&mut command).env("BELLPULL_TEST_GPU_CHILD", "1");
    command
}

#[track_caller]
fn assert_passes(command: &mut Command) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}
