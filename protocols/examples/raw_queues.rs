//! Two RC queue pairs on one card, with no protocol on top: a send, a write and a read.
//!
//! `cargo run -p bellpull --features model --example raw_queues [DEVICE]`

use std::time::Duration;

use bellpull::Context;
use bellpull::raw::{Access, Post, QpAddress};

const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> bellpull::Result<()> {
    run(&std::env::args().nth(1).unwrap_or("model:connectx-6-dx".into()))
}

fn run(name: &str) -> bellpull::Result<()> {
    let context = Context::open(name)?;
    let device = context.device().expect("it was opened by name");

    // Memory comes first, so that it outlives the queues.
    let local = device.alloc(4096, Access::LOCAL)?;
    let shared = device.alloc(4096, Access::LOCAL.remote_read().remote_write())?;
    let (mut client_cq, mut server_cq, mut srq) = (device.cq()?, device.cq()?, device.srq()?);
    let mut client = client_cq.rc_qp().build()?;
    let mut server = server_cq.rc_qp().srq(&srq).build()?;

    // Two hosts would exchange these bytes over a socket.
    let bytes = server.address().to_bytes();
    client.connect(&QpAddress::from_bytes(&bytes)?)?;
    server.connect(&client.address())?;

    // SAFETY: `local` outlives the queues, and is read only after the completion.
    unsafe { srq.post_recv(&[local.sge(..64)?], 1) }?;
    client.send_inline(b"ding", Post::unsignalled(2).immediate(7))?;
    let received = server_cq.wait(PATIENCE)?;
    received.result()?;
    assert_eq!((received.id(), received.len(), received.immediate()), (1, 4, Some(7)));

    // One doorbell and one completion serve both requests, and the server takes no part.
    client.write_inline(b" dong", shared.remote(), Post::unsignalled(3).more())?;
    // SAFETY: as above.
    unsafe { client.read(&[local.sge(4..9)?], shared.remote(), Post::signalled(4)) }?;
    client_cq.wait(PATIENCE)?.result()?;

    let mut text = [0; 9];
    local.read(0, &mut text)?;
    assert_eq!(&text, b"ding dong");
    println!("{device}: {}", text.escape_ascii());
    Ok(())
}

#[test]
fn it_runs_on_both_link_layers() -> bellpull::Result<()> {
    run("model:connectx-6-dx").and(run("model:connect-ib"))
}
