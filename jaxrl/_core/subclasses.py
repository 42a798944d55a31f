"""Catches what Python lets a subclass get wrong in silence: lost defaults, and misspelt names."""

import dataclasses
import inspect
import types
from collections.abc import Iterator
from typing import Any

_SHORT = 6  # letters. One more or another makes a different word: mode and model, step and stop.
_LONG = 9  # letters of a word that is known by its stem: termination, terminated, terminal
_ENDING = 4  # letters

Field = dataclasses.Field[Any]


def adopt_defaults(cls: type) -> None:
    """Makes an attribute that shadows an inherited field the field's default.

    A dataclass passes over one with no annotation, or from a mixin or a second parent, and its
    constructor then writes the old default over it. Call this before `cls` becomes a dataclass.
    """
    inherited = _inherited_fields(cls)
    declared = dict(inspect.get_annotations(cls))
    for name in (x for x in inherited if x not in declared and x != "_class"):
        owner = next(x for x in cls.__mro__ if name in vars(x) | inspect.get_annotations(x))
        field, value = inherited[name], getattr(owner, name, None)
        if "__dataclass_fields__" in vars(owner) and name in inspect.get_annotations(owner):
            if (nearest := vars(owner)["__dataclass_fields__"][name]) is not field:
                cls.__annotations__[name] = nearest.type
                setattr(cls, name, _copy(nearest, nearest.default, nearest.default_factory))
        elif name in vars(owner) and not isinstance(value, property):
            cls.__annotations__[name] = field.type
            is_field = isinstance(value, dataclasses.Field)
            setattr(cls, name, value if is_field else _with_default(field, value, inherited))


def refuse_misspellings(cls: type) -> None:
    """Raises `TypeError` for a new name that no code of the class uses, and that is nearly one
    that it could have overridden: a method or an attribute of jaxrl's, or any inherited field."""
    ours = [x for x in cls.__mro__ if x.__module__.partition(".")[0] == "jaxrl"]
    theirs = [x for x in cls.__mro__ if x not in ours and x is not object]
    if cls in ours:
        return
    mixins = [x for x in theirs if x is cls or not issubclass(x, ours[-1])]
    written = {k: x for base in mixins for k, x in vars(base).items() if not k.startswith("_")}
    fields = _inherited_fields(cls)
    known = {name for base in ours for name in vars(base)} | set(fields)
    used = {name for base in theirs for x in vars(base).values() for name in _names_used(x)}
    parents = {name for base in theirs if base not in mixins for name in vars(base)}
    for name in sorted(written.keys() - known - used - parents):
        is_method, is_new_field = _is_method(written[name]), name in inspect.get_annotations(cls)
        choices = (
            x
            for x in sorted(known - written.keys())
            if not x.startswith("_")
            and is_method == (x not in fields and _is_method(inspect.getattr_static(cls, x, None)))
            and not name.startswith(f"{x}_")  # as a helper such as get_reward_terms does
            and not (is_new_field and x in fields)
            and not _is_abstract(cls, x)  # which Python itself reports
        )
        for match in (x for x in choices if _is_slip(name, x)):
            raise TypeError(
                f"{cls.__name__}.{name} is never used. Did you mean {match}? If not, "
                "choose a name less like it."
            )


def _inherited_fields(cls: type) -> dict[str, Field]:
    """As `dataclasses` collects them."""
    bases = filter(dataclasses.is_dataclass, reversed(cls.__mro__[1:]))
    return {field.name: field for base in bases for field in dataclasses.fields(base)}


def _with_default(field: Field, value: object, fields: dict[str, Field]) -> Field:
    """A copy of `field`, one of `fields`, whose default is `value`."""
    if type(value).__hash__ is None:  # such as an array, which dataclasses refuse as a default
        copy = _copy(field, dataclasses.MISSING, lambda: value)
    else:
        copy = _copy(field, value, dataclasses.MISSING)
    later = list(fields.values())[list(fields).index(field.name) + 1 :]
    copy.kw_only = (
        copy.kw_only
        or any(  # a positional argument with a default cannot precede one without
            x.default is x.default_factory is dataclasses.MISSING and not x.kw_only for x in later
        )
    )
    return copy


def _copy(field: Field, default: Any, factory: Any) -> Field:
    options = {x: getattr(field, x) for x in ("init", "repr", "compare", "metadata", "kw_only")}
    return dataclasses.field(default=default, default_factory=factory, **options)


def _is_method(value: object) -> bool:
    return callable(value) or isinstance(value, classmethod | property)


def _is_abstract(cls: type, name: str) -> bool:
    return getattr(inspect.getattr_static(cls, name, None), "__isabstractmethod__", False)


def _is_slip(written: str, meant: str) -> bool:
    """Whether `written` is `meant`, but for a typo, its case, its underscores or an ending."""
    a, b = (name.replace("_", "").lower() for name in (written, meant))
    if b in (a, f"get{a}"):
        return True
    distance = _distance(a, b)
    shared = max(n for n in range(min(len(a), len(b)) + 1) if a[:n] == b[:n])
    if len(b) <= _SHORT:
        is_other_letter = len(a) == len(b) and sorted(a) != sorted(b)
        return distance == 1 and shared < min(len(a), len(b)) and not is_other_letter
    if {a[:3], b[:3]} == {"get", "set"}:
        return False
    if len(meant.rpartition("_")[2]) < _LONG:
        return distance == 1
    return distance <= 2 or shared >= max(len(a), len(b)) - _ENDING


def _distance(a: str, b: str) -> int:
    """The fewest letters to add, drop, change or swap with a neighbour."""
    rows = [list(range(len(b) + 1))]
    for i, x in enumerate(a):
        row = [i + 1]
        for j, y in enumerate(b):
            costs = [row[j] + 1, rows[i][j + 1] + 1, rows[i][j] + (x != y)]
            if i and j and (a[i - 1], x) == (y, b[j - 1]):
                costs.append(rows[i - 1][j - 1] + 1)
            row.append(min(costs))
        rows.append(row)
    return rows[-1][-1]


def _names_used(value: Any) -> Iterator[str]:
    """The attributes and globals that a method's code mentions."""
    if isinstance(value, types.CodeType):
        yield from value.co_names
        inner = [x for x in value.co_consts if isinstance(x, types.CodeType)]
    else:
        found = (
            inspect.getattr_static(value, x, None) and getattr(value, x)
            for x in ("__code__", "__wrapped__", "fget", "func")
        )
        inner = [x for x in found if x is not None and not isinstance(value, type)]
    for part in inner:
        yield from _names_used(part)
