//! The chart: six rows of the table as bars, each panel on a linear scale of its own from zero.

use std::fmt::{self, Write};

use invocant_benches::report::{Row, label};

use crate::SIDES;

const PANELS: [&str; 6] = [
    "A text answer: instructions",
    "Model, four tools, model: instructions",
    "A turn of a 500-turn loop: instructions",
    "Each of 10,000 waiting calls: heap",
    "Decoding a stream of 2,000 chunks: instructions",
    "Encoding 100 messages and 20 tools: instructions",
];
const MARGIN: usize = 20;
const TOP: usize = 52;
const PANEL_WIDTH: usize = 410;
const PANEL_HEIGHT: usize = 134;
const LINE: usize = 22;
const BARS_AT: f64 = 92.0;
const LONGEST_BAR: f64 = 236.0;

/// The SVG of a table that has all its rows.
pub fn draw(rows: &[Row]) -> Result<String, fmt::Error> {
    let (width, height) = (MARGIN + 2 * PANEL_WIDTH, TOP + 3 * PANEL_HEIGHT - LINE);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='Helvetica, Arial, sans-serif' \
         font-size='13' fill='#1f2328'>\n\
         <rect width='{width}' height='{height}' fill='#fff'/>\n\
         <text x='{MARGIN}' y='28' font-size='15'>What each library costs. Shorter is better, \
         and each panel has its own scale.</text>\n"
    );
    for (index, title) in PANELS.iter().enumerate() {
        let (x, y) = (MARGIN + index % 2 * PANEL_WIDTH, TOP + index / 2 * PANEL_HEIGHT);
        writeln!(svg, "<g transform='translate({x} {y})'>")?;
        panel(&mut svg, rows.iter().find(|row| row.title == *title).unwrap())?;
        writeln!(svg, "</g>")?;
    }
    Ok(svg + "</svg>\n")
}

fn panel(svg: &mut String, row: &Row) -> fmt::Result {
    writeln!(svg, "<text y='12' font-weight='bold'>{}</text>", row.title)?;
    let figures = Vec::from_iter(SIDES.iter().filter_map(|&side| Some((side, row.of(side)?))));
    let most = figures.iter().map(|figure| figure.1).fold(0.0, f64::max);
    for (index, (side, figure)) in figures.into_iter().enumerate() {
        let (top, length) = ((index + 1) * LINE, figure / most * LONGEST_BAR);
        let (baseline, end) = (top + 13, BARS_AT + length + 6.0);
        let colour = if side == "invocant" { "#0b62d6" } else { "#9aa3ad" };
        writeln!(
            svg,
            "<text y='{baseline}'>{}</text>\
             <rect x='{BARS_AT}' y='{top}' width='{length:.1}' height='16' fill='{colour}'/>\
             <text x='{end:.1}' y='{baseline}'>{}</text>",
            label(side),
            row.unit.show(figure)
        )?;
    }
    Ok(())
}
