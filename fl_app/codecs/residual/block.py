"""One block of floats against its reference: kernels for the model, Huffman for the symbols."""

import numpy as np

from fl_app.codecs import entropy
from fl_app.codecs.container import Piece
from fl_app.codecs.layout import Array
from fl_app.codecs.reader import Reader, require, varint
from fl_app.codecs.residual.decoder import decode_matrices
from fl_app.codecs.residual.encoder import encode_matrices
from fl_app.codecs.residual.spans import bits_of, bits_to_fill, row_stride
from fl_app.codecs.residual.vectors import WIDTH
from fl_app.codecs.residual.workspace import workspace


def encode_block(
    values: Array, reference: Array, matrices: Array, fewest_searched_lanes: int
) -> tuple[Piece, ...]:
    """Pieces of data. Some lie in this thread's workspace: copy them before it is used again."""
    work, held = workspace(), bits_of(reference, is_reference=True)
    has_gaps, length = encode_matrices(
        bits_of(values), held, matrices, row_stride(values), fewest_searched_lanes, work
    )
    symbols = entropy.compress_bytes(work["packed_symbols"][:length])
    headers = work["headers"][: -(-int(work["header_bits"]) // 8)]
    end = work["field_count"]
    words = work["fields"][end - work["word_count"] : end + WIDTH].view(np.uint8)
    sizes = 2 * int(work["symbol_count"]) + has_gaps, len(symbols), len(headers)
    return b"".join(map(varint, sizes)), symbols, headers, words


def decode_block(data: Reader, target: Array, reference: Array, matrices: Array) -> None:
    count, has_gaps = divmod(data.varint(), 2)
    symbol_bytes, header_bytes = data.varint(), data.varint()
    require(count <= target.size, "a block has more symbols than values")
    packed = np.frombuffer(entropy.decompress_bytes(data.take(symbol_bytes), count), np.uint8)
    # The words that follow the headers serve as their padding.
    headers = np.frombuffer(data.rest.toreadonly(), np.uint8)
    data.take(header_bytes)
    require(len(data.rest) % 4 == 0 and len(data.rest) >= 4 * WIDTH, "a block's words are cut")
    words, work = np.frombuffer(data.rest.toreadonly(), np.int32), workspace()
    held, symbols = bits_of(reference, is_reference=True), (packed, count, bool(has_gaps))
    with bits_to_fill(target) as values:
        is_valid = decode_matrices(
            values, held, matrices, row_stride(target), headers, symbols, words, work
        )
        used = -(-work["header_bits"] // 8), work["word_count"] + WIDTH
        require(is_valid and used == (header_bytes, len(words)), "a block does not fit its tensors")
