//! Turns the tables into statements about C expressions.

use bellpull_driver::format::{Group, Kind, Layout, Row, Struct, registry};

/// In this header a field of n bits is an array of n bytes, so sizes and offsets come in bits.
const IFC: &str = "linux/mlx5/mlx5_ifc.h";

#[derive(Clone, Copy, Debug)]
pub(super) enum Expected {
    Value(u64),
    /// The expression must not compile: a row that a header has may not cite something else.
    Absent {
        source: &'static str,
    },
}

/// What one of our numbers says about a C expression.
#[derive(Clone, Debug)]
pub struct Claim {
    pub(super) what: String,
    pub(super) header: &'static str,
    pub(super) expression: String,
    pub(super) expected: Expected,
}

impl Claim {
    /// The claims of every table.
    pub fn all() -> Vec<Claim> {
        let layouts = registry::layouts().flat_map(Claim::of_layout);
        let groups = registry::groups().flat_map(Claim::of_group);
        layouts.chain(groups).chain(registry::structs().flat_map(Claim::of_struct)).collect()
    }

    /// Whether a header decides the number, and not a source that its row names.
    pub fn is_compared(&self) -> bool {
        matches!(self.expected, Expected::Value(_))
    }

    fn new(
        what: String,
        header: &'static str,
        expression: String,
        value: u64,
        source: Option<&'static str>,
    ) -> Claim {
        let expected = source.map_or(Expected::Value(value), |source| Expected::Absent { source });
        Claim { what, header, expression, expected }
    }

    /// A layout's size, and each row's offset, width and type.
    pub fn of_layout(layout: &Layout) -> Vec<Claim> {
        let what = format!("the size of {}", layout.name);
        let size = format!("sizeof({})", c_type(layout));
        let mut claims =
            vec![Claim::new(what, IFC, size, layout.bits as u64, layout.origin.source)];
        claims.extend(layout.rows.iter().flat_map(|row| Claim::of_row(layout, row)));
        claims
    }

    fn of_row(layout: &Layout, row: &Row) -> Vec<Claim> {
        let (outer, name) = (c_type(layout), row.origin.c_name.unwrap_or(row.name));
        let member = format!("(({outer} *)0)->{name}");
        let claim = |aspect, expression, value: usize| {
            let what = format!("the {aspect} of {}.{}", layout.name, row.name);
            let source = row.origin.source.or(layout.origin.source);
            Claim::new(what, IFC, expression, value as u64, source)
        };
        let entry = if matches!(row.place.kind, Kind::Array) { "[0]" } else { "" };
        let mut claims = vec![
            claim("offset", format!("__builtin_offsetof({outer}, {name})"), row.place.offset),
            claim("width", format!("sizeof({member}{entry})"), row.place.width),
        ];
        if let Kind::Nested(inner) = row.place.kind {
            let types = format!("__typeof__({member}), {}", c_type(inner));
            claims.push(claim("type", format!("__builtin_types_compatible_p({types})"), 1));
        }
        claims
    }

    /// Each constant's value.
    pub fn of_group(group: &Group) -> Vec<Claim> {
        let constants = group.constants.iter().map(|constant| {
            let what = format!("{}::{}", group.name, constant.name);
            let plain = || format!("{}{}", group.prefix, constant.name);
            let expression = constant.origin.c_name.map_or_else(plain, String::from);
            Claim::new(what, group.header, expression, constant.value, constant.origin.source)
        });
        constants.collect()
    }

    /// A struct's size, and the offset and size of each member but padding.
    pub fn of_struct(ours: &Struct) -> Vec<Claim> {
        let Struct { name, c_type, header, .. } = *ours;
        let (what, size) = (format!("the size of {name}"), format!("sizeof({c_type})"));
        let mut claims = vec![Claim::new(what, header, size, ours.size as u64, ours.source)];
        for member in ours.members.iter().filter(|member| !member.name.starts_with('_')) {
            let field = member.origin.c_name.unwrap_or(member.name);
            for (aspect, expression, value) in [
                ("offset", format!("__builtin_offsetof({c_type}, {field})"), member.offset),
                ("size", format!("sizeof((({c_type} *)0)->{field})"), member.size),
            ] {
                let what = format!("the {aspect} of {name}.{}", member.name);
                let source = member.origin.source.or(ours.source);
                claims.push(Claim::new(what, header, expression, value as u64, source));
            }
        }
        claims
    }
}

fn c_type(layout: &Layout) -> String {
    format!("struct mlx5_ifc_{}_bits", layout.origin.c_name.unwrap_or(layout.name))
}
