//! The ratios as an SVG bar chart, in colours that follow the reader's light or dark theme.

use std::fmt::{self, Display, Formatter};

use super::results::{Results, Row};
use super::table::times;

const WIDTH: usize = 900;
const MARGIN: usize = 24;
const TOP: usize = 96;
const ROW_HEIGHT: usize = 24;
/// Where the bars start, and how long the longest may be.
const BARS_LEFT: f64 = 320.0;
const BARS_WIDTH: f64 = 340.0;

const STYLE: &str = "
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --grid: #d8dee4; --better: #14917e; --worse: #d98a1f }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --faint: #9198a1; --grid: #2a313a; --better: #2fb8a2; --worse: #e3a23f }
}
text { font: 13px system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif; fill: var(--ink) }
.title { font-size: 18px; font-weight: 600 }
.ratio { font-weight: 600 }
.faint { font-size: 12px; fill: var(--faint) }
.paper { fill: var(--paper) }
.grid { stroke: var(--grid) }
.better { fill: var(--better) }
.worse { fill: var(--worse) }
";

pub(super) struct Chart<'a>(pub(super) &'a Results);

/// A logarithmic axis, so that one huge ratio does not flatten the rest. Its ends are powers of 2.
#[derive(Clone, Copy)]
struct Axis {
    low: i32,
    high: i32,
}

impl Axis {
    fn spanning(ratios: impl Iterator<Item = f64>) -> Self {
        ratios.map(f64::log2).fold(Self { low: 0, high: 1 }, |axis, log| Self {
            low: axis.low.min(log.floor() as i32),
            high: axis.high.max(log.ceil() as i32),
        })
    }

    fn x(self, ratio: f64) -> f64 {
        let share = (ratio.log2() - f64::from(self.low)) / f64::from(self.high - self.low);
        (BARS_LEFT + BARS_WIDTH * share).round()
    }
}

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let results = self.0;
        let axis = Axis::spanning(results.rows().filter_map(|row| row.ratio));
        let bottom = TOP + results.rows().count() * ROW_HEIGHT;
        let height = bottom + MARGIN;
        let title = escape(&format!("{}: times better than {}", results.server, results.peer));
        let method = results.method();
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">
<title>{title}</title>
<style>{STYLE}</style>
<rect class="paper" width="{WIDTH}" height="{height}" rx="8"/>
<text class="title" x="{MARGIN}" y="36">{title}</text>
<text class="faint" x="{MARGIN}" y="57">{method}</text>"#
        )?;
        for ratio in (axis.low..=axis.high).map(|power| 2f64.powi(power)) {
            let (x, label) = (axis.x(ratio), TOP - 8);
            writeln!(
                f,
                r#"<line class="grid" x1="{x}" x2="{x}" y1="{TOP}" y2="{bottom}"/>
<text class="faint" x="{x}" y="{label}" text-anchor="middle">{ratio}x</text>"#
            )?;
        }
        for (index, row) in results.rows().enumerate() {
            writeln!(f, r#"<g transform="translate(0 {})">"#, TOP + index * ROW_HEIGHT)?;
            write_row(f, row, axis)?;
            writeln!(f, "</g>")?;
        }
        writeln!(f, "</svg>")
    }
}

fn write_row(f: &mut Formatter<'_>, row: &Row, axis: Axis) -> fmt::Result {
    let (title, title_x, ratio_x) =
        (escape(row.title), BARS_LEFT - 12.0, BARS_LEFT + BARS_WIDTH + 56.0);
    let label = row.ratio.map_or_else(|| "none".to_owned(), times);
    writeln!(
        f,
        r#"<text x="{title_x}" y="16" text-anchor="end">{title}</text>
<text class="ratio" x="{ratio_x}" y="16" text-anchor="end">{label}</text>"#
    )?;
    let Some(ratio) = row.ratio else { return Ok(()) };

    let (start, end) = (axis.x(ratio.min(1.0)), axis.x(ratio.max(1.0)));
    let class = if ratio >= 1.0 { "better" } else { "worse" };
    let [peer, server] =
        [&row.peer, &row.server].map(|side| row.figure.format(side.median[&row.figure]));
    let (width, figures_x) = ((end - start).max(1.0), ratio_x + 16.0);
    writeln!(
        f,
        r#"<rect class="{class}" x="{start}" y="5" width="{width}" height="14" rx="2"/>
<text class="faint" x="{figures_x}" y="16">{peer} → {server}</text>"#
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
