//! What `install` writes, and where.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use crate::prefix::{install, output, prefix, tool};

/// The name and the parameters of each function that the header declares.
pub fn functions() -> Vec<(String, Vec<String>)> {
    let header = fs::read_to_string(prefix().join("include/bellpull.h")).unwrap();
    let starts = ["\nbellpull_status ", "\nconst char *"];
    let declared = starts.iter().flat_map(|start| header.split(start).skip(1));
    let parts = declared.map(|text| text.split_once(");").unwrap().0.split_once('(').unwrap());
    parts.map(|(name, rest)| (name.into(), rest.split(',').map(String::from).collect())).collect()
}

#[test]
fn both_libraries_export_the_headers_functions_and_nothing_else() {
    let declared = BTreeSet::from_iter(functions().into_iter().map(|(name, _)| name));
    for (library, table) in [("libbellpull.so", "--dynamic"), ("libbellpull.a", "--extern-only")] {
        let mut nm = Command::new("nm");
        nm.args([table, "--defined-only"]).arg(prefix().join("lib").join(library));
        let symbols = output(&mut nm);
        let names = symbols.lines().filter_map(|line| line.split(' ').nth(2));
        assert_eq!(BTreeSet::from_iter(names.map(String::from)), declared, "{library}");
    }
}

#[test]
fn the_header_stands_alone_in_old_and_new_c_and_cpp() {
    for (name, standards) in [("gcc", ["c99", "c2x"]), ("g++", ["c++11", "c++20"])] {
        for standard in standards {
            let Some(mut compiler) = tool(name) else { return };
            compiler.args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-pedantic", "-x"]);
            compiler.arg(standard.trim_end_matches(|c| c != 'c' && c != '+'));
            output(
                compiler.arg(format!("-std={standard}")).arg(prefix().join("include/bellpull.h")),
            );
        }
    }
}

#[test]
fn a_staged_install_names_its_final_folders() {
    let (Some(mut pkg_config), stage) = (tool("pkg-config"), tempfile::tempdir().unwrap()) else {
        return;
    };
    let (prefix, libdir) = (Path::new("/opt/bell pull"), Path::new("/opt/bell pull/lib64"));
    let run = install(&[("DESTDIR", stage.path()), ("PREFIX", prefix), ("LIBDIR", libdir)]);
    assert!(run.status.success(), "{run:?}");
    let lib = stage.path().join("opt/bell pull/lib64");
    assert_eq!(fs::read_link(lib.join("libbellpull.so")).unwrap(), Path::new("libbellpull.so.1"));
    assert!(lib.join("../include/bellpull.h").is_file());

    pkg_config.env("PKG_CONFIG_PATH", lib.join("pkgconfig")).args(["--cflags", "--libs"]);
    let flags = output(pkg_config.arg(concat!("bellpull = ", env!("CARGO_PKG_VERSION"))));
    assert_eq!(flags.trim(), r"-I/opt/bell\ pull/include -L/opt/bell\ pull/lib64 -lbellpull");
}

#[test]
fn a_prefix_that_pkg_config_cannot_name_is_refused_before_anything_is_written() {
    let stage = tempfile::tempdir().unwrap();
    for prefix in ["relative", "/a#b", "/a$b", "/a\nb"] {
        let run = install(&[("DESTDIR", &stage.path().join("")), ("PREFIX", Path::new(prefix))]);
        assert_eq!(run.status.code(), Some(2), "{run:?}");
    }
    assert_eq!(fs::read_dir(&stage).unwrap().count(), 0);
}
