"""Exports that would pass for other data, and data that would pass for a faulty export."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest

import jaxrl
from jaxrl.tables import csv_reader

HEADER = "eps_id,obs,actions,rewards\n"
PAIR = "a,1.5,0,1\na,2.5,1,2\n"
BODY = PAIR + "b,3.5,1,3\nb,4.5,0,5\n"


@pytest.fixture
def read(tmp_path):
    def run(text, columns=None):
        (tmp_path / "log.csv").write_bytes(text.encode())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Left out")
            return jaxrl.read_batch(tmp_path / "log.csv", columns)

    return run


def timed(header, cells):
    """One episode, whose rewards count its rows."""
    return f"{header},{HEADER}" + "".join(f"{x},1,0.5,0,{i}\n" for i, x in enumerate(cells))


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        (PAIR + "Yhteensä,4,1,3", 4),
        ("1,1.5,0,1\n2,2.5,1,2\nRazem,4,1,3", 4),
        (BODY + "Razem,3,0.5,11", 6),
        (BODY + "Medelvärde,3,0.5,2.75", 6),
        (BODY + "Razem,12,2,11\nŚrednia,3,0.5,2.75", 6),
        (BODY + "Min,1.5,0,1\nMax,4.5,1,5", 6),
        (BODY + "count,4,4,4\nmean,3,0.5,2.75\n25%,2.25,0,1.75\nmax,4.5,1,5", 6),
        (BODY + "Median,3,0.5,2.5", 6),
        (BODY + "Average,3,1,3", 6),
        (BODY + "Total (4 rows),0,0,11", 6),
        (PAIR + "a Ergebnis,4,1,3\nb,1,1,1", 4),
        ("a Total,4,1,3\n" + PAIR + "b Total,1,1,1\nb,1,1,1", 2),
    ],
)
def test_a_summary_is_refused(read, rows, line):
    with pytest.raises(ValueError, match=f"line {line}: .* is not data"):
        read(HEADER + rows)


@pytest.mark.parametrize(
    "rows",
    [
        "a,1,0,1\na,2,0,2\nb,3,0,3",
        "1,1,-1,0\n2,-1,1,0\n3,1,1,0\n4,-1,-1,0\n5,0,0,0",
        "1,1,0,1\n1,1,1,1\n1,0,1,1\n1,1,1,1\n1,3,3,1",
        BODY + "Max,2,1,7",
        BODY + "All,2,1,7\nAll,3,0,1",
    ],
)
def test_a_coincidence_is_data(read, rows):
    assert read(HEADER + rows).count == len(rows.splitlines())


@pytest.mark.parametrize(
    "cells",
    [
        ("Dec 2023", "Jan 2024", "Feb 2024"),
        ("Jan-24", "Feb-24", "Apr-24"),
        ("12/2023", "01/2024", "02/2024"),
        ("Q4 2023", "Q1 2024", "Q2 2024"),
        ("2023-W52", "2024-W01", "2024-W10"),
        ("2024-10-27 02:30:00 CEST", "2024-10-27 02:10:00 CET", "2024-10-27 03:00:00 CET"),
        ("20231231T235959Z", "20240101T000000Z", "20240101T000001Z"),
        tuple(f'"2024-01-01 10:00:00,{i}00"' for i in (1, 2, 3)),
        ("0 days 00:00:09", "0 days 23:00:00", "1 days 00:00:01"),
        ("2024年1月9日", "2024年1月10日", "2024年2月1日"),
        ("March 2nd 2024", "March 11th 2024", "April 1st 2024"),
        ("12/30/99", "12/31/99", "01/01/00"),
        ("30-Dec-99", "31-Dec-99", "01-Jan-00"),
    ],
    ids=lambda cells: cells[0],
)
@pytest.mark.parametrize("header", ["t", "Date"])
def test_dates_order_the_rows(read, header, cells):
    np.testing.assert_array_equal(read(timed(header, cells))["rewards"], [0, 1, 2])
    np.testing.assert_array_equal(read(timed(header, cells[::-1]))["rewards"], [2, 1, 0])


@pytest.mark.parametrize("header", ["Step No", "Step #", "env_step", "frame_idx"])
def test_a_counter_orders_the_rows(read, header):
    np.testing.assert_array_equal(read(timed(header, (3, 2, 1)))["rewards"], [2, 1, 0])


@pytest.mark.parametrize("header", ["steps_left", "time_remaining", "step_size", "days", "update"])
def test_a_countdown_does_not(read, header):
    np.testing.assert_array_equal(read(timed(header, (3, 2, 1)))["rewards"], [0, 1, 2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (timed("elapsed_ms", (200, 100, 0)), "backwards here by the column 'elapsed_ms'"),
        (timed("order_date", (20240102, 20240101)), "backwards here by the column 'order_date'"),
        (timed("t", ("23:58", "23:59", "00:00")), "may pass midnight"),
        (timed("t", ("24-01-30", "24-01-31", "24-02-01")), "t is ambiguous"),
        ("eps_id,obs,new_obs,actions,rewards\n1,3,4,0,1\n1,2,3,0,1\n1,1,2,0,1", "row before"),
        ("obs,actions,rewards,dones\n4,0,4,1\n3,0,3,0\n2,0,2,1\n1,0,1,0", "first row ends"),
    ],
)
def test_an_order_in_doubt_is_refused_until_it_is_settled(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)
    assert read(text, {"t": None}).count == len(text.splitlines()) - 1


def test_a_slice_of_a_batch_may_start_at_an_end():
    batch = jaxrl.SampleBatch({"obs": np.arange(4.0), "terminateds": np.arange(4) == 0})
    np.testing.assert_array_equal(batch.from_pandas(batch.to_pandas())["obs"], batch["obs"])


def test_totals_are_refused_in_json_rows(tmp_path):
    frame = pd.read_csv(io.StringIO(HEADER + BODY + "Total,12,2,11"))
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    with pytest.raises(ValueError, match=r"log\.jsonl, line 5: It sums up other rows"):
        jaxrl.read_batch(tmp_path / "log.jsonl")


def test_an_unknown_column_may_turn_to_text_in_a_later_block(read, monkeypatch):
    monkeypatch.setattr(csv_reader, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(csv_reader, "_BYTES_A_COLUMN", 1)
    batch = read(timed("extra", [2] * 20 + ["oops"]))
    assert batch.count == 21
    assert "extra" not in batch


def test_observations_can_show_that_a_log_starts_at_an_end(read):
    text = "obs,new_obs,actions,rewards,dones\n8,9,0,1,1\n1,2,0,1,0\n2,3,0,1,0"
    np.testing.assert_array_equal(read(text)["t"], [0, 0, 1])


@pytest.mark.parametrize(
    "cells",
    [("12mmHg", "9mmHg"), ("R$12", "R$9"), ("kr 12", "kr 9"), ("missing", "missing", "30")],
)
def test_amounts_are_not_choices(read, cells):
    with pytest.raises(ValueError, match=r"line 2: obs is .* not a number"):
        read(HEADER + "".join(f"1,{x},0,1\n" for x in cells))


def test_padded_and_bare_numbers_together_are_ambiguous(read):
    with pytest.raises(ValueError, match=r"line 3: rewards is '1\.200', which is ambiguous"):
        read(HEADER + "1,1,0,950\n1,2,0,1.200")
    np.testing.assert_allclose(read(HEADER + "1,1,0,950\n1,2,0,1.125")["rewards"], [950, 1.125])


@pytest.mark.parametrize("direction", [1, -1], ids=["oldest first", "newest first"])
def test_local_times_across_the_end_of_summer_time(direction, tmp_path):
    def read(times):
        rows = [f"1,2024-10-27 {time},0,0,{i}" for i, time in enumerate(times)][::direction]
        (tmp_path / "log.csv").write_text("\n".join(["eps_id,t,obs,actions,rewards", *rows]))
        return jaxrl.read_batch(tmp_path / "log.csv")["rewards"].tolist()

    with pytest.raises(ValueError, match="summer time"):
        read(["02:20", "02:50", "02:10", "02:40"])
    assert read(["02:20+02:00", "02:50+02:00", "02:10+01:00", "02:40+01:00"]) == [0, 1, 2, 3]
