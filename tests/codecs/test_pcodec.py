import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_app.codecs import PayloadError, decode, get_codec
from fl_app.codecs.container import frame
from fl_app.codecs.layout import Layout
from fl_app.codecs.pairing import warm_up
from fl_app.errors import InputError
from tests.samples import assert_identical, random_bits, trained

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64]


def bits_a_value(weights, start, spec="pcodec"):
    model, reference = {"w": weights}, {"w": start}
    payload = get_codec(spec).encode(model, reference)
    assert_identical(decode(payload, reference), model)
    return 8 * len(payload) / weights.size


@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    dtype=st.sampled_from(FLOATS),
    step=st.sampled_from([1e-9, 1e-6, 1e-3, 1e-1]),
    size=st.sampled_from([1e-38, 1e-20, 1, 1, 1, 1e30]),
    decay=st.sampled_from([0, 1e-6, 1e-2]),
    seed=st.integers(0, 1000),
)
@settings(max_examples=400)
def test_real_updates_with_odd_values_among_them_are_exact(shape, dtype, step, size, decay, seed):
    stream = np.random.RandomState(seed)
    weights, start = trained(shape, seed, step, np.float64)
    with np.errstate(all="ignore"):
        weights, start = (
            ((weights - decay * start) * size).astype(dtype),
            (start * size).astype(dtype),
        )
    odd = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45]).astype(dtype)
    for array in weights, start:
        places = stream.random_sample(shape) < 0.005
        array[places] = stream.choice(np.concatenate([odd, random_bits((6,), dtype)]), places.sum())
    for unchanged in stream.random_sample(shape), stream.rand(shape[0], 1), stream.rand(shape[1]):
        weights = np.where(unchanged < 0.1, start, weights)
    assert bits_a_value(weights, start) > 0


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "shape", [(600_001,), (3, 100_003), (70_001, 5), (1030, 600), (1, 9, 2000)]
)
def test_tensors_that_span_several_blocks_are_exact_and_smaller(shape, dtype):
    weights, start = trained(shape, dtype=dtype)
    assert bits_a_value(weights, start) < bits_a_value(weights, start, "pcodec:delta=false")


def test_unaligned_and_read_only_tensors_are_exact():
    pair = trained((600, 700))
    shifted = [np.ndarray(x.shape, x.dtype, b"." + x.tobytes(), offset=1) for x in pair]
    assert bits_a_value(*shifted) == bits_a_value(*pair)


def test_independent_changes_cost_little_more_than_their_entropy():
    start = np.random.RandomState(0).uniform(1.2, 1.8, (400, 500)).astype(np.float32)
    change = np.random.RandomState(1).standard_normal(start.shape) * 2.0**-13
    # A Gaussian of 2**10 last places has 10 + log2(sqrt(2 pi e)) = 12.05 bits.
    assert 12.04 < bits_a_value((start + change).astype(np.float32), start) < 12.05 * 1.025


def test_correlated_columns_cost_less_than_shuffled_ones():
    weights, start = trained((256, 512))
    order = np.random.RandomState(0).permutation(512)
    assert bits_a_value(weights, start) < bits_a_value(weights[:, order], start[:, order]) - 0.3


def test_weight_decay_alone_costs_almost_nothing():
    start = trained((256, 256))[1]
    assert bits_a_value(start * np.float32(0.999), start) < 2


def test_unchanged_values_cost_almost_nothing():
    weights, start = trained((256, 512))
    assert bits_a_value(start, start) < 0.01
    scattered = np.random.RandomState(0).random_sample(start.shape) < 0.05
    assert bits_a_value(np.where(scattered, weights, start), start) < 1.6


def test_widened_half_floats_cost_what_half_floats_do():
    narrow = trained((256, 256), dtype=ml_dtypes.bfloat16)
    assert bits_a_value(*(x.astype(np.float32) for x in narrow)) < bits_a_value(*narrow) + 0.01


def test_quantized_weights_cost_no_more_than_without_a_reference():
    weights, start = (np.round(x * 300) / np.float32(300) for x in trained((256, 256), step=0.01))
    assert bits_a_value(weights, start) < bits_a_value(weights, start, "pcodec:delta=false") + 0.01


def test_a_reference_of_another_dtype_still_helps():
    weights, start = trained((256, 256))
    assert bits_a_value(weights, start.astype(np.float64)) < bits_a_value(weights, start) + 0.01


def test_flushing_subnormals_does_not_change_the_result():
    weights, start = trained((64, 64), step=1e-6)
    weights[::7, ::5], start[::5, ::7] = 1e-42, 3e-41
    model, reference = {"w": weights * np.float32(0.99)}, {"w": start}
    payload = get_codec("pcodec").encode(model, reference)
    torch.set_flush_denormal(True)
    try:
        decoded = decode(payload, reference)
    finally:
        torch.set_flush_denormal(False)
    assert_identical(decoded, model)


def test_threads_and_forks_code_alike():
    pairs = [trained((700, 900), seed) for seed in range(4)]
    expected = [bits_a_value(*pair) for pair in pairs]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda pair: bits_a_value(*pair), pairs)) == expected
    with multiprocessing.get_context("fork").Pool(1) as forked:
        assert forked.apply_async(bits_a_value, pairs[0]).get(60) == expected[0]


def test_a_small_payload_cannot_claim_a_huge_model():
    layout = Layout.parse(b'[["w","float32",[1000000,1000000]]]')
    with pytest.raises(PayloadError, match="max_bytes"):
        decode(frame("pcodec", layout, None, []))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("pcodek", "unknown codec 'pcodek'.* valid: none, pcodec"),
        ("pcodec:level=3", "unknown pcodec option 'level'; valid: delta"),
        ("pcodec:delta=maybe", "valid: true, false"),
        ("pcodec:delta", "valid: true, false"),
        ("pcodec:delta=true,delta=false", "sets delta twice"),
        (None, "a codec is a spec"),
    ],
)
def test_a_bad_spec_names_the_valid_ones(spec, message):
    with pytest.raises(InputError, match=message):
        get_codec(spec)


def test_specs_are_read_as_people_type_them():
    assert get_codec(" Pcodec: delta = False ").spec == "pcodec:delta=false"


@pytest.mark.parametrize("arrays", [[np.ones(2)], {"w": np.array(["text"])}, {1: np.ones(2)}])
def test_what_is_not_a_state_dict_is_refused(arrays):
    with pytest.raises(TypeError, match=r"mapping|dtype|names"):
        get_codec("pcodec").encode(arrays)


def test_a_tall_thin_matrix_has_row_scales_only_where_they_pay():
    stream = np.random.RandomState(0)
    start = stream.uniform(1.2, 1.8, (4000, 8)).astype(np.float32)
    change = stream.laplace(0, 2.0**-13, start.shape)
    entropy = np.log2(2 * np.e * 2**10)
    assert bits_a_value((start + change).astype(np.float32), start) < entropy + 0.2
    # Half of the rows move 8 bits less. That costs a scale for each row, and saves 4 bits a value.
    change[::2] /= 256
    assert bits_a_value((start + change).astype(np.float32), start) < entropy - 2


def test_cached_kernels_load_without_the_compiler():
    code = (
        "import sys; from fl_app.codecs.pairing import warm_up;"
        "warm_up(['pcodec', 'compact']); sys.exit('numba.np.linalg' in sys.modules)"
    )
    warm_up(["pcodec", "compact"])
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_is_exact_as_a_value_and_as_a_reference(dtype):
    every = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    # Most values are unchanged, so that coding against the reference is the best method.
    moved = np.where(np.random.RandomState(0).rand(256, 256) < 0.3, every ^ 1, every)
    assert bits_a_value(every.view(dtype), moved.view(dtype)) < 5
    assert bits_a_value(moved.view(dtype), every.view(dtype)) < 5


def test_a_wide_short_matrix_costs_what_its_transpose_does():
    stream = np.random.RandomState(0)
    start = stream.uniform(1.2, 1.8, (8, 1000)).astype(np.float32)
    weights = (start + stream.laplace(0, 2.0**-13, start.shape)).astype(np.float32)
    assert bits_a_value(weights, start) == pytest.approx(bits_a_value(weights.T, start.T), abs=0.02)


def test_weights_that_are_pruned_cost_little_more_than_their_mask():
    start = trained((256, 512))[1]
    # A third are pruned, to zeros of either sign: 0.92 bits for the mask and 0.33 for the signs.
    is_kept = np.random.RandomState(0).rand(256, 512) > 1 / 3
    assert bits_a_value(start * is_kept, start) < 1.4


@pytest.mark.parametrize(("share", "most_bits"), [(0.01, 0.4), (0.001, 0.06)])
def test_rare_changes_cost_little_more_than_their_values_and_places(share, most_bits):
    weights, start = trained((256, 512))
    is_changed = np.random.RandomState(0).random_sample(start.shape) < share
    assert bits_a_value(np.where(is_changed, weights, start), start) < most_bits
