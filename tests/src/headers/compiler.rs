//! Evaluates C expressions against the installed headers.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Claim;
use crate::needs;

const KERNEL_ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "x86" };

/// Kept apart from the expressions, since the kernel's headers and the C library's do not mix.
const MAIN: &str = r#"
#include <stdio.h>
void report(unsigned index, unsigned long long value) { printf("%u %llu\n", index, value); }
void evaluate(void);
int main(void) { evaluate(); return 0; }
"#;

/// The kernel and rdma-core use the same names for different things, so each gets a program.
#[derive(Clone, Copy, PartialEq)]
enum Project {
    Linux,
    RdmaCore,
}

impl Project {
    fn of(header: &str) -> Project {
        if header.starts_with("infiniband/") { Project::RdmaCore } else { Project::Linux }
    }
}

/// The installed headers, and a compiler for them.
pub struct Headers {
    folder: PathBuf,
    gcc: PathBuf,
}

impl Headers {
    /// Fetches the headers, or skips the test.
    pub fn fetch() -> Option<Headers> {
        Some(Headers { gcc: needs::program("gcc")?, folder: needs::fetched("headers")? })
    }

    /// The value of each claim's expression, or `None` where it does not compile.
    pub(super) fn evaluate(&self, claims: &[Claim]) -> Vec<Option<u64>> {
        let mut values = vec![None; claims.len()];
        for project in [Project::Linux, Project::RdmaCore] {
            let ours = |(_, claim): &(usize, &Claim)| Project::of(claim.header) == project;
            let printed = self.run(project, claims.iter().enumerate().filter(ours).collect());
            for (index, value) in printed.lines().filter_map(|line| line.split_once(' ')) {
                values[index.parse::<usize>().unwrap()] = Some(value.parse().unwrap());
            }
        }
        values
    }

    /// Builds and runs a program of as many of the expressions as compile.
    fn run(&self, project: Project, mut claims: Vec<(usize, &Claim)>) -> String {
        let scratch = tempfile::tempdir().expect("a temporary folder");
        let gcc = |arguments: &[OsString]| {
            let mut gcc = Command::new(&self.gcc);
            let output = gcc.args(arguments).env("LC_ALL", "C").current_dir(&scratch).output();
            let output = output.expect("gcc starts");
            (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
        };
        loop {
            fs::write(scratch.path().join("claims.c"), source(project, &claims)).unwrap();
            let Some(errors) = gcc(&self.arguments(project)) else { break };
            let (failed, before) = (failed_claims(&errors), claims.len());
            claims.retain(|(index, _)| !failed.contains(index));
            assert!(claims.len() < before, "the headers themselves do not compile:\n{errors}");
        }
        fs::write(scratch.path().join("main.c"), MAIN).unwrap();
        if let Some(errors) = gcc(&["main.c", "claims.o", "-o", "claims"].map(Into::into)) {
            panic!("the expressions do not link:\n{errors}");
        }
        let output = Command::new(scratch.path().join("claims")).output().expect("it starts");
        assert!(output.status.success(), "the expressions ended in {}", output.status);
        String::from_utf8(output.stdout).expect("numbers")
    }

    fn arguments(&self, project: Project) -> Vec<OsString> {
        // Without tracking, an error inside a macro is reported on the line of its claim.
        let common = "-c claims.c -std=gnu11 -O1 -ftrack-macro-expansion=0 \
            -Werror=implicit-function-declaration -fno-diagnostics-show-caret";
        let mut arguments: Vec<OsString> = common.split_whitespace().map(Into::into).collect();
        let mut include =
            |path: &str| arguments.extend(["-I".into(), self.folder.join(path).into()]);
        if project == Project::RdmaCore {
            include("rdma-core");
            return arguments;
        }
        for part in ["", "/uapi"] {
            include(&format!("linux/arch/{KERNEL_ARCH}/include{part}"));
            include(&format!("linux-config/arch/{KERNEL_ARCH}/include/generated{part}"));
            include(&format!("linux/include{part}"));
            include(&format!("linux-config/include{}", part.replace('/', "/generated/")));
        }
        let kernel = "-nostdinc -D__KERNEL__ -DCC_USING_FENTRY -DKBUILD_MODNAME=\"claims\" \
            -include linux/compiler-version.h -include linux/kconfig.h \
            -include linux/compiler_types.h";
        arguments.extend(kernel.split_whitespace().map(Into::into));
        arguments
    }

    /// Every identifier in the RDMA and mlx5 headers, whichever file it is in.
    pub(super) fn identifiers(&self) -> HashSet<String> {
        let folders =
            ["linux/mlx5", "rdma", "uapi/rdma"].map(|path| format!("linux/include/{path}"));
        let mut identifiers = HashSet::new();
        for folder in folders.iter().map(String::as_str).chain(["rdma-core/infiniband"]) {
            for entry in fs::read_dir(self.folder.join(folder)).expect("a folder of headers") {
                add_identifiers(&entry.unwrap().path(), &mut identifiers);
            }
        }
        identifiers
    }
}

fn add_identifiers(header: &Path, identifiers: &mut HashSet<String>) {
    if header.is_file() {
        let text = String::from_utf8_lossy(&fs::read(header).unwrap()).into_owned();
        let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        identifiers.extend(words.filter(|word| !word.is_empty()).map(String::from));
    }
}

/// Each claim stands on the line of its index plus one, in a file called `claim`, and in a function
/// of its own: gcc reports an unknown name once a function.
fn source(project: Project, claims: &[(usize, &Claim)]) -> String {
    let mut text = String::new();
    if project == Project::Linux {
        // Several mlx5 headers count on this one coming first.
        text.push_str("#include <linux/mlx5/driver.h>\n");
    }
    for header in claims.iter().map(|(_, claim)| claim.header).collect::<BTreeSet<_>>() {
        writeln!(text, "#include <{header}>").unwrap();
    }
    text.push_str("void report(unsigned index, unsigned long long value);\n");
    for (index, Claim { expression, .. }) in claims {
        writeln!(text, "#line {} \"claim\"", index + 1).unwrap();
        writeln!(text, "static void claim{index}(void) {{ report({index}, ({expression})); }}")
            .unwrap();
    }
    text.push_str("#line 1 \"calls\"\nvoid evaluate(void) {\n");
    for (index, _) in claims {
        writeln!(text, "claim{index}();").unwrap();
    }
    text + "}\n"
}

fn failed_claims(errors: &str) -> HashSet<usize> {
    let index = |line: &str| line.strip_prefix("claim:")?.split(':').next()?.parse().ok();
    let lines = errors.lines().filter(|line| line.contains(": error: "));
    lines.filter_map(index).map(|line: usize| line - 1).collect()
}
