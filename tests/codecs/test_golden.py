"""Payloads written by earlier code decode to the same bits. The files are never rewritten."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from fl_app.codecs import decode, digest
from fl_app.codecs.container import Frame
from fl_app.codecs.registry import BUILT_IN, get_codec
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


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_registered_codec_has_a_golden_payload(name):
    specs = {Frame.open(path.read_bytes()).spec for path in GOLDEN.glob("*.bin")}
    assert name in {get_codec(spec).name for spec in specs}


@pytest.mark.parametrize("name", ["v1-pcodec.bin", "v2-pcodec.bin"])
def test_pcodec(name):
    model, reference = golden_models()
    assert_identical(decode((GOLDEN / name).read_bytes(), reference), model)


def sparse_models():
    """A few values have changed, and a few others have been pruned."""
    model, reference = (arrays["dense"] for arrays in golden_models())
    places = np.arange(model.size).reshape(model.shape)
    return {"w": np.where(places % 29 == 0, model, reference) * (places % 331 > 0)}, {
        "w": reference
    }


def test_pcodec_version_2_with_gaps():
    model, reference = sparse_models()
    assert_identical(decode((GOLDEN / "v2-pcodec-gaps.bin").read_bytes(), reference), model)


def dense_levels():
    levels = np.arange(64 * 70).reshape(64, 70) ** 2 // 97 % 255 - 127
    return {"w": (levels / 128).astype(np.float32)}


def test_int8_version_2():
    assert_identical(decode((GOLDEN / "v2-int8.bin").read_bytes()), dense_levels())


@pytest.mark.parametrize("name", ["v1-none.bin", "v1-pcodec-no-delta.bin"])
def test_codecs_without_a_reference_version_1(name):
    model = {key: array for key, array in golden_models()[0].items() if key != "tall"}
    assert_identical(decode((GOLDEN / name).read_bytes()), model)


def lossy_reference():
    start = golden_models()[1]
    values = start["wide"].ravel()
    return {name: start[name] for name in ("dense", "float16", "bfloat16", "float64", "count")} | {
        "kernels": np.resize(values, (24, 6, 5, 5)),
        "bias": values[:30],
        "variance": np.abs(values[:20]),
        "still": values[:7],
    }


LOSSY_DIGESTS = {
    "compact": "8efc0d316dc9e22b278b89abd4633572",
    "int8": "6fe5fb0168769e84913151d01ab1d3e3",
    "int4": "3f6c97a61598d79f6169a4861f0092f3",
    "qsgd": "cc21d7dc4e89255756470b789e05ee4c",
    "terngrad": "69266e415756925a7aa1b36a8e8987a3",
    "onebit": "3e8ffa32fe89697af4cfa8de06d32a0c",
    "topk": "a98ca517a960f382f8b793e19d168885",
    "randk": "1f45a25d53d5095c9968cc3543579261",
    "threshold": "0a290a99ff9bc4f3b6134f1ceab4aff8",
    "stc": "1f593c65b20b2c10e143bc02c8ddc0af",
    "stc-weights": "69e297d11c3b78af3928b0302cc6a3c0",
    "jopeq": "3401bdce13dc80a6711ca0ce515acfe7",
    "jopeq-scalar": "e0fe0274626daf3a538ca81335ce6cc1",
    "topk-int8": "d37fa5197ab1a52d32eac2a948b37ee2",
}


@pytest.mark.parametrize("name", LOSSY_DIGESTS)
def test_lossy_codecs_version_1(name):
    decoded = decode((GOLDEN / f"v1-{name}.bin").read_bytes(), lossy_reference())
    assert digest(decoded) == LOSSY_DIGESTS[name]


LOSSY_DIGESTS_2 = {
    "powersgd": "e6de2543d5efbc9f782be84d7b4a1bea",
    "sparseloco": "60bc673a3ea8f0e6244e3b0dc181ba7f",
}


@pytest.mark.parametrize("name", LOSSY_DIGESTS_2)
def test_lossy_codecs_version_2(name):
    decoded = decode((GOLDEN / f"v2-{name}.bin").read_bytes(), lossy_reference())
    assert digest(decoded) == LOSSY_DIGESTS_2[name]


def version_2_reference():
    dense = golden_models()[1]["dense"]
    pruned = np.where(dense > 0, dense, 0)
    return {
        "pruned": pruned,
        "pruning": dense,
        "change": pruned,
        "large": np.resize(dense, (2049, 4096)),
        "embeddings": np.resize(dense, (600, 16)),
        "deep": np.resize(dense, (200, 200)),
        **{name: lossy_reference()[name] for name in ("kernels", "bias", "variance", "still")},
        **{f"small {number}": dense[:21].copy() for number in range(66)},
    }


def test_compact_version_2():
    """Zeros, changes, slices, decay, groups of factors, tall matrices and many small tensors."""
    decoded = decode((GOLDEN / "v2-compact.bin").read_bytes(), version_2_reference())
    assert digest(decoded) == "26358d584c6d1673ba0c6266d08967cc"
