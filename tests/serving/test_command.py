import csv
import json
import os
import signal
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import jaxrl
from jaxrl.cli import app
from jaxrl.tables import csv_reader, reading, writing
from tests.serving.policies import POLICY, assert_acts_on, frame

CLEAN = "id,height,velocity_0,velocity_1\n007,0.5,-1.25,2\n1e3,1.5,0,-0.75\n"
X = np.array([[-1.25, 2, 0.5], [0, -0.75, 1.5]])
ACTIONS = ["action0", "action1"]


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    jaxrl.save_policy(folder := tmp_path_factory.mktemp("policy"), POLICY)
    return str(folder)


@pytest.fixture
def predict(policy, tmp_path, monkeypatch):
    def run(text, *options, source="in.csv", out="out.csv"):
        if text is not None:
            Path(source).write_bytes(text if isinstance(text, bytes) else text.encode())
        return CliRunner().invoke(app, ["predict", policy, source, "--out", out, *options])

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "Site 3,,,\n\n" + CLEAN.replace("height,velocity_0", "Height (m),Velocity 0"),
        CLEAN.replace("0.5", "50%").replace("1.5", "150%").replace("-1.25", "(1.25)"),
        CLEAN.replace("id,height,velocity_0", ' ID ,"Height",  VELOCITY_0').replace(",2", ", 2 "),
        ",,,\n" + CLEAN.replace("\n", "\n\n,,,\n , \n"),
        CLEAN.replace("\n", ",,\n").strip(),
        CLEAN.replace(",", ";").replace("\n", ';"a, b, c,\nd, e, f"\n'),
    ],
)
def test_csv_as_spreadsheets_save_it(predict, text):
    assert (result := predict(text, "--keep", "id")).exit_code == 0, result.output
    table = pd.read_csv("out.csv", dtype=str)
    assert table.iloc[:, 0].tolist() == ["007", "1e3"]
    assert_acts_on(table[ACTIONS].astype(float), X)


def test_kept_text_stays_text(predict):
    notes = [" padded ", 'a "b",\nc', "-1.50", "NA", "", "=1+1", "@SUM(A1)", "-2+3"]
    frame(np.zeros((8, 3))).assign(**{"=note": notes}).to_csv("in.csv", index=False)
    assert "apostrophe: 3" in predict(None, "--keep", "=note").stdout
    with open("out.csv", newline="") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=note", *notes[:5], "'=1+1", "'@SUM(A1)", "'-2+3"]
    predict(None, "--keep", "=note", out="out.parquet")
    assert pq.read_table("out.parquet")["=note"].to_pylist() == notes


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_blocks_change_nothing(predict, monkeypatch, suffix):
    monkeypatch.setattr(csv_reader, "_BLOCK_BYTES", 512)
    monkeypatch.setattr(csv_reader, "_BYTES_A_COLUMN", 0)
    monkeypatch.setattr(reading, "_MOST_ROWS", 10)
    monkeypatch.setattr(writing, "_GROUP_BYTES", 500)
    table = frame(np.random.default_rng(0).normal(size=(100, 3))).assign(id=range(100))
    getattr(table, f"to_{suffix}")(f"in.{suffix}", index=False)
    options = "--sample", "--seed=3", "--log-prob", "--keep=id,height", "--json"
    result = predict(None, *options, source=f"in.{suffix}", out=f"out.{suffix}")
    assert json.loads(result.stdout)["rows"] == 100
    expected = jaxrl.RLPredictor(POLICY).predict(
        table, jax.random.key(3), return_log_prob=True, keep=["id", "height"]
    )
    written = getattr(pd, f"read_{suffix}")(f"out.{suffix}")
    pd.testing.assert_frame_equal(written, expected, check_dtype=False, atol=1e-3)


def test_a_log_and_a_file_with_no_rows(predict):
    obs = {"height": X[:, 2], "velocity": X[:, :2]}
    jaxrl.write_batch(
        "log.parquet", jaxrl.SampleBatch({"obs": obs, "actions": X, "rewards": X[:, 0]})
    )
    predict(None, source="log.parquet")
    assert_acts_on(pd.read_csv("out.csv"), X)
    assert (
        "CSV cannot hold" in predict(None, "--keep=obs", source="log.parquet", out="a.csv").stderr
    )

    pq.write_table(pq.read_table("log.parquet")[:0], "none.parquet")
    for source, text in (("none.parquet", None), ("none.csv", CLEAN.split()[0])):
        assert predict(text, "--overwrite", source=source).exit_code == 0
        assert Path("out.csv").read_text() == '"action0","action1"\n'


WORDY = CLEAN.replace("0.5", "tall").replace("1.5", "short")


def test_a_feature_that_is_text(predict):
    assert predict(WORDY, "--labels", "Height=short,tall").exit_code == 0
    assert_acts_on(pd.read_csv("out.csv"), np.c_[X[:, :2], [1, 0]])


LONG = CLEAN + "1,1,1,1\n\n , \n" * 100


@pytest.mark.parametrize(
    ("text", "option", "message"),
    [
        (LONG + "1,tall,1,1", "", "in.csv, line 304: column 'height' is 'tall', not a number."),
        (LONG + "1,1,,1", "", "in.csv, line 304: column 'velocity_0' is"),
        (LONG + "1,1,1", "", "in.csv, line 304: It has 3 cells, and the header on line 1 has 4."),
        (
            (LONG + "1,1,1,1").replace(",", ";") + ",5",
            "",
            "line 304: column 'velocity_1' is '1,5', and",
        ),
        (CLEAN.replace("height", "heigth"), "", "in.csv: There is no column 'height'"),
        (LONG + "Total,102,98.75,101.25", "", "in.csv, line 304: It sums up other rows ('Total')"),
        (LONG + ",102,98.75,101.25", "", "in.csv, line 304: It holds the totals"),
        (
            "height;velocity_0;velocity_1\n1.200;1;1",
            "",
            "line 2: column 'height' is '1.200', which",
        ),
        (WORDY, "", "line 2: column 'height' is 'tall', not a number. If it holds choices"),
        (WORDY, "--labels=height=tall,small", "line 3: column 'height' is 'short', and none of"),
        (CLEAN, "--keep=name", "There is no column 'name'"),
        (CLEAN + '1,1,1,"12 inch\n1,1,1,1\n', "--keep=id", "line 4"),
        ("note," + CLEAN.replace("\n0", '\n"a,0').replace("\n1", '\n"b,1'), "", "line 2: A quoted"),
        (CLEAN.replace("007", "é").encode("cp1252"), "", "not UTF-8"),
        (CLEAN.encode("utf-16"), "", "not UTF-8"),
        ("0.5,-1.25,2\n1,1,1", "", "Put a header above it"),
        ("", "", "It is empty"),
        (CLEAN, "--out=out.xlsx", "must end in .csv, .tsv, .parquet"),
        (CLEAN, "--out=./in.csv", "is the input"),
    ],
)
def test_a_failure_is_named_and_changes_no_file(predict, monkeypatch, text, option, message):
    monkeypatch.setattr(csv_reader, "_BLOCK_BYTES", 128)
    monkeypatch.setattr(csv_reader, "_BYTES_A_COLUMN", 0)
    monkeypatch.setattr(writing, "_GROUP_BYTES", 0)
    Path("out.csv").write_text("mine")
    result = predict(text, "--overwrite", *option.split())
    assert (result.exit_code, message in result.stderr) == (1, True), result.output
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (["in.csv", "out.csv"], "mine")


def test_an_earlier_output_is_replaced_only_on_request(predict):
    assert predict(CLEAN).exit_code == 0
    assert "Pass --overwrite" in predict(CLEAN).stderr


def test_a_terminated_run_leaves_nothing(predict, monkeypatch):
    monkeypatch.setattr(writing.Sink, "write", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert predict(CLEAN).exit_code == 128 + signal.SIGTERM
    assert os.listdir() == ["in.csv"]
