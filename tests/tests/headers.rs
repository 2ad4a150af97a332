//! The format tables against the kernel's and rdma-core's headers.

use std::fs;
use std::path::{Path, PathBuf};

use bellpull_driver::format::*;
use bellpull_tests::headers::{Claim, Headers};
use bellpull_tests::needs::checkout;

#[test]
fn every_offset_width_size_and_constant_matches_the_c_headers() {
    let Some(headers) = Headers::fetch() else { return };
    let claims = Claim::all();
    let complaints = headers.check(&claims);
    assert!(complaints.is_empty(), "{}", complaints.join("\n"));
    let compared = claims.iter().filter(|claim| claim.is_compared()).count();
    println!(
        "{compared} numbers match; {} more are in no installed header",
        claims.len() - compared
    );
}

fn changed<T: Copy>(
    rows: &[T],
    which: impl Fn(&T) -> bool,
    change: impl Fn(&mut T),
) -> &'static [T] {
    let mut row = rows.iter().copied().find(which).expect("the row exists");
    change(&mut row);
    vec![row].leak()
}

fn qpc_with(name: &str, change: impl Fn(&mut Row)) -> Vec<Claim> {
    let rows = changed(qpc::LAYOUT.rows, |row| row.name == name, change);
    Claim::of_layout(&Layout { rows, ..qpc::LAYOUT })
}

fn opcodes_with(name: &str, change: impl Fn(&mut Constant)) -> Vec<Claim> {
    let constants = changed(opcode::GROUP.constants, |constant| constant.name == name, change);
    Claim::of_group(&Group { constants, ..opcode::GROUP })
}

fn cqe_with(name: &str, change: impl Fn(&mut Member)) -> Vec<Claim> {
    let members = changed(Cqe::STRUCT.members, |member| member.name == name, change);
    Claim::of_struct(&Struct { members, ..Cqe::STRUCT })
}

#[test]
fn each_kind_of_mistake_fails_the_check() {
    let Some(headers) = Headers::fetch() else { return };
    let elsewhere = Origin { c_name: Some("MLX5_CQE_NO_PACKET"), source: Some("memory") };
    let mistakes = [
        (qpc_with("pd", |row| row.place.offset += 1), "the offset of qpc.pd is 0x29, but"),
        (qpc_with("mtu", |row| row.place.width += 1), "the width of qpc.mtu is 0x4, but"),
        (
            qpc_with("primary_address_path", |row| row.place.kind = Kind::Nested(&cqc::LAYOUT)),
            "the type of qpc.primary_address_path",
        ),
        (qpc_with("dbr_umem_id", |row| row.origin.source = None), "qpc.dbr_umem_id is unchecked"),
        (qpc_with("rre", |row| row.origin.source = Some("memory")), "qpc.rre is said to come from"),
        (Claim::of_layout(&Layout { bits: 0x220, ..cqc::LAYOUT }), "the size of cqc is 0x220, but"),
        (opcodes_with("CREATE_QP", |row| row.value += 1), "opcode::CREATE_QP is 0x501, but"),
        (opcodes_with("NOP", |row| row.name = "NAP"), "opcode::NAP is unchecked"),
        (opcodes_with("ALLOC_PD", |row| row.origin = elsewhere), "ALLOC_PD is said to come from"),
        (cqe_with("byte_cnt", |member| member.offset += 4), "the offset of Cqe.byte_cnt is 0x30"),
        (cqe_with("slid", |member| member.size = 4), "the size of Cqe.slid is 0x4, but"),
        (Claim::of_struct(&Struct { size: 32, ..Eqe::STRUCT }), "the size of Eqe is 0x20, but"),
    ];
    let claims: Vec<Claim> = mistakes.iter().flat_map(|(claims, _)| claims.clone()).collect();
    let complaints = headers.check(&claims);
    for (_, expected) in &mistakes {
        assert!(
            complaints.iter().any(|line| line.contains(expected)),
            "{expected}: {complaints:#?}"
        );
    }
    for line in &complaints {
        assert!(mistakes.iter().any(|(_, expected)| line.contains(expected)), "unexpected: {line}");
    }
}

/// This is all that a compiler can say for a row that no header has.
#[test]
fn rows_lie_inside_their_layout_and_do_not_overlap() {
    for layout in registry::layouts() {
        let mut rows = layout.rows.to_vec();
        rows.sort_by_key(|row| row.place.offset);
        let mut end = 0;
        for Row { name, place, .. } in rows {
            assert!(place.offset >= end, "{}.{name} overlaps the row before", layout.name);
            end = place.offset + if matches!(place.kind, Kind::Array) { 0 } else { place.width };
            assert!(end <= layout.bits, "{}.{name} runs past the end", layout.name);
        }
    }
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn no_format_is_declared_where_the_check_cannot_see_it() {
    let format = checkout().join("driver/src/format");
    let registry = fs::read_to_string(format.join("registry.rs")).unwrap();
    let crates = ["driver", "firmware-caps", "model", "protocols", "provider", "tools"];
    for path in crates.iter().flat_map(|name| rust_files(&checkout().join(name).join("src"))) {
        if [format.join("macros.rs"), format.join("field.rs")].contains(&path) {
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let named = if path.ends_with("mod.rs") { path.parent().unwrap() } else { &path };
        let module = named.file_stem().unwrap().display();
        for (call, list) in
            [("layouts", "LAYOUTS"), ("constants", "GROUPS"), ("structs", "STRUCTS")]
        {
            let listed = registry.contains(&format!("::{module}::{list},"));
            assert!(listed || !text.contains(&format!("{call}! {{")), "registry.rs lacks {path:?}");
        }
        for kind in ["Field", "Field64", "Bytes", "Nested", "Array"] {
            assert!(!text.contains(&format!(" {kind}::new(\"")), "{path:?} makes its own {kind}");
        }
        if path.starts_with(checkout().join("driver")) {
            let declares = |line: &str| line.trim_start().starts_with("#[repr(C");
            assert!(!text.lines().any(declares), "{path:?} has a C struct outside `structs!`");
        }
    }
}
