"""Files as people save them give the clean file's result, or one line that names the cause."""

import io
import json
import sys
from pathlib import Path

import pandas as pd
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
        (CLEAN + "7,NA\n", "--drop-missing"),
    ],
)
def test_a_form_works_or_names_the_flag_that_makes_it_work(cli, text, flags):
    expected = pd.read_csv(io.StringIO(CLEAN)).cov()
    assert slope(cli(f"{FIT} {flags}", text)) == pytest.approx(expected.x.y / expected.x.x, rel=1e-12)
    if flags:
        refused = cli(FIT)
        assert (refused.code, refused.out, refused.err.count("\n")) == (2, "", 1)
        assert flags.split()[0] in refused.err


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
        (CLEAN.replace("x,y", "x,y,x"), "2 columns called 'x'"),
        (CLEAN + "1,2,3\n", "line 6"),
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


def test_copied_text_stays_text(cli):
    cli(f"{FIT} --output out.csv", "x,y,=note\n1,2,=1+1\n2,-3,007\n4,4,@me\n")
    copied = pd.read_csv("out.csv", dtype=str)
    assert copied.iloc[:, 1:3].to_dict("list") == {"y": ["2", "-3", "4"], "'=note": ["'=1+1", "007", "'@me"]}


def test_output_is_written_whole_or_not_at_all(cli, monkeypatch):
    def full_disk(self, path, **_):
        Path(path).write_text("half")
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("earlier")
    monkeypatch.setattr(pd.DataFrame, "to_csv", full_disk)
    assert cli(f"{FIT} --output out.csv", CLEAN).code == 2
    assert {p.name: p.read_text() for p in Path().iterdir()} == {"in.csv": CLEAN, "out.csv": "earlier"}
    assert "named twice" in cli(f"{FIT} --output in.csv").err
    assert "a folder that exists" in cli(f"{FIT} --output no/out.csv").err


def test_labels_that_look_the_same_are_one_category(cli):
    text = "town,y\nSão Paulo,1\nSa\u0303o\u00a0Paulo,3\nBern,7\nBern,9\n"
    coefficients = json.loads(cli("fit in.csv --target y --json", text).out)["coefficients"]
    assert {row["name"]: row["estimate"] for row in coefficients} == {"intercept": 8, "town[São Paulo]": -6}
