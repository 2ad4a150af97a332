//! The UDP wire against the guest kernel's Soft-RoCE, across a veth pair.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::AsRawFd;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use bellpull_driver::card::{Path, Service};
use bellpull_driver::format::wqe_opcode::*;
use bellpull_driver::format::*;
use bellpull_model::{Fault, Model, Station};
use bellpull_tests::guest::Guest;
use bellpull_tests::needs::checkout;

use crate::bench::*;

/// The addresses of rxe0, and of the far end of its cable.
const IPV4: [&str; 2] = ["198.51.100.1", "198.51.100.2"];
const IPV6: [&str; 2] = ["2001:db8:1::1", "2001:db8:1::2"];
const LEN: usize = 100_003;
/// `IBV_WC_REM_ACCESS_ERR`.
const VERBS_ACCESS_ERROR: u64 = 10;

/// A queue pair of the model, and one of libibverbs on rxe0.
struct Link {
    node: Node,
    qp: Qp,
    path: Path,
    peer: Child,
    answers: BufReader<ChildStdout>,
    peer_qpn: u32,
    peer_memory: Vec<u8>,
}

fn gid(address: &str) -> Ipv6Addr {
    Station { address: address.parse().unwrap() }.gid()
}

fn numbers(line: &str) -> Vec<u64> {
    line.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

/// Makes the card in the far namespace, where Soft-RoCE has not taken the RoCE port.
fn far_node(address: IpAddr) -> Node {
    let enter = |namespace: &std::fs::File| {
        // SAFETY: setns takes no pointer, and the descriptor is open.
        assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
    };
    let [near, far] = ["/proc/thread-self/ns/net", "/run/netns/far"].map(std::fs::File::open);
    enter(&far.unwrap());
    let node = Node::new(Model::builder(roce()).address(address));
    enter(&near.unwrap());
    node
}

impl Link {
    fn new([near, far]: [&str; 2], options: Options) -> Self {
        let reliable = matches!(options.service, Service::Rc { .. });
        let mut peer = Command::new("python3.11")
            .arg(checkout().join("tests/guest/pyverbs/peer.py"))
            .args([if reliable { "rc" } else { "ud" }, &gid(near).to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(peer.stdout.take().unwrap());
        let node = far_node(far.parse().unwrap());
        let mut port = node.port();
        // The host's own stack finds the real MAC.
        (port.gids[0].gid, port.mac) = (gid(near), [2; 6]);
        let (qp, path) = (node.qp(options, None), node.path_to(&port));
        let mut link = Self { node, qp, path, peer, answers, peer_qpn: 0, peer_memory: vec![] };
        let [qpn, rkey, address] = numbers(&link.ask("describe"))[..] else { panic!("no peer") };
        (link.peer_qpn, link.peer_memory) = (qpn as u32, remote(rkey as u32, address));
        link.ask(&format!("connect {} {} {FIRST_PSN} {QKEY}", gid(far), link.qp.object.number));
        if reliable {
            link.node.connect(&link.qp, path, link.peer_qpn, options);
        }
        link
    }

    fn ask(&mut self, call: &str) -> String {
        writeln!(self.peer.stdin.as_ref().unwrap(), "{call}").unwrap();
        let mut answer = String::new();
        assert_ne!(self.answers.read_line(&mut answer).unwrap(), 0, "the peer failed: {call:.60}");
        answer.trim().to_owned()
    }

    fn store(&mut self, bytes: &[u8]) {
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        self.ask(&format!("store {hex}"));
    }

    fn load(&mut self, len: usize) -> Vec<u8> {
        let hex = self.ask(&format!("load {len}"));
        (0..len).map(|at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap()).collect()
    }

    fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            while self.node.model.turn() {}
            if let Some(found) = look(self) {
                return found;
            }
            assert!(Instant::now() < deadline, "no completion: {:?}", self.node.model.statistics());
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Our next completion, which must be a success.
    fn ours(&mut self) -> Done {
        let done = self.until(|link| link.qp.cq.poll());
        assert_eq!(done.syndrome(), None, "{:?}", self.node.model.statistics());
        done
    }

    /// The status, length and immediate of the peer's next completion.
    fn theirs(&mut self) -> Vec<u64> {
        self.until(|link| Some(numbers(&link.ask("poll"))).filter(|done| !done.is_empty()))
    }

    /// Has the peer run a request on our `region`, and gives its status.
    fn order(
        &mut self,
        opcode: &str,
        len: usize,
        region: &Region,
        [first, second]: [u64; 2],
    ) -> u64 {
        let (rkey, address) = (region.key.number, region.address(0));
        self.ask(&format!("post {opcode} {len} {rkey} {address} {first} {second}"));
        self.theirs()[0]
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        drop(self.peer.stdin.take());
        self.peer.wait().unwrap();
    }
}

fn model_asks(link: &mut Link) {
    let (local, far) = (link.node.region(&pattern(LEN, 1), LOCAL), link.peer_memory.clone());
    // The receive comes late, so that Soft-RoCE first answers "not ready".
    link.qp.post_with(SEND_IMM, ctrl_flags::CQ_UPDATE, 7, &[local.whole()]);
    link.node.model.turn();
    link.ask(&format!("receive {LEN}"));
    link.ours();
    assert_eq!(link.theirs(), [0, LEN as u64, 7]);
    assert!(link.load(LEN) == local.bytes());

    local.memory.write(0, &pattern(LEN, 2));
    link.ask("receive 1");
    link.qp.post_with(RDMA_WRITE_IMM, ctrl_flags::CQ_UPDATE, 8, &[far.clone(), local.whole()]);
    link.ours();
    assert_eq!(link.theirs(), [0, LEN as u64, 8]);
    assert!(link.load(LEN) == local.bytes());

    link.store(&pattern(LEN, 3));
    link.qp.post(RDMA_READ, &[far.clone(), local.whole()]);
    link.ours();
    assert!(local.bytes() == pattern(LEN, 3));

    link.store(&40u64.to_ne_bytes());
    for (opcode, operand, old) in [(ATOMIC_FA, 2, 40u64), (ATOMIC_CS, 9, 42), (ATOMIC_CS, 1, 9)] {
        link.qp.post(opcode, &[far.clone(), operands(operand, 42), local.part(0, 8)]);
        link.ours();
        assert_eq!(local.bytes()[..8], old.to_ne_bytes());
    }
    assert_eq!(link.load(8), 9u64.to_ne_bytes());
}

fn soft_roce_asks(link: &mut Link) {
    let local = link.node.region(&vec![0; LEN], ALL);
    for (opcode, immediate) in [("SEND", 0), ("SEND_WITH_IMM", 5), ("RDMA_WRITE_WITH_IMM", 6)] {
        link.store(&pattern(LEN, immediate));
        link.qp.post_receive(&[local.whole()]);
        assert_eq!(link.order(opcode, LEN, &local, [immediate, 0]), 0);
        let done = link.ours();
        assert_eq!((done.len(), u64::from(done.cqe.imm_inval_pkey.get())), (LEN, immediate));
        assert!(local.bytes() == pattern(LEN, immediate));
    }
    local.memory.write(0, &pattern(LEN, 4));
    assert_eq!(link.order("RDMA_READ", LEN, &local, [0, 0]), 0);
    assert!(link.load(LEN) == local.bytes());

    local.memory.write(0, &40u64.to_ne_bytes());
    for (opcode, operands, old) in
        [("ATOMIC_FETCH_AND_ADD", [2, 0], 40u64), ("ATOMIC_CMP_AND_SWP", [42, 9], 42)]
    {
        assert_eq!(link.order(opcode, 8, &local, operands), 0);
        assert_eq!(link.load(8), old.to_ne_bytes());
    }
    assert_eq!(local.bytes()[..8], 9u64.to_ne_bytes());
}

fn datagrams_cross(addresses: [&str; 2]) {
    let mut link = Link::new(addresses, UD);
    let local = link.node.region(&[0; 45], LOCAL);
    link.ask("receive 45");
    link.qp.post(SEND, &[datagram(&link.path, link.peer_qpn, QKEY), inline(b"hello")]);
    link.ours();
    assert_eq!(link.theirs(), [0, 45, 0]);
    assert_eq!(link.load(45)[40..], *b"hello");

    link.store(b"world");
    link.qp.post_receive(&[local.whole()]);
    assert_eq!(link.order("SEND", 5, &local, [0, 0]), 0);
    assert_eq!(link.ours().cqe.flags_rqpn.get() & cqe::NUMBER_MASK, link.peer_qpn);
    assert_eq!(local.bytes()[40..], *b"world");
}

#[test]
fn the_model_and_soft_roce_exchange_every_operation_both_ways() {
    Guest::new().cards(0).rxe().inside(|| {
        let mut link = Link::new(IPV4, RC);
        model_asks(&mut link);
        soft_roce_asks(&mut link);
        let closed = link.node.region(&[0; 8], LOCAL);
        assert_eq!(link.order("RDMA_WRITE", 8, &closed, [0, 0]), VERBS_ACCESS_ERROR);
        drop(link);

        // Each side's recovery must understand the other's.
        let mut link = Link::new(IPV6, RC);
        link.node.model.inject(Fault::Drop(0.02));
        link.node.model.inject(Fault::Duplicate(0.02));
        model_asks(&mut link);
        soft_roce_asks(&mut link);
        let counts = link.node.model.statistics();
        assert!(counts.retries > 0 && counts.packets_discarded == 0, "{counts:?}");
        link.node.model.clear_faults();
        link.qp.post(RDMA_WRITE, &[remote(1, 0), inline(&[1])]);
        let refused = link.until(|link| link.qp.cq.poll()).syndrome();
        assert_eq!(refused, Some(cqe_syndrome::REMOTE_ACCESS_ERR));
        drop(link);

        datagrams_cross(IPV4);
    });
}
