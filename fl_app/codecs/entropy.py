"""Calls to Pcodec and to Zstandard's Huffman coder, with checks of damage and length."""

from compression import zstd

import numpy as np
from pcodec import ChunkConfig, DeltaSpec, ModeSpec, standalone

from fl_app.codecs.layout import Array
from fl_app.codecs.reader import PayloadError

# The library's defaults, which look for patterns in the numbers.
ANY_NUMBERS = ChunkConfig(enable_8_bit=True)
# For numbers that are already independent, where that search only takes time.
SYMBOLS = ChunkConfig(
    compression_level=6, mode_spec=ModeSpec.classic(), delta_spec=DeltaSpec.no_op()
)
# Zstandard's ZSTD_c_literalCompressionMode, for which Python has no name.
ALWAYS_HUFFMAN = {1002: 1}
# With these, Zstandard hardly looks for repeats, and what is left is its Huffman code.
HUFFMAN_ALONE = ALWAYS_HUFFMAN | {
    zstd.CompressionParameter.strategy: zstd.Strategy.fast,
    zstd.CompressionParameter.min_match: 7,
    zstd.CompressionParameter.hash_log: 6,
    zstd.CompressionParameter.target_length: 1000,
}


def compress(numbers: Array, config: ChunkConfig = ANY_NUMBERS) -> bytes:
    return bytes(standalone.simple_compress(np.ravel(numbers), config))


def decompress(data: memoryview, count: int, dtype: np.dtype) -> Array:
    numbers = np.empty(count, dtype)
    try:
        progress = standalone.simple_decompress_into(bytes(data), numbers)
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # A panic in Rust is not an Exception.
        raise PayloadError(f"the payload holds malformed Pcodec data: {error}") from error
    if not progress.finished or progress.n_processed != count:
        raise PayloadError(f"the payload is malformed: Pcodec data does not hold {count} numbers")
    return numbers


def compress_bytes(symbols: Array) -> bytes:
    """Independent bytes. This is four times as fast as Pcodec, and no larger."""
    return zstd.compress(symbols.data, options=HUFFMAN_ALONE)


def decompress_bytes(data: memoryview, most: int, dictionary: zstd.ZstdDict | None = None) -> bytes:
    """The content of one Zstandard frame, which may be up to `most` bytes."""
    try:
        size = zstd.get_frame_info(data).decompressed_size
        if size is None or size > most:
            raise PayloadError(f"a compressed field is longer than {most} bytes")
        # Unlike `zstd.decompress`, this stops after one frame, whose size has been checked.
        decompressor = zstd.ZstdDecompressor(dictionary)
        content = decompressor.decompress(data, max_length=size + 1)
    except zstd.ZstdError as error:
        raise PayloadError(f"the payload holds malformed Zstandard data: {error}") from error
    if not decompressor.eof:
        raise PayloadError("a compressed field does not have the length that it states")
    return content
