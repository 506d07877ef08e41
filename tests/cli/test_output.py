"""No output replaces its input, alters a cell that it only copies, or leaves a part behind."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

FIT = "fit in.csv --target y --x x"
CLEAN = "x,y\n1.5,2\n2.5,3.5\n4,4\n1000,9\n"


def test_standard_input_is_not_replaced(cli, monkeypatch):
    text = CLEAN + "7,NA\n"
    Path("a.csv").write_text(text)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    done = cli("fit - --target y --drop-missing --output a.csv")
    assert (done.code, "would destroy it" in done.err, Path("a.csv").read_text()) == (2, True, text)


def test_the_input_is_known_under_another_name(cli, monkeypatch):
    Path("in.csv").write_text(CLEAN)
    os.link("in.csv", "same.csv")
    assert "named twice" in cli(f"{FIT} --output same.csv").err
    with open("in.csv", "a") as appended, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", appended)
        assert cli(FIT).code == 2
    assert Path("in.csv").read_text() == CLEAN


def test_amounts_are_copied_and_formulas_are_made_inert(cli):
    same = ["-5%", "-$3.50", "+2.5 kg", "-1.234,5 €", "-1e-3", "-", "--", "007", " a b ", "1.10"]
    formulas = ["=1+1", "@me", "-2+3", "+A1", "-SUM(A1:A2)", "-1+cmd|' /C calc'!A0", "-$A$1"]
    notes = same + formulas
    table = pd.DataFrame({"x": range(len(notes)), "y": range(len(notes)), "=note ": notes})
    cli(f"{FIT} --output out.csv", table.to_csv(index=False))
    assert pd.read_csv("out.csv", dtype=str)["'=note "].tolist() == same + ["'" + cell for cell in formulas]


def test_parquet_keeps_text_that_a_number_would_change(cli):
    text = "x,y,version,code,size,count\n1.50,2,1.1,007,0.5,3\n2,3,1.10,8,2,\n4,4,1E5,9,1.25,-4\n"
    cli(f"{FIT} --output out.parquet", text)
    written = pd.read_parquet("out.parquet")
    assert written["version"].tolist() == ["1.1", "1.10", "1E5"]
    assert written["code"].tolist() == ["007", "8", "9"]
    assert written[["x", "size"]].to_dict("list") == {"x": [1.5, 2, 4], "size": [0.5, 2, 1.25]}
    assert written["count"].dropna().tolist() == [3, -4]


def test_decimal_commas_are_written_as_they_were_read(cli):
    done = cli(f"{FIT} --predict in.csv", "x;y\n0,5;1,25\n1,5;2,25\n2,5;3,25\n")
    written = pd.read_csv(io.StringIO(done.out), sep=";", decimal=",")
    assert written["prediction"].tolist() == pytest.approx([1.25, 2.25, 3.25])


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


def test_sigterm_during_a_write_leaves_nothing(cli, monkeypatch):
    def terminated(self, path, **_):
        Path(path).write_text("half")
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL  # or the signal would end the tests
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(pd.DataFrame, "to_csv", terminated)
    assert cli(f"{FIT} --output out.csv", CLEAN).code == 143
    assert os.listdir() == ["in.csv"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.slow
def test_the_oldest_compiled_code_goes_when_there_is_over_200_mb(tmp_path):
    folder = tmp_path / "jlinear"
    folder.mkdir()
    for age, name in enumerate(["new-cache", "middle-cache", "old-cache"]):
        with open(folder / name, "wb") as file:
            file.truncate(90_000_000)
        os.utime(folder / name, (1e9 - age, 1e9 - age))
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, "-m", "jlinear", "fit", str(tmp_path / "none.csv"), "--target", "y"]
    subprocess.run(command, env=environment, capture_output=True, check=False)
    assert sorted(os.listdir(folder)) == ["middle-cache", "new-cache"]


def test_quote_marks_inside_a_cell_are_copied(cli):
    done = cli(f"{FIT} --predict in.csv", 'x\ty\tnote\n1\t2\t"Big" Ben\n2\t5\t"a ""b"" c"\n3\t6\t5" disk\n')
    assert done.table()["note"].tolist() == ['"Big" Ben', 'a "b" c', '5" disk']
