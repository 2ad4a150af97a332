//! The plots of the page, as SVG.

use plotters::prelude::*;

use super::cell::{bandwidth, bytes, latency};
use super::report::{Point, Row};
use super::summary::Panel;
use crate::outcome::{Failure, Result, markup};
use crate::perf::args::Test;

/// The axis is logarithmic, with this many steps to a power of ten.
const DECADE: f64 = 1000.0;
/// The steps from one size to the next.
const PITCH: i32 = 100;
const MAX_LABELS: usize = 8;

struct Line<'a> {
    name: &'a str,
    colour: RGBColor,
    is_dashed: bool,
    points: Vec<(i32, i32)>,
}

/// They can be told apart with the common kinds of colour blindness.
fn colour(test: Test) -> RGBColor {
    match test {
        Test::TagLat | Test::TagBw => RGBColor(0, 114, 178),
        Test::AmLat | Test::AmBw => RGBColor(213, 94, 0),
        Test::PutLat | Test::PutBw => RGBColor(0, 158, 115),
        Test::Cswap => RGBColor(0, 0, 0),
        _ => RGBColor(204, 121, 167),
    }
}

fn height(value: f64) -> i32 {
    (value.log10() * DECADE).round() as i32
}

/// A panel's latencies, or its streams, against the size. It is empty if there are none.
pub fn by_size(panel: &Panel, of_streams: bool) -> Result<String> {
    let lines = panel.series.iter().filter_map(|(name, rows)| {
        let cell = rows.iter().flatten().next()?.cell;
        let value = |row: &Row| if of_streams { row.gb_per_s } else { row.ns };
        let point = |(row, x): (&Option<&Row>, i32)| {
            Some((x * PITCH, height(value((*row)?).filter(|&value| value > 0.0)?)))
        };
        let points = Vec::from_iter(rows.iter().zip(0..).filter_map(point));
        let line = Line { name, colour: colour(cell.test), is_dashed: cell.is_async, points };
        (cell.test.is_stream() == of_streams && !line.points.is_empty()).then_some(line)
    });
    let lines = Vec::from_iter(lines);
    if lines.is_empty() {
        return Ok(String::new());
    }
    let (what, better, unit): (_, _, fn(f64) -> String) = match of_streams {
        true => ("Bandwidth", "higher", bandwidth),
        false => ("Latency", "lower", latency),
    };
    let mut svg = String::new();
    draw(&mut svg, &lines, &panel.sizes, unit).map_err(Failure::run)?;
    let legend = String::from_iter(lines.iter().map(|Line { name, colour, is_dashed, .. }| {
        let (RGBColor(r, g, b), style) = (colour, if *is_dashed { "dashed" } else { "solid" });
        format!("<span><i style=\"border-top: 2px {style} rgb({r},{g},{b})\"></i>{name}</span>")
    }));
    let model = if panel.is_model { " of the model" } else { "" };
    Ok(format!(
        "<figure><figcaption>{what}{model} <small>by size; {better} is better</small></figcaption>\n\
         {svg}<div class=\"legend\">{legend}</div></figure>\n"
    ))
}

/// Round values that enclose `low` and `high`.
fn ticks(low: i32, high: i32) -> Vec<i32> {
    let decades = f64::from(high - low) / DECADE;
    let steps: &[f64] = if decades < 2.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let of_decade = |power| steps.iter().map(move |step| height(step * 10_f64.powi(power)));
    let all = Vec::from_iter((-20..20).flat_map(of_decade));
    let first = all.iter().rposition(|&tick| tick < low).unwrap_or(0);
    let last = all.iter().position(|&tick| tick > high).unwrap_or(all.len() - 1);
    all[first..=last].into()
}

fn draw(
    svg: &mut String,
    lines: &[Line],
    sizes: &[u64],
    unit: fn(f64) -> String,
) -> Result<(), Box<dyn std::error::Error>> {
    let heights = || lines.iter().flat_map(|line| &line.points).map(|point| point.1);
    let ticks = ticks(heights().min().unwrap_or(0), heights().max().unwrap_or(0));
    let places = (0..sizes.len() as i32).map(|index| index * PITCH);
    let places = places.step_by(sizes.len().div_ceil(MAX_LABELS)).collect();
    let across = (-PITCH / 4..(sizes.len() as i32 - 1) * PITCH + PITCH / 4).with_key_points(places);
    let up = (ticks[0]..ticks[ticks.len() - 1]).with_key_points(ticks);

    let area = SVGBackend::with_string(svg, (560, 250)).into_drawing_area();
    let mut builder = ChartBuilder::on(&area);
    builder.margin(10).x_label_area_size(22).y_label_area_size(66);
    let mut chart = builder.build_cartesian_2d(across, up)?;
    let round = |y: &i32| {
        let value = format!("{:.0e}", 10_f64.powf(f64::from(*y) / DECADE)).parse().unwrap_or(0.0);
        unit(value).replace(".00 ", " ").replace(".0 ", " ")
    };
    chart
        .configure_mesh()
        .bold_line_style(RGBColor(225, 229, 234))
        .axis_style(RGBColor(140, 149, 159))
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|x| bytes(sizes[(x / PITCH) as usize]))
        .y_label_formatter(&round)
        .draw()?;
    for Line { colour, is_dashed, points, .. } in lines {
        let (stroke, points) = (colour.stroke_width(2), points.iter().copied());
        match is_dashed {
            true => chart.draw_series(DashedLineSeries::new(points.clone(), 6, 5, stroke))?,
            false => chart.draw_series(LineSeries::new(points.clone(), stroke))?,
        };
        let (radius, mark) =
            if *is_dashed { (5, colour.stroke_width(1)) } else { (3, colour.filled()) };
        chart.draw_series(points.map(|point| Circle::new(point, radius, mark)))?;
    }
    Ok(area.present()?)
}

/// A cell's latest runs, as small as a word. It is empty until there are two.
pub fn trend(row: &Row) -> String {
    const WIDTH: f64 = 120.0;
    const HEIGHT: f64 = 26.0;
    const EDGE: f64 = 4.0;
    if row.trend.iter().filter(|(_, point)| !matches!(point, Point::Unknown)).count() < 2 {
        return String::new();
    }
    let times = row.trend.iter().filter_map(|(_, point)| match point {
        Point::Ns(ns) => Some(*ns),
        _ => None,
    });
    let logs = Vec::from_iter(times.chain(row.usual_ns).map(f64::log2));
    let [low, high] =
        [f64::min, f64::max].map(|end| logs.iter().copied().reduce(end).unwrap_or(0.0));
    // The height stands for a factor of two at least, so that a flat line looks flat.
    let scale = (HEIGHT - 2.0 * EDGE) / (high - low).max(1.0);
    let y = |ns: f64| HEIGHT / 2.0 + (ns.log2() - (low + high) / 2.0) * scale;

    let (mut line, mut marks) = (String::new(), String::new());
    marks.extend(
        row.usual_ns.map(y).map(|y| format!(r#"<line x2="{WIDTH}" y1="{y:.1}" y2="{y:.1}"/>"#)),
    );
    for (index, (label, point)) in row.trend.iter().enumerate() {
        let x = EDGE + (WIDTH - 2.0 * EDGE) * index as f64 / (row.trend.len() - 1) as f64;
        let label = markup(label);
        marks += &match *point {
            Point::Ns(ns) => {
                line += &format!("{x:.1},{:.1} ", y(ns));
                let title = format!("<title>{label}: {}</title>", row.cell.figure(ns));
                format!(r#"<circle cx="{x:.1}" cy="{:.1}" r="1.6">{title}</circle>"#, y(ns))
            }
            Point::Failed => format!(
                r#"<path d="M{x:.1} {}m-2-2l4 4m0-4l-4 4"><title>{label}: failed</title></path>"#,
                HEIGHT - EDGE
            ),
            Point::Unknown => continue,
        };
    }
    format!(
        r#"<svg class="trend" width="{WIDTH}" height="{HEIGHT}"><polyline points="{line}"/>{marks}</svg>"#
    )
}
