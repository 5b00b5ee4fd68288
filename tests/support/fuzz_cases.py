"""Damaged payloads with valid checksums. A case follows from its seed and number alone."""

import json
import random
import re
from compression import zstd
from dataclasses import dataclass
from functools import cache

import numpy as np

from fl_app.codecs import CODECS, Arrays, get_codec
from fl_app.codecs.container import MAGIC, VERSION, Frame, with_checksum
from fl_app.codecs.dtypes import DTYPE_NAMES, dtype_named
from fl_app.codecs.layout import layout_of
from fl_app.codecs.reader import with_length

SPECS = (
    *CODECS,
    *("pcodec:delta=false", "compact:quality=50", "qsgd:levels=60000,bucket=3", "stc:ratio=1"),
    *("jopeq:dim=1,rate=16,epsilon=1e-06", "randk:ratio=0.5,scale=false", "topk+int8"),
    *("threshold:value=1e-30+qsgd", "randk+onebit", "topk:ratio=1+terngrad"),
)
# These two have the most parsing to reach.
WEIGHTS = [{"pcodec": 16, "compact": 4}.get(spec.partition(":")[0], 1) for spec in SPECS]
EDGES = (0, 1, 2, 3, 7, 31, 32, 127, 128, 255, 513, 1025, 2**16, 2**18 + 1, 2**24, 2**31, 2**32 - 1)
NUMBERS = ("0", "-1", "1", "3", "16", "1e-320", "1e308", "inf", "nan", "1073741824", "9" * 40)


@dataclass(frozen=True)
class Sample:
    """An honest payload, in parts."""

    spec: str
    layout: bytes
    body: bytes
    reference: Arrays | None
    digest: bytes


def sealed(spec: str, layout: bytes, body: bytes, digest: bytes = b"") -> bytes:
    """`layout` is the layout's text."""
    header = MAGIC + bytes([VERSION, bool(digest), len(spec)]) + spec.encode()
    return with_checksum(header + with_length(zstd.compress(layout, 1)) + body + digest)


def damaged(seed: int, number: int) -> tuple[bytes, Arrays | None]:
    """A payload, and the reference to decode it with."""
    chance = random.Random(f"{seed} {number}")
    sample = _pick(chance)
    spec, layout, body = sample.spec, sample.layout, sample.body
    for _ in range(chance.choice((1, 1, 1, 2, 3, 8))):
        if (draw := chance.random()) < 0.8:
            body = damaged_bytes(body, chance)
        elif draw < 0.92:
            layout = _damaged_layout(layout, chance)
        elif draw < 0.96:
            spec = re.sub("(?<==)[^,+]+", lambda _: chance.choice(NUMBERS), chance.choice(SPECS))
        else:
            body = body[: chance.randint(0, len(body))] + _pick(chance).body[chance.randrange(99) :]
    if chance.random() < 0.02:
        layout = chance.choice((damaged_bytes, _inflated))(layout, chance)
    payload = sealed(spec, layout, body, sample.digest)
    if chance.random() < 0.04:
        payload = with_checksum(damaged_bytes(payload[:80], chance) + payload[80:-8])
    return payload, sample.reference


def damaged_bytes(original: bytes, chance: random.Random) -> bytes:
    data = bytearray(original or b"\0")
    # Headers steer the most: the body's own, and those of the Pcodec files in it.
    start = chance.choice([0, *(found.end() for found in re.finditer(b"pco!", original[:99999]))])
    near = min(start + int(chance.expovariate(1 / 12)), len(data) - 1)
    place = chance.choice((near, chance.randrange(len(data))))
    count = min(chance.choice((1, 1, 2, 4, 4, 16, 256)), len(data) - place)
    part = slice(place, place + count)
    match chance.randrange(10):
        case 0 | 1 | 2:
            data[place] ^= 1 << chance.randrange(8)
        case 3:
            data[place] = (data[place] + chance.choice((-2, -1, 1, 2))) % 256
        case 4 | 5:
            data[part] = chance.randbytes(count)
        case 6:
            data[part] = chance.choice((b"\0", b"\xff", b"\x80")) * count
        case 7:
            data[part] = chance.choice(EDGES).to_bytes(256, "little")[:count]
        case 8:
            data[part] = data[chance.randint(0, len(data) - count) :][:count]
        case 9:
            data[part] = chance.choice((b"", data[part] * 2))
    return bytes(data)


def _damaged_layout(text: bytes, chance: random.Random) -> bytes:
    rows = json.loads(text)
    row = chance.choice(rows)
    match chance.randrange(6):
        case 0:
            row[1] = chance.choice(DTYPE_NAMES)
        case 1:
            row[2] = [chance.choice(EDGES) for _ in range(chance.choice((0, 1, 2, 2, 3, 33)))]
        case 2:
            row[2] = [max(side + chance.randint(-1, 1), 0) for side in row[2]]
        case 3:
            row[2] = [*row[2][::-1], *[1] * chance.choice((0, 1, 30))]
        case 4:
            chance.shuffle(rows)
        case 5:
            rows.append([chance.choice((row[0], "new", "\ud800", "")), *row[1:]])
    return json.dumps(rows, separators=(",", ":")).encode()


def _inflated(text: bytes, chance: random.Random) -> bytes:
    """Repeats a few items for up to 16 MiB, which compresses to almost nothing."""
    commas = [0, *(found.start() for found in re.finditer(b",", text))]
    first = chance.randrange(len(commas) - 1)
    start, end = commas[first], chance.choice(commas[first + 1 :][:6])
    return (
        text[:start] + text[start:end] * (2 ** chance.randint(4, 24) // (end - start)) + text[end:]
    )


def _pick(chance: random.Random) -> Sample:
    models = list(_models())
    model = chance.choices(models, [0.05 if "large" in name else 1 for name in models])[0]
    return _sample(chance.choices(SPECS, WEIGHTS)[0], model, chance.random() < 0.7)


@cache
def _sample(spec: str, model: str, has_reference: bool) -> Sample:
    weights, reference = _models()[model]
    codec = get_codec(spec)
    frame = Frame.open(codec.encode(weights, reference if has_reference else None, seed=0))
    digest = frame.reference_digest or b""
    return Sample(codec.spec, layout_of(weights).text, bytes(frame.body.rest), reference, digest)


@cache
def _models() -> dict[str, tuple[Arrays, Arrays]]:
    """Pairs of weights and reference, which between them reach every method and mode."""
    random = np.random.RandomState(0)

    def trained(dtype: str, *shapes: tuple[int, ...]) -> tuple[Arrays, Arrays]:
        old = {f"{dtype}{shape}": np.asarray(random.normal(0, 9, shape)) for shape in shapes}
        new = {name: start * 0.99 + _update(start.shape, random) for name, start in old.items()}
        return tuple(
            {name: np.asarray(a).astype(dtype_named(dtype)) for name, a in model.items()}
            for model in (new, old)
        )

    floats = "float32", "float16", "bfloat16", "float64"
    models = {dtype: trained(dtype, (40, 36), (6, 2, 3, 3), (70,), ()) for dtype in floats}
    models |= {f"one {dtype}": trained(dtype, (24, 18)) for dtype in floats}
    models["large"] = trained("float32", (520, 1030))
    models["large vector"] = trained("bfloat16", (2**18 + 5,), (0, 3))
    models["wide"] = trained("float32", (3, 3100), (2100,))
    mixed = [trained(dtype, (5, 7), (0,)) for dtype in DTYPE_NAMES]
    models["mixed"] = tuple({k: v for pair in mixed for k, v in pair[i].items()} for i in (0, 1))
    models["cast"] = (
        models["float32"][0],
        {name: array.astype(np.float16) for name, array in list(models["float32"][1].items())[:2]},
    )
    start = random.normal(0, 1, (60, 20)).astype(np.float32)
    idle = np.where(random.random((60, 1)) < 0.5, start, start + _update(start.shape, random))
    models["idle rows"] = {"w": idle.astype(np.float32)}, {"w": start}
    rare = np.where(random.random(start.shape) < 0.03, idle, start) * (start < 2)
    models["rare changes"] = {"w": rare.astype(np.float32)}, {"w": start}
    models["many levels"] = trained("float32", (66, 64))
    models["decay alone"] = {"w": start * np.float32(0.999)}, {"w": start}
    steps = random.randint(0, 200, 1500)
    for name, values in {
        "ramp": np.cumsum(steps),
        "multiples": (steps * 1000 + 7).astype(np.uint32),
        "decimals": steps * 0.01,
        "coarse": start.astype(np.float16).astype(np.float32).ravel(),
        "repeats": np.tile(random.randint(0, 2**31, 50), 30).astype(np.int32),
        "bytes": steps.astype(np.uint8) // 16,
    }.items():
        models[name] = {"w": values}, {"w": values[::-1].copy()}
    return models


def _update(shape: tuple[int, ...], random: np.random.RandomState) -> np.ndarray:
    """One strong direction, and noise that differs by row."""
    rows = (*shape[:1], *[1] * (len(shape) - 1))
    direction = random.normal(0, 0.3, rows) * random.normal(0, 1, shape[1:])
    return direction + random.normal(0, 0.01, shape) * random.lognormal(0, 1, rows)
