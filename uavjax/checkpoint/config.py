"""Configs as JSON. Classes and functions are stored by name, and a name is never imported."""

import dataclasses
import enum
import functools
import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flax import linen

from uavjax import nn
from uavjax.errors import UserError
from uavjax.models import ModelConfig, YoloV5Config, YoloV10Config

LONGEST_LIST = 64
"""The most entries in one list of a stored config, such as a level's anchors."""


def _name(thing: Any) -> str:
    """A name that stays the same when a class moves, within this library or from a notebook to a module."""
    ours = (getattr(thing, "__module__", None) or "").startswith("uavjax.")
    return f"uavjax.{thing.__qualname__}" if ours else thing.__qualname__


_FAMILIES = {_name(family): family for family in (YoloV5Config, YoloV10Config)}
_BLOCKS = {_name(x): x for x in vars(nn).values() if isinstance(x, type) and issubclass(x, linen.Module)}


def describe(value: Any) -> Any:
    """A tree of frozen dataclasses as plain JSON values, the same in every process."""
    if isinstance(value, enum.Enum):
        return value.name
    if hasattr(value, "tolist") and not isinstance(value, type):
        return describe(value.tolist())
    if isinstance(value, os.PathLike | np.dtype) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [describe(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value), key=json.dumps)
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, functools.partial):
        return describe(value.func) | {"args": describe(value.args), "keywords": describe(value.keywords)}
    if hasattr(value, "__qualname__"):
        return {"call": _name(value)}
    names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    if isinstance(value, linen.Module):
        names.remove("parent")
    return {"type": _name(type(value))} | {name: describe(getattr(value, name)) for name in names}


def differences(old: Any, new: Any, where: str = "") -> Iterator[str]:
    """Each place where two descriptions differ, in words."""
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        # A field that this library has gained since must not keep an older run from resuming.
        for key in old if str(old.get("type")).startswith("uavjax.") else old | new:
            yield from differences(old.get(key), new.get(key), f"{where}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from differences(before, after, f"{where}[{index}]")
    elif old != new:
        yield f"{where} was {_brief(old)}, now {_brief(new)}"


def _brief(description: Any) -> str:
    if isinstance(description, dict):
        description = description.get("type") or description.get("call") or description
    text = json.dumps(description, ensure_ascii=False)
    return text if len(text) <= 80 else f"{text[:77]}..."


class _Custom(Exception):
    """The description names something that is not built in."""


def rebuild(description: Mapping[str, Any], given: ModelConfig | None = None) -> ModelConfig:
    """The config that was described. `given` supplies the custom parts, and nothing else.

    A field that the description lacks keeps its default, so older files stay readable as fields are added.
    """
    fields = dict(description)
    name = fields.pop("type")
    family = _FAMILIES.get(name) or (type(given) if given else None)
    if family is None:
        raise UserError(_needs_config("config class", name))
    if unknown := fields.keys() - {field.name for field in dataclasses.fields(family)}:
        raise UserError(f"its config has {_brief(sorted(unknown))}, which {family.__name__} does not have")
    for key, stored in fields.items():
        try:
            fields[key] = _value(stored)
        except _Custom:
            fields[key] = getattr(given, key, None)
            if fields[key] is None:
                raise UserError(_needs_config(key, stored)) from None
    return family(**fields)


def _needs_config(part: str, stored: Any) -> str:
    return f"its {part} is the custom {_brief(stored)}: load it in Python, passing the model's config as config="


def _value(stored: Any) -> Any:
    if isinstance(stored, list):
        if len(stored) > LONGEST_LIST:
            raise UserError(f"its config has a list of {len(stored)} entries; the limit is {LONGEST_LIST}")
        return tuple(map(_value, stored))
    if not isinstance(stored, dict):
        return stored
    if stored.get("call") not in _BLOCKS:
        raise _Custom
    block = _BLOCKS[stored["call"]]
    if "keywords" not in stored:
        return block
    keywords = {key: _value(item) for key, item in stored["keywords"].items()}
    return functools.partial(block, *_value(stored["args"]), **keywords)
