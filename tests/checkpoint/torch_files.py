"""Writing narrow YOLO checkpoints in PyTorch's format, without torch."""

import io
import pickle
import zipfile
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

RANDOM = np.random.default_rng(0)
ANCHORS = np.arange(4, 22, dtype=np.float32).reshape(3, 3, 2) * 2


class Global(NamedTuple):
    module: str
    name: str


@dataclass(eq=False)
class Call:
    function: Global
    arguments: tuple = ()
    state: Any = None


@dataclass(eq=False)
class Tensor:
    """`data` is the storage. The rest may lie about it."""

    data: np.ndarray
    view: dict = field(default_factory=dict)


class _Pickler(pickle._Pickler):
    def __init__(self, file, protocol):
        super().__init__(file, protocol)
        self.storages = {}

    def save(self, value, save_persistent_id=True):
        if isinstance(value, Global):
            self.write(pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode())
        elif isinstance(value, Call):
            self.save(value.function), self.save(value.arguments), self.write(pickle.REDUCE)
            if value.state is not None:
                self.save(value.state), self.write(pickle.BUILD)
        elif isinstance(value, Tensor):
            data, key = value.data, str(len(self.storages))
            self.storages[key] = data.tobytes()
            kind = {"float16": "Half", "float32": "Float", "bfloat16": "BFloat16", "int64": "Long"}[data.dtype.name]
            view = {"offset": 0, "shape": data.shape, "strides": tuple(s // data.itemsize for s in data.copy().strides)}
            self.save(Global("torch._utils", "_rebuild_tensor_v2")), self.write(pickle.MARK)
            self.save(("storage", Global("torch", f"{kind}Storage"), key, "cpu", data.size))
            self.write(pickle.BINPERSID)
            for part in (view | value.view).values():
                self.save(part)
            self.write(pickle.TUPLE + pickle.REDUCE)
        else:
            super().save(value, save_persistent_id)


def members(saved, protocol=2):
    pickler = _Pickler(stream := io.BytesIO(), protocol)
    pickler.dump(saved)
    return {"data.pkl": stream.getvalue()} | {f"data/{key}": data for key, data in pickler.storages.items()}


def pack(path, contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in contents.items():
            archive.writestr(f"best/{name}", data)
    return path


def save(path, saved):
    return pack(path, members(saved))


def values(*shape):
    return Tensor(RANDOM.uniform(0.1, 1, shape).astype(np.float16))


def module(kind, children=(), parameters=None, buffers=None, **settings):
    children = children if isinstance(children, dict) else {str(i): child for i, child in enumerate(children)}
    state = {"_modules": children, "_parameters": parameters or {}, "_buffers": buffers or {}}
    return Call(Global("some.fork", kind), state=state | settings)


def at(model, path):
    """The attributes of a descendant, named as in a state dict."""
    for name in f"model.{path}".split("."):
        model = model.state["_modules"][name]
    return model.state


def conv2d(a, b, k=1, s=1, g=1, bias=True):
    parameters = {"weight": values(b, a // g, k, k), "bias": values(b) if bias else None}
    return module("Conv2d", (), parameters, stride=(s, s), padding=((k - 1) // 2,) * 2, dilation=(1, 1), groups=g)


def conv(a, b, k=1, s=1, g=1, act="SiLU"):
    statistics = {"running_mean": values(b), "running_var": values(b), "num_batches_tracked": Tensor(np.array(3))}
    norm = module("BatchNorm2d", (), {"weight": values(b), "bias": values(b)}, statistics, eps=0.001)
    return module("Conv", {"conv": conv2d(a, b, k, s, g, bias=False), "bn": norm, "act": module(act)})


def chain(*children):
    return module("Sequential", children)


def bottleneck(c, first, add):
    return module("Bottleneck", {"cv1": conv(c, c, first), "cv2": conv(c, c, 3)}, add=add)


def c3(a, b, n=1, add=False):
    units = chain(*(bottleneck(b // 2, 1, add) for _ in range(n)))
    return module("C3", {"cv1": conv(a, b // 2), "cv2": conv(a, b // 2), "cv3": conv(b, b), "m": units})


def c2f(a, b, n=1, add=False, cib=None):
    c = b // 2

    def unit():
        if cib is None:
            return bottleneck(c, 3, add)
        branches = {name: conv(b, b, k, g=b, act="Identity") for name, k in (("conv", 7), ("conv1", 3))}
        middle = module("RepVGGDW", branches | {"act": module("SiLU")}) if cib == 7 else conv(b, b, 3, g=b)
        layers = chain(conv(c, c, 3, g=c), conv(c, b), middle, conv(b, c), conv(c, c, 3, g=c))
        return module("CIB", {"cv1": layers}, add=True)

    children = {"cv1": conv(a, b), "cv2": conv((2 + n) * c, b), "m": chain(*(unit() for _ in range(n)))}
    return module("C2fCIB" if cib else "C2f", children)


def sppf(c):
    return module("SPPF", {"cv1": conv(c, c // 2), "cv2": conv(2 * c, c), "m": module("MaxPool2d", kernel_size=5)})


def up(skip):
    return module("Upsample", mode="nearest", scale_factor=2.0), cat(skip)


def cat(skip):
    return module("Concat", f=[-1, skip])


def network(layers, names):
    for layer in layers:
        layer.state.setdefault("f", -1)
    return module("DetectionModel", {"model": chain(*layers)}, names=names)


def yolov5(names=("car", "Fußgänger")):
    """Width 1/16, so 8, 8, 16, 32 and 64 channels."""
    layers = [conv(3, 8, 6, 2)]
    for a, b, n in (8, 8, 1), (8, 16, 2), (16, 32, 3), (32, 64, 1):
        layers += [conv(a, b, 3, 2), c3(b, b, n, add=True)]
    layers += [sppf(64), conv(64, 32), *up(6), c3(64, 32), conv(32, 16), *up(4), c3(32, 16)]
    layers += [conv(16, 16, 3, 2), cat(14), c3(32, 32), conv(32, 32, 3, 2), cat(10), c3(64, 64)]
    outputs = chain(*(conv2d(c, 3 * (5 + len(names))) for c in (16, 32, 64)))
    anchors = {"anchors": Tensor(ANCHORS / np.float32([8, 16, 32])[:, None, None])}
    return network([*layers, module("Detect", {"m": outputs}, None, anchors, nc=len(names), f=[17, 20, 23])], [*names])


def yolov10(names=("car", "bus", "van")):
    """Width 1/16 of at most 768 channels, so 8, 8, 16, 32 and 48. CIB is where YOLOv10m has it, once with RepDW."""

    def scdown(a, b):
        return module("SCDown", {"cv1": conv(a, b), "cv2": conv(b, b, 3, 2, b, "Identity")})

    def plain(a, b, k=1, g=1):
        return conv(a, b, k, 1, g, "Identity")

    attention = module("Attention", {"qkv": plain(24, 48), "proj": plain(24, 24), "pe": plain(24, 24, 3, 24)})
    psa = {"cv1": conv(48, 48), "cv2": conv(48, 48), "attn": attention, "ffn": chain(conv(24, 48), plain(48, 24))}
    layers = [conv(3, 8, 3, 2), conv(8, 8, 3, 2), c2f(8, 8, 1, True), conv(8, 16, 3, 2), c2f(16, 16, 2, True)]
    layers += [scdown(16, 32), c2f(32, 32, 2, True), scdown(32, 48), c2f(48, 48, cib=3), sppf(48), module("PSA", psa)]
    layers += [*up(6), c2f(80, 32), *up(4), c2f(48, 16), conv(16, 16, 3, 2), cat(13), c2f(48, 32, cib=3)]
    layers += [scdown(32, 32), cat(10), c2f(80, 48, cib=7)]
    head = {}
    for prefix in "", "one2one_":
        head[f"{prefix}cv2"] = chain(*(chain(conv(c, 64, 3), conv(64, 64, 3), conv2d(64, 64)) for c in (16, 32, 48)))
        pairs = ([chain(conv(c, c, 3, g=c), conv(c, 16)) for c in (first, 16)] for first in (16, 32, 48))
        head[f"{prefix}cv3"] = chain(*(chain(*pair, conv2d(16, len(names))) for pair in pairs))
    return network([*layers, module("v10Detect", head, nc=len(names), f=[16, 19, 22])], dict(enumerate(names)))
