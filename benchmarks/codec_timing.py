"""Every codec's time and memory, on Linux: python -m benchmarks.codec_timing

Codecs use every core that they may. Memory is the growth of the process, result included.
"""

import argparse
import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.codec_inputs import INPUTS, SIZES, load_input
from benchmarks.lossless_speed import resident_bytes
from benchmarks.peers import Coder, Ours, Zipnn, check_exact
from benchmarks.tables import print_header, print_row
from benchmarks.updates import Weights, add_data_options, raw_bytes
from fl_app.codecs import CODECS
from fl_app.codecs.pairing import warm_up

# A quick call is repeated for this long, and its best time counts.
SECONDS = 0.15


@dataclass(frozen=True)
class Cost:
    """Of encoding and then decoding."""

    nbytes: int
    payload_bytes: int
    seconds: float
    memory: int

    @property
    def ratio(self) -> float:
        return self.nbytes / self.payload_bytes

    @property
    def speed(self) -> float:
        return self.nbytes / 1e6 / self.seconds


def add_options(parser: argparse.ArgumentParser) -> None:
    """`run` also needs those of `add_data_options`."""
    parser.add_argument("--codecs", nargs="+", default=list(CODECS), metavar="SPEC")
    parser.add_argument("--inputs", nargs="+", default=INPUTS, choices=INPUTS, metavar="NAME")


def run(options: argparse.Namespace) -> None:
    warm_up(["pcodec", *options.codecs])
    costs: dict[str, dict[str, Cost]] = {}
    speed_ups = []
    print("\n`pcodec` beside ZipNN delta; times are to encode and decode.\n")
    ratios = "`pcodec` ratio", "ZipNN ratio"
    print_header("Input", "MB", "Tensors", *ratios, "`pcodec`, ms", "ZipNN, ms", "Speed-up")
    for name in options.inputs:
        weights, reference = load_input(name, options)
        costs[name] = {
            spec: _cost(Ours(reference, spec), weights)
            for spec in dict.fromkeys(["pcodec", *options.codecs])
        }
        ours = costs[name]["pcodec"]
        # It gets the better of its two ways for size, and again for time.
        peer = [_cost(Zipnn(reference, True, joined), weights) for joined in (True, False)]
        ratio, seconds = max(way.ratio for way in peer), min(way.seconds for way in peer)
        speed_ups.append(seconds / ours.seconds)
        times = 1000 * ours.seconds, 1000 * seconds, speed_ups[-1]
        print_row(name, ours.nbytes / 1e6, len(weights), ours.ratio, ratio, *times)
    print_row("Geometric mean", *[""] * 6, geometric_mean(speed_ups))

    def table(title: str, names: list[str], cell: Callable[[Cost], str]) -> None:
        if names:
            print(f"\n{title}\n")
            print_header("Codec", *names)
            for spec in options.codecs:
                print_row(f"`{spec}`", *(cell(costs[name][spec]) for name in names))

    table(
        "MB a second to encode and decode, and (raw bytes over coded bytes).",
        [name for name in costs if name not in SIZES],
        lambda cost: f"{cost.speed:,.{cost.speed < 100:d}f} ({cost.ratio:,.1f})",
    )
    table(
        "Milliseconds for each MB, and (memory over the model's). Linear growth keeps both level.",
        [name for name in costs if name in SIZES],
        lambda cost: f"{1000 / cost.speed:.1f} ({cost.memory / cost.nbytes:.1f})",
    )


def _cost(coder: Coder, weights: Weights) -> Cost:
    nbytes = raw_bytes(weights)
    is_lossy = isinstance(coder, Ours) and coder.codec.is_lossy
    # A virtual machine can take longer to hand out new pages than lossless coders take to code.
    watched = partial(_watched, turns=1 if is_lossy else 2, is_large=nbytes >= min(SIZES.values()))
    pieces, encoding, encoder_memory = watched(partial(coder.encode, weights))
    decoded, decoding, decoder_memory = watched(partial(coder.decode, pieces))
    if not is_lossy:
        check_exact(decoded, weights)
    memory = max(encoder_memory, decoder_memory)
    return Cost(nbytes, sum(map(len, pieces)), encoding + decoding, memory)


def _watched(call: Callable[[], Any], turns: int, is_large: bool) -> tuple[Any, float, int]:
    """The result, the best time, and the peak memory of a large model's call."""
    times, memory = [], 0
    while len(times) < turns or sum(times) < SECONDS:
        result = None
        if is_large:
            ctypes.CDLL(None).malloc_trim(0)  # Or only the smaller sizes would reuse freed memory.
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before, started = resident_bytes("VmRSS"), time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
        memory = max(memory, resident_bytes("VmHWM") - before)
    return result, min(times), memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    add_options(parser)
    run(parser.parse_args())


if __name__ == "__main__":
    main()
