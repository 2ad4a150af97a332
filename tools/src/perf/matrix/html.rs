//! A report as one page, which has no script and loads nothing.

use super::cell::bytes;
use super::plot;
use super::report::{Report, Row};
use super::standing::Verdict;
use super::summary::{self, MODEL, Panel, Section};
use crate::outcome::{Result, markup};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
/// The columns that end with a date in brackets.
const DATED: [&str; 3] = ["verdict", "first bad", "first tried"];
const KEY: &str = "A latency is half a round trip. Each figure is a median. Beside it are the latest \
    runs, the oldest on the left and the faster ones higher: a red cross is a failure, and the \
    dotted line is the usual speed. Runs with the processors placed otherwise are left out.";

fn class(verdict: Verdict) -> String {
    summary::verdict(verdict).replace(' ', "-")
}

fn each<T>(all: impl IntoIterator<Item = T>, render: impl FnMut(T) -> String) -> String {
    all.into_iter().map(render).collect()
}

fn table(class: &str, header: impl IntoIterator<Item = String>, body: &str) -> String {
    let header = each(header, |name| format!("<th>{}</th>", markup(&name)));
    format!(
        "<div class=\"wide\"><table class=\"{class}\">\n<tr>{header}</tr>\n{body}</table></div>\n"
    )
}

fn section(section: &Section) -> String {
    let has_trends =
        section.lines.iter().any(|line| line.1.is_some_and(|row| !plot::trend(row).is_empty()));
    let header = section.header.iter().copied().chain(has_trends.then_some("latest runs"));
    let body = each(&section.lines, |(texts, row)| {
        let columns = each(texts.iter().zip(section.header), |(text, name)| {
            let text = match text.rsplit_once('(').filter(|_| DATED.contains(name)) {
                Some((run, date)) => {
                    format!(
                        "{}<br><small>{}</small>",
                        markup(run),
                        markup(date.trim_end_matches(')'))
                    )
                }
                None => markup(text),
            };
            format!("<td class=\"{}\">{text}</td>", name.replace(' ', "-"))
        });
        let trend = each(row.filter(|_| has_trends), |row| {
            format!("<td class=\"latest\">{}</td>", plot::trend(row))
        });
        format!("<tr>{columns}{trend}</tr>\n")
    });
    let (title, id) = (section.title, section.title.to_lowercase().replace(' ', "-"));
    let table = table("findings", header.map(Into::into), &body);
    format!(
        "<section id=\"{id}\"><h2>{title}</h2>\n<p>{}</p>\n{table}</section>\n",
        section.meaning
    )
}

fn entry(row: &Option<&Row>) -> String {
    let Some(row) = row else { return "<td></td>".into() };
    let verdict = each(row.is_notable().then_some(row.verdict), |verdict| {
        format!("<small>{}</small>", summary::verdict(verdict))
    });
    let (class, detail, figure) = (class(row.verdict), markup(&row.detail), row.figure());
    let trend = plot::trend(row);
    format!("<td class=\"{class}\" title=\"{detail}\"><span>{figure}</span>{trend}{verdict}</td>")
}

fn panel(number: usize, panel: &Panel) -> Result<String> {
    let header = ["test".into()].into_iter().chain(panel.sizes.iter().map(|&size| bytes(size)));
    let body = each(&panel.series, |(name, rows)| {
        format!("<tr><th>{name}</th>{}</tr>\n", each(rows, entry))
    });
    let model = each(panel.is_model.then_some(MODEL), |it| format!("<p class=\"note\">{it}</p>\n"));
    let plots = plot::by_size(panel, false)? + &plot::by_size(panel, true)?;
    Ok(format!(
        "<section id=\"panel-{number}\"><h2>{}</h2>\n{model}<div class=\"plots\">{plots}</div>\n{}</section>\n",
        markup(&panel.title),
        table("figures", header, &body)
    ))
}

pub fn render(report: &Report) -> Result<String> {
    let (title, label, style) =
        (markup(report.title), markup(report.label), include_str!("page.css"));
    let tally = each(report.tally(), |(verdict, text)| match class(verdict) {
        class if matches!(verdict, Verdict::Passed | Verdict::New) => {
            format!("<span class=\"{class}\">{text}</span> ")
        }
        class => format!("<a class=\"{class}\" href=\"#{class}\">{text}</a> "),
    });
    let about = each(report.about(), |(name, text)| {
        format!("<dt>{}</dt><dd>{}</dd>\n", markup(name), markup(&text))
    });
    let notes = each(&report.notes, |note| format!("<p class=\"note\">{}</p>\n", markup(note)));
    let (sections, panels) = (each(&report.sections(), section), report.panels());
    let links = each(panels.iter().enumerate(), |(number, panel)| {
        format!("<li><a href=\"#panel-{number}\">{}</a></li>", markup(&panel.title))
    });
    let key = each(panels.first(), |_| {
        format!("<section><h2>Figures</h2>\n<p>{KEY}</p>\n<ul>{links}</ul></section>\n")
    });
    let panels = panels.iter().enumerate().map(|(number, it)| panel(number, it));
    let panels = panels.collect::<Result<String>>()?;
    Ok(format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}: {label}</title>
<style>
{style}</style>
</head>
<body>
<h1>{title}</h1>
<p class="tally">{tally}</p>
<dl>
{about}</dl>
{notes}{sections}{key}{panels}</body>
</html>
"#
    ))
}
