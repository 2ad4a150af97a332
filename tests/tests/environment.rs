//! A program and its environment. It is one test, since the variables are the process's.

use bellpull::raw::Device;
use bellpull::{Context, ErrorKind, Transport};
use bellpull_tests::bench::{Bench, assert_says, roce};

fn with<T>(variables: &[(&str, &str)], work: impl FnOnce() -> T) -> T {
    // SAFETY: this is the only test here, and it has no context open.
    variables.iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
    let result = work();
    // SAFETY: as above.
    variables.iter().for_each(|(name, _)| unsafe { std::env::remove_var(name) });
    result
}

fn transport_of(context: bellpull::Result<Context>) -> Transport {
    let mut worker = context.unwrap().worker().unwrap();
    let listener = worker.listen("127.0.0.1:0").unwrap();
    let peer = worker.connect(listener.local_addr()).unwrap();
    worker.route(peer).unwrap().transport()
}

#[test]
fn a_context_heeds_its_environment_unless_the_program_says_otherwise() {
    with(&[("BELLPULL_TRANSPORTS", "tcp")], || {
        assert_eq!(transport_of(Context::new()), Transport::Tcp);
        assert_eq!(transport_of(Context::builder().ignore_environment().open()), Transport::Shm);
        let own = Context::builder().set("transports", "shm").unwrap();
        assert_eq!(transport_of(own.open()), Transport::Shm);
    });
    let patience = ["CONNECT", "CLOSE", "SEND", "PEER"].map(|it| format!("BELLPULL_{it}_TIMEOUT"));
    with(&patience.each_ref().map(|name| (&**name, "never")), || {
        assert_eq!(transport_of(Context::new()), Transport::Shm);
        assert_eq!(transport_of(Context::open("model:connectx-6-dx")), Transport::Rc);
    });
    let mistakes = [
        ("BELLPULL_TRANSPORT", "tcp", "did you mean BELLPULL_TRANSPORTS?"),
        ("BELLPULL_DEVICE", "model:connectx-6-dx", "only a program itself can ask for the model"),
        ("BELLPULL_SPIN_TIME", "10", "with its unit"),
    ];
    for (name, value, words) in mistakes {
        with(&[(name, value)], || {
            let error = Context::new().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert_says(&error, words);
            Context::builder().ignore_environment().open().unwrap();
        });
    }
    with(&[("BELLPULL_QUIRKS", " '/absent.toml' ")], || {
        let model = Context::builder().device("model:connectx-6-dx");
        assert_says(&model.open().unwrap_err(), "/absent.toml: ");
        model.ignore_environment().open().unwrap();
        // The raw queues have no context, and read it alike.
        let error = Bench::stepped().open(&roce(&[]), &Device::builder()).map(drop).unwrap_err();
        assert_says(&error, "/absent.toml: ");
    });
    // No port has this partition.
    with(&[("BELLPULL_RAILS", "2"), ("BELLPULL_PKEY", "0x1d2e")], || {
        let context = Context::new().unwrap();
        let [unknown, no_card] = context.warnings() else { panic!("{:?}", context.warnings()) };
        assert_says(unknown, "\"BELLPULL_RAILS\" is ignored");
        assert_says(no_card, "The environment sets BELLPULL_PKEY=\"0x1d2e\"");
    });
}
