//! A report as Markdown, with its columns lined up for a terminal.

use super::cell::bytes;
use super::report::{Report, Row};
use super::summary::{self, MODEL};
use crate::outcome::plain;

const MAX_WIDTH: usize = 72;

/// Text that neither Markdown nor a terminal obeys, on one line.
fn escape(text: &str) -> String {
    let text = plain(text);
    let mut escaped = String::new();
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        let is_in_word =
            before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        let makes_link =
            (c == ':' && after.starts_with("//")) || (c == '.' && before.ends_with("www"));
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '_' if is_in_word => escaped.push(c),
            _ if makes_link || "\\`*_[]|#~$".contains(c) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// The first line is the header. A long text sticks out of its column.
fn table(lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let escaped = |line: Vec<String>| Vec::from_iter(line.iter().map(|text| escape(text)));
    let mut lines = Vec::from_iter(lines.into_iter().map(escaped));
    let columns = lines[0].len();
    let width = |column: usize| {
        let widths = lines.iter().map(|line| line[column].chars().count());
        widths.filter(|&width| width <= MAX_WIDTH).fold(3, usize::max)
    };
    let widths = Vec::from_iter((0..columns).map(width));
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let render = |line: &Vec<String>| {
        let padded = line.iter().zip(&widths).map(|(text, &width)| format!("{text:width$}"));
        format!("| {} |", Vec::from_iter(padded).join(" | "))
    };
    Vec::from_iter(lines.iter().map(render)).join("\n")
}

fn entry(row: &Option<&Row>) -> String {
    match row {
        Some(row) if row.is_notable() => {
            format!("{} ({})", row.figure(), summary::verdict(row.verdict))
        }
        Some(row) => row.figure(),
        None => String::new(),
    }
}

pub fn render(report: &Report) -> String {
    let tally = Vec::from_iter(report.tally().map(|it| it.1)).join(", ");
    let about =
        report.about().into_iter().map(|(name, it)| format!("- {}: {}", escape(name), escape(&it)));
    let mut blocks = vec![
        format!("# {}", escape(report.title)),
        format!("**{}: {tally}.**", summary::count(report.cells.len(), "cell")),
        Vec::from_iter(about).join("\n"),
    ];
    blocks.extend(report.notes.iter().map(|note| escape(note)));
    for section in report.sections() {
        let header = section.header.iter().map(|&name| name.to_owned()).collect();
        let lines = [header].into_iter().chain(section.lines.into_iter().map(|line| line.0));
        blocks.extend([format!("## {}", section.title), section.meaning, table(lines)]);
    }
    for panel in report.panels() {
        blocks.push(format!("## {}", escape(&panel.title)));
        blocks.extend(panel.is_model.then(|| MODEL.into()));
        let header = ["test".into()].into_iter().chain(panel.sizes.iter().map(|&size| bytes(size)));
        let lines = panel
            .series
            .into_iter()
            .map(|(name, rows)| Vec::from_iter([name].into_iter().chain(rows.iter().map(entry))));
        blocks.push(table([header.collect()].into_iter().chain(lines)));
    }
    blocks.join("\n\n") + "\n"
}

#[test]
fn markup_stays_text_and_names_stay_readable() {
    assert_eq!(escape("tag_bw on mlx5_0:1"), "tag_bw on mlx5_0:1");
    assert_eq!(
        escape("_a_ | [b](http://c) <d>\n`e` www.f\x1b"),
        r"\_a\_ \| \[b\](http\://c) &lt;d&gt;\\n\`e\` www\.f\\u{1b}"
    );
}
