//! The examples, and the manual's program, with each of the two libraries.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::prefix::{Link, Program, here, output};

const LINKS: [Link; 2] = [Link::Shared, Link::Static];

#[test]
fn the_manuals_program_runs_and_needs_the_shared_library_only_if_it_took_that() {
    let manual = fs::read_to_string(here().join("../../docs/c.md")).unwrap();
    let text = manual.split("```c\n").nth(1).unwrap().split("```").next().unwrap();
    for link in LINKS {
        let Some(program) = Program::from_text(text, link) else { return };
        assert_eq!(output(&mut program.command()), "ding dong\n");
        let needs = output(Command::new("readelf").arg("--dynamic").arg(program.path()));
        assert_eq!(needs.contains("[libbellpull.so.1]"), link == Link::Shared, "{needs}");
    }
}

#[test]
fn ping_pong_runs_between_two_processes_on_the_transport_that_a_variable_names() {
    for (link, transport) in LINKS.into_iter().zip(["shm", "tcp"]) {
        let Some(program) = Program::build("examples/ping_pong.c", link) else { return };
        let mut server = program.command();
        server.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped());
        let mut server = server.spawn().unwrap();
        let line = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();

        let mut client = program.command();
        client.args(["--connect", line.strip_prefix("listening on ").unwrap()]);
        let said = output(client.env("BELLPULL_TRANSPORTS", transport));
        assert!(said.starts_with(&format!("counted to 1000 on {transport},")), "{said}");
        assert!(server.wait().unwrap().success());
    }
}

#[test]
fn the_server_in_cpp_sums_small_and_large_messages() {
    for link in LINKS {
        let Some(program) = Program::build("examples/rpc.cpp", link) else { return };
        for (device, on) in [(None, "shm"), (Some("model:connectx-6-dx"), "rc")] {
            let sums = format!("{on}: 1 to 10 make 55\n{on}: 1 to 100000 make 5000050000\n");
            assert_eq!(output(program.command().args(device)), sums);
        }
    }
}
