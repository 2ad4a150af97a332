//! A message from a GPU to a peer's host memory, and back to the GPU.
//!
//! `cargo run -p bellpull --features cuda --example gpu`

use std::time::Duration;

use bellpull::{Buffer, Context, GpuBuffer, Result};

const SIZE: usize = 1 << 20;
const TAG: u64 = 7;
const PATIENCE: Duration = Duration::from_secs(30);

/// With no driver or no GPU, it fails and says so.
pub fn main() -> Result<()> {
    let (mut outgoing, incoming) = (GpuBuffer::new(0, SIZE)?, GpuBuffer::new(0, SIZE)?);
    outgoing.write(0, b"ding")?;

    let context = Context::new()?;
    let mut server = context.worker()?;
    let listener = server.listen("127.0.0.1:0")?;
    let address = listener.local_addr();

    // This side knows nothing of GPUs.
    let echo = std::thread::spawn(move || {
        let client = server.accept(&listener, PATIENCE)?;
        let mut recv = server.recv(TAG, Buffer::new(SIZE));
        let mut buffer = server.wait(&mut recv, PATIENCE)?.into_buffer();
        buffer.make_ascii_uppercase();
        let mut send = server.send_buffer(client, TAG, buffer);
        server.wait(&mut send, PATIENCE)?;
        server.close(client)
    });

    let mut worker = context.worker()?;
    let peer = worker.connect(address)?;
    println!("{}", worker.gpu_route(peer, &outgoing)?);

    let mut recv = worker.recv_gpu(TAG, incoming);
    let mut send = worker.send_gpu(peer, TAG, outgoing);
    worker.wait(&mut send, PATIENCE)?;
    let answer = worker.wait(&mut recv, PATIENCE)?;
    assert_eq!(answer.to_vec()?[..4], *b"DING");
    println!("a kernel on any stream now sees the answer at {:#x}", answer.into_buffer().address());

    worker.close(peer)?;
    echo.join().expect("the server does not panic")
}
