//! The TOML file that says what to run. Its values are those of `perf`'s options.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use bellpull_model::Fault;
use clap::ValueEnum;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::cell::{Cell, word};
use super::cores::Cores;
use crate::files;
use crate::model::DEFAULT_MODEL;
use crate::outcome::Result;
use crate::perf::args::{self, MAX_ITERS, MAX_WINDOW, Memory, Test, Transport};
use crate::perf::device::is_model;

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 256 << 10;
const MAX_CELLS: usize = 4096;
const MAX_FAULTS: usize = 8;
const MAX_LINE: usize = 200;
const OF_A_GROUP: &str =
    "tests, calls, transports, memory, sizes, device, peer_device, faults, iters, window, timeout";
const OF_THE_FILE: &str = "format, title, repeats, tolerance, keep, cpus";

#[derive(Default)]
pub struct Matrix {
    pub title: String,
    pub repeats: usize,
    /// In percent.
    pub tolerance: f64,
    pub keep: usize,
    pub cores: Option<Cores>,
    /// Each with the time that one sample may take.
    pub cells: Vec<(Cell, Duration)>,
}

#[derive(Clone, Default)]
struct Group {
    tests: Vec<Test>,
    /// Whether they are async.
    calls: Vec<bool>,
    transports: Vec<Transport>,
    memory: Vec<Memory>,
    sizes: Vec<u64>,
    device: Option<String>,
    peer_device: Option<String>,
    faults: Vec<String>,
    iters: Option<u64>,
    window: Option<u64>,
    timeout: Duration,
}

/// What is wrong, and where in the text.
type Mistake = (Range<usize>, String);
type Value<'a> = Spanned<DeValue<'a>>;

/// What a file leaves out is as in the built-in one.
pub fn read(path: Option<&Path>) -> Result<Matrix> {
    let text = path.map(|path| files::read_text(path, "matrix", MAX_BYTES)).transpose()?;
    let text = text.unwrap_or_default();
    parse(&text).map_err(|(span, problem)| {
        let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1;
        files::bad(path.unwrap_or(Path::new("")), format_args!("line {line}: {problem:.400}"))
    })
}

fn parse(text: &str) -> Result<Matrix, Mistake> {
    let (mut matrix, mut base, mut groups) = (Matrix::default(), Group::default(), Vec::new());
    for text in [include_str!("default.toml"), text] {
        let table = DeTable::parse(text)
            .map_err(|error| (error.span().unwrap_or(0..0), error.message().to_owned()))?;
        // The version comes first, so that a later format is reported as that.
        table.get_ref().get("format").map(|value| one("format", value, format)).transpose()?;
        for (key, value) in table.into_inner() {
            match (&**key.get_ref(), value.get_ref()) {
                ("format", _) => {}
                ("group", DeValue::Array(all)) => groups.extend(all.iter().cloned()),
                ("group", _) => groups.push(value),
                (name, _) if matrix.set(name, &value)? || base.set(name, &value)? => {}
                (name, _) => {
                    let keys = format!("{OF_A_GROUP}, {OF_THE_FILE} and [[group]]");
                    return Err((key.span(), format!("\"{name:.40}\" is not one of {keys}")));
                }
            }
        }
    }
    if groups.is_empty() {
        return base.add_to(&mut matrix).map(|()| matrix).map_err(|problem| (0..0, problem));
    }
    for value in groups {
        let mut group = base.clone();
        let no_table = || (value.span(), "a group starts with the line [[group]]".to_owned());
        for (key, value) in value.get_ref().as_table().ok_or_else(no_table)? {
            if !group.set(key.get_ref(), value)? {
                let keys = format!("{OF_A_GROUP}. {OF_THE_FILE} go before the first group");
                return Err((
                    key.span(),
                    format!("\"{:.40}\" is not one of {keys}", key.get_ref()),
                ));
            }
        }
        group.add_to(&mut matrix).map_err(|problem| (value.span(), problem))?;
    }
    Ok(matrix)
}

impl Matrix {
    /// False if the key is not one of these.
    fn set(&mut self, key: &str, value: &Value) -> Result<bool, Mistake> {
        match key {
            "title" => self.title = one(key, value, line)?,
            "repeats" => self.repeats = one(key, value, |it| number(it, 1..=20))?,
            "keep" => self.keep = one(key, value, |it| number(it, 1..=1000))?,
            "tolerance" => {
                self.tolerance = one(key, value, |text| {
                    let percent = number(text.trim_end_matches(['%', ' ']), 1.0..=1000.0);
                    percent.map_err(|problem| format!("{problem}, in percent"))
                })?
            }
            "cpus" => {
                let cpus = each(key, value, |text| Ok(text.to_owned()))?.join(",");
                let cores = Cores::named(&cpus).map_err(|it| (value.span(), format!("cpus: {it}")));
                self.cores = Some(cores?)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Group {
    /// False if the key is not one of these.
    fn set(&mut self, key: &str, value: &Value) -> Result<bool, Mistake> {
        match key {
            "tests" => self.tests = axis(key, value, |it| choice(it, Some(Test::AllToAll)))?,
            "calls" => self.calls = axis(key, value, is_async)?,
            "transports" => {
                self.transports = axis(key, value, |it| choice(it, Some(Transport::Auto)))?
            }
            "memory" => self.memory = axis(key, value, memory)?,
            "sizes" => self.sizes = axis(key, value, args::size)?,
            "device" => self.device = Some(one(key, value, line)?),
            "peer_device" => self.peer_device = Some(one(key, value, line)?),
            "faults" => self.faults = each(key, value, fault)?,
            "iters" => self.iters = Some(one(key, value, |it| number(it, 1..=MAX_ITERS))?),
            "window" => self.window = Some(one(key, value, |it| number(it, 1..=MAX_WINDOW))?),
            "timeout" => self.timeout = one(key, value, args::seconds)?,
            _ => return Ok(false),
        }
        self.sizes.sort_unstable();
        Ok(true)
    }

    /// Adds those of its cells that no earlier group has.
    fn add_to(mut self, matrix: &mut Matrix) -> Result<(), String> {
        if !self.faults.is_empty() {
            let device = self.device.get_or_insert_with(|| DEFAULT_MODEL.into());
            if !is_model(device) && !self.peer_device.as_deref().is_some_and(is_model) {
                return Err(format!("faults are for a device named model:PROFILE, not {device}"));
            }
        }
        if self.faults.len() > MAX_FAULTS {
            return Err(format!("a cell has at most {MAX_FAULTS} faults"));
        }
        let mut known: HashSet<_> = matrix.cells.iter().map(|(cell, _)| cell.clone()).collect();
        let places = pairs(&self.transports, &self.memory);
        let series = pairs(&self.tests, &self.calls);
        for ((transport, memory), (test, is_async)) in pairs(&places, &series) {
            let on_card = (!transport.is_cardless()).then_some(&self);
            let cells = self.sizes.iter().map(|&size| Cell {
                test,
                is_async,
                transport,
                memory,
                size,
                device: on_card.and_then(|it| it.device.clone()),
                peer_device: on_card.and_then(|it| it.peer_device.clone()),
                faults: on_card.map_or(Vec::new(), |it| it.faults.clone()),
                iters: self.iters,
                window: self.window,
            });
            let new = cells.filter(|cell| known.insert(cell.clone()));
            matrix.cells.extend(new.map(|cell| (cell, self.timeout)));
            if matrix.cells.len() > MAX_CELLS {
                return Err(format!("a matrix has at most {MAX_CELLS} cells"));
            }
        }
        Ok(())
    }
}

fn pairs<A: Copy, B: Copy>(outer: &[A], inner: &[B]) -> Vec<(A, B)> {
    outer.iter().flat_map(|&a| inner.iter().map(move |&b| (a, b))).collect()
}

/// A number or a string, which mean the same.
fn one<T>(
    key: &str,
    value: &Value,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<T, Mistake> {
    let text = match value.get_ref() {
        DeValue::String(text) => text.trim().to_owned(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        other => {
            let kind = other.type_str();
            return Err((value.span(), format!("{key} takes a number or a string, and no {kind}")));
        }
    };
    read(&text).map_err(|problem| (value.span(), format!("{key} has \"{text:.40}\": {problem}")))
}

/// A list, or one value in the place of one.
fn each<T>(
    key: &str,
    value: &Value,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Mistake> {
    let values = value.get_ref().as_array().map_or(std::slice::from_ref(value), |all| all);
    values.iter().map(|value| one(key, value, &read)).collect()
}

/// A list with something in it, less what it has twice.
fn axis<T: Copy + Eq + std::hash::Hash>(
    key: &str,
    value: &Value,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Mistake> {
    let (mut all, mut seen) = (each(key, value, read)?, HashSet::new());
    all.retain(|it| seen.insert(*it));
    if all.is_empty() { Err((value.span(), format!("{key} is empty"))) } else { Ok(all) }
}

fn format(text: &str) -> Result<(), String> {
    let is_ours = text.parse() == Ok(FORMAT);
    is_ours.then_some(()).ok_or_else(|| format!("this bellpull reads format {FORMAT}"))
}

pub fn line(text: &str) -> Result<String, String> {
    let fits = (1..=MAX_LINE).contains(&text.trim().chars().count());
    fits.then(|| text.trim().into()).ok_or_else(|| format!("write 1 to {MAX_LINE} characters"))
}

fn number<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: FromStr + PartialOrd + Display,
{
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("write a number from {} to {}", range.start(), range.end()))
}

fn choice<T: ValueEnum + PartialEq>(text: &str, except: Option<T>) -> Result<T, String> {
    let is_allowed = |value: &T| Some(value) != except.as_ref();
    T::from_str(text, true).ok().filter(is_allowed).ok_or_else(|| {
        let all = T::value_variants().iter().filter(|it| is_allowed(it));
        format!("write one of {}", all.map(word).collect::<Vec<_>>().join(", "))
    })
}

fn is_async(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "blocking" => Ok(false),
        "async" => Ok(true),
        _ => Err("write blocking or async".into()),
    }
}

fn memory(text: &str) -> Result<Memory, String> {
    match &*text.to_ascii_lowercase() {
        "host" => Ok(Memory::Heap),
        "gpu" => Ok(Memory::Cuda),
        _ => choice(text, None),
    }
}

fn fault(text: &str) -> Result<String, String> {
    text.parse::<Fault>().map_err(|error| error.to_string()).and_then(|_| line(text))
}
