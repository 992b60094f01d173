//! Each partition's files, size and deleted share, with a bar.

use indicatif::{DecimalBytes, HumanCount};
use nunatak::PartitionLayout;

use crate::screen::{BOLD, CYAN, DIM, PLAIN, RED, Screen, aligned, counted, escaped, width};

const HEADER: [&str; 5] = ["partition", "files", "size", "rows", "deleted"];
const GAP: &str = "  ";
const MIN_BAR: usize = 10;
const MAX_BAR: usize = 60;

pub fn layout(partitions: &[PartitionLayout], screen: Screen, max_rows: usize) -> String {
    if partitions.is_empty() {
        return "No data files.".to_owned();
    }
    let hidden = max_rows.div_ceil(2)..partitions.len().saturating_sub(max_rows / 2);
    let shown: Vec<_> = partitions.iter().enumerate().filter(|(index, _)| !hidden.contains(index)).collect();
    let name = |partition: &PartitionLayout| {
        if partition.name.is_empty() { "(unpartitioned)".to_owned() } else { escaped(&partition.name) }
    };
    let rows: Vec<_> =
        shown.iter().map(|(_, partition)| cells(name(partition), std::slice::from_ref(partition))).collect();
    let (header, total) = (HEADER.map(str::to_owned), cells(counted(partitions.len() as u64, "partition"), partitions));

    let mut widths: [usize; 5] = std::array::from_fn(|index| {
        rows.iter().chain([&header, &total]).map(|row| width(&row[index])).max().unwrap_or(0)
    });
    let room = screen.width.saturating_sub(widths[1..].iter().sum::<usize>() + HEADER.len() * GAP.len());
    widths[0] = widths[0].min(room.saturating_sub(MIN_BAR).max(HEADER[0].len()));
    let bar_width = room.saturating_sub(widths[0]).clamp(1, MAX_BAR);
    let line = |cells: &[String; 5], style| {
        let cells: Vec<_> = cells
            .iter()
            .zip(widths)
            .enumerate()
            .map(|(index, (text, width))| aligned(text, width, index > 0))
            .collect();
        screen.paint(style, &cells.join(GAP))
    };

    let largest = partitions.iter().map(|partition| partition.bytes).max().unwrap_or(0);
    let mut lines = vec![line(&header, BOLD)];
    for ((index, partition), cells) in shown.iter().zip(&rows) {
        let length = share(partition.bytes, largest, bar_width);
        let deleted = share(partition.deleted_rows, partition.rows, length)
            .min(length - usize::from(partition.deleted_rows < partition.rows).min(length));
        let bar = screen.paint(CYAN, &"█".repeat(length - deleted)) + &screen.paint(RED, &"░".repeat(deleted));
        lines.push(format!("{}{GAP}{bar}", line(cells, PLAIN)));
        if index + 1 == hidden.start && !hidden.is_empty() {
            lines.push(screen.paint(DIM, &format!("⋮ {}", counted(hidden.len() as u64, "more partition"))));
        }
    }
    lines.extend((partitions.len() > 1).then(|| line(&total, BOLD)));
    let has_equality = partitions.iter().any(|partition| partition.equality_delete_files > 0);
    let note = if has_equality { "; + has equality deletes too" } else { "" };
    lines.push(screen.paint(DIM, &format!("Bars show size: █ live, ░ deleted{note}")));
    lines.join("\n")
}

fn cells(name: String, partitions: &[PartitionLayout]) -> [String; 5] {
    let sum = |of: fn(&PartitionLayout) -> u64| partitions.iter().map(of).fold(0, u64::saturating_add);
    let (rows, deleted) = (sum(|partition| partition.rows), sum(|partition| partition.deleted_rows));
    let percent = match 100.0 * deleted as f64 / rows.max(1) as f64 {
        percent if deleted > 0 && percent < 0.1 => "<0.1".to_owned(),
        percent => format!("{percent:.1}"),
    };
    let more = if sum(|partition| partition.equality_delete_files) > 0 { "+" } else { "" };
    [
        name,
        HumanCount(sum(|partition| partition.files)).to_string(),
        DecimalBytes(sum(|partition| partition.bytes)).to_string(),
        HumanCount(rows.saturating_sub(deleted)).to_string(),
        format!("{percent}%{more}"),
    ]
}

/// That share of `length`, and at least one if it is anything.
fn share(part: u64, whole: u64, length: usize) -> usize {
    let exact = part as f64 / whole.max(1) as f64 * length as f64;
    (exact.round() as usize).max(usize::from(part > 0)).min(length)
}
