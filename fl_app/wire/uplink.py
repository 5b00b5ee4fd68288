"""Coding a client's reply, and turning the decoded reply into an update to the server's model."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
from flwr.app import RecordDict

from fl_app.codecs import Arrays, get_codec
from fl_app.codecs.compact import Compact
from fl_app.codecs.pairing import lossless_companion
from fl_app.wire.client.feedback import Feedback
from fl_app.wire.clipping import kept_bound, within_bound
from fl_app.wire.lossy import exact_names, nearer_to_zero
from fl_app.wire.protocol import Part, Reply, Request, from_mask, model_first, to_mask
from fl_app.wire.rebasing import rebased
from fl_app.wire.records import split_record


def encode_reply(
    reply: Reply, content: RecordDict, request: Request, model: Arrays | None, residual: Arrays
) -> tuple[bytes, Arrays]:
    """Lists the parts in `reply`, and returns their data and the next residual."""
    payloads: list[bytes] = []
    for name, record in model_first(content):
        arrays, opaque = split_record(record)
        if model is not None and not payloads:
            payload, residual = _encode_model(reply, arrays, request, model, residual)
        else:
            codec = get_codec(request.codec)
            payload = (lossless_companion(codec) if payloads else codec).encode(arrays)
        reply.parts.append(Part(name=name, size=len(payload), opaque=opaque))
        payloads.append(payload)
    return b"".join(payloads), residual


def as_update(arrays: Arrays, reply: Reply, received: Arrays, model: Arrays) -> Arrays:
    """What the client would have sent from `model`, of which it `received` a close copy."""
    changes = from_mask(arrays, reply.changes)
    if received is not model:
        moved = rebased(_without(arrays, changes), received, model)
        for name, array in moved.items():
            if array is not arrays[name]:  # A weight that the client has pruned stays so.
                np.putmask(array, (arrays[name] == 0) & (received[name] != 0), 0)
        arrays = {**arrays, **moved}
    if reply.bound is None:
        return arrays
    exact = from_mask(arrays, reply.exact)
    return within_bound(reply.bound, arrays, _without(model, changes), exact)


def _encode_model(
    reply: Reply, arrays: Arrays, request: Request, model: Arrays, residual: Arrays
) -> tuple[bytes, Arrays]:
    codec, exact = get_codec(request.codec), list[str]()
    changes = _describe(reply, arrays, request, model) if request.is_lossy else set()
    if codec.is_lossy:
        named = from_mask(model, request.exact)
        exact = exact_names(codec, arrays, model, named, request.guess_variances)
    if reply.bound is not None:
        reply.exact = to_mask(arrays, set(exact))
    feedback = None
    if codec.is_lossy and request.error_feedback:
        feedback = Feedback.add(residual, arrays, model, exact, changes, codec.feedback_decay)
        arrays = feedback.owed
    averaged = 0 if feedback else request.averaged
    encode = partial(
        codec.encode, seed=request.seed, averaged=averaged, alone=request.alone, changes=changes
    )
    payload = encode(arrays, model, exact=exact)
    # Coded alone, each tensor would fill a budget that they all share.
    if request.itemize and not (isinstance(codec, Compact) and codec.budget):
        reply.tensor_sizes = _sizes_alone(
            partial(encode, part_of=arrays), arrays, model, set(exact)
        )
    return payload, feedback.residual_after(payload, model) if feedback else residual


def _describe(reply: Reply, arrays: Arrays, request: Request, model: Arrays) -> set[str]:
    """Notes in `reply` which tensors are changes, which it returns, and the bound they keep."""
    if request.bound:
        reply.bound = kept_bound(request.bound, arrays, model)
        if reply.bound:
            return set()  # Clipped around the model, so these are weights.
    changes = nearer_to_zero(arrays, model)
    reply.changes = to_mask(arrays, changes)
    if request.bound and changes:
        reply.bound = kept_bound(request.bound, arrays, _without(model, changes))
    return changes


def _without(arrays: Arrays, names: Collection[str]) -> Arrays:
    return {name: array for name, array in arrays.items() if name not in names}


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
