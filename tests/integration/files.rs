//! Plain files, as programs write them and as people save them.

use std::io::Write;
use std::sync::Arc;

use nunatak::datafusion::arrow::array::*;
use nunatak::datafusion::arrow::datatypes::Int8Type;
use nunatak::datafusion::parquet::arrow::ArrowWriter;
use object_store::ObjectStoreExt;

use crate::support::Lake;

const CLEAN: &str =
    "Id,Shop,Code,Day,Price,Note\n1,Café Sud,01234,2026-01-25,9.50,\"red, round\"\n2,Mill,20095,2026-03-04,1250.00,\n";
const CLEAN_TYPES: &str = "Id bigint, Shop string, Code string, Day date, Price decimal(18,2), Note string";
const CLEAN_ROWS: [&str; 2] = ["1 Café Sud 01234 2026-01-25 9.50 red, round", "2 Mill 20095 2026-03-04 1250.00 NULL"];

impl Lake {
    /// Returns the path, as an SQL string.
    fn save(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        format!("'{}'", path.display())
    }

    fn path(&self, name: &str) -> String {
        format!("'{}/{name}'", self.folder.display())
    }

    async fn types(&self, source: &str) -> String {
        let columns = self.run(&format!("DESCRIBE SELECT * FROM {source}")).await;
        columns.iter().map(|row| row.rsplitn(4, ' ').last().unwrap()).collect::<Vec<_>>().join(", ")
    }

    async fn rows(&self, source: &str) -> Vec<String> {
        self.run(&format!("SET datafusion.execution.target_partitions = 1; SELECT * FROM {source}")).await
    }

    async fn refusal(&self, source: &str, parts: &[&str]) {
        let error = self.error(&format!("SELECT * FROM {source}")).await.to_string();
        parts.iter().for_each(|part| assert!(error.contains(part), "'{part}' is not in: {error}"));
    }
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_saved_file_gives_the_rows_of_a_clean_one() {
    let lake = Lake::new();
    let parted =
        |delimiter: &str| CLEAN.replace(',', delimiter).replace(&format!("\"red{delimiter} round\""), "red, round");
    let german = parted(";").replace("9.50", "9,50").replace("1250.00", "1.250,00");
    let dated = |first, second| CLEAN.replace("2026-01-25", first).replace("2026-03-04", second).into_bytes();
    let (head, tail) = CLEAN.split_at(40);
    let saved = [
        ("clean.csv", CLEAN.into()),
        ("a [copy] #2 %20.CSV", format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n")).into()),
        ("mac.csv", CLEAN.replace('\n', "\r").trim_end().into()),
        ("unicode.txt", utf16(&format!("\u{FEFF}{}", parted("\t")), u16::to_le_bytes)),
        ("big-endian.csv", utf16(&format!("\u{FEFF}{CLEAN}"), u16::to_be_bytes)),
        ("tabs.tsv", parted("\t").into()),
        ("bars.csv", parted("|").into()),
        ("german.csv", german.clone().into()),
        ("stated.csv", format!("sep=;\n{german}").into()),
        ("title.csv", format!("Sales, first quarter\n\n{german}").into()),
        ("padded.csv", format!("Sales,,,,,\nExported,2026-04-01,,,,\n,,,,,\n{CLEAN},,,,,\n").into()),
        ("gaps.csv", CLEAN.replace('\n', "\n\n  \n").into()),
        ("spaces.csv", CLEAN.replace(",", " , ").replace("red ,  round", "red, round").into()),
        ("trailing.csv", CLEAN.replace('\n', ",\n").into()),
        ("grouped.csv", CLEAN.replace("1250.00", "\"1,250.00\"").replace("20095", "\"20095\"").into()),
        ("day-first.csv", dated("25/01/2026", "04/03/2026")),
        ("month-first.csv", dated("1/25/2026", "3/4/2026")),
        ("named.csv", dated("25-Jan-2026", "4 March 2026")),
        ("parts.csv.gz", [gzip(head), gzip(tail)].concat()),
        ("small.csv.zst", zstd::encode_all(CLEAN.as_bytes(), 1).unwrap()),
    ];
    for (name, content) in saved {
        let file = lake.save(name, content);
        assert_eq!(
            (lake.types(&file).await.as_str(), lake.rows(&file).await),
            (CLEAN_TYPES, CLEAN_ROWS.map(String::from).into()),
            "{name}"
        );
    }
}

#[tokio::test]
async fn an_ambiguous_file_names_the_line_and_the_option_that_settles_it() {
    let lake = Lake::new();
    let cases: [(&[u8], &str, &str, &str); _] = [
        (
            b"a,d\nx,01/01/2026\ny,03/04/2026\n",
            "line 3: '03/04/2026'",
            "date_format => '%d/%m/%Y'",
            "x 2026-01-01|y 2026-04-03",
        ),
        (
            b"a\r\n\"x\r\ny\"\r\ncaf\xE9\r\n",
            "line 4: these bytes are not UTF-8",
            "encoding => 'windows-1252'",
            "x\r\ny|café",
        ),
        (b"a\0\n\0x\0", "line 1: a column's name cannot hold a NUL", "encoding  => 'utf-16le'", "x"),
        (b"a;n\nx;1.234\n", "line 2: '1.234'", "decimal_separator => ','", "x 1234"),
        (b"a,n\nx,\"1,234\"\n", "line 2: '1,234'", "decimal_separator => '.'", "x 1234"),
        (b"x,2025\ny,2026\n", "line 1: '2025' looks like a value", "header => false", "x 2025|y 2026"),
        (b"a,n\nx,1\ny,2\nTotal,3\n", "line 4: the last row", "footer => 1", "x 1|y 2"),
        (b"a,n\rx,1\ry\r", "line 3", "null_padding => true", "x 1|y NULL"),
        (b"a,n\n\"x,1\ny,2\n", "line 2: a quote is never closed", "quote => ''", "\"x 1|y 2"),
        (b"a\n\"5\\\" nail\"\n", "line 2", "escape => '\\'", "5\" nail"),
        (b"a;b,c\nx;y,z\n", "line 1", "delimiter => ';'", "x y,z"),
        (b"Place\n12 High St, Ely\nMain St, Rome\n", "line 1: this line has fewer cells", "skip => 1", "Main St Rome"),
        (b"a,b,,\nv,w,x,y\nq,r,s,t\n", "line 1", "header => true", "v w x y|q r s t"),
        (b"a\tn\nx\t1.250\ny\t800\n", "line 2: '1.250'", "decimal_separator => ','", "x 1250|y 800"),
        (b"ip;n\n10.100.200.123;1.234\n", "line 2: '1.234'", "decimal_separator => ','", "10.100.200.123 1234"),
        (b"a,b\nx,y,z\n", "line 2", "delimiter =>  '|'", "x,y,z"),
    ];
    for (content, cause, option, rows) in cases {
        let file = lake.save("f.csv", content);
        lake.refusal(&file, &["f.csv", cause, option.split("  ").next().unwrap()]).await;
        assert_eq!(lake.rows(&format!("read_csv({file}, {option})")).await.join("|"), rows, "{option}");
    }
}

#[tokio::test]
async fn a_column_that_fits_no_type_is_text_until_an_option_settles_it() {
    let lake = Lake::new();
    for (content, as_text, option, settled) in [
        ("d\n25/04/26 08:30\n", "25/04/26 08:30", "date_format => '%d/%m/%y'", "2026-04-25T08:30:00"),
        ("d\n01/02/26\n", "01/02/26", "date_format => '%d/%m/%y'", "2026-02-01"),
        ("a,n\nx,\"1,5\"\n", "x 1,5", "decimal_separator => ','", "x 1.5"),
        ("a,w\n,kg\nx,1\ny,2\n", "NULL kg|x 1|y 2", "header => 2", "x 1|y 2"),
        ("n\n1\n2\n?\n4\n5\n", "1|2|?|4|5", "null => '?'", "1|2|NULL|4|5"),
        (
            "t\n2026-01-01 01:00Z\n2026-01-01 02:00\n",
            "2026-01-01 01:00Z|2026-01-01 02:00",
            "columns => {'t': 'TIMESTAMPTZ'}",
            "2026-01-01T01:00:00Z|2026-01-01T02:00:00Z",
        ),
    ] {
        let file = lake.save("f.csv", content);
        assert_eq!(lake.rows(&file).await.join("|"), as_text);
        assert_eq!(lake.rows(&format!("read_csv({file}, {option})")).await.join("|"), settled, "{option}");
    }
}

#[tokio::test]
async fn each_column_gets_a_type_that_holds_it_exactly() {
    let lake = Lake::new();
    let columns = [
        ("+4930123", "1", "string", "+4930123"),
        ("99999999999999999999", "-1", "decimal(38,0)", "99999999999999999999"),
        ("0.123456789012345678901", "1", "decimal(38,21)", "0.123456789012345678901"),
        ("0.30000000000000004", "1e300", "double", "0.30000000000000004"),
        ("1.234", "5.678", "decimal(18,3)", "1.234"),
        ("N/A", "7", "bigint", "NULL"),
        ("NA", "DE", "string", "NA"),
        ("Nan", "Inf", "string", "Nan"),
        ("\"\"", "x", "string", ""),
        ("\" a\"\"b \"", "x", "string", " a\"b "),
        ("TRUE", "false", "boolean", "true"),
        ("192.168.100.200", "10.100.100.100", "string", "192.168.100.200"),
        ("9999-12-31", "2026-01-01 08:30", "timestamp", "9999-12-31T00:00:00"),
        (
            "2026-01-01T05:30:00.000000001+05:30",
            "2026-01-01T00:00Z",
            "timestamptz(9)",
            "2026-01-01T00:00:00.000000001Z",
        ),
    ];
    for (first, second, data_type, value) in columns {
        let file = lake.save("f.csv", format!("k,v\na,{first}\nb,{second}\n"));
        assert_eq!(lake.types(&file).await, format!("k string, v {data_type}"), "{first}");
        assert_eq!(lake.rows(&file).await[0], format!("a {value}"));
    }
    let file = lake.save("f.csv", ",a,A,2026\n0,007,x,1.55\n");
    assert_eq!(lake.types(&file).await, "column1 bigint, a string, A_2 string, 2026 decimal(18,2)");
    assert_eq!(lake.rows(&format!("read_csv({file}, columns => {{'a': 'INT'}})")).await, ["0 7 x 1.55"]);
    let named = format!(
        "read_csv({file}, skip = 1, header = false, columns = {{'p': 'INT', 'q': 'TEXT', 'r': 'TEXT', 's': 'FLOAT'}})"
    );
    assert_eq!(lake.one(&format!("SELECT s, q FROM {named}")).await, "1.55 007");
    for (options, cause) in [
        ("columns => {'2026': 'DECIMAL(9, 1)'}", "line 2: '1.55' in column 2026 does not fit decimal(9,1)"),
        ("columns => {'A_3': 'INT'}", "did you mean A_2"),
        ("delimeter => ';'", "did you mean delimiter"),
        ("encoding => 'utf-9'", "unknown encoding"),
        ("skip => -1", "negative"),
        ("skip => 9", "is empty"),
    ] {
        lake.refusal(&format!("read_csv({file}, {options})"), &[cause]).await;
    }
}

/// With many files, each one's share of the sample is small enough to go beyond here.
#[tokio::test(flavor = "multi_thread")]
async fn rows_beyond_the_sample_are_checked_and_windows_cut_nothing() {
    let lake = Lake::new();
    (0..1000).for_each(|index| drop(lake.save(&format!("in/{index}.csv"), "")));
    let rows: String = (0..30_000).map(|row| format!("{row},\"é\r\n\"\"{row}\"\r\n")).collect();
    lake.save("in/long.csv", format!("n,s\r\n{rows}01067,x\r\n"));
    let folder = lake.path("in");
    lake.refusal(&folder, &["long.csv, line 60002: '01067' in column n does not fit bigint", "full_scan => true"])
        .await;
    let source = format!("read_csv({folder}, full_scan => true)");
    assert_eq!(
        lake.one(&format!(
            "SELECT count(*), count(*) FILTER (WHERE s = 'é\r\n\"' || n), min(n) FILTER (WHERE s = 'x') FROM {source}"
        ))
        .await,
        "30001 30000 01067"
    );

    let rows: String = (0..30_000).map(|row| format!("{{\"n\": -{row}.5e0}}\r\n")).collect();
    assert_eq!(
        lake.one(&format!("SELECT count(*), min(n) FROM {}", lake.save("long.jsonl", &rows))).await,
        "30000 -29999.5"
    );
    (0..1000).for_each(|index| drop(lake.save(&format!("json/{index}.json"), "")));
    lake.save("json/long.json", rows + "{\"late\": 1}");
    lake.refusal(&lake.path("json"), &["line 30001: the key late", "full_scan"]).await;
}

#[tokio::test]
async fn json_keeps_its_nesting_digits_and_instants() {
    let lake = Lake::new();
    let first = r#"{"id": 18446744073709551617, "at": "2026-01-15T08:30:00Z", "zip": "01067", "d": {"os": "\u00e9", "n": [1, 2.5]}}"#;
    let second = r#"{"d": null, "at": "2026-01-15 14:00:00+05:30", "id": 2, "ok": true}"#;
    for content in [
        format!("{first}\n{second}").into_bytes(),
        utf16(&format!("\u{FEFF}{first}\r\n\r\n{second}\r\n"), u16::to_le_bytes),
        format!("[\n{},\n{second}\n]", first.replace(", ", ",\n")).into_bytes(),
    ] {
        lake.run(&format!("CREATE OR REPLACE TABLE t AS SELECT * FROM {}", lake.save("e.JSONL", content))).await;
        assert_eq!(
            lake.types("t").await,
            "id decimal(38,0), at timestamptz, zip string, d struct<os:string,n:array<double>>, ok boolean"
        );
        assert_eq!(
            lake.rows("t ORDER BY id").await,
            [
                "2 2026-01-15T08:30:00Z NULL NULL true",
                "18446744073709551617 2026-01-15T08:30:00Z 01067 {os: é, n: [1.0, 2.5]} NULL"
            ]
        );
    }
    let mixed = lake.save("m.json", "{\"a\": 1, \"m\": {\"x\": 1}}\n{\"a\": [\"x\"], \"m\": {\"y\": 2}}");
    assert_eq!(lake.types(&mixed).await, "a string, m struct<x:bigint,y:bigint>");
    let declared = format!("read_json({mixed}, columns => {{'a': 'STRING', 'm': 'MAP<STRING, INT>'}})");
    assert_eq!(lake.rows(&declared).await, ["1 {x: 1}", "[\"x\"] {y: 2}"]);
    for (content, cause) in [
        ("{\"a\": 1}\n{\"a\": 2", "line 2: this is not valid JSON"),
        ("[{\"a\": 1},\n", "ends inside its array"),
        ("{\"a\": 1}\n7", "line 2: expected a JSON object"),
        ("{\"a\": 1, \"a\": 2}", "comes twice"),
        (&format!("{{\"a\": {}{}}}", "[".repeat(99), "]".repeat(99)), "nested more than"),
    ] {
        lake.refusal(&lake.save("bad.json", content), &[cause]).await;
    }
}

/// Each file has `{n}` for the number of its row, and a note that is that number between two marks.
#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_many_threads_convert_keeps_its_rows_in_order_and_its_lines() {
    let lake = Lake::new();
    lake.run("SET datafusion.execution.target_partitions = 8").await;
    for (name, [start, row, between, end], marks, lines_per_row) in [
        ("a.csv", ["id,note\n", "{n},<{n}>", "\n", ""], ["<", ">"], 1),
        ("b.csv", ["id,note\r\n", "{n},\"\"\"\r\n1,{n}\n\"", "\r\n\r\n", "\r\n"], ["\"\r\n1,", "\n"], 4),
        ("c.csv", ["id;note\r", "{n}; 5\" {n}é", "\r", "\r"], ["5\" ", "é"], 1),
        ("d.tsv", ["id\tnote\n", "{n}\t\"<{n}>", "\n", "\n"], ["\"<", ">"], 1),
        ("e.json", ["\n", r#"{"id": {n}, "note": "}\n{{n}"}"#, "\n", "\n"], ["}\n{", ""], 1),
        ("f.json", ["\n", "{\"note\": \"<{n}\", \"x\": [{}\n,\n{}], \"id\": {n}}", " ", ""], ["<", ""], 2),
        ("g.json", ["[\n", "{\n\"id\": {n}, \"note\": \"<{n}\"\n}", ",\n", "]"], ["<", ""], 3),
        ("h.json", ["\r\n", r#"{"id": {n}, "note": "<{n}", "x": NaN}"#, "\r\n", ""], ["<", ""], 1),
    ] {
        // The larger file outgrows the reader's window several times.
        for (rows, batch_size) in [(100, 3), (120_000, 8192)] {
            lake.run(&format!("SET datafusion.execution.batch_size = {batch_size}")).await;
            let all: Vec<_> = (0..rows).map(|n| row.replace("{n}", &n.to_string())).collect();
            let text = format!("{start}{}{end}", all.join(between));
            let expected: Vec<_> = (0..rows).map(|n| format!("{n} {}{n}{}", marks[0], marks[1])).collect();
            let found = lake.run(&format!("SELECT id, note FROM {}", lake.save(name, &text))).await;
            assert!(found == expected, "{name} with {rows} rows");

            // Of two misfits, the first is reported.
            let spoilt = [rows - 30, rows - 20].into_iter().fold(text, |text, n| {
                text.replace(&format!("{between}{}", all[n]), &format!("{between}{}", row.replace("{n}", "0.5")))
            });
            let function = if name.ends_with("json") { "read_json" } else { "read_csv" };
            let source = format!("{function}({}, columns => {{'id': 'INT'}})", lake.save(name, spoilt));
            lake.refusal(&source, &[&format!("line {}: '0.5' in column id", 2 + (rows - 30) * lines_per_row)]).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn folders_and_globs_match_columns_by_name_and_add_their_partitions() {
    let lake = Lake::new();
    lake.save("in/day=2026-01-01/zip=01067/n=1/a.csv", "id,note\n1,x\n");
    lake.save("in/day=2026-01-02/zip=a%2Fb/n=__HIVE_DEFAULT_PARTITION__/b.csv.gz", gzip("Extra,ID\ntrue,2\n"));
    lake.save("in/_SUCCESS", "");
    lake.save("in/_temporary/0/c.csv", "id\n3\n");
    let folder = lake.path("in");
    assert_eq!(lake.types(&folder).await, "id bigint, note string, Extra boolean, day date, zip string, n bigint");
    assert_eq!(lake.rows(&folder).await, ["1 x NULL 2026-01-01 01067 1", "2 NULL true 2026-01-02 a/b NULL"]);
    assert_eq!(lake.rows(&lake.path("in/**/*.csv")).await, ["1 x 2026-01-01 01067 1"]);
    assert_eq!(lake.metric(&format!("SELECT id FROM {folder} WHERE day > '2026-01-01'"), "files_opened").await.0, 1);
    assert_eq!(lake.one(&format!("SELECT count(*) FROM {folder} WHERE n = 5")).await, "0");

    let (out, all) = (lake.path("out/"), "SELECT value AS id, value % 3 AS k FROM range(9)");
    lake.run(&format!("COPY ({all}) TO {out} STORED AS PARQUET PARTITIONED BY (k)")).await;
    assert_eq!(lake.one(&format!("SELECT sum(id), count(*) FROM {out} WHERE k = 2 AND id > 2")).await, "13 2");
    assert_eq!(lake.one(&format!("SELECT count(*), max(k), min(id) FROM {}", lake.path("out/k=[12]"))).await, "6 2 1");
    lake.save("out/k=1/torn.parquet", "PAR1");
    lake.refusal(&out, &["torn.parquet is not a whole Parquet file"]).await;

    lake.save("in/notes.md", "");
    lake.refusal(&folder, &["notes.md does not tell its format"]).await;
    lake.refusal(&lake.path("in/*.tsv"), &["no such file"]).await;
    lake.refusal(&lake.save("cut.csv.gz", &gzip(CLEAN)[..40]), &["cut.csv.gz"]).await;
    lake.run("CREATE TABLE t AS SELECT 1 AS id").await;
    lake.refusal(&lake.path("default/t"), &["iceberg_scan"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn files_are_read_from_an_applications_object_store() {
    let (lake, store) = (Lake::new(), Arc::new(object_store::memory::InMemory::new()));
    for key in ["in/k=1/a.csv", "in/k=2/a.csv", "other/a.csv"] {
        store.put(&key.into(), CLEAN.into()).await.unwrap();
    }
    lake.refusal("'mem://b/in'", &["no object store"]).await;
    lake.session.context().register_object_store(&"mem://b".parse().unwrap(), store);
    assert_eq!(lake.rows("'mem://b/other/a.csv'").await, CLEAN_ROWS);
    for path in ["'mem://b/in'", "'mem://b/in/*/*.csv'"] {
        assert_eq!(lake.one(&format!("SELECT count(*), sum(k) FROM {path}")).await, "4 6");
    }
}

#[tokio::test]
async fn types_that_iceberg_lacks_are_widened_without_loss() {
    let lake = Lake::new();
    let save = |columns: Vec<(&str, ArrayRef)>| {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        format!("CREATE TABLE t AS SELECT * FROM {}", lake.save("f.parquet", writer.into_inner().unwrap()))
    };
    let nanos = save(vec![("t", Arc::new(Time64NanosecondArray::from(vec![1])))]);
    assert!(lake.error(&nanos).await.to_string().contains("nanoseconds, which would be lost"));
    lake.run(&save(vec![
        ("a", Arc::new(Int8Array::from(vec![i8::MIN]))),
        ("b", Arc::new(UInt16Array::from(vec![u16::MAX]))),
        ("c", Arc::new(UInt32Array::from(vec![u32::MAX]))),
        ("d", Arc::new(UInt64Array::from(vec![u64::MAX]))),
        ("e", Arc::new(DictionaryArray::<Int8Type>::from_iter(["x"]))),
        ("f", Arc::new(TimestampMillisecondArray::from(vec![-1]).with_timezone("Asia/Tokyo"))),
        ("g", Arc::new(TimestampNanosecondArray::from(vec![1]))),
        ("h", Arc::new(Time32MillisecondArray::from(vec![1]))),
    ]))
    .await;
    assert_eq!(
        lake.types("t").await,
        "a int, b int, c bigint, d decimal(20,0), e string, f timestamptz, g timestamp(9), h time"
    );
    assert_eq!(
        lake.rows("t").await,
        [
            "-128 65535 4294967295 18446744073709551615 x 1969-12-31T23:59:59.999Z 1970-01-01T00:00:00.000000001 00:00:00.001"
        ]
    );
}

#[tokio::test]
async fn nothing_is_taken_from_another_file_or_dropped_by_a_format() {
    let lake = Lake::new();
    for (name, content) in [
        ("n/de.csv", "a;v\n1;1,5"),
        ("n/_ch.csv", "a;v\n2;1.250"),
        ("d/uk.csv", "d\n13/04/2026"),
        ("d/us.csv", "d\n03/04/2026"),
    ] {
        lake.save(name, content);
    }
    lake.refusal(&lake.path("n/*.csv"), &["_ch.csv, line 2", "decimal_separator"]).await;
    lake.refusal(&lake.path("d"), &["us.csv, line 2", "date_format"]).await;
    let file = lake.save("f.csv", "d\n01/02/26\n");
    for (format, cause) in [("%F %H", "a time needs"), ("%F %I:%M", "a time needs"), ("%F %R %Z", "a zone %z")] {
        lake.refusal(&format!("read_csv({file}, date_format => '{format}')"), &[cause]).await;
    }
}
