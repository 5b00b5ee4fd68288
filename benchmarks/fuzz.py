"""Fuzz the payload decoder: `python -m benchmarks.fuzz --minutes 10`. Linux only.

A child decodes damaged payloads under a memory cap. A finding is a crash, a hang, a warning, any
error but PayloadError, or a result that differs the second time. `--first N --cases 1` repeats one.
"""

import argparse
import multiprocessing
import resource
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.fuzz_cases import SPECS, damaged
from benchmarks.tables import print_header, print_row
from fl_app.codecs import Arrays, PayloadError, decode, digest
from fl_app.codecs.pairing import warm_up

MAX_BYTES = 4 * 2**20
# Address space that the child may add once it is warm, its samples included.
MEMORY_CAP = 384 * 2**20
# Of CPU time, for one payload.
SECONDS_CAP = 5


class Fuzzer:
    def __init__(self, seed: int, first: int = 0) -> None:
        self.seed = seed
        self._processes = multiprocessing.get_context("spawn")
        self.number = self._processes.RawValue("q", first)
        self.decoded = self._processes.RawValue("q", 0)

    def findings(self, cases: int, seconds: float) -> Iterator[tuple[int, str]]:
        """Each finding's number and cause. A new child then goes on behind it."""
        last, deadline = self.number.value + cases, time.monotonic() + seconds
        while self.number.value < last and time.monotonic() < deadline:
            shared = self.seed, self.number, self.decoded, last, deadline
            child = self._processes.Process(target=_work, args=shared, daemon=True)
            child.start()
            child.join()
            if code := child.exitcode:
                cause = signal.strsignal(-code) if code < 0 else "the error above"
                yield self.number.value, "a hang" if code == -signal.SIGPROF else cause
                self.number.value += 1


def check(payload: bytes, reference: Arrays | None) -> bool:
    """Whether it decodes. Damage often gives just another valid payload."""
    try:
        first = digest(decode(payload, reference, MAX_BYTES))
    except PayloadError as error:
        # A panic that was caught has still written to the user's terminal.
        assert isinstance(error.__cause__, Exception | None), "a panic"
        assert not isinstance(error.__context__, MemoryError), "out of memory"
        assert len(str(error)) < 1000, "a huge message"
        return False
    assert digest(decode(payload, reference, MAX_BYTES)) == first, "it read stale memory"
    return True


def cap_memory() -> None:
    warm_up(SPECS)
    # The thread pool and BLAS reserve their address space at first use.
    for number in range(200):
        damaged(0, number)
    cap = psutil.Process().memory_info().vms + MEMORY_CAP
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _work(seed: int, number, decoded, last: int, deadline: float) -> None:
    cap_memory()
    warnings.simplefilter("error")
    while number.value < last and time.monotonic() < deadline:
        # This signal ends the process even inside a kernel.
        signal.setitimer(signal.ITIMER_PROF, SECONDS_CAP)
        decoded.value += check(*damaged(seed, number.value))
        number.value += 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=2**60, help="stop after this many")
    parser.add_argument("--out", type=Path, default=Path("runs/fuzz"), help="for findings")
    options = parser.parse_args()
    fuzzer, found = Fuzzer(options.seed, options.first), 0
    for number, cause in fuzzer.findings(options.cases, 60 * options.minutes):
        options.out.mkdir(parents=True, exist_ok=True)
        path = options.out / f"{options.seed}-{number}.bin"
        path.write_bytes(damaged(options.seed, number)[0])
        print(f"Case {number}: {cause}. Its payload is {path}", flush=True)
        found += 1
    cases, decoded = fuzzer.number.value - options.first, fuzzer.decoded.value
    print_header("Payloads", "Decoded", "PayloadError", "Findings")
    print_row(cases, decoded, cases - decoded - found, found)
    return int(found > 0)


if __name__ == "__main__":
    sys.exit(main())
