"""Columns of words, such as "low" and "high", which are read as the numbers of their labels."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxrl.tables import notation
from jaxrl.tables.arrow import matches, to_mask
from jaxrl.tables.errors import refuse

_MISSING = r"(?i)^(n/?a|nan|null|<na>|-+|\?|#[a-z/0!?]+)$"
_NO_READING = r"^(none|missing|unknown|error|invalid|no data)$"  # which may also be choices
_WORD = r"\pL|^\d+ ?[-\x{2013}] ?\d+$|^\d+\+$"  # or a band, such as 18-24 or 65+
_QUANTITY = (
    r"\d[.,:/]\d|\d-\d+-\d|^[\[{(]|\(-?\d+\)$"  # decimals, dates, and the likes of tensor(3)
    r"|(?i)^[-+]?(\d+ ?\D{1,3}|\d+\pL+|\d+ .*|\d+e[-+]?\d+|inf|infinity)$"  # 5 kg, 1 May 2024, 1e5
    r"|^[A-Z]{3} -?\d+$"  # EUR 5
    r"|\p{Sc} ?-?\d+$|^(kr|rs|rp|fr|zł)\.? ?-?\d+$|^0x[\da-f]+$"  # R$5, kr 5, 0x1F
)


def are_choices(text: pa.Array) -> bool:
    """Whether most cells are words, and they are not just yes and no.

    A column of numbers with a few words in it is damaged, and so is one of amounts with units.
    """
    if notation.are_plain(text[:1000]):
        return False
    text = notation.tidy(text[:1000])
    text = text.filter(~matches(text, f"{_MISSING}|{_NO_READING}")).drop_null()
    is_word = matches(text, _WORD) & ~matches(text, _QUANTITY)
    return 2 * int(is_word.sum()) > len(text) and notation.booleans(text) is None


def labels_of(name: str, text: pa.Array) -> tuple[str, ...]:
    """The different cells, sorted. An empty one, or one that means as much, raises `RowError`."""
    text = notation.tidy(text, "NFC")
    refuse(to_mask(text.is_null()), lambda _: f"{name} is empty.")
    refuse(
        matches(text, _MISSING),
        lambda row: (
            f"{name} is {text[row].as_py()!r}, which marks a missing value. If it is a choice, "
            "list the column's labels."
        ),
    )
    return unite(name, [[label] for label in text.unique().to_pylist()])


def encode(name: str, text: pa.Array, labels: Sequence[str]) -> np.ndarray:
    """Each cell's place in `labels`."""
    text = notation.tidy(text, "NFC")
    codes = pc.index_in(text, notation.tidy(pa.array(labels, text.type), "NFC"), skip_nulls=True)
    refuse(
        to_mask(codes.is_null()),
        lambda row: f"{name} is {text[row].as_py() or ''!r}, and none of {list(labels)}.",
    )
    return codes.to_numpy()


def check(name: str, labels: Iterable[str]) -> tuple[str, ...]:
    """Labels that a user gave, once they are known to be different words in a definite order."""
    words = tuple(labels)
    if isinstance(labels, str | set | frozenset) or not all(isinstance(x, str) for x in words):
        raise TypeError(f"The labels of {name} must be a list of strings, not {labels!r}.")
    if len({word.strip() for word in words} - {""}) < max(len(words), 1):
        raise ValueError(f"The labels of {name} must be different and not empty, unlike {words}.")
    return words


def unite(name: str, lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The first of `lists` that has every label, or else all the labels, sorted."""
    labels = sorted({label for own in lists for label in own})
    if whole := next((own for own in lists if len(own) == len(labels)), None):
        return tuple(whole)
    seen: dict[str, str] = {}
    for label in labels:
        if (twin := seen.setdefault(folded(label), label)) != label:
            raise ValueError(
                f"{name} has both {twin!r} and {label!r}. Spell them alike or, if they are "
                "different choices, list the column's labels."
            )
    return tuple(labels)


def folded(label: str) -> str:
    """What is left of a label without the differences that slips of the hand make."""
    return "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".\0")
