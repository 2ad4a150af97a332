//! Reading a `BELLPULL_*` variable, by the same rules in every crate.

use std::ffi::OsString;

/// A set-user-id program heeds no variable, since its caller chose them.
pub fn is_privileged() -> bool {
    // SAFETY: getauxval takes no pointer.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Without the space around it, or the quotes that a file of variables may have left on.
pub fn tidy(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).map_or(text, str::trim)
}

/// Its tidied value. An empty one is not set.
pub fn variable(name: &str) -> Option<OsString> {
    let value = std::env::var_os(name).filter(|_| !is_privileged())?;
    let value = value.into_string().map_or_else(|bytes| bytes, |text| tidy(&text).into());
    Some(value).filter(|value| !value.is_empty())
}
