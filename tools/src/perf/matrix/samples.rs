//! Single timings, and which of them can be set against each other.

use serde::{Deserialize, Serialize};

/// Trips that differ by more than this factor are of processors that were placed differently.
const SAME_PLACE: f64 = 1.7;
/// The most of the two processors that other programs may have had, in percent.
pub const MAX_OTHERS: u8 = 10;
/// The fewest samples that can show a change, and the fewest that it can be a change from.
pub const WITNESSES: usize = 3;
pub const PRECEDENTS: usize = 2;

/// One run of `perf`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sample {
    /// The median latency or, in a stream, the time for each message.
    pub ns: f64,
    /// A cache line's round trip between the two processors, before and after.
    pub trip_ns: [Option<u32>; 2],
    /// The percent of the two that other programs had.
    pub others: u8,
}

fn are_close(one: Option<u32>, other: Option<u32>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => {
            f64::from(one.max(other)) <= f64::from(one.min(other)) * SAME_PLACE
        }
        _ => one == other,
    }
}

impl Sample {
    pub fn is_crowded(&self) -> bool {
        self.others > MAX_OTHERS
    }

    /// Whether the machine was ours, and stayed as it was.
    pub fn is_steady(&self) -> bool {
        !self.is_crowded() && are_close(self.trip_ns[0], self.trip_ns[1])
    }

    pub fn is_farther_than(&self, other: &Self) -> bool {
        self.trip_ns[0] > other.trip_ns[0] && !are_close(self.trip_ns[0], other.trip_ns[0])
    }

    /// Those of `all` that are steady, and were taken with the processors as far apart.
    pub fn likes<'a>(&'a self, all: &'a [Self]) -> impl Iterator<Item = &'a Self> {
        all.iter().filter(|it| it.is_steady() && are_close(self.trip_ns[0], it.trip_ns[0]))
    }
}

/// Times in rising order, of which there is at least one.
pub struct Times(Vec<f64>);

impl Times {
    pub fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Option<Self> {
        let mut times = Vec::from_iter(samples.into_iter().map(|sample| sample.ns));
        times.sort_by(f64::total_cmp);
        (!times.is_empty()).then_some(Self(times))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> f64 {
        (self.0[(self.count() - 1) / 2] + self.0[self.count() / 2]) / 2.0
    }

    pub fn best(&self) -> f64 {
        self.0[0]
    }

    pub fn worst(&self) -> f64 {
        self.0[self.count() - 1]
    }

    /// The best and the worst, less a quarter of them at each end.
    fn quartiles(&self) -> (f64, f64) {
        let quarter = self.count() / 4;
        (self.0[quarter], self.0[self.count() - 1 - quarter])
    }
}

/// New samples beside old ones that are like them.
pub struct Comparison {
    /// One of the new ones.
    pub like: Sample,
    pub new: Times,
    pub old: Times,
}

impl Comparison {
    /// One for each steady new sample that has precedents. Those with the most samples come first.
    pub fn all(old: &[Sample], new: &[Sample]) -> Vec<Self> {
        let compare = |like: &Sample| {
            let old = Times::of(like.likes(old)).filter(|old| old.count() >= PRECEDENTS)?;
            Some(Self { like: *like, new: Times::of(like.likes(new))?, old })
        };
        let mut all = Vec::from_iter(new.iter().filter(|it| it.is_steady()).filter_map(compare));
        all.sort_by_key(|it| std::cmp::Reverse(it.new.count()));
        all
    }

    /// How many times as long the new ones take.
    pub fn ratio(&self) -> f64 {
        self.new.median() / self.old.median()
    }

    /// Whether even the best new one takes `factor` times as long as a slow old one.
    pub fn is_slower(&self, factor: f64) -> bool {
        self.new.count() >= WITNESSES && self.new.best() > self.old.quartiles().1 * factor
    }

    pub fn is_faster(&self, factor: f64) -> bool {
        self.new.count() >= WITNESSES && self.new.worst() * factor < self.old.quartiles().0
    }
}

/// A steady sample of the kind that most are.
pub fn commonest(samples: &[Sample]) -> Option<Sample> {
    samples.iter().filter(|it| it.is_steady()).max_by_key(|it| it.likes(samples).count()).copied()
}

/// The median of those that are `like` that one or, with none, of all.
pub fn median(samples: &[Sample], like: Option<Sample>) -> Option<f64> {
    let times = like.map_or_else(|| Times::of(samples), |like| Times::of(like.likes(samples)));
    times.map(|times| times.median())
}
