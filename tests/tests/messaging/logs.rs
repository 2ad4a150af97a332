//! What a `tracing` subscriber hears: all of the control path, and nothing of the data path.

use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use bellpull::settings::Log;
use bellpull::{Access, Buffer, Context, Transport};
use bellpull_model::Fault;
use tracing::level_filters::LevelFilter;

use crate::rig::{KINDS, LARGE, Setup, link};
use crate::suite::{is_alone, is_on_card, transport};

/// Every line from now on. A subscriber is the process's, so the test must be alone.
fn listen() -> Receiver<String> {
    let (sender, lines) = channel();
    let print = move |line: &str| _ = sender.send(line.to_owned());
    tracing::subscriber::set_global_default(Log { level: LevelFilter::TRACE, print }).unwrap();
    lines
}

/// Fails unless the new lines include these, in order. `*` stands for any text.
#[track_caller]
fn assert_heard(lines: &Receiver<String>, expected: &[&str]) {
    let all = Vec::from_iter(lines.try_iter());
    let mut rest = all.iter();
    for pattern in expected {
        let fits = |line: &&String| {
            let mut parts = pattern.split('*');
            parts.try_fold(&line[..], |line, part| Some(line.split_once(part)?.1)).is_some()
        };
        assert!(rest.find(fits).is_some(), "no {pattern} in:\n{}", all.join("\n"));
    }
}

fn a_connections_life_is_logged_and_its_steady_traffic_is_not() {
    if !is_alone() {
        return;
    }
    let lines = listen();
    let mut pair = Setup::stepped().pair();
    let open = format!("INFO*: open endpoint=[{:?}]*route=[{}: the ", pair.to_b, transport());
    assert_heard(&lines, &["INFO*listening*127.0.0.1", "DEBUG*connecting*127.0.0.1", &open]);

    let mut buffers = KINDS.map(|len| Some([Buffer::new(len), Buffer::new(len)]));
    for round in 0..300 {
        for (len, buffers) in KINDS.into_iter().zip(&mut buffers) {
            let [from, into] = buffers.take().unwrap();
            let (recv, send) = (pair.b.recv(1, into), pair.a.send_buffer(pair.to_b, 1, from));
            *buffers =
                Some([pair.wait_a(send), pair.wait_b(recv)].map(|it| it.unwrap().into_buffer()));
            pair.send_copy(2, len.min(100));
            pair.expect(2, len.min(100));
        }
        if round == 0 {
            let is_read = is_on_card() && transport() != Transport::Ud;
            assert_heard(&lines, if is_read { &["DEBUG*registering*bytes=["] } else { &[] });
        }
    }
    // Shared memory tries the kernel's copy once, and says so if that is not allowed.
    let heard = lines.try_iter().filter(|line| !line.contains("using the ring"));
    assert_eq!(Vec::from_iter(heard), [""; 0]);

    pair.close().unwrap();
    assert_heard(&lines, &["DEBUG*closing", "INFO*closed*messages_sent=2400 *large_sent=300"]);
}

fn a_failure_is_a_warning_with_its_cause() {
    if !is_alone() {
        return;
    }
    let (lines, mut pair) = (listen(), Setup::stepped().pair());
    let memory = pair.b.context().expose(LARGE, Access::LOCAL.remote_write()).unwrap();
    memory.revoke().unwrap();
    pair.a.put(pair.to_b, &memory.key(), 0, b"ding").unwrap();
    let error = pair.until(|pair| pair.a.state(pair.to_b).err());
    assert_heard(&lines, &[&format!("WARN*failed endpoint=[{:?}]*{error}", pair.to_b)]);
}

conformance! {
    a_connections_life_is_logged_and_its_steady_traffic_is_not,
    a_failure_is_a_warning_with_its_cause,
}

#[test]
fn a_fall_back_is_logged_with_the_reason_and_counted() {
    if !is_alone() {
        return;
    }
    let (lines, setup) = (listen(), Setup::threaded());
    let setup = setup.context(|it| {
        it.transports([Transport::Rc, Transport::Tcp]).peer_timeout(Duration::from_secs(2))
    });
    let (mut a, mut b) = (setup.node(), setup.node());
    b.card.model.inject(Fault::Blackhole);
    let (to_b, _) = link(&mut a, &mut b);
    assert_heard(&lines, &["WARN*trying another transport", "open*tcp: the card did not work"]);
    let counters = a.endpoint_counters(to_b).unwrap();
    assert_eq!([counters.fallbacks, counters.tcp_connections], [1, 1]);
    assert_eq!([counters.rc_connections, counters.failures], [0, 0]);
}

#[test]
fn a_line_has_nothing_that_a_terminal_would_obey() {
    if !is_alone() {
        return;
    }
    let lines = listen();
    drop(Context::builder().transports([Transport::Tcp]).open().unwrap());
    let text = "\x1b[2J\r\nWARN forged \u{9b}\u{202e} caf\u{e9}'s \"name\"";
    tracing::warn!(target: "bellpull::peer", %text, "said {text}");
    tracing::warn!(target: "another_crate", "not ours");
    let plain = "\\u{1b}[2J\\r\\nWARN forged \\u{9b}\\u{202e} caf\u{e9}'s \"name\"";
    let all = Vec::from_iter(lines.try_iter());
    assert!(all[0].contains("context opened") && all.len() == 2, "{all:?}");
    assert!(all[1].ends_with(&format!(": said {plain} text=[{plain}]")), "{}", all[1]);
}
