//! Every call, from the C programs in `tests/programs`.

use std::fmt::Write;

use bellpull_tests::{cuda, needs};

use crate::files::functions;
use crate::prefix::{Link, Program, here, output};

const TRANSPORTS: [&str; 5] = ["shm", "tcp", "rc", "dc", "ud"];

fn passes_on(name: &str, transports: &[&str]) {
    let source = format!("tests/programs/{name}.c");
    let Some(program) = Program::build(&source, Link::Shared) else { return };
    for transport in transports {
        assert_eq!(output(program.command().arg(transport)), "passed\n");
    }
}

#[test]
fn messages_of_each_kind_arrive_on_every_transport() {
    passes_on("messages", &TRANSPORTS);
}

#[test]
fn one_sided_operations_work_on_every_transport() {
    passes_on("one_sided", &TRANSPORTS);
}

#[test]
fn connections_open_in_each_way_and_are_watched_to_their_end() {
    passes_on("connections", &["ud"]);
}

#[test]
fn a_loop_of_ones_own_sleeps_wakes_and_keeps_its_signals() {
    passes_on("sleeping", &["shm", "tcp"]);
}

#[test]
fn a_mistake_is_an_error_that_loses_nothing() {
    passes_on("mistakes", &["shm"]);
}

#[test]
fn what_the_first_release_promised_still_holds() {
    passes_on("abi", &["shm"]);
}

#[test]
fn gpu_memory_is_sent_received_and_exposed() {
    let (Some(_), Some(header)) = (cuda::stand_in(), needs::fetched("cuda")) else { return };
    let driver = cuda::environment().remove(0).1.display().to_string();
    let more = [
        format!("-isystem{}", header.display()),
        format!("{driver}/libcuda.so"),
        format!("-Wl,-rpath,{driver}"),
    ];
    let source = here().join("tests/programs/gpu.c");
    let Some(program) = Program::build_with(&source, Link::Shared, &more) else { return };
    for (transport, path) in [("rc", "dma-buf"), ("tcp", "staged")] {
        assert_eq!(output(program.command().arg(transport)), format!("{path}\npassed\n"));
    }
}

/// Each function is called with nothing, with made-up handles, and with a good worker and context
/// but nothing else.
#[test]
fn every_function_refuses_null_and_made_up_handles() {
    const HANDLES: &str =
        "buffer context endpoint exposed key listener message request waker worker";
    const NEED_ONLY_A_WORKER: &str = "progress wait_for_work wait_active";
    let mut calls = String::new();
    for (name, parameters) in functions().into_iter().filter(|it| it.1 != ["void"]) {
        let kinds = parameters.iter().map(|parameter| {
            let is_it = |kind: &&str| parameter.contains(&format!("bellpull_{kind} *"));
            HANDLES.split(' ').find(is_it).filter(|_| !parameter.contains("**"))
        });
        let mut expect = |status: &str, value: fn(&str) -> &str| {
            let arguments = Vec::from_iter(kinds.clone().map(|kind| kind.map_or("0", value)));
            writeln!(calls, "GIVES(BELLPULL_{status}, {name}({}));", arguments.join(", ")).unwrap();
        };
        expect("INVALID_INPUT", |_| "(void *)0x5eed");
        if name.ends_with("_free") {
            expect("OK", |_| "0");
            continue;
        }
        expect("INVALID_INPUT", |_| "0");
        if !NEED_ONLY_A_WORKER.split(' ').any(|it| name == format!("bellpull_{it}")) {
            expect("INVALID_INPUT", |kind| match kind {
                "worker" | "context" => kind,
                _ => "0",
            });
        }
    }
    let text = format!("#include \"fixture.h\"\nstatic void run(void) {{\n{calls}}}\n");
    let Some(program) = Program::from_text(&text, Link::Shared) else { return };
    assert_eq!(output(program.command().arg("shm")), "passed\n");
}

#[test]
fn variables_give_way_to_settings_and_their_mistakes_are_told() {
    let Some(program) = Program::build("tests/programs/settings.c", Link::Shared) else { return };
    let run = |variable: &str, arguments: &[&str]| {
        let run =
            program.command().envs(variable.split_once('=')).args(arguments).output().unwrap();
        assert!(run.status.success(), "{run:?}");
        String::from_utf8([run.stdout, run.stderr].concat()).unwrap()
    };
    assert_eq!(run("", &["0"]), "shm\n");
    assert_eq!(run("BELLPULL_TRANSPORTS=tcp", &["0"]), "tcp\n");
    assert_eq!(run("BELLPULL_TRANSPORTS=tcp", &["0", "transports", "shm"]), "shm\n");
    assert_eq!(run("BELLPULL_TRANSPORT=tcp", &["1"]), "shm\n");
    for (variable, arguments, start, part) in [
        ("BELLPULL_TRANSPORT=tcp", &["0"][..], "error 3: ", "did you mean BELLPULL_TRANSPORTS"),
        ("BELLPULL_MTU=1500", &["0"], "error 3: ", "\"1500\""),
        ("BELLPULL_OF_THE_FUTURE=1", &["0"], "\"BELLPULL_OF_THE_FUTURE\" is ignored", "\nshm\n"),
        ("BELLPULL_LOG=info", &["0"], "shm\n", " INFO "),
        ("", &["0", "recieve_window", "1 MiB"], "error 3: ", "receive_window"),
        ("", &["0", "device", "model:no-such-card"], "error 5: ", "no-such-card"),
        ("", &["2"], "error 3: ", "0x2 is no flag"),
    ] {
        let said = run(variable, arguments);
        assert!(said.starts_with(start) && said.contains(part), "{variable} {arguments:?}: {said}");
    }
}
