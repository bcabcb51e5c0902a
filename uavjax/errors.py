"""The one exception that users are meant to read."""

import importlib
from types import ModuleType


class UserError(ValueError):
    """A mistake in a file or an option. The message is one line and names the culprit."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"this needs {module}: install uavjax with its '{extra}' extra ({error})") from error
