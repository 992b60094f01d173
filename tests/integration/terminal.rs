//! The prompt, through the real binary on a pseudo-terminal.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::shell::{data_files, wait_until};
use crate::support::Lake;

const UP: &str = "\x1b[A";
const CTRL_C: &str = "\x03";
const CTRL_R: &str = "\x12";

struct Terminal {
    screen: Arc<Mutex<vt100::Parser>>,
    keys: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    _master: Box<dyn MasterPty + Send>,
}

impl Terminal {
    fn open(lake: &Lake, cols: u16, no_color: &str) -> Self {
        let pty = native_pty_system().openpty(PtySize { rows: 80, cols, ..Default::default() }).unwrap();
        let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_nunatak"));
        command.arg(&lake.folder);
        command.cwd(&lake.folder);
        command.env("TERM", "xterm");
        command.env("NO_COLOR", no_color);
        command.env("XDG_STATE_HOME", lake.folder.join("state"));
        command.env("VISUAL", "sed -i s/40/41/");
        command.env_remove("NUNATAK_HISTORY");
        let child = pty.slave.spawn_command(command).unwrap();
        let screen = Arc::new(Mutex::new(vt100::Parser::new(80.try_into().unwrap(), cols.try_into().unwrap(), 0)));
        let (mut output, shared) = (pty.master.try_clone_reader().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..length]);
            }
        });
        let terminal = Self { screen, keys: pty.master.take_writer().unwrap(), child, _master: pty.master };
        terminal.await_prompt(0);
        terminal
    }

    fn text(&self) -> String {
        self.screen.lock().unwrap().screen().contents()
    }

    #[track_caller]
    fn wait(&self, what: &str, is_shown: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let text = self.text();
            if is_shown(&text) {
                return text;
            }
            assert!(Instant::now() < deadline, "gave up waiting for {what} in:\n{text}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits for an empty prompt below more than `lines` lines.
    #[track_caller]
    fn await_prompt(&self, lines: usize) -> String {
        // Output can end in `>` too.
        let is_prompt = |line: &str| line.starts_with("main.") && line.ends_with('>') && !line.contains(' ');
        self.wait("the prompt", |text| {
            text.trim_end().lines().last().is_some_and(is_prompt) && text.lines().count() > lines
        })
    }

    fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect(&mut self, keys: &str, shown: &str) {
        self.press(keys);
        self.wait(shown, |text| text.contains(shown));
    }

    /// Types on a cleared screen, presses Enter, and gives what the screen then shows.
    #[track_caller]
    fn enter(&mut self, keys: &str) -> String {
        self.press("\x0c");
        self.wait("a clear screen", |text| text.lines().count() == 1);
        self.press(&format!("{keys}\r"));
        self.await_prompt(1)
    }

    /// Like `enter`, without the prompts.
    #[track_caller]
    fn output(&mut self, keys: &str) -> Vec<String> {
        let text = self.enter(keys);
        let lines: Vec<_> = text.lines().map(|line| line.trim_end().to_owned()).collect();
        lines[1..lines.len() - 1].to_vec()
    }

    /// How many cells have a colour or a weight.
    fn styled_cells(&self) -> usize {
        let parser = self.screen.lock().unwrap();
        let cells = (0..80).flat_map(|row| (0..80).map(move |column| (row, column)));
        let cells = cells.filter_map(|(row, column)| parser.screen().cell(row, column));
        cells.filter(|cell| cell.fgcolor() != vt100::Color::Default || cell.bold() || cell.dim()).count()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn statements_are_edited_over_several_lines_and_recalled_later() {
    let lake = Lake::new();
    let mut terminal = Terminal::open(&lake, 80, "");
    assert!(terminal.enter("CREATE NAMESPACE sales; USE sales;").trim_end().ends_with("main.sales>"));
    // Up to the first line, to its end, and a digit more.
    let edited = terminal.enter(&format!("SELECT 40\r+ 2 AS \"a;\rb\";{UP}{UP}\x050"));
    assert!(
        edited.contains("SELECT 400\n+ 2") && edited.contains("│    402 │") && edited.contains("a;\\nb"),
        "{edited}"
    );
    terminal.enter("SELECT 7;");
    // This is not kept.
    assert!(terminal.enter("ATTACH 'x' AS r (TYPE rest, token 'hunter2');").contains("is not a URL"));
    assert!(terminal.enter(&format!("SELECT 'dropped{CTRL_C}")).trim_end().ends_with("main.sales>"));
    terminal.press("\x04");
    assert!(terminal.child.wait().unwrap().success());

    let mut terminal = Terminal::open(&lake, 80, "");
    assert!(terminal.enter(UP).contains("│      7 │"));
    assert!(terminal.enter(&format!("{CTRL_R}400")).contains("402"));
    terminal.press(".quit\r");
    assert!(terminal.child.wait().unwrap().success());
}

#[test]
fn the_editors_text_comes_back_to_the_prompt() {
    let lake = Lake::new();
    let mut terminal = Terminal::open(&lake, 80, "");
    terminal.enter("SELECT 40 + 2 AS n;");
    terminal.press(".edit\r");
    terminal.wait("the edited statement", |text| text.contains("SELECT 41 + 2 AS n;"));
    terminal.press("\r");
    terminal.wait("its result", |text| text.contains("│     43 │"));
}

#[test]
fn colours_show_unless_no_color_is_set() {
    let lake = Lake::new();
    let mut terminal = Terminal::open(&lake, 80, "");
    let prompt = terminal.styled_cells();
    terminal.expect("select id, 'x' -- y", "-- y");
    assert_eq!(terminal.styled_cells() - prompt, "select".len() + "'x'".len() + "-- y".len());

    let mut plain = Terminal::open(&lake, 80, "1");
    assert!(plain.enter("SELECT NULL, 'x'; SELECT nope;").contains("^^^^"));
    assert_eq!(plain.styled_cells(), 0);
}

#[tokio::test]
async fn tab_completes_what_fits_the_place() {
    let lake = Lake::new();
    lake.run(r#"CREATE NAMESPACE sales; CREATE TABLE sales.orders (quantity INT, "Ship To" STRING, quarter INT)"#)
        .await;
    std::fs::write(lake.folder.join("people.csv"), "surname\nx\n").unwrap();
    let mut terminal = Terminal::open(&lake, 80, "");
    let home = "\x01\x06\x06\x06\x06\x06\x06\x06";
    for (keys, shown) in [
        ("sele\t 1 WHER\t", "select 1 WHERE"),
        ("USE mai\t.sa\t", "USE main.sales"),
        ("FROM sal\t.o\t.snap\t", "FROM sales.orders.snapshots"),
        ("UPDATE sales.orders SET \"sh\t = regexp_rep\t", "SET \"Ship To\" = regexp_replace"),
        (&format!("SELECT  FROM sales.orders o{home}o.qua\t"), "quantity  quarter"),
        ("FROM 'peo\t' WHERE surn\t", "FROM 'people.csv' WHERE surname"),
        ("FROM read_c\t", "FROM read_csv"),
        (".lay\t sales.\t", ".layout sales.orders"),
    ] {
        terminal.expect(keys, shown);
        terminal.press(CTRL_C);
        terminal.await_prompt(0);
    }
}

#[test]
fn a_table_fits_the_screen() {
    let lake = Lake::new();
    let mut terminal = Terminal::open(&lake, 80, "");
    assert_eq!(
        terminal.output("VALUES (1.5, '東京'), (-20, chr(27) || '[2J'), (NULL, NULL);"),
        [
            "┌───────────────┬─────────┐",
            "│       column1 │ column2 │",
            "│ decimal(21,1) │ string  │",
            "├───────────────┼─────────┤",
            "│           1.5 │ 東京    │",
            "│         -20.0 │ \\x1b[2J │",
            "│          NULL │ NULL    │",
            "└───────────────┴─────────┘",
            "3 rows",
        ]
    );
    let columns: Vec<_> = (0..12).map(|index| format!("repeat('語', 30) AS c{index}")).collect();
    let view = format!("CREATE TEMPORARY VIEW v AS SELECT value, {} FROM range(20000) ORDER BY 1;", columns.join(", "));
    for (width, shown) in [(80, 5), (160, 10)] {
        let mut terminal = Terminal::open(&lake, width, "");
        terminal.enter(&view);
        let lines = terminal.output("FROM v;");
        let columns = |line: &String| line.chars().count() + line.matches('語').count();
        assert!(
            lines[..46].iter().all(|line| columns(line) == columns(&lines[0]) && columns(line) <= width.into()),
            "{lines:#?}"
        );
        assert!(
            lines[23].contains(" 19 │")
                && lines[24].contains('⋮')
                && lines[25].contains(" 19980 │")
                && lines[1].contains("c11")
        );
        assert_eq!(lines[46], format!("20,000 rows (40 shown), 13 columns ({shown} shown)"));
    }
}

#[test]
fn ctrl_c_cancels_long_work_and_keeps_the_prompt() {
    let lake = Lake::new();
    let mut terminal = Terminal::open(&lake, 100, "");
    terminal.enter("CREATE TABLE t (id BIGINT);");
    terminal.expect("INSERT INTO t SELECT * FROM range(100000000000);\r", "; wrote ");
    let text = terminal.text();
    assert!(text.contains(" s  read ") && text.contains("B, ") && text.contains(" file"), "{text}");
    terminal.expect(CTRL_C, "Cancelled.");
    assert!(!terminal.await_prompt(0).contains("wrote"));
    assert_eq!(data_files(&lake.folder), 0);

    let lock = rusqlite::Connection::open(lake.folder.join("catalog.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    terminal.press("INSERT INTO t VALUES (7);\r");
    wait_until(|| lake.files("t", ".metadata.json").len() == 2);
    terminal.expect(CTRL_C, "commit");
    terminal.press(CTRL_C);
    drop(lock);
    terminal.wait("the outcome", |text| text.contains("had already committed snapshot"));
    terminal.await_prompt(0);
    assert!(terminal.enter("FROM t;").contains("│      7 │"));
}

#[tokio::test]
async fn history_draws_branches_and_tags() {
    let lake = Lake::new();
    lake.run("CREATE TABLE t AS VALUES (1), (2); DELETE FROM t WHERE column1 = 1").await;
    lake.run(&"INSERT INTO t VALUES (3);".repeat(8)).await;
    // The last snapshot becomes a branch from the second, as Spark would have made it.
    lake.edit_metadata("t", |table| {
        let id = |index: usize| table["snapshots"][index]["snapshot-id"].clone();
        let (first, second, head, branch) = (id(0), id(1), id(8), id(9));
        table["snapshots"][9]["parent-snapshot-id"] = second;
        table["current-snapshot-id"] = head.clone();
        table["refs"] = serde_json::json!({
            "main": {"snapshot-id": head, "type": "branch"},
            "audit-of-the-first-quarter-of-2026": {"snapshot-id": branch, "type": "branch"},
            "v1": {"snapshot-id": first, "type": "tag"},
        });
    });
    for width in [80, 160] {
        let mut terminal = Terminal::open(&lake, width, "");
        terminal.enter(".maxrows 4");
        // Without ids and times.
        let is_stable = |word: &&str| !(word.len() > 7 && word.starts_with(|first: char| first.is_ascii_digit()));
        let lines = terminal.output(".history t");
        let lines: Vec<_> =
            lines.iter().map(|line| line.split_whitespace().filter(is_stable).collect::<Vec<_>>().join(" ")).collect();
        let branch =
            format!("● append +1{}[audit-of-the-first-quarter-of-2026]", if width == 80 { "\n│ " } else { " " });
        let rest = "● │ append +1 [main]\n● │ append +1\n┊ ┊ 5 more snapshots\n├─╯\n● delete -1\n● append +2 <v1>";
        assert_eq!(lines[..lines.len() - 1].join("\n"), format!("{branch}\n{rest}"));
    }
}

#[tokio::test]
async fn layout_draws_each_partitions_size_and_deleted_share() {
    let lake = Lake::new();
    let rows = "SELECT value AS id, DATE '2026-01-01' + CAST(value / 3000 * 31 AS INT) AS day, md5(value || '') || md5(-value || '') FROM range(4000)";
    lake.run(&format!("CREATE TABLE t PARTITIONED BY (months(day)) AS {rows}; DELETE FROM t WHERE id < 1500")).await;
    for width in [80, 160] {
        let lines = Terminal::open(&lake, width, "").output(".layout t");
        let words = |index: usize| lines[index].split_whitespace().collect::<Vec<_>>();
        let bar = |index: usize| ['█', '░'].map(|part| lines[index].matches(part).count());
        assert_eq!([words(1)[0], words(1)[1], words(1)[4], words(1)[5]], ["day_month=2026-01", "1", "1,500", "50.0%"]);
        assert_eq!([words(3)[0], words(3)[2], words(3)[5], words(3)[6]], ["2", "2", "2,500", "37.5%"]);
        let ([live, deleted], [small, none]) = (bar(1), bar(2));
        assert!(
            live.abs_diff(deleted) <= 1 && none == 0 && (small * 2..small * 4).contains(&(live + deleted)),
            "{lines:#?}"
        );
        assert!(lines.len() == 5 && lines[1].chars().count() <= width.into() && live * 8 > width.into(), "{lines:#?}");
    }
}
