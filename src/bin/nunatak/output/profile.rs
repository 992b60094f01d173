//! The short tree that opens the result of EXPLAIN ANALYZE.

use crate::screen::{aligned, escaped, width};

/// They only pass rows on or compute columns, and would make the tree twice as long.
const PLUMBING: [&str; 5] = ["Projection", "Repartition", "CoalescePartitions", "Cooperative", "SortPreservingMerge"];

struct Operator {
    indent: usize,
    name: String,
    time: String,
    rows: String,
    pruned: String,
}

/// A line such as `  SortExec: expr=[a@0], metrics=[output_rows=1, elapsed_compute=87.41µs]`.
fn operator(line: &str) -> Option<Operator> {
    let (description, metrics) = line.rsplit_once("metrics=[")?;
    let metrics: Vec<_> = metrics.trim_end_matches(']').split(", ").filter_map(|pair| pair.split_once('=')).collect();
    let metric = |name: &str| metrics.iter().find(|(own, _)| *own == name).map(|(_, value)| (*value).to_owned());
    let detail = |name: &str| description.split_once(name).and_then(|(_, rest)| rest.split(", ").next());
    let name = description.trim_start().split([':', ',']).next()?.trim_end_matches("Exec");
    let pruned = metrics.iter().filter_map(|(unit, counts)| {
        let (total, rest) = counts.split_once(" total → ")?;
        let kept = rest.split_once(" matched")?.0;
        (kept != total).then(|| format!("{kept} of {total} {}", unit.replace('_', " ")))
    });
    let name = match name {
        _ if PLUMBING.contains(&name) => return None,
        "DataSource" => format!("Scan {}", detail(", table=").unwrap_or_default()),
        _ => name.to_owned(),
    };
    Some(Operator {
        indent: line.len() - line.trim_start().len(),
        name: escaped(name.trim_end()),
        time: metric("time_elapsed_processing").or_else(|| metric("elapsed_compute")).unwrap_or_default(),
        rows: metric("output_rows").unwrap_or_default(),
        pruned: pruned.collect::<Vec<_>>().join(", "),
    })
}

/// The first line has the headings.
pub fn lines(plan: &str) -> Vec<String> {
    let (mut above, mut cells) =
        (Vec::new(), vec![["operator", "time", "rows", "read after pruning"].map(str::to_owned)]);
    for own in plan.lines().filter_map(operator) {
        above.retain(|indent| *indent < own.indent);
        cells.push([format!("{}{}", "  ".repeat(above.len()), own.name), own.time, own.rows, own.pruned]);
        above.push(own.indent);
    }
    let widths = [0, 1, 2].map(|index| cells.iter().map(|row| width(&row[index])).max().unwrap_or(0));
    let line = |[name, time, rows, pruned]: &[String; 4]| {
        let parts = [aligned(name, widths[0], false), aligned(time, widths[1], true), aligned(rows, widths[2], true)];
        format!("{}  {}", parts.join("  "), escaped(pruned)).trim_end().to_owned()
    };
    cells.iter().map(line).collect()
}
