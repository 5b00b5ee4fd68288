"""The published codecs, against values worked out by hand."""

import numpy as np
import pytest

from fl_app.codecs import decode, get_codec
from tests.codecs.test_lossy import through

START = np.array([10, -10, 20, -20, 30, -30], np.float32)
UPDATE = np.array([0.5, -7, 3.25, 0, -3.25, 1.75], np.float32)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("int8", np.array([9, -127, 59, 0, -59, 32]) * 7 / 127),
        ("int4", [0, -7, 3, 0, -3, 2]),
        ("topk:ratio=0.3", [0, -7, 3.25, 0, 0, 0]),
        ("topk:ratio=0.5+int4", [0, -7, 3, 0, -3, 0]),
        ("threshold:value=1.75", [0, -7, 3.25, 0, -3.25, 1.75]),
        ("threshold:value=8", [0] * 6),
        ("stc:ratio=0.5", [0, -4.5, 4.5, 0, -4.5, 0]),
        ("stc:ratio=1", [3.15, -3.15, 3.15, 0, -3.15, 3.15]),
        ("onebit", [1.375, -5.125, 1.375, 1.375, -5.125, 1.375]),
        ("randk:ratio=1", UPDATE),
        ("sparseloco:k=2048", [0, -7, 3.25, 0, -3.25, 0]),
        ("sparseloco:k=4096", [1.125, -5.125, 3.25, 0, -5.125, 1.125]),
        ("powersgd", UPDATE),
    ],
)
def test_values(spec, expected):
    np.testing.assert_allclose(through(spec, START + UPDATE, START) - START, expected, atol=1e-5)


def test_a_tenth_of_thirty_is_three():
    assert np.count_nonzero(through("topk:ratio=0.1", np.arange(-15.0, 15))) == 3


def test_sparseloco_keeps_as_much_of_a_quiet_chunk_as_of_a_loud_one():
    update = np.random.RandomState(0).normal(size=(128, 96)).astype(np.float32)
    update[:64, :64] *= 100
    is_kept = through("sparseloco:k=64", update) != 0
    counts = [is_kept[y : y + 64, x : x + 64].sum() for y in (0, 64) for x in (0, 64)]
    assert counts == [64, 32, 64, 32]


@pytest.mark.parametrize(("bits", "tolerance"), [(32, 1e-3), (16, 0.05)])
def test_powersgd_finds_the_best_product_of_its_rank(bits, tolerance):
    left, _, right = np.linalg.svd(np.random.RandomState(0).normal(size=(20, 36)))
    terms = [size * np.outer(left[:, at], right[at]) for at, size in enumerate([9, 5, 1, 0.5])]
    decoded = through(f"powersgd:rank=2,bits={bits}", sum(terms).astype("f").reshape(20, 4, 3, 3))
    np.testing.assert_allclose(decoded.reshape(20, 36), terms[0] + terms[1], atol=tolerance)


def test_stc_weights_codes_weights_and_leaves_biases():
    model = {"w": np.array([[1, -6], [4, 0.5]], np.float32), "b": UPDATE}
    decoded = decode(get_codec("stc-weights:ratio=0.5").encode(model, {"w": model["w"] + 1}))
    np.testing.assert_array_equal(decoded["w"], [[0, -5], [5, 0]])
    np.testing.assert_array_equal(decoded["b"], UPDATE)


@pytest.mark.parametrize(
    ("spec", "factor"), [("randk:ratio=0.25", 4), ("randk:ratio=0.25,scale=0", 1)]
)
def test_randk_keeps_a_quarter(spec, factor):
    update = np.arange(1.0, 101)
    decoded = through(spec, update)
    kept = np.flatnonzero(decoded)
    assert len(kept) == 25
    np.testing.assert_array_equal(decoded[kept], factor * update[kept])


def outcomes(spec, update):
    samples = np.array([through(spec, np.array(update), seed=seed) for seed in range(100)])
    return [sorted(set(column.round(4))) for column in samples.T]


def test_qsgd_rounds_to_neighbouring_levels_of_each_buckets_norm():
    # The norms are 5 and 13.
    assert outcomes("qsgd:levels=2,bucket=2", [3.0, -4, 5, 12, 0]) == [
        [2.5, 5],
        [-5, -2.5],
        [0, 6.5],
        [6.5, 13],
        [0],
    ]


def test_terngrad_clips_at_two_and_a_half_deviations():
    # The mean is 0 and the deviation 2.
    update = [7.0, -7, 1, -1] + [0] * 21
    assert outcomes("terngrad", update)[:5] == [[5], [-5], [0, 5], [-5, 0], [0]]


def jopeq_errors(spec, dim):
    """In units of the scale, which is 3 times the square root of `dim` for values of +-1."""
    update = np.tile([1.0, -1], 50_000)
    return (through(spec, update) - update).reshape(dim, -1) / (3 * np.sqrt(dim))


def test_jopeq_scalar_dither_leaves_a_uniform_error():
    # A range of 1.5 over three levels gives a step of 1.
    errors = jopeq_errors("jopeq:dim=1,epsilon=inf", 1)
    assert 0.499 < np.abs(errors).max() <= 0.5
    assert errors.var() == pytest.approx(1 / 12, rel=0.02)


def test_jopeq_hexagonal_dither_has_the_lattices_covariance():
    # Five levels give a step of 0.6, and the covariance is step^2 / 12 times G G^T.
    expected = 0.03 * np.array([[1, 3**-0.5], [3**-0.5, 5 / 3]])
    errors = jopeq_errors("jopeq:rate=2,epsilon=inf", 2)
    np.testing.assert_allclose(np.cov(errors), expected, rtol=0.03)
    assert np.abs(errors.mean(axis=1)).max() < 0.005


@pytest.mark.parametrize(
    ("spec", "dim", "variance"), [("dim=1,epsilon=8", 1, 8 / 64), ("epsilon=3", 2, 7 / 12)]
)
def test_jopeq_noise_tops_the_dither_up(spec, dim, variance):
    # Clipping to the lattice's range takes a little of the noise away.
    errors = jopeq_errors(f"jopeq:rate=2,{spec}", dim)
    assert 0.85 * variance < errors.var() < 1.02 * variance


def test_stc_is_shorter_than_golomb_coding():
    update = np.random.RandomState(0).standard_normal((1000, 1000)).astype(np.float32)
    payload = get_codec("stc:ratio=0.01").encode({"w": update}, {"w": update * 0})
    # Golomb gaps and a sign take 9.11 bits for each value kept; 80 bytes are for the frame.
    assert len(payload) < 10_000 * 9.11 / 8 + 80


@pytest.mark.parametrize("shape", [(5000,), (8, 700), (700, 8), (600, 1100), (40, 12, 3, 3)])
def test_int8_rounds_a_large_tensor_as_it_does_a_small_one(shape):
    levels = np.random.RandomState(0).randint(-127, 128, shape)
    levels.flat[0] = 127
    change = (levels / 128).astype(np.float32)
    payload = get_codec("int8").encode({"w": change})
    assert np.array_equal(decode(payload)["w"], change)
    assert len(payload) < 1.08 * change.size
