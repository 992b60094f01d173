//! Snapshots, branches and tags as a graph, the newest first.

use std::collections::HashSet;

use anstyle::Style;
use nunatak::{Result, Session};

use crate::query::{self, Row};
use crate::screen::{CYAN, DIM, GREEN, PLAIN, RED, Screen, YELLOW, counted, cut, escaped, width};

struct Snapshot {
    id: String,
    parent: Option<String>,
    time: String,
    operation: String,
    /// What it added, and what it took away.
    changes: [Option<String>; 2],
}

/// A snapshot's line, and the line above it where branches join.
struct Node {
    join: Option<String>,
    graph: String,
    /// The lanes below it.
    lanes: String,
    /// Neither a head nor a fork, so that a long history can do without it.
    is_plain: bool,
}

pub async fn history(session: &Session, table: &str, screen: Screen, max_rows: usize) -> Result<String> {
    let table = query::name(session, table);
    // A snapshot may replace a vector by a longer one, so only the difference is newly deleted.
    let number = |key: &str| format!("coalesce(TRY_CAST(summary['{key}'] AS BIGINT), 0)");
    let deleted = format!(
        "{} + {} - {} + {}",
        number("deleted-records"),
        number("added-position-deletes"),
        number("removed-position-deletes"),
        number("added-equality-deletes")
    );
    let sql = format!(
        "SELECT snapshot_id, parent_id, to_char(committed_at, '%Y-%m-%d %H:%M:%S'), operation, {}, {deleted}
         FROM {table}.snapshots",
        number("added-records")
    );
    // References first, so that each has its snapshot whatever is committed between.
    let references = query::rows(
        session,
        &format!("SELECT name, type, snapshot_id FROM {table}.refs ORDER BY name <> 'main', type, name"),
    )
    .await?;
    let snapshots: Vec<_> = query::rows(session, &sql).await?.into_iter().rev().map(snapshot).collect();
    if snapshots.is_empty() {
        return Ok("No snapshots.".to_owned());
    }
    let labels = |snapshot: &Snapshot| -> Vec<(String, Style)> {
        let label = |row: &Row| match (row[1].as_deref(), escaped(row[0].as_deref().unwrap_or_default())) {
            (Some("TAG"), name) => (format!("<{name}>"), YELLOW),
            (_, name) => (format!("[{name}]"), CYAN.bold()),
        };
        references.iter().filter(|row| row[2].as_ref() == Some(&snapshot.id)).map(label).collect()
    };
    let main = references.iter().find(|row| row[0].as_deref() == Some("main")).and_then(|row| row[2].as_deref());
    let nodes = graph(&snapshots, main);
    let graph_width = nodes.iter().map(|node| width(&node.graph)).max().unwrap_or(0);
    let operation_width = snapshots.iter().map(|snapshot| width(&snapshot.operation)).max().unwrap_or(0);

    let (mut lines, mut hidden) = (Vec::new(), 0);
    let middle = max_rows - max_rows / 4..snapshots.len().saturating_sub(max_rows / 4);
    for (index, (snapshot, node)) in snapshots.iter().zip(&nodes).enumerate() {
        let labels = labels(snapshot);
        if node.is_plain && labels.is_empty() && middle.contains(&index) && index + 1 < snapshots.len() {
            hidden += 1;
            continue;
        }
        if hidden > 0 {
            let lanes = nodes[index - 1].lanes.replace('│', "┊");
            lines.push(screen.paint(
                DIM,
                &format!("{lanes:graph_width$} {}", counted(std::mem::take(&mut hidden), "more snapshot")),
            ));
        }
        lines.extend(node.join.clone());
        let mut parts = vec![
            (format!("{:graph_width$}", node.graph), PLAIN),
            (format!("{:>19}", snapshot.id), PLAIN),
            (snapshot.time.clone(), DIM),
            (format!("{:operation_width$}", snapshot.operation), PLAIN),
        ];
        parts.extend(
            snapshot.changes.iter().zip([GREEN, RED]).filter_map(|(change, style)| Some((change.clone()?, style))),
        );
        parts.extend(labels);
        lines.extend(wrap(parts, &format!("{:graph_width$}", node.lanes), screen));
    }
    lines.push(
        screen.paint(
            DIM,
            &format!("{}; rows +added -removed; [branch] <tag>", counted(snapshots.len() as u64, "snapshot")),
        ),
    );
    Ok(lines.join("\n"))
}

fn snapshot(row: Row) -> Snapshot {
    let text = |index: usize| escaped(row[index].as_deref().unwrap_or_default());
    let change = |sign: char, index| {
        text(index).parse().ok().filter(|rows| *rows > 0).map(|rows| format!("{sign}{}", indicatif::HumanCount(rows)))
    };
    Snapshot {
        id: text(0),
        parent: row[1].clone(),
        time: text(2),
        operation: text(3),
        changes: [change('+', 4), change('-', 5)],
    }
}

/// Each lane waits for the parent of the snapshot drawn last in it. The first is the main branch's.
fn graph(snapshots: &[Snapshot], main: Option<&str>) -> Vec<Node> {
    let mut undrawn: HashSet<_> = snapshots.iter().map(|snapshot| snapshot.id.as_str()).collect();
    // What each lane waits for, and whether it has begun.
    let mut lanes: Vec<Option<(&str, bool)>> = vec![main.map(|head| (head, false))];
    let draw = |lanes: &[Option<(&str, bool)>], cell: &dyn Fn(usize, bool) -> &'static str| {
        let cells =
            lanes.iter().enumerate().map(|(index, lane)| cell(index, lane.is_some_and(|(_, has_begun)| has_begun)));
        cells.collect::<String>().trim_end().to_owned()
    };
    let through = |is_open| if is_open { "│ " } else { "  " };
    let mut nodes = Vec::new();
    for snapshot in snapshots {
        undrawn.remove(snapshot.id.as_str());
        let waiting: Vec<_> =
            (0..lanes.len()).filter(|index| lanes[*index].is_some_and(|(id, _)| id == snapshot.id)).collect();
        let own = waiting.first().copied().or_else(|| lanes.iter().position(Option::is_none)).unwrap_or(lanes.len());
        lanes.resize(lanes.len().max(own + 1), None);
        let has_child = lanes[own].is_some_and(|(_, has_begun)| has_begun);
        let join = waiting.last().filter(|last| **last != own).map(|last| {
            draw(&lanes, &|index, is_open| match (waiting.contains(&index), is_open) {
                (true, true) if index == own => "├─",
                (true, false) => "╭─",
                (true, true) if index == *last => "╯ ",
                (true, true) => "┴─",
                (false, true) if (own..*last).contains(&index) => "│─",
                (false, false) if (own..*last).contains(&index) => "──",
                (false, _) => through(is_open),
            })
        });
        waiting.iter().for_each(|index| lanes[*index] = None);
        let graph = draw(&lanes, &|index, is_open| if index == own { "● " } else { through(is_open) });
        lanes[own] = snapshot.parent.as_deref().filter(|parent| undrawn.contains(parent)).map(|parent| (parent, true));
        let is_plain = has_child && join.is_none() && lanes[own].is_some();
        nodes.push(Node { join, graph, lanes: draw(&lanes, &|_, is_open| through(is_open)), is_plain });
    }
    nodes
}

/// Parts that don't fit go on further lines, beside the `lanes`.
fn wrap(parts: Vec<(String, Style)>, lanes: &str, screen: Screen) -> Vec<String> {
    let (mut lines, mut line, mut used) = (Vec::new(), String::new(), 0);
    for (text, style) in parts {
        if used > 0 && used + 1 + width(&text) > screen.width {
            lines.push(std::mem::replace(&mut line, format!("{lanes}  ")).trim_end().to_owned());
            used = width(&line);
        }
        let gap = if used > 0 { " " } else { "" };
        let text = cut(&text, screen.width.saturating_sub(used + gap.len()));
        used += gap.len() + width(&text);
        line = line + gap + &screen.paint(style, &text);
    }
    lines.push(line.trim_end().to_owned());
    lines
}
