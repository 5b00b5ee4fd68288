"""Payloads written by earlier code decode to the same bits. The files are never rewritten."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from fl_app.codecs import decode
from tests.samples import assert_identical

GOLDEN = Path(__file__).with_name("golden")


def golden_models():
    """Built from integers and single roundings, so that they are the same everywhere."""
    stream = np.random.RandomState(0)

    def noise(*shape):
        return stream.randint(-(2**20), 2**20, (3, *shape), np.int64).sum(0) / 2**24

    start = {
        "dense": noise(40, 48),
        "decayed": noise(16, 4, 3, 3),
        "wide": noise(2, 1100),
        "tall": np.zeros((600, 500)),
        "bias": np.zeros(30),
    }
    change = noise(40, 48) / 64
    change[5], change[:, 7], change[::3, ::5] = 0, 0, 0
    moved = {
        "dense": start["dense"] + change + np.roll(change, 1, 1) * (change != 0),
        "decayed": start["decayed"] * 0.999 + noise(16, 4, 3, 3) / 512 * (np.arange(3) == 1),
        "wide": start["wide"] + noise(2, 1100) / 4096,
        "tall": start["tall"] + (np.arange(600) % 290 == 0)[:, None] * noise(500),
        "bias": np.concatenate([noise(25), [-0.0, np.inf, 1e-42, -3e38, np.nan]]),
    }
    model, reference = (
        {name: array.astype(np.float32) for name, array in arrays.items()}
        for arrays in (moved, start)
    )
    for arrays in model, reference:
        for dtype in np.float16, ml_dtypes.bfloat16, np.float64:
            arrays[np.dtype(dtype).name] = arrays["dense"][:12].astype(dtype)
    model |= {"cast": model["dense"], "count": np.arange(900) + 5, "new": np.arange(900) % 2 == 0}
    reference |= {"cast": start["dense"], "count": np.arange(900)}
    return model | {"scalar": np.array(7, np.uint8), "empty": np.zeros((0, 2))}, reference


def test_the_example_in_the_format_page():
    page = (Path(__file__).parents[2] / "docs" / "format.md").read_text()
    payload = bytes.fromhex(page.split("```hex")[1].split("```")[0])
    assert_identical(decode(payload), {"w": np.array([1, -2], np.float32)})


def test_pcodec_version_1():
    model, reference = golden_models()
    assert_identical(decode((GOLDEN / "v1-pcodec.bin").read_bytes(), reference), model)


@pytest.mark.parametrize("name", ["v1-none.bin", "v1-pcodec-no-delta.bin"])
def test_codecs_without_a_reference_version_1(name):
    model = {key: array for key, array in golden_models()[0].items() if key != "tall"}
    assert_identical(decode((GOLDEN / name).read_bytes()), model)
