"""Files as people save them give the clean file's result, or one line that names the cause."""

import io
import json
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FIT = "fit in.csv --target y --x x --json"
CLEAN = "x,y\n1.5,2\n2.5,3.5\n4,4\n1000,9\n"


def slope(done):
    assert done.code == 0, done.err
    return json.loads(done.out)["coefficients"][1]["estimate"]


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (CLEAN, ""),
        (CLEAN.replace(",", ";"), ""),
        (CLEAN.replace(",", "\t"), ""),
        (CLEAN.replace(",", ", "), ""),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        ("\n" + CLEAN.replace("\n", "\n,\n\n"), ""),
        (CLEAN.replace("x,y", " X ,Y "), ""),
        (CLEAN.replace("\n", ",,\n"), ""),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal ,"),
        (CLEAN.replace("1000", '"1,000"'), "--thousands ,"),
        ('My "data\n' + CLEAN, "--skip-rows 1"),
        (CLEAN.encode("utf-16"), "--encoding utf-16"),
        (CLEAN.encode("utf-16-le"), "--encoding utf-16-le"),
        (CLEAN + "7,NA\n", "--drop-missing"),
    ],
)
def test_a_form_works_with_the_flag_that_describes_it(cli, text, flags):
    expected = pd.read_csv(io.StringIO(CLEAN)).cov()
    assert slope(cli(f"{FIT} {flags}", text)) == pytest.approx(expected.x.y / expected.x.x, rel=1e-12)


def test_parquet_and_standard_input(cli, monkeypatch):
    expected = slope(cli(FIT, CLEAN))
    assert slope(cli(FIT, pd.read_csv("in.csv").to_parquet())) == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    assert slope(cli(FIT.replace("in.csv", "-"))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.5", "2.5x"), "row 3, column 'x': '2.5x' is not a finite number"),
        (CLEAN.replace("9", "inf"), "row 5, column 'y'"),
        (CLEAN.replace("4,4", ",4"), "row 4, column 'x': the value is missing"),
        (CLEAN.replace("x,y", "xs,y"), "did you mean 'xs'?"),
        ("x,y,x\n1,2,3\n", "2 columns called 'x'"),
        (CLEAN + "1,2,3\n", "row 6: it has 3 cells"),
        ("x,y\n", "no rows"),
        ("", "is empty"),
        (b"PAR1 cut short", "not a whole Parquet file"),
        ("x,y\n01/02/2020,1\n03/04/2020,2\n05/04/2020,2\n", 'pass --date-format "%d/%m/%Y" or'),
        ("x,y\n2020-01-02,1\n2020-02-31,2\n2020-03-01,2\n", "row 3, column 'x': '2020-02-31' is not a date"),
    ],
)
def test_a_fault_gets_one_line(cli, text, message):
    done = cli(FIT, text)
    assert (done.code, done.out, done.err.count("\n")) == (2, "", 1)
    assert message in done.err


@pytest.mark.parametrize(
    ("layout", "flags"), [("%Y-%m-%d", ""), ("%d %b %Y", ""), ("%d.%m.%Y", "--date-format %d.%m.%Y")]
)
def test_dates_count_in_days(cli, layout, flags):
    table = pd.DataFrame({"x": pd.to_datetime(["2020-01-02", "2020-01-04", "2020-02-01"]), "y": [1, 5, 61]})
    assert slope(cli(f"{FIT} {flags}", table.to_csv(index=False, date_format=layout))) == pytest.approx(2)


def test_dropped_rows_are_counted(cli):
    assert "dropped 2 of 6 rows" in cli(f"{FIT} --drop-missing", CLEAN + "7,NA\n,3\n").err


def test_labels_that_look_the_same_are_one_category(cli):
    text = "town,y\nSão Paulo,1\nSa\u0303o\u00a0Paulo,3\nBern,7\nBern,9\n"
    coefficients = json.loads(cli("fit in.csv --target y --json", text).out)["coefficients"]
    assert {row["name"]: row["estimate"] for row in coefficients} == {"intercept": 8, "town[São Paulo]": -6}


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
def test_a_stray_quote_is_named_and_a_note_of_many_lines_is_read(cli, separator):
    def text(second, fourth):
        return f"x,note,y\n1.5,a,2\n2.5,{second},3.5\n4,c,4\n1000,{fourth},9\n".replace(",", separator)

    for fourth in ('5"', "d"):
        done = cli(FIT, text('"big', fourth))
        assert done.code == 2
        assert "row 3: " in done.err
        assert "quote mark" in done.err
    assert slope(cli(FIT, text('"two\nlines"', '5"'))) == slope(cli(FIT, CLEAN))


def test_an_address_of_two_lines_is_no_stray_quote(cli):
    text = 'x,home,y\n1.5,"Flat 1, Hill\nMain St, 5",2\n2.5,b,3.5\n4,c,4\n1000,d,9\n'
    assert slope(cli(FIT, text)) == slope(cli(FIT, CLEAN))


def test_parquet_columns_pass_through_unchanged(cli):
    big = 2**60 + 1
    table = pa.table(
        {
            "x": [1.5, 2.5, None, 4, 1000],
            "y": [2, 3.5, 1, 4, 9],
            "id": [big, None, 1, 2, 3],
            "ids": [[big, None], None, [], [1], [2]],
            "pair": [{"a": big}, {"a": None}, None, {"a": 1}, {"a": 2}],
            "tags": pa.array([[("k", big)], None, [], [], []], pa.map_(pa.string(), pa.int64())),
            "raw": [b"\xff", None, b"", b"a", b"b"],
        }
    )
    pq.write_table(table, "in.csv")
    assert slope(cli(f"{FIT} --drop-missing --output out.parquet"))
    assert pq.read_table("out.parquet").drop_columns("prediction").equals(table.take([0, 1, 3, 4]))
    cli(f"{FIT} --drop-missing --output out.csv")
    first = pd.read_csv("out.csv", dtype=str).iloc[0]
    assert (first.id, json.loads(first.ids), json.loads(first.tags)) == (str(big), [big, None], [["k", big]])
    assert "'ids' of in.csv holds lists" in cli("fit in.csv --target y").err


@pytest.mark.parametrize("name", ["out.csv.gz", "out.tsv.bz2", "out.csv.zip"])
def test_what_output_compressed_is_read_back(cli, name):
    expected = slope(cli(f"{FIT} --output {name}", CLEAN))
    assert pd.read_csv(name, sep="\t" if "tsv" in name else ",").shape == (4, 3)
    assert slope(cli(FIT.replace("in.csv", name))) == expected
    Path(name).write_bytes(Path(name).read_bytes()[:30])
    assert "cannot be unpacked" in cli(FIT.replace("in.csv", name)).err


def test_a_header_may_start_as_parquet_does(cli):
    assert slope(cli(FIT.replace("--x x", "--x PAR1"), CLEAN.replace("x", "PAR1"))) == slope(cli(FIT, CLEAN))


@pytest.mark.parametrize("cells", [("1974Q1", "1974Q2", "1975Q1"), ("Q1 1974", "Q2 1974", "Q1 1975")])
def test_quarters_are_dates(cli, cells):
    assert slope(cli(FIT, "x,y\n{},0\n{},180\n{},730\n".format(*cells))) == pytest.approx(2)


def test_parquet_durations_count_in_days_and_its_categories_stay_categories(cli):
    lengths = pd.DataFrame({"x": pd.to_timedelta([0, 12, 48], "h"), "y": [0, 1, 4]})
    assert slope(cli(FIT, lengths.to_parquet())) == pytest.approx(2)
    groups = pd.DataFrame({"x": pd.Categorical([1, 5, 5]), "y": [0, 1, 4]})
    assert slope(cli(FIT, groups.to_parquet())) == pytest.approx(2.5)


def test_without_an_intercept_each_category_has_its_mean(cli):
    done = cli(f"{FIT} --no-intercept", "x,y\na,1\na,3\nb,7\nb,9\n")
    found = {row["name"]: row["estimate"] for row in json.loads(done.out)["coefficients"]}
    assert found == {"x[a]": 2, "x[b]": 8}
