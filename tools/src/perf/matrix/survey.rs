//! What this machine has. A child finds out, since a card or a GPU's driver can hang too.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bellpull::raw::Device;
use bellpull::raw::gpu::Gpu;
use bellpull::{Context, ErrorKind};
use serde::{Deserialize, Serialize};

use super::cell::{Cell, Outcome};
use super::process;
use crate::model::DEFAULT_MODEL;
use crate::outcome::{Failure, Result, print};
use crate::perf::args::{Args, Memory};
use crate::perf::device::is_model;
use crate::perf::rounds::STREAM_BYTES;
use crate::perf::{traffic, verbs};

/// Firmware has a minute to answer a command.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Answer {
    lacks: Option<String>,
    /// The device that takes the place of the first card.
    device: Option<String>,
    facts: BTreeMap<String, String>,
}

/// The child's part, for `perf --survey`: is there a GPU, or else a card with the transport?
pub fn answer(args: &Args) -> Result<()> {
    let mut answer = Answer { device: args.device.clone(), ..Answer::default() };
    answer.lacks = match args.memory {
        Memory::Cuda => match Gpu::get(0) {
            Ok(gpu) => {
                answer.facts.insert("GPU".into(), gpu.name().into());
                None
            }
            Err(error) => Some(lack(error)?),
        },
        _ => answer.look_at_cards(args)?,
    };
    print(serde_json::to_string(&answer).map_err(Failure::run)?);
    Ok(())
}

/// What is there and does not work is a failure, and no reason to skip.
fn lack(error: bellpull::Error) -> Result<String> {
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::Unsupported => Ok(error.to_string()),
        _ => Err(error.into()),
    }
}

impl Answer {
    fn look_at_cards(&mut self, args: &Args) -> Result<Option<String>> {
        let args = match verbs::name_devices(args) {
            Err(failure) if failure.is_usage => return Ok(Some(failure.text)),
            args => args?,
        };
        let own = match args.device.clone() {
            Some(name) => name,
            None => match Device::builder().open_first() {
                Ok(first) => first.name().into(),
                Err(error) => {
                    lack(error).map(|_| self.device.insert(DEFAULT_MODEL.into()).clone())?
                }
            },
        };
        for name in [own].into_iter().chain(args.peer_device) {
            let context = match Context::builder().device(&name).open() {
                Err(error) if is_model(&name) => return Err(error.into()),
                Err(error) => return lack(error).map(Some),
                Ok(context) => context,
            };
            let Some(device) = context.device() else { continue };
            let product = device.to_string().replacen(&device.card().identity().name, "", 1);
            let product = product.trim_matches([' ', '(', ')']);
            self.facts
                .extend((!product.is_empty()).then(|| (format!("card {name}"), product.into())));
            if let Some(Err(error)) =
                args.transport.only().map(|it| device.check_transport(&it.to_string()))
            {
                return lack(error).map(Some);
            }
        }
        Ok(None)
    }
}

/// Asks each question once.
#[derive(Default)]
pub struct Survey {
    answers: HashMap<Vec<String>, Result<Answer>>,
    pub facts: BTreeMap<String, String>,
}

impl Survey {
    /// The cell before its first sample. It fails only for a device that is written wrongly.
    pub fn prepare(&mut self, cell: &Cell) -> Result<Outcome> {
        let (cell, skipped) = (cell.clone(), objection(cell));
        let mut outcome = Outcome { cell, model: false, skipped, error: None, samples: Vec::new() };
        let of_card = (!outcome.cell.transport.is_cardless()).then(|| outcome.cell.way());
        let of_gpu = (outcome.cell.memory == Memory::Cuda)
            .then(|| vec!["--transport=tcp".into(), "--memory=cuda".into()]);
        for mut question in of_card.into_iter().chain(of_gpu) {
            question.push("--survey".into());
            let answer = self.answers.entry(question);
            match answer.or_insert_with_key(|question| process::perf(question, PATIENCE)).clone() {
                Ok(Answer { lacks, device, facts }) => {
                    self.facts.extend(facts);
                    outcome.skipped = outcome.skipped.or(lacks);
                    outcome.cell.device = outcome.cell.device.or(device);
                }
                Err(failure) if failure.is_usage => return Err(failure),
                Err(failure) => outcome.error = outcome.error.or(Some(failure.text)),
            }
        }
        let Cell { device, peer_device, .. } = &outcome.cell;
        outcome.model = device.iter().chain(peer_device).any(|name| is_model(name));
        outcome.error.take_if(|_| outcome.skipped.is_some());
        Ok(outcome)
    }
}

/// Why `perf` would refuse it on any card.
fn objection(cell: &Cell) -> Option<String> {
    if cell.is_async && cell.test.is_one_sided() {
        return Some("perf times one-sided operations only with blocking calls".into());
    }
    let in_flight = match cell.test.is_stream() && cell.memory != Memory::Cuda {
        true => (cell.size * cell.window.unwrap_or(32)).min(STREAM_BYTES),
        false => 0,
    };
    let too_large = || traffic::check_memory(2 * in_flight.max(2 * cell.size)).err();
    cell.test.objection(cell.size).map(Into::into).or_else(|| too_large().map(|it| it.text))
}
