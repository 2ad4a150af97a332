//! The library as `install` leaves it, and programs that are built against that through pkg-config.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

use bellpull_tests::needs;
use tempfile::TempDir;

pub fn here() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Its standard output. It must succeed, and say nothing else.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&stdout), String::from_utf8_lossy(&stderr));
    assert!(status.success() && stderr.is_empty(), "{command:?}: {status}\n{stdout}{stderr}");
    stdout.into()
}

/// `install`, for the libraries that cargo has built beside this test.
pub fn install(variables: &[(&str, &Path)]) -> Output {
    let mut command = Command::new(here().join("install"));
    command.arg("--from").arg(std::env::current_exe().unwrap().parent().unwrap());
    command.env_remove("LIBDIR").env_remove("DESTDIR").envs(variables.to_vec()).output().unwrap()
}

/// Where it is installed, once for all tests.
pub fn prefix() -> &'static Path {
    static PREFIX: OnceLock<PathBuf> = OnceLock::new();
    PREFIX.get_or_init(|| {
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c-prefix");
        let _ = fs::remove_dir_all(&prefix);
        let run = install(&[("PREFIX", &prefix)]);
        assert!(run.status.success(), "{run:?}");
        prefix
    })
}

/// The host's `gcc`, `g++` or `pkg-config`, or else Debian's, or a skip.
pub fn tool(name: &str) -> Option<Command> {
    let is_there = Command::new(name).arg("--version").output().is_ok();
    let path = if is_there { name.into() } else { needs::fetched("cxx")?.join("bin").join(name) };
    Some(Command::new(path))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Shared,
    Static,
}

pub struct Program {
    folder: TempDir,
    link: Link,
}

impl Program {
    /// From a file of this crate's.
    pub fn build(source: &str, link: Link) -> Option<Self> {
        Self::build_with(&here().join(source), link, &[])
    }

    pub fn from_text(text: &str, link: Link) -> Option<Self> {
        let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        fs::write(&source, text).unwrap();
        Self::build_with(source.path(), link, &[format!("-I{}/tests/programs", here().display())])
    }

    pub fn build_with(source: &Path, link: Link, more: &[String]) -> Option<Self> {
        let package = if link == Link::Shared { "bellpull" } else { "bellpull-static" };
        let mut pkg_config = tool("pkg-config")?;
        pkg_config.env("PKG_CONFIG_PATH", prefix().join("lib/pkgconfig"));
        let flags = output(pkg_config.args(["--cflags", "--libs", package]));
        let flags = flags.replace("\\ ", "\0");
        let flags = flags.split_whitespace().map(|flag| flag.replace('\0', " "));

        let is_c = source.extension().unwrap() == "c";
        let (name, standard) = if is_c { ("gcc", "-std=c11") } else { ("g++", "-std=c++17") };
        let (mut compiler, folder) = (tool(name)?, tempfile::tempdir().unwrap());
        compiler.args([standard, "-Wall", "-Wextra", "-Werror", "-pedantic", "-pthread"]);
        output(compiler.arg(source).args(flags).args(more).arg("-o").arg(folder.path().join("it")));
        Some(Self { folder, link })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("it")
    }

    /// With an empty environment, but for the way to the shared library if it needs that.
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.path());
        command.env_clear();
        if self.link == Link::Shared {
            command.env("LD_LIBRARY_PATH", prefix().join("lib"));
        }
        command
    }
}
