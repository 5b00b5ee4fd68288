"""Which codecs go together, and which go with error feedback."""

from collections.abc import Iterable

import numpy as np

from fl_app.codecs.base import Codec
from fl_app.codecs.decoding import decode
from fl_app.codecs.registry import get_codec
from fl_app.errors import InputError


def lossless_companion(codec: Codec) -> Codec:
    """For what must arrive whole when `codec` carries the model."""
    return codec if codec.name == "none" else get_codec("pcodec")


def default_downlink(codec: Codec) -> Codec:
    return codec if codec.name == "compact" else lossless_companion(codec)


def check_downlink(codec: Codec) -> None:
    if not codec.shrinks_error:
        raise InputError(
            f"{codec.spec} cannot be the downlink: its error can be larger than what it codes, so "
            "clients would drift from the global model; use pcodec or compact"
        )


def check_suits_judging(codec: Codec, judge: str, other_way: str = "") -> None:
    """Refuse a codec whose updates are right only in their sum, over clients or over rounds."""
    if codec.is_sparse or not codec.shrinks_error:
        fault = "leaves most of it out" if codec.is_sparse else "adds noise as large as it is"
        raise InputError(
            f"{judge} judges each update by itself, and {codec.spec} {fault}; use compact, int8 "
            f"or pcodec{other_way}"
        )


def uses_feedback(codec: Codec, wanted: bool | None) -> bool:
    if wanted and not codec.is_lossy:
        raise InputError(f"error feedback needs a lossy codec, and {codec.spec} has no error")
    if wanted and not codec.shrinks_error:
        raise InputError(
            f"error feedback does not work with {codec.spec}: its error can be larger than what "
            "it codes, so the residual would grow without bound"
        )
    return codec.needs_feedback if wanted is None else wanted


def warm_up(specs: Iterable[str]) -> None:
    """Compile or load the codecs' kernels before any round's time runs."""
    # Some codecs have other kernels for a small tensor than for a large one.
    large = np.linspace(-1, 1, 64 * 64, dtype=np.float32).reshape(64, 64)
    start = {"large": large, "small": large[:20]}
    moved = {name: 2 * it + np.eye(*it.shape, dtype=np.float32) for name, it in start.items()}
    for spec in specs:
        decode(get_codec(spec).encode(moved, start, averaged=10), start)
