import re

import numpy as np
import pandas as pd
import pytest

import jaxrl
from jaxrl import RLPredictor
from jaxrl.preprocessors import SelectColumns, Standardize
from tests.serving.policies import FEATURES, POLICY, UNNAMED, X, assert_acts_on, frame

Z = (X - X.mean(0)) / X.std(0)
RENAMED = frame(names=["vx", "vy", "z"]).assign(note="text").iloc[:, ::-1]
SELECTION, FITTED = SelectColumns(["vx", "vy", "z"]), Standardize.fit(RENAMED, ["z", "vy", "vx"])
CASES = {
    "a list": (POLICY, SELECTION, RENAMED, X),
    "a list, and no names": (UNNAMED, SELECTION, RENAMED, X),
    "a list of the policy's names": (POLICY, SelectColumns(["height", "velocity"]), frame(), X),
    "a dict": (POLICY, SelectColumns({"height": "z", "velocity": ["vx", "vy"]}), RENAMED, X),
    "by column": (POLICY, Standardize.fit(frame().assign(t=1)), frame().assign(t=2), Z),
    "by array": (POLICY, Standardize.fit(frame(), ["velocity", "height"]), frame(), Z),
    "by column, and no names": (UNNAMED, Standardize.fit(frame()), frame(), Z),
    "as a whole": (POLICY, Standardize.fit(X), frame().iloc[:, ::-1], Z),
    "some": (
        POLICY,
        Standardize({"height": 1}, {"height": 2}),
        frame(X * [1, 1, 2] + [0, 0, 1]),
        X,
    ),
    "select, standardize": (POLICY, [SELECTION, FITTED], RENAMED, Z),
    "standardize, select": (POLICY, [FITTED, SELECTION], RENAMED, Z),
}


@pytest.mark.parametrize("name", CASES)
def test_preprocessors(name):
    policy, preprocessor, table, x = CASES[name]
    before, predictor = table.copy(), RLPredictor(policy, preprocessor)
    assert_acts_on(predictor.predict(table), x, policy)
    assert predictor.predict(table[:0]).shape == (0, 2)
    pd.testing.assert_frame_equal(table, before)


def test_a_preprocessor_is_saved(tmp_path):
    jaxrl.save_policy(tmp_path, POLICY, preprocessor=[SELECTION, FITTED])
    predictor = RLPredictor.from_checkpoint(tmp_path)
    assert predictor.preprocessor == [SELECTION, FITTED]
    assert "preprocessor=[SelectColumns(columns=['vx', 'vy', 'z']), Standardize(" in repr(predictor)
    assert_acts_on(predictor.predict(RENAMED), Z)


def test_standardizing_keeps_the_digits_of_a_large_offset_and_centres_a_constant():
    table = frame(X + 1e9).assign(height=0.1)
    assert_acts_on(RLPredictor(POLICY, Standardize.fit(table)).predict(table), Z * [1, 1, 0])


def test_a_function_of_ones_own_works_but_is_not_saved(tmp_path):
    def in_metres(table):
        return table[FEATURES].to_numpy() / 100

    result = RLPredictor(POLICY, in_metres).predict(frame(100 * X, index=list("abcde")))
    assert list(result.index) == list("abcde")
    assert_acts_on(result)
    with pytest.raises(TypeError, match="Only SelectColumns"):
        jaxrl.save_policy(tmp_path, POLICY, preprocessor=in_metres)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("preprocessor", "message"),
    [
        (lambda: SelectColumns(["vx", "vy", "zed"]), "no column 'zed'"),
        (lambda: SelectColumns(["vx", "vy", "note"]), "Row 0: column 'note' is 'text'"),
        (lambda: SelectColumns(["vx", "vy"]), "shape (2,), and the policy takes (3,)"),
        (lambda: SelectColumns(["height", "vx", "vy"]), "the policy has it as number 2"),
        (lambda: SelectColumns({"vx", "vy", "z"}), "in order"),
        (lambda: [SELECTION, Standardize({"zed": 0}, {"zed": 1})], "no column 'zed'"),
        (lambda: [SELECTION, Standardize([0, 0], 1)], "moments of the shape (2,)"),
        (lambda: Standardize(0, 0), "positive"),
        (lambda: Standardize.fit(RENAMED), "Row 0: column 'note'"),
        (lambda: lambda table: table[:2], "made 2 rows of 5"),
        (lambda: lambda table: table[::-1], "changed the order"),
    ],
)
def test_mistakes_are_named(preprocessor, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        RLPredictor(POLICY, preprocessor()).predict(RENAMED.assign(height=np.ones(5)))


def test_no_other_spelling_gets_past_standardize():
    predictor = RLPredictor(POLICY, Standardize.fit(frame()))
    assert_acts_on(predictor.predict(frame().assign(__value__=list(X))), Z)
    with pytest.raises(ValueError, match="could each be 'height'"):
        predictor.predict(frame().assign(**{"obs/height": 1.0}))
