import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fl_app.codecs import decode, get_codec
from fl_app.codecs.compact import cosines
from fl_app.codecs.compact.factors import LARGEST_LEFT, LARGEST_RIGHT, Factors
from fl_app.errors import InputError
from tests.codecs.test_lossy import through


def training_step(shape=(96, 400), seed=0):
    """A few strong directions over noise, whose scale differs from column to column."""
    stream = np.random.RandomState(seed)
    rows, columns = shape[0], int(np.prod(shape[1:]))
    update = stream.normal(size=(rows, 4)) @ stream.normal(size=(4, columns))
    update += stream.normal(size=update.shape) * np.geomspace(0.2, 2, columns)
    start = stream.normal(size=shape)
    return (start + 1e-3 * update.reshape(shape)).astype(np.float32), start.astype(np.float32)


def relative_error(decoded, weights, start):
    return np.square(decoded - weights).sum() / np.square(weights - start).sum()


def size_of(weights, start, spec="compact", **keywords):
    return len(get_codec(spec).encode({"w": weights}, {"w": start}, seed=0, **keywords))


@pytest.mark.parametrize("shape", [(96, 400), (32, 16, 5, 5), (400, 12), (3, 5), (30_000,)])
def test_quality_buys_a_smaller_error_with_more_bytes(shape):
    weights, start = training_step(shape)
    specs = [f"compact:quality={quality}" for quality in (0.1, 10, 1000)]
    errors = [relative_error(through(spec, weights, start), weights, start) for spec in specs]
    sizes = [size_of(weights, start, spec) for spec in specs]
    assert 1 > errors[0] > errors[1] > errors[2] < 0.02
    assert sizes == sorted(sizes)


def test_updates_that_will_be_averaged_are_right_on_average():
    weights, start = training_step()
    samples = [through("compact", weights, start, seed=seed, averaged=10) for seed in range(400)]
    noise = relative_error(samples[0], weights, start)
    assert noise > 0.5
    assert relative_error(np.mean(samples, axis=0, dtype=float), weights, start) < 2 * noise / 400


def test_a_smaller_cohort_or_smaller_weights_get_less_noise():
    weights, start = training_step()
    usual = relative_error(through("compact", weights, start, averaged=10), weights, start)
    alone = relative_error(through("compact", weights, start, averaged=1), weights, start)
    from_zero = through("compact", weights - start, start * 0, averaged=10)
    assert max(alone, relative_error(from_zero, weights - start, 0)) < usual / 5


def test_a_fed_back_update_gets_a_smaller_error_when_it_is_large_beside_the_weights():
    weights, start = training_step((200, 700))
    gentle = relative_error(through("compact", weights, start), weights, start)
    strained = start + 300 * (weights - start)
    assert relative_error(through("compact", strained, start), strained, start) < 0.9 * gentle


def deep_model():
    pairs = {f"layer {seed}": training_step((256, 512), seed) for seed in range(12)}
    return ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))


@pytest.mark.parametrize(("averaged", "most_share"), [(0, 0.95), (5, 0.3)])
def test_a_layer_of_a_deep_model_gets_a_smaller_error_than_by_itself(averaged, most_share):
    model, reference = deep_model()
    payload = get_codec("compact").encode(model, reference, seed=0, averaged=averaged)
    weights, start = model["layer 0"], reference["layer 0"]
    within = relative_error(decode(payload, reference)["layer 0"], weights, start)
    alone = relative_error(through("compact", weights, start, averaged=averaged), weights, start)
    assert within < most_share * alone


def test_a_part_of_a_model_takes_its_share_of_the_whole_payload():
    model, reference = deep_model()
    whole = len(get_codec("compact").encode(model, reference, seed=0, averaged=5))
    part = size_of(model["layer 0"], reference["layer 0"], averaged=5, part_of=model)
    assert part == pytest.approx(whole / 12, rel=0.05)


def test_rows_and_columns_that_did_not_change_get_no_noise():
    weights, start = training_step()
    weights[::3], weights[:, 100:] = start[::3], start[:, 100:]
    decoded = through("compact", weights, start, averaged=10)
    np.testing.assert_array_equal(decoded[weights == start], start[weights == start])


def test_weight_decay_reaches_unused_embeddings_without_noise_or_bytes():
    weights, start = training_step((2000, 48))
    weights[100:] = start[100:]
    decayed = weights * np.float32(1 - 3e-5)
    decoded = through("compact", decayed, start, averaged=10)
    np.testing.assert_allclose(decoded[100:], decayed[100:], rtol=3e-7)
    assert size_of(decayed, start, averaged=10) < 1.1 * size_of(weights, start, averaged=10)


def test_a_frozen_row_stays_as_it_is_among_rows_that_decay():
    weights, start = training_step((2000, 48))
    weights[100:] = start[100:] * np.float32(1 - 3e-5)
    weights[-1] = start[-1]
    np.testing.assert_array_equal(through("compact", weights, start, averaged=10)[-1], start[-1])


def test_an_update_of_high_rank_takes_several_groups_of_factors():
    stream = np.random.RandomState(0)
    update = (stream.normal(size=(400, 80)) @ stream.normal(size=(80, 600))).astype(np.float32)
    start = np.full_like(update, 1000)
    weights = start + update
    assert relative_error(through("compact:quality=20", weights, start), weights, start) < 0.05
    # A sketch with that error would take over two bits a value.
    assert size_of(weights, start, "compact:quality=20") < 1.3 * update.size / 8


def test_small_tensors_are_right_on_average_and_keep_their_zeros():
    start = np.linspace(-1, 1, 200, dtype=np.float32)
    start[::10] = 0
    weights = start + np.float32(1e-3) * np.sin(start * 50)
    samples = [through("compact", weights, start, seed=seed, averaged=10) for seed in range(200)]
    noise = relative_error(samples[0], weights, start)
    assert 0 < relative_error(np.mean(samples, 0, dtype=float), weights, start) < 2 * noise / 200
    assert not np.array(samples)[:, ::10].any()


@pytest.mark.parametrize("mode", [{}, {"averaged": 10}, {"alone": True}])
def test_a_budget_is_used_and_never_passed(mode):
    shapes = {"dense": (96, 400), "kernels": (32, 16, 5, 5), "bias": (96,)}
    pairs = {name: training_step(shape) for name, shape in shapes.items()}
    model, start = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    errors = []
    for text, budget in ("300", 300), ("2kB", 2000), ("20KiB", 20480):
        payload = get_codec(f"compact:budget={text}").encode(model, start, seed=0, **mode)
        assert budget / 2 < len(payload) <= budget
        errors.append(relative_error(decode(payload, start)["dense"], *pairs["dense"]))
    assert errors[2] < min(errors[:2]) / 2


def test_a_budget_that_cannot_be_kept_is_refused():
    weights, start = training_step()
    with pytest.raises(InputError, match="budget of 1000 bytes is too small: this model takes"):
        through("compact:budget=1kB", weights, start, exact=["w"])
    with pytest.raises(InputError, match="a quality or a budget, and not both"):
        get_codec("compact:budget=1kB,quality=2")


def test_variances_are_exact_without_being_named():
    start = np.geomspace(1e-6, 1, 64, dtype=np.float32)
    np.testing.assert_array_equal(through("compact", start * 0.9, start), start * 0.9)


def test_a_constant_update_arrives():
    start = np.zeros((50, 70), np.float32)
    assert relative_error(through("compact", start - 3, start), start - 3, start) < 0.01


def test_payloads_do_not_depend_on_the_threads_of_blas_which_are_given_back():
    weights, start = training_step((700, 3000))
    payloads = set()
    for threads in 1, 2:
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            payloads.add(get_codec("compact").encode({"w": weights}, {"w": start}))
            assert threadpool_info() == before
    assert len(payloads) == 1


def test_the_product_is_a_sum_of_integers_at_the_largest_levels():
    stream = np.random.RandomState(0)
    left = stream.randint(-LARGEST_LEFT, LARGEST_LEFT, (32, 40))
    right = stream.randint(-LARGEST_RIGHT, LARGEST_RIGHT, (32, 1024))
    # A sum that rounded anywhere would depend on the order of its terms.
    order = stream.permutation(32)
    gains = stream.randint(-15, 49, 32)
    shuffled = Factors(left[order], right[order], gains[order], 1.0, 32).product(transposed=True)
    np.testing.assert_array_equal(Factors(left, right, gains, 1.0, 32).product(), shuffled.T)


@pytest.mark.parametrize("side", range(2, cosines.LARGEST_SIDE + 1))
def test_no_cosine_is_near_a_tie(side):
    waves = np.cos(np.pi * np.arange(1, side)[:, None] * (np.arange(side) + 0.5) / side)
    exact = waves * np.sqrt(2 / side) * cosines.UNIT
    assert np.abs(exact - cosines.basis(side)[1:] * cosines.UNIT).max() < 0.5 - 1e-6
