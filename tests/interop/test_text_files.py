"""CSV and JSON as people and other programs write them."""

import json
import math

import pytest

from shells import Shell


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('n,id\n"7,654,321",1\n"45,678",2\n', ["7654321,1", "45678,2"]),
        ("n;id\n7.654.321;1\n45.678;2\n", ["7654321,1", "45678,2"]),
        ('proof,open\n"7,654,321","1,500"\n', ["7654321,1500"]),
    ],
)
def test_two_separators_in_a_number_prove_grouped_thousands(shell, text, expected):
    shell.path("f.csv").write_text(text)
    assert shell.noting("FROM 'f.csv'") == (expected, "")


@pytest.mark.parametrize(
    ("values", "line", "option"),
    [
        (["10", "20", "30", "40", "50a"], 6, "null =>"),
        (["2024-05-01", "2024-05-02", "2024-05-03", "2024-05-04", "soon"], 6, "null =>"),
        (["7/14/21", "12/25/21"], 2, "date_format =>"),
        (["2024-05-01T10:00:00Z", "2024-05-01T10:00:00"], 3, "columns =>"),
    ],
)
def test_a_column_that_fits_no_type_is_text_with_a_notice(shell, values, line, option):
    shell.path("f.csv").write_text("id,x\n" + "".join(f"1,{value}\n" for value in values))
    lines, notice = shell.noting("SELECT x FROM 'f.csv'")
    assert (lines, f"line {line}:" in notice, option in notice) == (values, True, True), notice


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("id,day\n1,03/04/2026\n", "date_format =>"),
        ("id;n\n1;1.234\n", "decimal_separator =>"),
        ("2023,2024\n2020,2021\n", "header =>"),
    ],
)
def test_two_readings_with_different_values_are_refused(shell, text, option):
    shell.path("f.csv").write_text(text)
    assert option in shell.error("FROM 'f.csv'")


def test_a_first_line_of_values_is_data(shell):
    shell.path("f.csv").write_text("4.5,17,oak\n2.5,30,elm\n")
    lines, notice = shell.noting("SELECT column3, column1 + column2 FROM 'f.csv'")
    assert (lines, "header => true" in notice) == (["oak,21.5", "elm,32.5"], True)
    assert shell.noting("SELECT oak FROM read_csv('f.csv', header => true)") == (["elm"], "")


def test_files_with_and_without_a_header_are_not_mixed(shell):
    shell.path("d/1.csv").write_text("height,tree\n4.5,oak\n")
    shell.path("d/2.csv").write_text("2.5,elm\n3.5,ash\n")
    assert "only some of the files" in shell.error("FROM 'd'")


def test_unnamed_and_repeated_columns_get_names(shell):
    shell.path("f.csv").write_text("a,,A,a_2,a\n1,2,3,4,5\n")
    result = shell.run("FROM 'f.csv'")
    assert result.stdout.splitlines() == ["a,column2,A_2,a_2_2,a_3", "1,2,3,4,5"]
    assert "column2" in result.stderr


def test_a_tsv_field_that_only_begins_with_a_quote_stands_as_it_is(shell):
    shell.path("f.tsv").write_text('id\tsaid\n1\t"No" was all\n')
    assert shell.lines("""SELECT said = '"No" was all' FROM 'f.tsv'""") == ["true"]


def test_the_nulls_of_a_single_column_survive_the_shells_csv(shell):
    shell.path("f.csv").write_text(shell.run("FROM (VALUES (NULL), ('x'), (''), (NULL)) t(s)").stdout)
    assert shell.lines("SELECT count(*), count(s) FROM 'f.csv'") == ["4,2"]


def test_a_row_of_nulls_survives_csv(shell):
    shell.lines("COPY (FROM (VALUES (1, 2), (NULL, NULL), (3, 4)) t(a, b)) TO 'f.csv'")
    assert shell.lines("SELECT count(*), count(a) FROM read_csv('f.csv', keep_empty_rows => true)") == ["3,2"]
    assert "line 3: rows with no value" in shell.run("FROM 'f.csv'").stderr


def test_pythons_bare_nan_and_infinity_are_numbers(shell):
    rows = [{"x": x, "s": "NaN, no Infinity", "l": [x]} for x in (math.nan, 0.5, -math.inf)]
    shell.path("f.json").write_text(json.dumps(rows))
    assert shell.lines("SELECT isnan(x), x < 0, l[1] > 0, length(s) FROM 'f.json'") == [
        "true,false,true,16",
        "false,false,true,16",
        "false,true,false,16",
    ]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1776, "Up", True], ["1776", "Up", "true"]),
        (["x", [1]], ["x", "[1]"]),
        (["2024-06-07T08:09:10.1234567", "9999-12-31T23:59:59"], None),
    ],
)
def test_json_of_mixed_kinds_is_text_with_a_notice(shell, values, expected):
    shell.path("f.jsonl").write_text("".join(json.dumps({"v": value}) + "\n" for value in values))
    lines, notice = shell.noting("FROM 'f.jsonl'")
    assert (lines, "line 2:" in notice, "columns =>" in notice) == (expected or values, True, True), notice


def test_only_the_mixed_part_of_a_json_object_is_text(shell):
    shell.path("f.jsonl").write_text('{"o": {"n": 1, "m": 2}}\n{"o": {"n": 3, "m": "two"}}\n')
    assert shell.lines("SELECT o.n + 1, o.m FROM 'f.jsonl'") == ["2,2", "4,two"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [(["Ada", "C"], ["Ada", "C"]), ([3, None, 40], ["3", "", "40"]), ([0.5, math.nan], ["0.5", "NaN"])],
)
def test_an_array_of_scalars_is_one_column(shell, values, expected):
    shell.path("f.json").write_text(json.dumps(values))
    assert shell.lines("SELECT value FROM 'f.json'") == expected
