"""Fields of raw bits, eight at a time, each through its own buffer of up to 31 bits.

Buffers that run short take the next 32-bit words in turn. The encoder learns that order by going
through the fields backwards, and ends with what the decoder's buffers hold at the start.
"""

import numpy as np

from fl_app.codecs.jit import inlined, kernel
from fl_app.codecs.residual.bits import Ints
from fl_app.codecs.residual.intrinsics import bit_count, bit_length
from fl_app.codecs.residual.vectors import (
    WIDTH,
    Vector,
    filled,
    load,
    mask_bits,
    permute,
    shift_right,
    store,
    where,
)
from fl_app.codecs.residual.workspace import Workspace

# The buffers' bits, how many each holds, and the place of the next word.
type Buffers = tuple[Vector, Vector, int]

_IS_SET = np.arange(2**WIDTH)[:, None] >> np.arange(WIDTH) & 1
# For each mask: the word that each buffer takes, and the order that puts the set places last.
_SPREADING = (np.cumsum(_IS_SET, axis=1) - _IS_SET).astype(np.uint8).ravel()
_GATHERING = np.argsort(_IS_SET, axis=1, kind="stable").astype(np.uint8).ravel()


@inlined
def low_bits(values: Vector, widths: Vector) -> Vector:
    return values & ((-1 << widths) ^ -1)


@inlined
def put_fields(work: Workspace, place: int, values: Vector, widths: Vector) -> None:
    """Note the low bits of each value, to be packed later."""
    store(work.fields, place, values)
    store(work.widths, place, widths)


@kernel
def pack_fields(work: Workspace) -> None:
    """Turn the fields into words in place. They end where the fields did, with the buffers."""
    held, counts, place = filled(0), filled(0), work.field_count
    for start in range(work.field_count - WIDTH, -1, -WIDTH):
        widths = load(work.widths, start)
        fields = low_bits(load(work.fields, start), widths)
        is_full = counts + widths > 31
        left = (counts + widths) & 31
        words, mask = held << (32 - counts) | shift_right(fields, left), mask_bits(is_full)
        store(work.fields, place - WIDTH, permute(words, load(_GATHERING, WIDTH * mask)))
        place -= bit_count(mask)
        held, counts = where(is_full, low_bits(fields, left), held << widths | fields), left
    # A one above each buffer's bits tells how many it holds.
    store(work.fields, work.field_count, held | 1 << counts)
    work.word_count = work.field_count - place


@inlined
def start_buffers(words: Ints, work: Workspace) -> None:
    for place in range(WIDTH):
        marked = words[len(words) - WIDTH + place] & 0xFFFFFFFF
        count = bit_length(marked | 1) - 1
        work.held_bits[place], work.held_counts[place] = marked & ((1 << count) - 1), count
    work.word_count = 0


@inlined
def take_fields(words: Ints, buffers: Buffers, widths: Vector) -> tuple[Vector, Buffers]:
    """Fields of up to 32 bits. Reads stay within `words`, and the caller checks the last place."""
    held, counts, place = buffers
    is_short = widths > counts
    mask = mask_bits(is_short)
    new = permute(load(words, min(place, len(words) - WIDTH)), load(_SPREADING, WIDTH * mask))
    fields = low_bits(held | new << counts, widths)
    held = where(is_short, shift_right(new, widths - counts), shift_right(held, widths))
    return fields, (held, (counts - widths) & 31, place + bit_count(mask))
