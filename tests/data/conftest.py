import functools
import json

import cv2
import numpy as np
import pytest


@functools.cache
def encoded(suffix, height, width):
    return cv2.imencode(suffix, np.full((height, width, 3), 90, np.uint8))[1].tobytes()


@pytest.fixture(scope="session")
def build():
    """Make files in a folder: text, bytes, a dict as JSON, or an image of (height, width); None is 50 x 100."""

    def build(folder, files):
        for name, content in files.items():
            path = folder / name
            if content is None or isinstance(content, tuple):
                content = encoded(path.suffix, *(content or (50, 100)))
            elif isinstance(content, dict):
                content = json.dumps(content, indent=1, ensure_ascii=False)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    return build


@pytest.fixture
def make(tmp_path_factory, build):
    """Like `build`, in a new folder whose own name and neighbours say nothing about splits or images."""
    return lambda files: build(tmp_path_factory.mktemp("case") / "in" / "set", files)
