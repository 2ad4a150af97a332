//! GPU buffers, on the stand-in for the CUDA driver or, by `tests/gpu`, on a real one. There the
//! model reaches no GPU memory, so every path is staged.

mod counters;
mod endings;
mod ipc;
mod messages;
mod one_sided;
mod paths;

use bellpull::raw::gpu::{Gpu, Span};
use bellpull::{
    Buffer, Endpoint, Error, ErrorKind, Failure, GpuBuffer, Match, Request, Transport, Worker,
};
use bellpull_tests::bench::pattern;
use bellpull_tests::cuda::Gpus;

use crate::rig::{Pair, Setup};
use crate::suite::transport;

/// More chunks than one peer may have at once, and a short last one.
const MANY_CHUNKS: usize = (4 << 20) + 77;
/// Over any transport's longest frame, and more than one piece.
const PIECES: usize = 300_001;

/// Where a buffer is: on a GPU, or with `None`, on the host.
type Place = Option<Gpu>;

/// The places that differ, on this transport and with this driver.
fn places(gpus: &Gpus) -> Vec<Place> {
    let mut places = vec![None, Some(gpus.staged)];
    places.extend(has_keys(gpus).then_some(Some(gpus.direct)));
    places
}

/// Each pair of them that has a GPU in it.
fn ways(gpus: &Gpus) -> Vec<(Place, Place)> {
    let places = places(gpus);
    places.iter().flat_map(|&from| places.iter().map(move |&to| (from, to))).skip(1).collect()
}

/// Whether the card moves the bytes of [`Gpus::direct`].
fn has_keys(gpus: &Gpus) -> bool {
    gpus.stand_in && matches!(transport(), Transport::Rc | Transport::Dc)
}

fn pair() -> Pair {
    Setup::stepped().pair()
}

fn on_gpu(gpu: Gpu, bytes: &[u8]) -> GpuBuffer {
    let mut buffer = GpuBuffer::new(gpu.ordinal(), bytes.len()).unwrap();
    buffer.write(0, bytes).map(|()| buffer).unwrap()
}

fn contents(buffer: &GpuBuffer) -> Vec<u8> {
    let mut bytes = vec![0; buffer.len()];
    buffer.read(0, &mut bytes).map(|()| bytes).unwrap()
}

fn span(buffer: &GpuBuffer) -> Span {
    Span::adopt(buffer.address(), buffer.len()).unwrap()
}

/// A request with either kind of buffer.
enum Pending {
    Host(Request),
    Gpu(Request<GpuBuffer>),
}

/// How one ended: the length that it reports, and all of the buffer, which always comes back.
struct Ended {
    result: Result<usize, Error>,
    bytes: Vec<u8>,
}

impl Ended {
    #[track_caller]
    fn assert_has(&self, seed: usize, len: usize) {
        assert_eq!(self.result, Ok(len));
        assert!(
            self.bytes[..len] == pattern(seed, len),
            "message {seed} of {len} bytes is damaged"
        );
        assert!(self.bytes[len..].iter().all(|&byte| byte == 0), "bytes after {len} were written");
    }

    fn kind(&self) -> Option<ErrorKind> {
        self.result.as_ref().err().map(Error::kind)
    }
}

impl Pending {
    fn test(&mut self, worker: &mut Worker) -> Option<Ended> {
        fn parts<B>(
            outcome: Result<bellpull::Completion<B>, Failure<B>>,
        ) -> (Result<usize, Error>, B) {
            match outcome {
                Ok(done) => (Ok(done.len()), done.into_buffer()),
                Err(failure) => (Err(failure.error().clone()), failure.into_buffer().unwrap()),
            }
        }
        let (result, bytes) = match self {
            Self::Host(request) => {
                worker.test(request).map(parts).map(|(r, b)| (r, b.into_vec()))?
            }
            Self::Gpu(request) => {
                worker.test(request).map(parts).map(|(r, b)| (r, contents(&b)))?
            }
        };
        Some(Ended { result, bytes })
    }

    #[track_caller]
    fn at_a(mut self, pair: &mut Pair) -> Ended {
        pair.until(|pair| self.test(&mut pair.a))
    }

    #[track_caller]
    fn at_b(mut self, pair: &mut Pair) -> Ended {
        pair.until(|pair| self.test(&mut pair.b))
    }
}

/// Sends the tag's pattern.
fn send(worker: &mut Worker, to: Endpoint, from: Place, tag: usize, len: usize) -> Pending {
    let bytes = pattern(tag, len);
    match from {
        None => Pending::Host(worker.send_buffer(to, tag as u64, bytes.into())),
        Some(gpu) => Pending::Gpu(worker.send_gpu(to, tag as u64, on_gpu(gpu, &bytes))),
    }
}

fn recv(worker: &mut Worker, what: impl Into<Match>, into: Place, len: usize) -> Pending {
    match into {
        None => Pending::Host(worker.recv(what, Buffer::new(len))),
        Some(gpu) => {
            Pending::Gpu(worker.recv_gpu(what, GpuBuffer::new(gpu.ordinal(), len).unwrap()))
        }
    }
}

/// Has both workers make their streams and chunks, which a real driver may not do while a stream is held.
fn warm(pair: &mut Pair, gpu: Gpu) {
    for len in [8, PIECES] {
        let sent = send(&mut pair.a, pair.to_b, Some(gpu), 99, len);
        recv(&mut pair.b, 99, Some(gpu), len).at_b(pair).assert_has(99, len);
        sent.at_a(pair).assert_has(99, len);
    }
}
