import re

import numpy as np
import pandas as pd
import pytest

import jaxrl
from jaxrl.tables import csv_reader
from tests.logs.samples import assert_holds, csv_text, lengths, log, without

LOG = log()
TEXT = csv_text(LOG)
HEADER, BODY = TEXT.split("\n", 1)


def read(tmp_path, text, columns=None):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return jaxrl.read_batch(tmp_path / "log.csv", columns)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip(),
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(",", "\t"),
        "sep=;\n" + TEXT.replace(",", ";"),
        TEXT.replace(",", ";"),
        TEXT.replace(",", ";").replace(".", ","),
        TEXT.replace(",", " , "),
        TEXT.upper(),
        TEXT.replace("True", "1").replace("False", "0"),
        TEXT.replace("\n", ",,\n"),
        re.sub(r"([^,\n]+)", r'"\1"', TEXT),
        "\n" + TEXT.replace("\n", "\n\n") + "," * 9 + "\n  \n",
    ],
)
def test_as_people_save_it(tmp_path, text):
    assert_holds(read(tmp_path, text), LOG)


def test_from_pandas_own_writers(tmp_path):
    wide = LOG | {"obs": np.arange(9 * 12.0).reshape(9, 12)}
    (tmp_path / "clean.csv").write_text(csv_text(wide))
    frame = pd.read_csv(tmp_path / "clean.csv").sort_index(axis=1).set_axis(range(0, 90, 10))
    frame.to_csv(tmp_path / "log.csv")
    frame.set_axis(list("abcdefghi")).to_parquet(tmp_path / "log.parquet")
    for name in ("log.csv", "log.parquet"):
        batch = jaxrl.read_batch(tmp_path / name)
        assert batch.keys() == wide.keys()
        assert_holds(batch, wide)


def test_other_names(tmp_path):
    text = "X,v,act,Score,p,logp,run,step,end,cut\n" + BODY
    names = {"actions": "act", "rewards": "score", "action_prob": "p", "eps_id": "run"}
    expected = without(LOG, "terminateds", "truncateds")
    assert_holds(read(tmp_path, text, names | {"obs": ["x", "v"]}), expected)
    batch = read(tmp_path, text, names | {"obs": {"speed": "v", "place": ["X"]}})
    assert_holds(batch, {"obs": {"speed": LOG["obs"][:, 1], "place": LOG["obs"][:, :1]}})
    assert_holds(read(tmp_path, TEXT.replace("obs_", "state_"), {"obs": "state"}), LOG)
    with pytest.raises(
        ValueError, match=r"log\.csv: There is no column 'acts'. Did you mean 'act'"
    ):
        read(tmp_path, text, {"actions": "acts"})


def test_one_step_episodes(tmp_path):
    text = csv_text(without(LOG, "eps_id", "t", "terminateds", "truncateds"))
    with pytest.raises(ValueError, match=r"log\.csv: Nothing says where episodes end"):
        read(tmp_path, text)
    assert lengths(read(tmp_path, text, {"terminateds": True})) == [1] * 9


def with_cell(column, text):
    """The log with a blank second line, and another cell on the fifth."""
    rows = [line.split(",") for line in [HEADER, " ", *BODY.splitlines()]]
    rows[4][rows[0].index(column)] = text
    return "\n".join(map(",".join, rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell("obs_1", "n/a"), ", line 5: obs_1 is 'n/a', not a number"),
        (with_cell("obs_1", ""), r", line 5: obs\[1\] is NaN or empty"),
        (
            with_cell("rewards", '"1,234"'),
            ", line 5: rewards is '1,234', and other cells have decimal points",
        ),
        (with_cell("rewards", "1,234"), ", line 5: It has 11 cells, and the header .* has 10"),
        (with_cell("eps_id", "1.23457E+18"), ", line 5: eps_id .* has lost digits"),
        (with_cell("eps_id", ""), ", line 5: eps_id is empty"),
        (TEXT.replace("obs_0", "obs_2"), ": There is no column 'obs_0', though there is 'obs_2'"),
        (TEXT.replace("obs_1", "obs_0"), ": Two columns are called 'obs_0'"),
        (TEXT.replace("obs_1", "Obs_0"), ": The columns 'obs_0', 'Obs_0' could each be 'obs_0'"),
        (TEXT.replace("rewards", "reward"), ": It has no column rewards, only .*'reward'"),
        (
            with_cell("rewards", "1_234").replace(",", ";").replace(".", ",").replace("1_2", "1.2"),
            ", line 5: rewards is '1.234', and other cells have decimal commas",
        ),
        (HEADER, ": It is empty"),
        ("", ": It is empty"),
    ],
)
def test_a_fault_is_placed(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"log\.csv{message}"):
        read(tmp_path, text)


def test_the_limit_on_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_reader, "LONGEST_LINE", 1000)
    with pytest.raises(ValueError, match="longer than 1,000 bytes"):
        read(tmp_path, with_cell("rewards", "0" * 3000))


def test_agents_that_share_an_episode(tmp_path):
    text = "obs,actions,rewards,eps_id,t,Agent_ID\n0,0,1,5,0,left\n0,1,2,5,0,right\n"
    batch = read(tmp_path, text)
    assert (lengths(batch), len(set(batch["agent_index"].tolist()))) == ([2], 2)


def test_a_mistyped_key_of_the_mapping(tmp_path):
    with pytest.raises(ValueError, match=r"'terminated'\. Did you mean 'terminateds'"):
        read(tmp_path, TEXT, {"terminated": True})


def test_a_column_called_type(tmp_path):
    frame = pd.DataFrame({"obs": [0.5, 1], "type": [1, 0], "rewards": [1, 2], "t": [0, 1]})
    frame.to_parquet(tmp_path / "log.parquet")
    batch = jaxrl.read_batch(tmp_path / "log.parquet", {"actions": "type"})
    assert batch["actions"].tolist() == [1, 0]
