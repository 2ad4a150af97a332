//! What each side does: warm up, choose a count, and time it.

use std::time::{Duration, Instant};

use bellpull::{Buffer, GpuBuffer};
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressStyle};

use super::args::{ATOMIC_SIZE, Args, Memory, Test};
use super::memory::{Cargo, gpu_route};
use super::one_sided::OneSided;
use super::report::{Choice, Latency, Packets, Report, Row, histogram};
use super::session::{Order, Round, Session};
use super::traffic::{Buffers, Traffic};
use super::{device, futures};
use crate::outcome::{Failure, Result};

const SWEEP: [u64; 8] = [8, 64, 512, 4 << 10, 8 << 10, 32 << 10, 256 << 10, 1 << 20];
/// A warm-up doubles its rounds until one takes this long.
const WARM_UP: Duration = Duration::from_millis(20);
/// How long a size is measured for, if no count is given.
pub const MEASURE: Duration = Duration::from_millis(300);
/// The most that a stream has in flight, unless one message is longer.
pub const STREAM_BYTES: u64 = 256 << 20;
/// The steps of the progress bar for one size.
const STEPS: u64 = 50;

pub fn sizes(args: &Args) -> &[u64] {
    match args.size.is_empty() {
        true if args.test.is_atomic() => &[ATOMIC_SIZE],
        true => &SWEEP,
        false => &args.size,
    }
}

/// One side's part in the measured operations of a round.
pub trait Moves {
    fn session(&mut self) -> &mut Session;
    fn send(&mut self) -> Result<()>;
    /// Waits for the other side's next message, or for the result of what was sent.
    fn receive(&mut self) -> Result<()>;
    /// Takes a whole stream.
    fn receive_all(&mut self, count: u64) -> Result<()> {
        (0..count).try_for_each(|_| self.receive())
    }
    /// Waits until all that was sent has given its buffer back.
    fn drain(&mut self) -> Result<()>;
}

fn answer(mut moves: impl Moves, round: Round) -> Result<()> {
    moves.session().tell(&())?;
    if round.is_stream {
        moves.receive_all(round.count)?;
    } else {
        (0..round.count).try_for_each(|_| moves.receive().and_then(|()| moves.send()))?;
    }
    moves.drain()
}

pub fn progress_bar(is_shown: bool, steps: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg:>22} [{wide_bar}] {percent:>3}%");
    let bar = if is_shown { ProgressBar::new(steps) } else { ProgressBar::hidden() };
    let bar = bar.with_style(style.map_err(Failure::run)?.progress_chars("=> "));
    Ok(bar.with_finish(indicatif::ProgressFinish::AndClear))
}

/// Does as the leader says, and returns its report.
pub fn follow(session: &mut Session) -> Result<Report> {
    let (mut on_host, mut on_gpu) = (Buffers::<Buffer>::default(), Buffers::<GpuBuffer>::default());
    session.tell(&device::name(session.worker.context()))?;
    loop {
        let round = match session.hear()? {
            Order::Run(round) => round,
            Order::Count => {
                session.tell(&device::packets(session.worker.context()))?;
                continue;
            }
            Order::Finish(report) => return Ok(*report),
        };
        round.check()?;
        session.expect_bytes(round.size.saturating_mul(round.window));
        match round.memory {
            Memory::Cuda => follow_round(session, &mut on_gpu, round)?,
            _ => follow_round(session, &mut on_host, round)?,
        }
        session.tell(&())?;
        // The leader may be preparing buffers of any size.
        session.expect_bytes(STREAM_BYTES.max(round.size));
    }
}

fn follow_round(
    session: &mut Session,
    buffers: &mut Buffers<impl Cargo>,
    round: Round,
) -> Result<()> {
    match round.test {
        _ if round.is_async => {
            buffers.provide_for_messages(session, &round, false)?;
            session.tell(&())?;
            futures::play(session, buffers, round, false, |_| {}).map(drop)
        }
        Test::PutLat => answer(OneSided::new(session, buffers, round, false)?, round),
        test if test.is_one_sided() => {
            let mut target = OneSided::new(session, buffers, round, false)?;
            target.session().tell(&())?;
            target.serve()
        }
        _ => answer(Traffic::new(session, buffers, round, false)?, round),
    }
}

pub fn lead(session: &mut Session, args: &Args) -> Result<Report> {
    match args.memory {
        Memory::Cuda => lead_with::<GpuBuffer>(session, args),
        _ => lead_with::<Buffer>(session, args),
    }
}

fn lead_with<B: Cargo>(session: &mut Session, args: &Args) -> Result<Report> {
    let peer_device: String = session.hear()?;
    let bar = progress_bar(true, sizes(args).len() as u64 * STEPS)?;
    let mut leader = Leader { session, buffers: Buffers::<B>::default(), bar };
    let results =
        sizes(args).iter().map(|&size| leader.measure(args, size)).collect::<Result<Vec<_>>>()?;
    drop(leader);
    session.tell(&Order::Count)?;
    let theirs: Option<Packets> = session.hear()?;
    let (context, route) = (session.worker.context(), session.worker.route(session.peer)?);
    let packets = theirs.into_iter().chain(device::packets(context)).reduce(Packets::plus);
    let report = Report {
        packets,
        gpu_route: gpu_route(args.memory, &session.worker, session.peer)?,
        ..Report::new(args, context.device(), peer_device, Choice::from(route), results)
    };
    session.tell(&Order::Finish(report.clone().into()))?;
    Ok(report)
}

struct Leader<'a, B> {
    session: &'a mut Session,
    buffers: Buffers<B>,
    bar: ProgressBar,
}

/// What a round took: in all, and for each round trip of a ping-pong.
struct Timing {
    elapsed: Duration,
    round_trips: Histogram<u64>,
}

impl<B: Cargo> Leader<'_, B> {
    fn measure(&mut self, args: &Args, size: u64) -> Result<Row> {
        self.bar.set_message(format!("{}, {size} bytes", args.test.name()));
        let window = if args.test.is_stream() {
            args.window.min(STREAM_BYTES / size.max(1)).max(1)
        } else {
            1
        };
        let round = Round {
            test: args.test,
            size,
            count: window,
            window,
            is_stream: args.test.is_stream(),
            memory: args.memory,
            verify: true,
            is_async: args.is_async,
        };
        let (warm, timing) = self.warm_up(round)?;
        let fitting = (warm as f64 * MEASURE.div_duration_f64(timing.elapsed)) as u64;
        let count = args.iters.unwrap_or(fitting.clamp(window.max(10), 10_000_000));

        // A stream has no round trips of its own, so its latency is that of a ping-pong beside it.
        let ping_pong = Round {
            test: args.test.round_trip(),
            is_stream: false,
            count: 1,
            window: 1,
            verify: args.verify,
            ..round
        };
        let beside = args.test.is_stream().then(|| self.warm_up(ping_pong)).transpose()?;
        let timing = self.run(Round { count, verify: args.verify, ..round }, STEPS)?;
        let round_trips = beside.map_or(timing.round_trips, |(_, beside)| beside.round_trips);

        let messages = if args.test.is_ping_pong() { 2 * count } else { count };
        Ok(Row::new(size, count, Latency::of(&round_trips, 2), messages as f64, timing.elapsed))
    }

    /// Returns the count and the timing of its last round.
    fn warm_up(&mut self, mut round: Round) -> Result<(u64, Timing)> {
        // The first round registers the buffers, so its time says little, unless they are huge.
        let mut timing = self.run(round, 0)?;
        if timing.elapsed < MEASURE {
            timing = self.run(round, 0)?;
        }
        while timing.elapsed < WARM_UP {
            round.count *= 2;
            timing = self.run(round, 0)?;
        }
        Ok((round.count, timing))
    }

    /// Runs a round, and moves the bar by `steps` on the way.
    fn run(&mut self, round: Round, steps: u64) -> Result<Timing> {
        self.session.expect_bytes(round.size * round.window);
        self.session.tell(&Order::Run(round))?;
        let Self { session, buffers, bar } = self;
        match round.test.is_one_sided() {
            _ if round.is_async => time_async(session, buffers, round, bar, steps),
            true => time(OneSided::new(session, buffers, round, true)?, round, bar, steps),
            false => time(Traffic::new(session, buffers, round, true)?, round, bar, steps),
        }
    }
}

fn time_async(
    session: &mut Session,
    buffers: &mut Buffers<impl Cargo>,
    round: Round,
    bar: &ProgressBar,
    steps: u64,
) -> Result<Timing> {
    buffers.provide_for_messages(session, &round, true)?;
    session.hear::<()>()?;
    let (start, first) = (Instant::now(), bar.position());
    let show = |done| bar.set_position(first + steps * done / round.count);
    let round_trips = futures::play(session, buffers, round, true, show)?;
    session.hear::<()>()?;
    let elapsed = start.elapsed();
    show(round.count);
    Ok(Timing { elapsed, round_trips })
}

fn time(mut moves: impl Moves, round: Round, bar: &ProgressBar, steps: u64) -> Result<Timing> {
    let mut round_trips = histogram()?;
    moves.session().hear::<()>()?;

    let (start, mut drawing) = (Instant::now(), Duration::ZERO);
    let mut record = |(from, to): (Instant, Instant)| {
        round_trips.saturating_record((to - from).as_nanos() as u64)
    };
    let parts = steps.max(1);
    for part in 0..parts {
        let (mut last, mut trip) = (Instant::now(), None);
        for _ in round.count * part / parts..round.count * (part + 1) / parts {
            moves.send()?;
            if !round.is_stream {
                // The last one is recorded while this message is on its way.
                trip.into_iter().for_each(&mut record);
                moves.receive()?;
                let now = Instant::now();
                (trip, last) = (Some((last, now)), now);
            }
        }
        trip.into_iter().for_each(&mut record);
        bar.inc(steps.min(1));
        // A stream goes on while the bar is drawn; a ping-pong stands still.
        drawing += if round.is_stream { Duration::ZERO } else { last.elapsed() };
    }
    let ping_pong_end = Instant::now();
    moves.drain()?;
    moves.session().hear::<()>()?;
    let end = if round.is_stream { Instant::now() } else { ping_pong_end };
    Ok(Timing {
        elapsed: (end - start).saturating_sub(drawing).max(Duration::from_nanos(1)),
        round_trips,
    })
}
