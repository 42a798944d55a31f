"""Headers that say that their column tells the time, such as "Step No" and "elapsed_ms"."""

import re
from typing import Literal

from jaxrl.tables import headers

_TIMES = "time|timestamp|datetime|date|ts|unixtime|epoch|createdat"
_COUNTS = "step|timestep|frame|tick|round|period"
_SPANS = (
    "elapsed|seconds?|minute|hour|day|week|month|year|seq|sequence|turn|iter|iteration"
    "|zeit|datum|fecha|.*(?:date|timestamp)|(?:logg|record|creat|updat)edat"
)
_BEFORE = "(?:env|global|episode|sim|simulation|event|log|wall|local|unix|elapsed)?"
_AFTER = "(?:#|n[or]?|num|number|id|idx|index|s|ms|us|ns|secs?|seconds|min|utc|local|elapsed)?"
_KINDS: dict[Literal["time", "count", "span"], str] = {
    "time": _TIMES,
    "count": _COUNTS,
    "span": _SPANS,
}


def kind(header: str) -> Literal["time", "count", "span"] | None:
    """A "span" is named too loosely to sort rows by."""
    name = re.sub(r"[\s_.-]", "", headers.without_unit(header).casefold())
    if name.removesuffix("s").endswith(("update", "candidate", "validate")):
        return None
    if name.endswith("s") and re.fullmatch(f"{_BEFORE}(?:{_COUNTS}|turn|day|hour)s", name):
        return None  # "steps" and "days" may be those that are left
    return next(
        (x for x in _KINDS if re.fullmatch(f"{_BEFORE}(?:{_KINDS[x]}){_AFTER}", name)), None
    )
