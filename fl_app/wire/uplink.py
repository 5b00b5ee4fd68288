"""Coding a client's reply."""

from collections.abc import Callable
from functools import partial

from flwr.app import RecordDict

from fl_app.codecs import Arrays, get_codec
from fl_app.codecs.pairing import lossless_companion
from fl_app.wire.lossy import coding_error, exact_names, with_residual
from fl_app.wire.protocol import Part, Reply, Request, from_mask, model_first
from fl_app.wire.records import split_record


def encode_reply(
    reply: Reply, content: RecordDict, request: Request, model: Arrays | None, residual: Arrays
) -> tuple[bytes, Arrays]:
    """Lists the parts in `reply`, and returns their data and the next residual."""
    codec, payloads = get_codec(request.codec), []
    for name, record in model_first(content):
        arrays: Arrays
        arrays, opaque = split_record(record)
        exact: list[str] = []
        is_fed_back = codec.is_lossy and request.error_feedback
        if codec.is_lossy and model is not None:
            exact = exact_names(codec, arrays, model, from_mask(model, request.exact))
            arrays = with_residual(arrays, model, residual, exact) if is_fed_back else arrays
        averaged = 0 if is_fed_back else request.averaged
        encode = partial(codec.encode, seed=request.seed, averaged=averaged)
        payload = encode(arrays, model, exact=exact)
        if model is not None and is_fed_back:
            residual = coding_error(arrays, payload, model)
        if model is not None and request.itemize:
            reply.tensor_sizes = _sizes_alone(encode, arrays, model, set(exact))
        reply.parts.append(Part(name=name, size=len(payload), opaque=opaque))
        payloads.append(payload)
        codec, model = lossless_companion(codec), None
    return b"".join(payloads), residual


def _sizes_alone(
    encode: Callable[..., bytes], arrays: Arrays, model: Arrays, exact: set[str]
) -> list[int]:
    """Each tensor's payload, less that of an empty tensor of its name, which is all frame."""
    sizes = []
    for name, array in arrays.items():
        empty = {name: array.reshape(-1)[:0]}
        alone = encode({name: array}, {name: model.get(name, empty[name])}, exact=exact & {name})
        sizes.append(max(0, len(alone) - len(encode(empty, empty))))
    return sizes
