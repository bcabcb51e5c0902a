"""Which form of an operation runs."""

from contextlib import AbstractContextManager
from typing import Literal

import jax

Implementation = Literal["xla", "triton"]

# A user context is part of jit's cache key, which a plain flag would not be.
is_portable = jax.make_user_context(False)


def portable() -> AbstractContextManager[None]:
    """Trace the operations as standard primitives alone, with no loops or custom calls, for export."""
    return is_portable(True)
