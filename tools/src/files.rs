//! The files that commands keep: written whole or not at all, and read by their format's version.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::outcome::{Failure, Result};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The file that `path` leads to, whether or not it exists yet.
pub fn target(path: &Path) -> PathBuf {
    let follow = |path: &PathBuf| Some(folder(path).join(path.read_link().ok()?));
    let links = std::iter::successors(Some(path.to_owned()), follow);
    let path = links.take(MAX_LINKS).last().unwrap_or_default();
    match (folder(&path).canonicalize(), path.file_name()) {
        (Ok(folder), Some(name)) => folder.join(name),
        _ => path,
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether it is a pipe, a terminal, or a name for one of this process's descriptors.
fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it))
        || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

/// A new file that can take the place of `target`.
fn draft(target: &Path) -> io::Result<NamedTempFile> {
    let old = match File::options().append(true).open(target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        old => Some(old?.metadata()?),
    };
    let mut builder = tempfile::Builder::new();
    let made = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(folder(target));
    // Its own message names the draft, which is no help.
    let draft = made.map_err(|error| io::Error::from(error.kind()))?;
    old.map_or(Ok(()), |old| draft.as_file().set_permissions(old.permissions()))?;
    Ok(draft)
}

/// After a crash the file has either what it had or `text`. A link to it stays a link.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || {
        if is_stream(path) {
            return fs::write(path, text);
        }
        let target = target(path);
        let mut draft = draft(&target)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&target)?;
        // Not every file system syncs a folder.
        let _ = File::open(folder(&target)).and_then(|folder| folder.sync_all());
        Ok(())
    };
    write().map_err(|error| Failure::run(format_args!("writing {}: {error}", path.display())))
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    !is_stream(one)
        && (target(one) == target(other)
            || identity(one).is_some_and(|it| Some(it) == identity(other)))
}

/// Reports a path that will not do before a run, and not after it. Each has its option's name.
pub fn check_outputs(outputs: &[(&str, Option<&Path>)]) -> Result<()> {
    let given: Vec<_> = outputs.iter().filter_map(|&(name, path)| Some((name, path?))).collect();
    for (index, &(name, path)) in given.iter().enumerate().filter(|it| !is_stream(it.1.1)) {
        draft(&target(path)).map_err(|error| {
            Failure::usage(format_args!("{} cannot be written: {error}", path.display()))
        })?;
        if let Some((first, _)) = given[..index].iter().find(|it| is_same(it.1, path)) {
            return Err(Failure::usage(format_args!("{first} and {name} name the same file")));
        }
    }
    Ok(())
}

/// It heeds a byte-order mark. `noun` is what such a file is called.
pub fn read_text(path: &Path, noun: &str, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| bad(path, error))?;
    if bytes.len() as u64 > max_bytes {
        return Err(bad(path, format_args!("a {noun} is at most {max_bytes} bytes")));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into())
}

/// A kind of JSON file, with its version in the field `format`.
pub struct Format {
    /// What one is called, and the command that writes it.
    pub noun: &'static str,
    pub command: &'static str,
    pub version: u32,
    pub max_bytes: u64,
}

impl Format {
    pub fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let Self { noun, version, max_bytes, .. } = *self;
        let text = read_text(path, noun, max_bytes)?;
        let damaged = |error| self.damaged(path, &error);
        // The version comes first, so that a later format is reported as that.
        match serde_json::from_str(&text).map_err(damaged)? {
            Version { format } if format == version => serde_json::from_str(&text).map_err(damaged),
            Version { format } => Err(bad(
                path,
                format_args!("this is format {format}, and this bellpull reads format {version}"),
            )),
        }
    }

    fn damaged(&self, path: &Path, error: &serde_json::Error) -> Failure {
        let (Self { noun, command, .. }, error) = (self, error.to_string());
        bad(path, format_args!("this is no {noun} of `bellpull {command}`: {error:.300}"))
    }
}

/// What is wrong with a file that a user named.
pub fn bad(path: &Path, problem: impl std::fmt::Display) -> Failure {
    Failure::usage(format_args!("{}: {problem}", path.display()))
}

#[test]
fn a_replaced_file_keeps_its_links_and_permissions_and_leaves_no_draft() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    std::os::unix::fs::symlink("file", &link).unwrap();
    assert!(is_same(&file, &link));
    replace(&link, "one").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    let reader = File::open(&file).unwrap();
    replace(&link, "two").unwrap();
    assert_eq!(io::read_to_string(reader).unwrap(), "one");
    assert_eq!(fs::read_to_string(&file).unwrap(), "two");
    assert!(link.is_symlink() && file.metadata().unwrap().mode() & 0o777 == 0o640);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}
