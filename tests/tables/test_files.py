import csv
import datetime as dt
import gzip
import io
import json

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import kwikbandit as kb
from kwikbandit.tables import read_table, scan_table, text

CLEAN = "city,age,spend\nKöln,31,1234.5\nOslo,45,20.25\nLima,22,3.5\n"
EXPECTED = pl.DataFrame(
    {"city": ["Köln", "Oslo", "Lima"], "age": [31, 45, 22], "spend": [1234.5, 20.25, 3.5]}
)
SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank lines": CLEAN.replace("Oslo", "\n  \n,,\nOslo") + "\n\n",
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", ").replace("Oslo", " Oslo "),
    "title": "Sales report,,\nMade on,Monday\n\n" + CLEAN,
    "separator line": "sep=,\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "currency": CLEAN.replace("1234.5", '"$1,234.5"'),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "separate accents": CLEAN.replace("ö", "o\u0308"),
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize("name", SAVED_AS)
def test_ways_of_saving_a_csv_file_give_one_table(write, name):
    assert read_table(write(SAVED_AS[name])).equals(EXPECTED)


def test_other_formats_give_the_same_table(write, tmp_path):
    EXPECTED.write_parquet(tmp_path / "t.parquet")
    (tmp_path / "parts").mkdir()
    for number, row in ((1, 0), (2, 1), (10, 2)):
        EXPECTED[row].write_parquet(tmp_path / "parts" / f"part-{number}.parquet")
    with xlsxwriter.Workbook(tmp_path / "t.XLSX") as book:
        book.add_worksheet("About").write(0, 0, "Read me")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 0, "Sales report")
        for place, row in enumerate([EXPECTED.columns, *EXPECTED.rows()], 3):
            sheet.write_row(place, 0, row)
    paths = [
        write(gzip.compress(CLEAN.encode()), "t.csv.gz"),
        write(EXPECTED.write_ndjson(), "t.jsonl"),
        write(json.dumps(EXPECTED.to_dicts(), indent=1), "t.json"),
        *(tmp_path / name for name in ("t.parquet", "parts", "parts/*.parquet", "t.XLSX")),
    ]
    assert [path.name for path in paths if not read_table(path).equals(EXPECTED)] == []
    assert next(scan_table(tmp_path / "t.XLSX")).lines.tolist() == [5, 6, 7]
    with pytest.raises(kb.InputError, match="About, Data"):
        read_table(tmp_path / "t.XLSX", sheet="Other")


def test_types_follow_the_values(write):
    table = read_table(
        write(
            "zip,country,score,vip,day,moment,doors\n"
            "02134,NA,NA,TRUE,2024-03-15,2024-03-15T10:00:00+02:00,2\n"
            "10001,NZ,1.5,false,2024-03-16,2024-03-15 10:00Z,more\n"
        )
    )
    moment = dt.datetime(2024, 3, 15, 8, tzinfo=dt.UTC)
    assert table.row(0) == ("02134", "NA", None, True, dt.date(2024, 3, 15), moment, "2")
    assert read_table(write(CLEAN), text=["AGE"])["age"].to_list() == ["31", "45", "22"]


def test_types_may_widen_after_the_first_block(write, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 40)
    table = read_table(write("a,b\n" + "1,\n" * 40 + "2.5,x\n"))
    assert table.row(0) == (1.0, None)
    assert table.row(-1) == (2.5, "x")


def test_a_stray_word_does_not_turn_json_numbers_into_categories(write):
    lines = "".join(f'{{"a": {value}, "b": 1}}\n' for value in (1.5, '"n/a"', "NaN"))
    assert read_table(write(lines, "t.jsonl"))["a"].to_list() == [1.5, None, None]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (CLEAN + "Rome,7\n", "t.csv", "line 5: it has 2 fields"),
        (CLEAN + "Rome,7,1,1\n", "t.csv", "line 5: it has 4 fields"),
        (CLEAN + '"Rome,7,1\nBonn,2,3\n', "t.csv", "line 5: a quotation mark"),
        (CLEAN + '"two\nlines",1,2\nRome,old,1\n', "t.csv", "line 7: column 'age' has 'old'"),
        ("a\tb\n1,234\tx\n2,500\ty\n", "t.tsv", "decimals or thousands"),
        ("a;b\n900;x\n8.000;y\n", "t.csv", "'8.000'.*decimals or thousands"),
        ("a,a\n1,2\n", "t.csv", "2 columns named 'a'"),
        ("a,b\n", "t.csv", "no rows"),
        ("^a$,b\n1,2\n", "t.csv", "takes for a pattern"),
        ("", "t.csv", "empty"),
        (CLEAN.encode("cp1252"), "t.csv", "not UTF-8"),
        ('{"a": 1}\n\n{"a": \n', "t.jsonl", "line 3: it is not valid JSON"),
        ('{"a": ' + "[" * 100_000 + "\n", "t.jsonl", "line 1: it is nested deeper"),
        ('{"a": "' + "]" * 900 + '", "b": ' + '{"a":' * 900 + "1" + "}" * 901, "t.jsonl", "nested deeper"),
        (gzip.compress(CLEAN.encode())[:-12], "t.csv.gz", "cannot be read"),
        ("words", "t.parquet", "cannot be read as Parquet"),
        ("words", "t.xlsx", "cannot be read as a spreadsheet"),
    ],
    ids=range(17),
)
def test_bad_files_are_refused_with_the_cause(write, content, name, message):
    with pytest.raises(kb.InputError, match=message):
        read_table(write(content, name))


def test_an_encoding_can_be_named_and_a_missing_file_is_named(write, tmp_path):
    assert read_table(write(CLEAN.encode("utf-16")), encoding="utf-16").equals(EXPECTED)
    with pytest.raises(kb.InputError, match="there is no file"):
        read_table(tmp_path / "absent.csv")


@given(
    st.lists(st.text('ab,"\n', max_size=6).map("x{}x".format), min_size=1, max_size=20), st.integers(12, 90)
)
def test_quoted_cells_survive_any_block_boundary(tmp_path_factory, cells, size):
    written = io.StringIO()
    csv.writer(written, lineterminator="\n").writerows([["place", "cell"], *enumerate(cells)])
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_text(written.getvalue())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_SIZE", size)
        assert read_table(path).rows() == list(enumerate(cells))


def test_brackets_in_json_strings_are_not_nesting(write):
    line = '{"say": "\\"' + ":[" * 70 + '"}\n'
    assert read_table(write(line, "table.jsonl"))["say"].to_list() == ['"' + ":[" * 70]


@pytest.mark.parametrize(
    "usual", ['"b": 1', '"b": null', '"b": "10:30"', '"b": "\\u003a"', '"b": "\\":null"', '"b": ["x:y"]']
)
@pytest.mark.parametrize("last", ['"a": 1, "late": 2', '"late": 2', '"a": 1.5', '"a": 1, "late": {"x": 2}'])
def test_what_only_the_last_json_line_has_is_kept(write, usual, last):
    lines = [f'{{"a": 1, {usual}}}', *['{"a": 1}'] * 300, f"{{{last}}}"]
    table = read_table(write("\n".join(lines), "t.jsonl"))
    assert table.equals(pl.DataFrame(list(map(json.loads, lines)), infer_schema_length=None))


def test_a_json_field_can_be_kept_as_text(write):
    path = write('{"size": 9}\n' * 5 + '{"size": "XL"}\n', "table.jsonl")
    with pytest.raises(kb.InputError, match="have the column read as text"):
        read_table(path)
    assert read_table(path, text=["size"])["size"].to_list() == ["9"] * 5 + ["XL"]


def test_json_lines_may_have_thousands_of_text_fields(write):
    record = {f"field number {place}": "x" for place in range(6000)}
    assert read_table(write(json.dumps(record) + "\n", "t.jsonl")).to_dicts() == [record]


@pytest.mark.parametrize(
    "content", [CLEAN.replace(",", " "), " " + CLEAN.replace(",", "   ").replace("\n", " \n ")]
)
def test_spaces_may_part_the_fields(write, content):
    assert read_table(write(content, "t.txt")).equals(EXPECTED)


def test_one_column_of_words_is_not_parted_at_its_spaces(write):
    assert read_table(write("query\nred shoes\na hat for rain\nsocks\n")).shape == (3, 1)


@pytest.mark.parametrize(
    "content", [CLEAN.partition("\n")[2], "a 1 0.5\nb 0 0.5\na 0 0.5\n", "x,y\nx,z\nw,y\n"]
)
def test_a_table_without_a_header_is_refused_as_such(write, content):
    with pytest.raises(kb.InputError, match="has no header: its first row"):
        read_table(write(content))


@pytest.mark.parametrize("header", ["0,1,2,label", "2019,2020,2021,town"])
def test_numbers_may_be_names(write, header):
    assert read_table(write(f"{header}\n1,0,2,a\n0,1,1,b\n")).columns == header.split(",")


def test_a_no_break_space_is_a_space(write):
    assert read_table(write("town\nLa Paz\nLa\N{NO-BREAK SPACE}Paz\nLima\n"))["town"].n_unique() == 2


def test_a_late_json_field_is_found_among_nulls_and_strings_that_look_like_them(tmp_path):
    lines = ['{"a": null, "b": "x"}'] * 300 + ['{"a": null, "b": "x: null", "late": 1}']
    (path := tmp_path / "log.jsonl").write_text("\n".join(lines))
    assert read_table(path)["late"].to_list() == [None] * 300 + [1]


@pytest.mark.parametrize("format", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d %Y"])
@pytest.mark.parametrize("clock", ["", " %H:%M"])
def test_dates_are_read_however_they_are_written(format, clock, tmp_path):
    times = [dt.datetime(2020, 10, 7, 9, 30), dt.datetime(2020, 10, 25, 18, 5)]
    (path := tmp_path / "t.csv").write_text(
        "n,joined\n" + "".join(f"1,{it:{format}{clock}}\n" for it in times)
    )
    assert read_table(path)["joined"].to_list() == [it if clock else it.date() for it in times]


@pytest.mark.parametrize(
    "cells", [["7/10/2020", "8/10/2020"], ["1.2.13", "1.2.14"], ["3 cats 2020", "4 dogs 2021"]]
)
def test_what_may_be_other_dates_or_none_stays_text(cells, tmp_path):
    (path := tmp_path / "t.csv").write_text("n,joined\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert read_table(path)["joined"].to_list() == cells
