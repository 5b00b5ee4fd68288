"""A block's symbols as bytes, for a Huffman code: in pairs, or with the gaps between them."""

import numpy as np

from fl_app.codecs.jit import kernel
from fl_app.codecs.residual.bits import Bytes
from fl_app.codecs.residual.intrinsics import bit_length
from fl_app.codecs.residual.vectors import WIDTH, load, mask_bits
from fl_app.codecs.residual.workspace import Workspace

# The symbols below WHOLE are quotients.
WHOLE, ZERO, UNCHANGED = 13, 14, 15
# A byte holds a gap below this, or else skips up to this many times as much.
GAP_UNIT = 16
SAMPLED_SYMBOLS = 512


@kernel
def are_sparse(work: Workspace) -> bool:
    """Whether most symbols say that nothing changed."""
    balance = 0
    for place in range(0, work.symbol_count, work.symbol_count // SAMPLED_SYMBOLS | 1):
        balance += 1 if work.symbols[place] == UNCHANGED else -1
    return balance > 0


@kernel
def pack_pairs(work: Workspace) -> int:
    """Returns the number of bytes."""
    work.symbols[work.symbol_count] = 0
    length = (work.symbol_count + 1) // 2
    for pair in range(np.uint64(length)):
        first = pair + pair
        work.packed_symbols[pair] = work.symbols[first] | work.symbols[first + np.uint64(1)] << 4
    return int(length)


@kernel
def unpack_pairs(packed: Bytes, count: int, work: Workspace) -> bool:
    """False unless these bytes hold `count` symbols."""
    if len(packed) != (count + 1) // 2:
        return False
    for pair in range(np.uint64(len(packed))):
        first, both = pair + pair, packed[pair]
        work.symbols[first], work.symbols[first + np.uint64(1)] = both & 15, both >> 4
    return True


@kernel
def pack_gaps(work: Workspace) -> int:
    """Each symbol but UNCHANGED, with the number of those before it. Returns the bytes' number."""
    count, length, done = work.symbol_count, 0, 0
    for place in range(count, count + 64):
        work.symbols[place] = UNCHANGED
    for start in range(0, count, 64):
        # By the word, since a branch for each symbol would often be mispredicted.
        flags = 0
        for part in range(0, 64, WIDTH):
            flags |= mask_bits(load(work.symbols, start + part) != UNCHANGED) << part
        while flags:
            place = start + bit_length(flags & -flags) - 1
            while place - done >= GAP_UNIT:
                units = min((place - done) // GAP_UNIT, GAP_UNIT)
                work.packed_symbols[length] = (units - 1) << 4 | UNCHANGED
                length, done = length + 1, done + units * GAP_UNIT
            work.packed_symbols[length] = (place - done) << 4 | work.symbols[place]
            length, done, flags = length + 1, place + 1, flags & (flags - 1)
    return length


@kernel
def unpack_gaps(packed: Bytes, count: int, work: Workspace) -> bool:
    """False if these bytes hold more than `count` symbols."""
    for place in range(count):
        work.symbols[place] = UNCHANGED
    done = np.int64(0)
    for byte in packed:
        gap, symbol = np.int64(byte >> 4), byte & 15
        done += (gap + 1) * GAP_UNIT if symbol == UNCHANGED else gap + 1
        if done > count:
            return False
        work.symbols[done - 1] = symbol
    return True
