"""One small log, as people export it. Each form reads as the clean one, or names its fault."""

import io
import json
import warnings

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrl
from jaxrl import SampleBatch
from jaxrl.tables import csv_reader
from tests.logs.samples import assert_holds, lengths

CLEAN = """eps_id,t,obs_0,obs_1,actions,rewards,action_prob,terminateds
4,0,0.5,1250.5,1,1.5,0.25,0
4,1,-0.75,980,0,-2,0.75,0
4,2,0.25,12000.25,0,3,0.5,1
9,0,1.5,40,1,4.25,0.5,0
9,1,2,7,0,5,0.125,1
"""
FRAME = pd.read_csv(io.StringIO(CLEAN))
EXPECTED = {name: FRAME[name].to_numpy() for name in FRAME if not name.startswith("obs")}
EXPECTED["obs"] = FRAME[["obs_0", "obs_1"]].to_numpy()
HEADER, BODY = CLEAN.split("\n", 1)
TIMES = pd.Series(pd.Timestamp("2024-01-30 23:00") + pd.to_timedelta([0, 1, 49, 50, 400], "h"))
SECONDS = (TIMES - pd.Timestamp(0)).dt.total_seconds().astype(int)


@pytest.fixture
def read(tmp_path):
    def run(table, columns=None, **options):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "log.csv").write_bytes(text.encode())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Left out")
            return jaxrl.read_batch(tmp_path / "log.csv", columns, **options)

    return run


def spelled(sep=",", **formats):
    columns = {name: FRAME[name].map(form) for name, form in formats.items()}
    return FRAME.assign(**columns).to_csv(index=False, sep=sep)


def german(x):
    return f"{x:,.3f}".translate(str.maketrans(",.", ".,"))


SPELLINGS = {
    "a title": "Pump trial\n\n" + CLEAN,
    "a padded title": "Pump trial,,,,,,,\n,,,,,,,\n" + CLEAN,
    "a title with commas": "Pumps, valves, and more\n" + CLEAN.replace(",", ";"),
    "details": "# Exported: 2024-05-01\nRows,5\nSite,North\n" + CLEAN,
    "groups above the header": "Key,,State,State,Act,Act,Act,End\n" + CLEAN,
    "words": "Eps Id,T,Obs 0,Obs 1,Actions,Rewards,Action Prob,Terminateds\n" + BODY,
    "camel case": "epsId,t,obs0,obs1,actions,rewards,actionProb,terminateds\n" + BODY,
    "units": "eps-id,t,obs[0] (m/s),obs.1 [kg],actions,rewards (€),action_prob,terminateds\n"
    + BODY,
    "separators after the rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "a separator after the header": HEADER + ",\n" + BODY,
    "percentages": spelled(action_prob=lambda x: f"{100 * x:g} %"),
    "percent in the header": spelled(action_prob=lambda x: 100 * x).replace("prob", "prob (%)"),
    "yes and no": spelled(terminateds=["No", "YES"].__getitem__),
    "y and n": spelled(terminateds="NY".__getitem__),
    "money": spelled(rewards=lambda x: f"${x:.2f}" if x > 0 else f"(${-x:.2f})"),
    "minus signs": spelled(rewards=lambda x: f"{-x}-" if x < 0 else x).replace(",-", ",\u2212"),
    "wide digits": CLEAN.replace("980", "\uff19\uff18\uff10"),
    "commas for thousands": spelled(obs_1="{:,}".format),
    "points for thousands": spelled(";", obs_0=german, obs_1=german, action_prob=german),
    "spaces for thousands": spelled(obs_1=lambda x: f"{x:,}".replace(",", "\u00a0")),
    "lists": FRAME.drop(columns=["obs_0", "obs_1"]).assign(obs=EXPECTED["obs"].tolist()),
    "arrays": FRAME.drop(columns=["obs_0", "obs_1"]).assign(obs=list(EXPECTED["obs"])),
    "a note that says total": FRAME.assign(note=["", "total", "", "a total loss", "average"]),
    "seconds since 1970": FRAME.assign(t=SECONDS)[::-1],
    "milliseconds": FRAME.assign(t=1000 * SECONDS).iloc[[3, 1, 4, 0, 2]],
    "elapsed time": FRAME.assign(t=FRAME["t"] / 50).iloc[[2, 0, 1, 4, 3]],
    "newest first": FRAME.drop(columns="t").assign(Timestamp=TIMES)[::-1],
    "newest first, in seconds": FRAME.drop(columns="t").assign(time=SECONDS)[::-1],
    "steps by another name": FRAME.rename(columns={"t": "Step"}).iloc[[2, 1, 0, 4, 3]],
    "a date that orders nothing": FRAME.drop(columns="t").assign(due=TIMES[::-1].to_numpy()),
    "time without ids": FRAME.assign(t=TIMES).drop(columns="eps_id"),
} | {
    form: FRAME.assign(t=TIMES.dt.strftime(form)).iloc[[4, 0, 3, 2, 1]]
    for form in (
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S+05:30",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%Y/%m/%d %H:%M",
    )
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_reads_as_the_clean_file(read, name):
    batch = read(SPELLINGS[name])
    assert_holds(batch, {name: x for name, x in EXPECTED.items() if name != "eps_id"})
    assert lengths(batch) == [3, 2]


PLAIN = FRAME.drop(columns=["t", "terminateds"]).astype({"eps_id": str})
SUMS, MEANS = (getattr(PLAIN.iloc[:, 1:], name)().to_dict() for name in ("sum", "mean"))


def summed(label, values=SUMS, at=5, table=PLAIN):
    return pd.concat([table[:at], pd.DataFrame([{"eps_id": label} | values]), table[at:]])


WHOLE = "eps_id;obs;actions;rewards\n1;5;0;950\n1;6;1;{}\n2;7;1;800\n"
AMBIGUOUS_DATES = ["01/02/2024", "02/01/2024", "03/03/2024", "04/04/2024", "05/05/2024"]
FAULTS = {
    "totals": (summed("Grand Total:"), "line 7: It sums up other rows .'Grand Total:'"),
    "rounded totals": (
        summed("SUMME", MEANS | {"obs_0": 1, "obs_1": 2, "rewards": 9}),
        "line 7: It looks like a row of totals",
    ),
    "totals on top": (summed("Total", at=0), "line 2: It looks like a row of totals"),
    "totals in any language": (summed("Yhteensä"), "line 7: It holds the totals"),
    "means": (summed("Average", MEANS), "line 7: It sums up"),
    "a subtotal": (summed("4 Total", PLAIN.iloc[:3, 1:].sum().to_dict(), 3), "line 5: It sums up"),
    "totals in the index": (summed("13").set_axis([*"abcde", "Total"]).to_csv(), "line 7: It sums"),
    "totals with gaps": (
        FRAME.assign(t=TIMES).to_csv(index=False) + "Total,,3.5,,,11.75,,",
        "line 7: It looks like a row of totals",
    ),
    "short rows": (CLEAN.replace("terminateds", "terminateds,more"), "line 2: It has 8 cells"),
    "a units row": (HEADER + "\n,s,m,kg,,,,\n" + BODY, "line 2: It holds no number"),
    "1.200": (WHOLE.format("1.200"), "line 3: rewards is '1.200', which is ambiguous"),
    "1,200": (WHOLE.format("1,200"), "line 3: rewards is '1,200', which is ambiguous"),
    "1.200 between tabs": (WHOLE.format("1.200").replace(";", "\t"), "line 3: .* ambiguous"),
    "1,200 in quotes": (WHOLE.replace(";", ",").format('"1,200"'), "line 3: .* ambiguous"),
    "two units": (CLEAN.replace("0.75,0", "75%,0"), "line 3: action_prob is '75%', and another"),
    "amounts with units": (
        spelled(obs_0="{} kg".format),
        "line 2: obs_0 is '0.5 kg', not a number",
    ),
    "printed tensors": (spelled(actions="tensor({})".format), "line 2: actions is 'tensor.1.'"),
    "a temperature": (FRAME.assign(t=[82, 81, 80, 75, 77]), "line 3: The column 't' does not rise"),
    "a cold one": (FRAME.drop(columns="t").assign(T=[3, 2, 1, 1, 2]), "line 3: The column 'T'"),
    "backwards by large numbers": (
        PLAIN.assign(seen=SECONDS)[::-1],
        "line 3: .* backwards .*'seen'",
    ),
    "a finer one": (FRAME.assign(t=[8.5, 9, 8, 7, 8]), "line 4: The column 't' does not rise"),
    "one without ids": (FRAME.assign(t=[70, 75, 60, 65, 80]).iloc[:, 1:], "line 4: The column 't'"),
    "backwards, no time": (FRAME.drop(columns="t")[::-1], "line 2: .* seem to run backwards"),
    "backwards, no ids": (FRAME.iloc[::-1, 1:], "line 3: The rows run backwards by the column 't'"),
    "backwards by a date": (
        FRAME.iloc[:, 2:].assign(at=TIMES)[::-1],
        "line 3: .* backwards .*'at'",
    ),
    "shuffled": (
        PLAIN.assign(when=TIMES).iloc[[0, 2, 1, 3, 4]],
        "line 4: .* columns={'t': 'when'}",
    ),
    "days or months": (FRAME.assign(t=AMBIGUOUS_DATES), "line 3: t is ambiguous"),
    "past midnight": (FRAME.assign(t=TIMES.dt.strftime("%H:%M")), "line 3: t has no dates"),
    "one time twice": (FRAME.assign(t=TIMES[[0, 1, 1, 2, 3]].to_numpy()), "line 4: It repeats"),
    "no time": (FRAME.assign(t=[*TIMES[:4], "soon"]), "line 6: t is 'soon', not a time"),
    "a retyped id": (FRAME.assign(eps_id=[*"aAAbb"]), "line 3: Its eps_id is 'A', and an earlier"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_what_would_be_misread_is_named(read, name):
    table, message = FAULTS[name]
    with pytest.raises(ValueError, match=rf"log\.csv, {message}"):
        read(table)


def test_other_cells_settle_a_mark_for_thousands(read):
    for decimal, expected in (("5,5", 1200), ("5.5", 1.2)):
        batch = read(WHOLE.format("1.200").replace(";5;", f";{decimal};"))
        assert batch["rewards"].tolist() == pytest.approx([950, expected, 800])


def test_the_remedies_for_a_doubtful_step(read):
    table = FRAME.rename(columns={"t": "T"}).assign(T=[82, 81, 80, 75, 77])
    batch = read(table, {"t": None})
    assert_holds(batch, EXPECTED | {"T": table["T"].to_numpy()})
    assert read(table, {"t": "T"}).split_by_episode()[0]["rewards"].tolist() == [3, -2, 1.5]


def test_parquet_and_frames_follow_the_same_rules(tmp_path):
    def from_parquet(frame):
        frame.to_parquet(tmp_path / "log.parquet")
        return jaxrl.read_batch(tmp_path / "log.parquet")

    for convert in (from_parquet, SampleBatch.from_pandas):
        assert_holds(convert(FRAME.assign(t=TIMES.dt.tz_localize("UTC"))[::-1]), EXPECTED)
        with pytest.raises(ValueError, match=r"ow [56]: It sums up other rows \('Total'\)"):
            convert(summed("13").set_axis([*"abcde", "Total"]))
        with pytest.raises(ValueError, match="The column 'T' does not rise"):
            convert(FRAME.drop(columns="t").assign(T=[82, 81, 80, 75, 77]))


def test_so_do_rows_of_json(tmp_path):
    rows = FRAME.assign(t=TIMES.astype(str))[::-1].to_dict("records")
    rows[1]["remark"] = 1
    for text in ("\n".join(map(json.dumps, rows)), json.dumps(rows)):
        (tmp_path / "log.json").write_text(text)
        with pytest.warns(UserWarning, match="remark"):
            assert_holds(jaxrl.read_batch(tmp_path / "log.json"), EXPECTED)
    del rows[2]["terminateds"]
    (tmp_path / "log.json").write_text(json.dumps(rows))
    with pytest.raises(ValueError, match="item 3: It does not have the same keys"):
        jaxrl.read_batch(tmp_path / "log.json")


def test_a_choice_called_average_is_data(read):
    table = {"obs": ["poor", "good", "average"] * 3, "actions": [0, 2, 1] * 3, "rewards": 1}
    assert len(read(pd.DataFrame(table), {"terminateds": True})) == 9


def test_an_index_that_counts_like_a_header_is_data(read):
    assert len(read(",obs,actions,rewards,t\n0,2,1,3,4\n1,2,1,3,5\n")) == 2


def test_daily_files_are_joined_in_order_of_time(tmp_path):
    table = FRAME.assign(t=TIMES)
    table[:2].to_csv(tmp_path / "monday.csv", index=False)
    table[2:].to_csv(tmp_path / "friday.csv", index=False)
    assert_holds(jaxrl.read_batch(tmp_path), EXPECTED)


def test_blocks_change_nothing(read, monkeypatch):
    monkeypatch.setattr(csv_reader, "_BLOCK_BYTES", 30)
    monkeypatch.setattr(csv_reader, "_BYTES_A_COLUMN", 0)
    table = FRAME.assign(t=TIMES, actions=WORDS, note=['a "b"\r\nc'] * 5)[::-1]
    assert_holds(read(table.to_csv(index=False, lineterminator="\r\n")), EXPECTED)
    with pytest.raises(ValueError, match="line 7: It sums up"):
        read(summed("Total"))
    with pytest.raises(ValueError, match="line 6: rewards is 'five'"):
        read(CLEAN.replace(",5,", ",five,").replace("\n", "\r\n"))


WORDS = ["shut", "open", "open", "shut", "open"]
SIZES = ["s", "m", "xl", "m", "s"]
WORDY = FRAME.assign(actions=WORDS, obs_1=SIZES)


def words(batch):
    table = batch.to_pandas()
    return table["actions"].tolist(), table["obs_1"].tolist()


def test_words_are_choices_that_keep_their_labels(read, tmp_path):
    batch = read(WORDY)
    assert batch.labels == {"actions": ("open", "shut"), "obs_1": ("m", "s", "xl")}
    assert_holds(
        batch, {"actions": EXPECTED["actions"], "obs": np.c_[FRAME["obs_0"], [1, 0, 2, 0, 1]]}
    )
    given = read(WORDY, labels={"Actions": ["shut", "half", "open"]})
    assert given["actions"].tolist() == [0, 2, 2, 0, 2]
    jaxrl.write_batch(tmp_path / "log.parquet", given)
    for same in (
        jax.jit(lambda x: x[:])(given),
        jaxrl.read_batch(tmp_path / "log.parquet"),
        SampleBatch.from_pandas(given.to_pandas()),
        SampleBatch.from_arrow(given.to_arrow()),
    ):
        assert (same.labels, words(same)) == (given.labels, (WORDS, SIZES))
    again = jaxrl.read_batch(tmp_path / "log.parquet", labels={"actions": ["open", "half", "shut"]})
    assert again["actions"].tolist() == [2, 0, 0, 2, 0]
    assert list(batch.replace(actions=np.zeros(5)).labels) == ["obs_1"]
    with pytest.raises(ValueError, match="no place for the batch's labels"):
        jaxrl.write_batch(tmp_path / "log.json", batch)


def test_a_label_has_one_number_in_all_files_and_columns(tmp_path):
    table = WORDY.assign(new_obs_0=0, new_obs_1=[*SIZES[1:], "l"])
    for name, rows in (("a", table[:1]), ("b", table[1:])):
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    apart = [jaxrl.read_batch(tmp_path / f"{name}.csv") for name in "ab"]
    for batch in (jaxrl.read_batch(tmp_path), jaxrl.concat_samples(apart)):
        assert words(batch) == (WORDS, SIZES)
        assert batch["new_obs"][:-1, 1].tolist() == batch["obs"][1:, 1].tolist()
    table[:1].assign(actions=1).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match=r"b\.csv: actions holds labels .* in only some"):
        jaxrl.read_batch(tmp_path)


@pytest.mark.parametrize(
    ("cell", "labels", "message"),
    [
        ("Open", None, "both 'Open' and 'open'"),
        ("n/a", None, "line 6: actions is 'n/a', which marks a missing value"),
        ("", None, "line 6: actions is empty"),
        ("half", {"actions": ["open", "shut"]}, "line 6: actions is 'half', and none of"),
        ("open", {"action": ["open", "shut"]}, "Did you mean 'actions'"),
    ],
)
def test_a_doubtful_label_is_named(read, cell, labels, message):
    with pytest.raises(ValueError, match=message):
        read(WORDY.assign(actions=[*WORDS[:4], cell]), labels=labels)
