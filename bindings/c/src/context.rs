//! Contexts, and their settings.

use std::ffi::{CString, c_char};
use std::io::Write;

use bellpull::settings::Environment;

use crate::arguments::{c_string, is_null, needed, place, text};
use crate::handles::{Named, Table};
use crate::status::{Status, call};

/// Opens a context as if no BELLPULL_ variable were set, good or bad.
pub const BELLPULL_IGNORE_ENVIRONMENT: u32 = 1;

const MOST_SETTINGS: usize = 1024;

/// The settings, a helper thread that sleeps, and a card if there is one.
pub struct Context {
    pub(crate) core: bellpull::Context,
    warnings: CString,
}

impl Named for Context {
    const NAME: &str = "context";
}

pub(crate) static CONTEXTS: Table<Context> = Table::new();

/// One of the settings in docs/operating.md, such as {"transports", "shm,tcp"}.
#[repr(C)]
pub struct Setting {
    /// The name of its variable, in any case, with or without BELLPULL_.
    pub name: *const c_char,
    /// Its value, as the variable would have it.
    pub value: *const c_char,
}

/// Opens shared memory, TCP, and the first card with an active port, if there is one. The BELLPULL_
/// variables change that, and up to 1,024 `settings` go over those. `flags` is 0 or
/// BELLPULL_IGNORE_ENVIRONMENT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_context_new(
    settings: *const Setting,
    count: usize,
    flags: u32,
    context: Option<&mut *mut Context>,
) -> Status {
    call(|| {
        let out = place(context, "context")?;
        let settings = match count {
            0 => &[],
            _ if settings.is_null() => return Err(is_null("settings")),
            // SAFETY: the header's contract.
            1..=MOST_SETTINGS => unsafe { std::slice::from_raw_parts(settings, count) },
            _ => {
                let text =
                    format_args!("{count} settings are too many: the most is {MOST_SETTINGS}");
                return Err(Status::InvalidInput.saying(text));
            }
        };
        let mut builder = bellpull::Context::builder();
        match flags {
            0 => Environment::read()?.start_log(log),
            BELLPULL_IGNORE_ENVIRONMENT => builder = builder.ignore_environment(),
            _ => return Err(Status::InvalidInput.saying(format_args!("{flags:#x} is no flag"))),
        }
        for Setting { name, value } in settings {
            // SAFETY: the header's contract.
            let (name, value) = unsafe { (text(*name, "name")?, text(*value, "value")?) };
            builder = builder.set(name, value)?;
        }
        let core = builder.open()?;
        let warnings = String::from_iter(core.warnings().iter().map(|line| format!("{line}\n")));
        *out = CONTEXTS.insert(Context { core, warnings: c_string(warnings) })?;
        Ok(())
    })
}

/// A C program has no subscriber of its own, so `BELLPULL_LOG` works as in the command.
fn log(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// What the operator should hear of the environment, though the context opened, such as a BELLPULL_
/// name that this release does not have. Each line ends in a newline, and with none the text is
/// empty. It lasts as long as the handle.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_context_warnings(
    context: *const Context,
    lines: Option<&mut *const c_char>,
) -> Status {
    call(|| {
        *needed(lines, "lines")? = CONTEXTS.get(context)?.warnings.as_ptr();
        Ok(())
    })
}

/// Ends the handle. Its workers, buffers and exposed memory go on, and the card closes with the last.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_context_free(context: *mut Context) -> Status {
    call(|| CONTEXTS.remove(context).map(drop))
}
