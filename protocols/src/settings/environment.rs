//! Reading the `BELLPULL_*` variables, and giving a builder those that its program left open.

use std::ffi::OsString;

use bellpull_provider::internal::environment::is_privileged;
use tracing::level_filters::LevelFilter;

use super::names::{self, PREFIX};
use super::table::{Effect, Setting, TABLE};
use super::{invalid, quoted, values};
use crate::{ContextBuilder, Result, Transport};

/// How the names start that belong to bellpull's tests, and to the processes that `perf` starts.
const RESERVED: [&str; 2] = ["TEST_", "PERF_"];
/// The options of the test scripts, which have no such prefix.
const OF_THE_TESTS: [&str; 9] = [
    "BIN",
    "CUDA",
    "DEBIAN_KEYRING",
    "DEBIAN_MIRROR",
    "DEBIAN_SECURITY_MIRROR",
    "NO_GUEST",
    "SEEDS",
    "SKIP_LOG",
    "VALGRIND",
];

/// The variables that are set, all with good values.
#[derive(Default)]
pub struct Environment {
    values: Vec<(&'static Setting, String)>,
    /// About names that are no setting's, and may be a later release's.
    pub warnings: Vec<String>,
}

impl Environment {
    /// This process's. A set-user-id program has none.
    pub fn read() -> Result<Self> {
        Self::of(std::env::vars_os().filter(|_| !is_privileged()))
    }

    /// The error tells of every mistake, so that one more run is enough.
    pub(super) fn of(variables: impl Iterator<Item = (OsString, OsString)>) -> Result<Self> {
        let (mut this, mut mistakes) = (Self::default(), Vec::new());
        for (name, value) in variables {
            mistakes.extend(this.take(&name.to_string_lossy(), value).err());
        }
        let mut mistakes = Vec::from_iter(mistakes.iter().map(ToString::to_string));
        mistakes.sort();
        this.warnings.sort();
        this.values.sort_by_key(|(setting, _)| setting.name);
        if mistakes.is_empty() { Ok(this) } else { Err(invalid(mistakes.join(". "))) }
    }

    fn take(&mut self, variable: &str, value: OsString) -> Result<()> {
        let misspelt = |right: &Setting| {
            let text = format!("{} is not a setting", quoted(variable));
            Err(invalid(format!("{text}: did you mean {}?", right.variable())))
        };
        let Some(name) = variable.strip_prefix(PREFIX) else {
            return names::behind_bad_prefix(variable).map_or(Ok(()), misspelt);
        };
        if RESERVED.iter().any(|it| name.starts_with(it)) || OF_THE_TESTS.contains(&name) {
            return Ok(());
        }
        let Some(setting) = TABLE.iter().find(|setting| setting.variable() == variable) else {
            let (nearest, is_meant) = names::nearest(name);
            if is_meant {
                return misspelt(nearest);
            }
            self.warnings.push(format!(
                "{} is ignored: bellpull {} has no such setting. The nearest is {}",
                quoted(variable),
                env!("CARGO_PKG_VERSION"),
                nearest.variable()
            ));
            return Ok(());
        };
        let value = value.into_string().or(Err(invalid(format!("{variable} is not UTF-8"))))?;
        if !values::tidy(&value).is_empty() {
            drop(setting.apply(ContextBuilder::default(), variable, &value)?);
            self.values.push((setting, value));
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.values.iter().find(|(it, _)| it.name == name).map(|(_, value)| values::tidy(value))
    }

    pub fn device(&self) -> Option<String> {
        values::device(self.get("device")?)?
    }

    pub fn transports(&self) -> Option<Vec<Transport>> {
        values::transports(self.get("transports")?)
    }

    pub(super) fn level(&self) -> LevelFilter {
        self.get("log").and_then(values::level).unwrap_or(LevelFilter::OFF)
    }

    /// The builder with the variables for which it has no value of its own, and those as text.
    pub(crate) fn fill(&self, own: &ContextBuilder) -> Result<(ContextBuilder, Vec<String>)> {
        let (mut builder, mut taken) = (own.clone(), Vec::new());
        let transports = own.own_transports().or_else(|| self.transports());
        let wants_card = transports.is_none_or(|all| all.iter().any(|it| it.needs_card()));
        let of_a_builder =
            self.values.iter().filter(|it| matches!(it.0.effect, Effect::Builder(_)));
        for (setting, value) in of_a_builder {
            let variable = setting.variable();
            if own.has_chosen(setting.name) {
                tracing::info!(%variable, "passed over for the program's own choice");
                continue;
            }
            if setting.name == "device" && !wants_card {
                continue;
            }
            let shown = setting.show(value);
            if setting.name == "device" && self.device().is_some_and(|it| it.starts_with("model:"))
            {
                let why = "only a program itself can ask for the model";
                return Err(invalid(format!("{variable} cannot be {shown}: {why}")));
            }
            builder = setting.apply(builder, &variable, value)?;
            taken.push(format!("{variable}={shown}"));
        }
        Ok((builder, taken))
    }
}
