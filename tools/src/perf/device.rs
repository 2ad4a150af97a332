//! Opening the card, and what a model can tell of its wire.

use std::net::IpAddr;

use bellpull::raw::Device;
use bellpull::{Context, ContextBuilder, ErrorKind};
use bellpull_model::Model;

use super::args::Args;
use super::report::Packets;
use crate::model::DEFAULT_MODEL;
use crate::outcome::{Result, note};

/// In the place of a device's name, on shared memory and TCP.
pub const NO_DEVICE: &str = "none";

pub fn is_model(device: &str) -> bool {
    device.starts_with("model:")
}

/// What a test asks of a context, beyond the options.
pub struct Needs {
    pub context: ContextBuilder,
    pub queues: bellpull::raw::DeviceBuilder,
    /// The address at which other hosts reach this one.
    pub host: Option<IpAddr>,
    /// Another process speaks for this one.
    pub is_quiet: bool,
}

impl Needs {
    pub fn new(args: &Args, host: Option<IpAddr>) -> Self {
        let context = Context::builder().connect_timeout(args.timeout).send_timeout(args.timeout);
        Self {
            context: match args.transport.only() {
                Some(transport) => context.transports([transport]),
                None if args.needs_card() => context.transports(super::environment::of_a_card()),
                None => context,
            },
            queues: Device::builder(),
            host: host.filter(|host| !host.is_loopback() && !host.is_unspecified()),
            is_quiet: false,
        }
    }
}

/// The context, and the name by which another process can open the same device.
pub fn open(args: &Args, needs: Needs) -> Result<(Context, String)> {
    let Needs { context: builder, queues, host, is_quiet } = needs;
    let settings = |address: Option<IpAddr>| {
        address.map_or_else(|| queues.clone(), |address| queues.clone().address(address))
    };
    if !args.needs_card() {
        return Ok((builder.device_settings(queues).open()?, NO_DEVICE.into()));
    }
    let wants_model = !args.fault.is_empty() || args.pcap.is_some();
    let device = match &args.device {
        Some(device) => device,
        None if wants_model => DEFAULT_MODEL,
        None => match builder.clone().device_settings(settings(args.address)).open() {
            Ok(context) => {
                let name = name(&context);
                return Ok((context, name));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if !is_quiet {
                    note(format_args!(
                        "No card here ({error}), so this runs on the software {DEFAULT_MODEL}."
                    ));
                }
                DEFAULT_MODEL
            }
            Err(error) => return Err(error.into()),
        },
    };

    // Between hosts, a model's packets must come from an address that the other host can reach.
    let address = args.address.or(host.filter(|_| is_model(device)));
    let mut builder = builder.device(device).device_settings(settings(address));
    if is_model(device) || !args.peer_device.as_deref().is_some_and(is_model) {
        builder = args.fault.iter().fold(builder, |builder, fault| builder.fault(fault));
    }
    if let Some(path) = &args.pcap {
        builder = builder.pcap(path);
    }
    Ok((builder.open()?, device.into()))
}

/// What a report calls the context's card.
pub fn name(context: &Context) -> String {
    context.device().map_or(NO_DEVICE, Device::name).into()
}

fn model(context: &Context) -> Option<Model> {
    Model::behind(context.device()?.engine()?)
}

/// What the card has sent so far, if it is a model.
pub fn packets(context: &Context) -> Option<Packets> {
    let counts = model(context)?.statistics();
    Some(Packets { sent: counts.packets_sent, dropped: counts.packets_dropped })
}

/// How many queue pairs the card has, if it is a model.
pub fn queue_pairs(context: &Context) -> Option<u64> {
    Some(model(context)?.live(bellpull_model::Kind::Qp) as u64)
}
