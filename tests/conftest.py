import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data, weights and peers, named by UAVJAX_SHARED."""
    if not os.environ.get("UAVJAX_SHARED"):
        pytest.skip("needs real data: set UAVJAX_SHARED")
    return Path(os.environ["UAVJAX_SHARED"])
