//! The card under test.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use bellpull::raw::internal::known::Known;
use bellpull::raw::internal::plan::{Facts, Plan, Transport, Wishes, plan};
use bellpull::raw::internal::this_host;
use bellpull::raw::{Device, DeviceBuilder};
use bellpull_driver::card::{Capabilities, Identity, LinkLayer};
use bellpull_driver::error::{Error, ErrorKind};
use bellpull_driver::pci::{PciCard, Settings};
use bellpull_driver::{ibverbs, kernel, locked};
use bellpull_model::{Fault, Model, Profile};
use serde::{Deserialize, Serialize};

use super::ledger;
use super::problem::{Problem, Result};
use super::report::About;

/// A model in this process answers a command at once or never.
const MODEL_COMMAND_TIMEOUT: Duration = Duration::from_millis(100);

/// A card to open.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Target {
    pub device: Option<String>,
    pub faults: Vec<String>,
    pub address: Option<IpAddr>,
    /// How many times it has been opened before, so that a model's chances fall anew each time.
    pub nth: u64,
}

impl Target {
    pub fn profile(&self) -> Option<&str> {
        self.device.as_deref()?.strip_prefix("model:")
    }

    pub fn is_vfio(&self) -> bool {
        self.device.as_deref().is_some_and(|name| name.starts_with("vfio:"))
    }

    fn open(&self, builder: &DeviceBuilder) -> Result<Device, Error> {
        match (self.profile(), &self.device) {
            (Some(profile), _) => self.open_model(Profile::load(profile)?, builder),
            (None, Some(name)) => builder.open(name),
            (None, None) => builder.open_first().map_err(|error| match error.kind() {
                ErrorKind::NotFound => {
                    error.hint("`--device model:connectx-6-dx` checks the model")
                }
                _ => error,
            }),
        }
    }

    fn open_model(&self, profile: Profile, builder: &DeviceBuilder) -> Result<Device, Error> {
        let faults: Vec<Fault> =
            self.faults.iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
        let seed = profile.faults.iter().chain(&faults).fold(0, |seed, fault| match *fault {
            Fault::Seed(later) => later,
            _ => seed,
        });
        let settings = Settings {
            command_timeout: MODEL_COMMAND_TIMEOUT,
            address: self.address.filter(|_| profile.link_layer() == LinkLayer::Ethernet),
            ..Settings::default()
        };
        let mut model =
            Model::builder(profile).faults(faults).fault(Fault::Seed(seed ^ self.nth << 24));
        if let Some(address) = self.address {
            model = model.address(address);
        }
        builder.open_card(Box::new(PciCard::open(model.build()?.function(), &settings)?))
    }

    /// As much as can be told of a card that will not open.
    pub fn describe_unopened(&self) -> About {
        let name = self.device.clone().unwrap_or_default();
        let mut about = About { faults: self.faults.clone(), ..About::of_host(&name) };
        if let Some(Ok(profile)) = self.profile().map(Profile::load) {
            let (part_id, firmware) = (profile.part_id, profile.firmware);
            about.identify(&Identity { name, part_id, firmware, numa_node: None });
            (about.board_id, about.model) = (Some(profile.board_id), true);
        } else if let Some(Ok(found)) = name.split(':').next().map(kernel::find) {
            about.identify(&found.identity());
            about.board_id = found.board_id;
        }
        about
    }
}

pub struct Subject {
    pub target: Target,
    /// Each check makes a device of its own from this one.
    pub device: Device,
    pub about: About,
    parts: Known,
}

impl Subject {
    pub fn open(target: &Target) -> Result<Self> {
        let builder = target.address.into_iter().fold(Device::builder(), DeviceBuilder::address);
        let device = target.open(&builder)?;
        if device.card().capabilities().kernel_pins {
            let name = device.name().trim_start_matches(ibverbs::PREFIX);
            kernel::find(name)?.bus_address.iter().for_each(|it| ledger::follow(it));
        }
        let about = About::of_host(target.device.as_deref().unwrap_or(device.name()));
        let parts = builder.known()?.without_quirks();
        let mut subject = Self { target: target.clone(), device, about, parts };
        subject.describe()?;
        Ok(subject)
    }

    fn describe(&mut self) -> Result<()> {
        let dc_version = self.plan(&Wishes::default())?.dc.map(|dc| dc.version);
        let (about, card) = (&mut self.about, self.device.card());
        let claims = card.capabilities();
        about.identify(card.identity());
        about.board_id = card.board_id();
        about.link_layer = Some(if claims.ethernet { "ethernet" } else { "infiniband" }.into());
        about.mtu = self.device.loopback().ok().map(|(_, _, mtu)| mtu);
        let interface = match claims {
            _ if card.engine().is_some() => "model",
            _ if card.as_verbs().is_some() => "libibverbs",
            Capabilities { verbs_only: true, .. } => "verbs",
            Capabilities { kernel_pins: true, .. } => "devx",
            _ => "vfio",
        };
        about.interface = Some(interface.into());
        let is_served = crate::model::is_served();
        about.model = interface == "model" || is_served && !card.identity().is_other_make();
        about.faults = self.target.faults.clone();
        about.claims = claims_by_name(claims, dc_version);
        Ok(())
    }

    pub fn claims(&self) -> &Capabilities {
        self.device.card().capabilities()
    }

    /// A plan that takes the card at its word: no quirk spares it a check.
    pub fn plan(&self, wishes: &Wishes) -> Result<Plan> {
        let card = self.device.card();
        let facts = Facts::untried(card.identity(), card.capabilities(), this_host(), &self.parts);
        Ok(plan(&facts, wishes)?)
    }

    /// Leaves a check as `unsupported` unless the card advertises the transport.
    pub fn need(&self, transport: Transport) -> Result<()> {
        self.plan(&Wishes::default())?.check_transport(transport).map_err(Problem::unsupported)
    }

    /// Leaves a check as `unsupported` if this user may not pin that much.
    pub fn afford(&self, bytes: usize) -> Result<()> {
        let is_exempt = self.model().is_some() || nix::unistd::geteuid().is_root();
        match locked::advice(locked::Count::Pinned, bytes).filter(|_| !is_exempt) {
            Some(advice) => Err(Problem::unsupported(advice)),
            None => Ok(()),
        }
    }

    pub fn model(&self) -> Option<Model> {
        Model::behind(self.device.card().engine()?)
    }
}

/// A feature is 1 where it is advertised, and 0 where not.
fn claims_by_name(claims: &Capabilities, dc_version: Option<u8>) -> BTreeMap<String, u64> {
    let dc = claims.dc.unwrap_or_default();
    let values = [
        ("ports", claims.ports.into()),
        ("rc", claims.rc.into()),
        ("ud", claims.ud.into()),
        ("dc_version", dc_version.unwrap_or(0).into()),
        ("atomics", claims.atomics.into()),
        ("dc_atomics", dc.atomics.into()),
        ("inline_scatter", claims.scatter_to_cqe.into()),
        ("relaxed_ordering", claims.relaxed_ordering.into()),
        ("blueflame_bytes", claims.blueflame_register),
        ("clock_khz", claims.clock_khz),
        ("max_qps", claims.max_qps),
        ("max_send_depth", claims.max_send_blocks),
        ("max_recv_depth", claims.max_rq_entries),
        ("max_srq_depth", claims.max_srq_entries),
        ("max_cq_depth", claims.max_cq_entries),
        ("max_send_wqe", claims.max_send_wqe),
        ("max_dc_send_wqe", dc.max_send_wqe),
        ("max_recv_wqe", claims.max_recv_wqe),
        ("max_message", claims.max_message),
        ("max_reads_out", claims.max_reads_out),
        ("max_reads_in", claims.max_reads_in),
        ("max_dc_reads", dc.max_reads),
        ("max_key_ranges", claims.max_indirect_entries),
    ];
    values.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}
