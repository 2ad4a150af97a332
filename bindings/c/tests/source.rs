//! What the source must keep to: the header is current, and every export is behind the barrier.

use std::fs;
use std::path::Path;

use syn::{Expr, Item, ItemFn, Stmt};

fn here() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_committed_header_is_what_cbindgen_makes() {
    let config = cbindgen::Config::from_file(here().join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(here().join("src/lib.rs"));
    let mut made = Vec::new();
    builder.generate().unwrap().write(&mut made);
    // cbindgen prefixes the variants of an enum with all of its name, or with nothing.
    let made = String::from_utf8(made).unwrap().replace("BELLPULL_STATUS_", "BELLPULL_");

    let path = here().join("include/bellpull.h");
    if std::env::var_os("BELLPULL_TEST_BLESS").is_some() {
        fs::write(&path, &made).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == made,
        "bellpull.h is stale. Run this test with BELLPULL_TEST_BLESS=1, and check that the diff only adds"
    );
}

/// Whether all that it does is to call `call`, or one of the functions in `behind`.
fn is_behind(function: &ItemFn, behind: &[&str]) -> bool {
    let Some((Stmt::Expr(Expr::Call(last), None), before)) = function.block.stmts.split_last()
    else {
        return false;
    };
    let only_defines = |statement: &Stmt| {
        let Stmt::Local(syn::Local { init: Some(value), .. }) = statement else { return false };
        matches!(*value.expr, Expr::Closure(_))
    };
    let is_inert = |it: &Expr| matches!(it, Expr::Path(_) | Expr::Closure(_) | Expr::Tuple(_));
    matches!(&*last.func, Expr::Path(it) if behind.iter().any(|name| it.path.is_ident(name)))
        && before.iter().all(only_defines)
        && last.args.iter().all(is_inert)
}

#[test]
fn every_exported_function_runs_behind_the_barrier_against_panics() {
    const HELPERS: [&str; 3] = ["call_on", "give", "start"];
    const CONSTANT: [&str; 2] = ["bellpull_last_error", "bellpull_version"];
    let header = fs::read_to_string(here().join("include/bellpull.h")).unwrap();
    let mut exports = 0;
    for path in fs::read_dir(here().join("src")).unwrap().map(|entry| entry.unwrap().path()) {
        let source = if path.is_file() { fs::read_to_string(path).unwrap() } else { continue };
        for item in syn::parse_file(&source).unwrap().items {
            let Item::Fn(function) = item else { continue };
            let name = function.sig.ident.to_string();
            if HELPERS.contains(&&*name) {
                assert!(is_behind(&function, &["call"]), "{name}");
            } else if function.sig.abi.is_some() && !CONSTANT.contains(&&*name) {
                assert!(is_behind(&function, &[&HELPERS[..], &["call"]].concat()), "{name}");
                exports += 1;
            }
        }
    }
    assert_eq!(exports, header.matches("\nbellpull_status bellpull_").count());
}
