//! The chart: a pair of bars for each row, on that row's own linear scale.

use crate::report::{ROWS, Row, Unit};
use crate::results::{Column, Results};

const WIDTH: usize = 720;
const LONGEST_BAR: f64 = 500.0;
const ROW_HEIGHT: usize = 68;
const BARS: [(&str, &str); 2] = [("operator-reloader", "#1a7f5a"), ("Reloader", "#9aa0a6")];

/// Nothing, unless some row has both contenders.
pub fn svg(results: &Results) -> Option<String> {
    let medians =
        |row: &Row| Some([results.median(row.measure, Column::Ours)?, results.median(row.measure, Column::Reloader)?]);
    let rows = ROWS.iter().filter(|row| !matches!(row.unit, Unit::Count)).filter_map(|row| Some((row, medians(row)?)));
    let groups: Vec<_> =
        rows.enumerate().map(|(index, (row, medians))| group(56 + index * ROW_HEIGHT, row, medians)).collect();
    let height = 44 + groups.len() * ROW_HEIGHT;
    (!groups.is_empty()).then(|| {
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#202124">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" fill="#5f6368">Medians; shorter is better. Each pair has its own scale.</text>
{}</svg>
"##,
            groups.concat()
        )
    })
}

fn group(top: usize, row: &Row, medians: [f64; 2]) -> String {
    let mut svg = format!("<text x=\"16\" y=\"{top}\" font-weight=\"bold\">{}</text>\n", row.work.replace('`', ""));
    for (index, (median, (name, colour))) in medians.iter().zip(BARS).enumerate() {
        let (y, length) = (top + 8 + index * 18, (LONGEST_BAR * median / medians[0].max(medians[1])).max(1.0));
        svg += &format!("<text x=\"134\" y=\"{}\" text-anchor=\"end\">{name}</text>", y + 12);
        svg += &format!("<rect x=\"140\" y=\"{y}\" width=\"{length:.1}\" height=\"14\" fill=\"{colour}\"/>");
        svg += &format!("<text x=\"{:.1}\" y=\"{}\">{}</text>\n", 146.0 + length, y + 12, row.unit.show(*median));
    }
    svg
}
