"""Payloads with a valid checksum and hostile content: a short fuzz, and what has been found."""

import json
import sys
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest

from fl_app.codecs import CODECS, PayloadError, decode, get_codec
from fl_app.codecs.pairing import warm_up
from tests.samples import assert_identical, trained
from tests.support.fuzz_cases import sealed


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_a_short_fuzz_finds_nothing():
    from tests.support.fuzzer import Fuzzer

    fuzzer = Fuzzer(seed=0)
    assert list(fuzzer.findings(cases=4000, seconds=600)) == []
    assert fuzzer.number.value == 4000 and 400 < fuzzer.decoded.value < 2000


@pytest.mark.parametrize(
    ("start", "item", "end"),
    [(b"[", b"0,", b"0]"), (b'[["w","int8",[', b"-1,", b"0]]]"), (b"", b"[", b"")],
)
def test_a_long_list_of_the_wrong_things_is_refused_unparsed(start, item, end):
    payload = sealed("none", text := start + item * 10**6 + end, b"")

    def refuse():
        with pytest.raises(PayloadError, match=r"is not a list of names, dtypes and shapes$"):
            decode(payload)

    # Decompressing holds the text twice. Parsed, it would take at least four times its length.
    assert len(payload) < 1000 and peak_bytes(refuse) < 2.2 * len(text)


def test_a_long_layout_counts_towards_the_limit():
    rows = [[f"{number:0200}", "int8", [0]] for number in range(6000)]
    payload = sealed("none", json.dumps(rows, separators=(",", ":")).encode(), b"")
    assert len(decode(payload)) == 6000
    with pytest.raises(PayloadError, match="longer than"):
        decode(payload, max_bytes=10**6)


def test_any_name_survives():
    model = {
        name: np.ones(1) for name in ("", "\\", '\\"', '","int8",[]],["', "\n\0", "\U0001f33c")
    }
    assert_identical(decode(get_codec("none").encode(model)), model)


def test_running_out_of_memory_is_a_payload_error(monkeypatch):
    payload = get_codec("pcodec").encode({"w": np.zeros(1000)})
    monkeypatch.setattr(np, "empty", Mock(side_effect=MemoryError))
    with pytest.raises(PayloadError, match="too little memory to decode 8000 bytes"):
        decode(payload)


@pytest.mark.parametrize("spec", CODECS)
def test_decoding_takes_a_small_multiple_of_the_result(spec):
    """Or `max_bytes` would mean little."""
    warm_up([spec])
    model, reference = ({"w": array} for array in trained((500, 400)))
    payload = get_codec(spec).encode(model, reference, seed=0)
    assert peak_bytes(lambda: decode(payload, reference)) < 5 * model["w"].nbytes


def test_a_codecs_name_with_control_characters_is_not_repeated():
    with pytest.raises(PayloadError, match=r"control characters$"):
        decode(sealed("\0" * 255, b"[]", b""))
