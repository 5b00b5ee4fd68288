"""Fuzz the readers of users' files and of the link: python -m benchmarks.fuzz_files

A reader must return or raise InputError or LinkError. Anything else is a finding.
"""

import argparse
import io
import logging
import random
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.tables import print_header, print_row
from fl_app.checkpoints import read_tensors
from fl_app.config import RunConfig
from fl_app.deploy.link.frames import FRAME
from fl_app.deploy.link.packing import LinkError, Packer
from fl_app.errors import InputError
from fl_app.tasks.workload import Workload
from tests.support.fuzz_cases import damaged_bytes

type Reader = Callable[[Path], object]

WORDS = b'"', b",", b";", b"\n", b"\r", b"\t", b"{", b"[", b"-", b"1e999", b"NaN", b"\xef\xbb\xbf"
WORDS += b"9" * 30, b"null", b"31.02.2024", b"0001-01-01", b"%", b"\\ud800", b"[]", b"{}", b"true"


def _load_data(path: Path, **options: str) -> object:
    data = Workload(RunConfig.parse({"dataset": str(path), **options})).data
    inputs, _ = data.batch(data.train)
    assert np.isfinite(np.asarray(inputs)).all(), "an input is not finite"
    return data


def _unpack_frame(path: Path) -> object:
    value = Packer().unpack([zstd.compress(path.read_bytes())])
    try:
        return FRAME.validate_python(value)
    except ValueError as error:
        raise LinkError from error


def _samples(folder: Path) -> Iterator[tuple[Path, Reader]]:
    chance, rows = np.random.default_rng(0), 40
    table = pd.DataFrame(
        {
            "size": chance.normal(50, 9, rows).round(2),
            "count": chance.integers(0, 9, rows),
            "colour": chance.choice(["red", "dark, blue"], rows),
            "date": pd.date_range("2024-01-13", periods=rows),
            "label": chance.choice(["yes", "no"], rows),
        }
    )
    table.to_csv(folder / "commas.csv", index=False)
    table.to_csv(folder / "semicolons.csv", index=False, sep=";", decimal=",")
    table.to_json(folder / "lines.jsonl", orient="records", lines=True, date_format="iso")
    table.to_excel(folder / "sheet.xlsx", index=False)
    table.to_parquet(folder / "columns.parquet", compression=None)
    for path in sorted(folder.iterdir()):
        yield path, partial(_load_data, **{"target-column": "label"})
    np.savez(folder / "arrays.npz", x_train=chance.random((rows, 3)), y_train=np.arange(rows) % 2)
    yield folder / "arrays.npz", _load_data
    state = torch.nn.BatchNorm1d(3).state_dict()
    for name, is_zip in ("model.pt", True), ("old.pt", False):
        torch.save(state, folder / name, _use_new_zipfile_serialization=is_zip)
        yield folder / name, read_tensors
    (folder / "frame").write_bytes(b'{"kind":"piece","data":{"\\u0000":3},"planes":4}\nabc')
    yield folder / "frame", _unpack_frame


def _damaged(data: bytes, chance: random.Random) -> bytes:
    """An archive gets a damaged member, since its checksums would stop any other damage."""
    if data.startswith(b"PK") and chance.random() < 0.9:
        with (
            zipfile.ZipFile(io.BytesIO(data)) as old,
            zipfile.ZipFile(out := io.BytesIO(), "w") as new,
        ):
            victim = max(chance.choices(old.infolist(), k=2), key=lambda member: member.file_size)
            for member in old.infolist():
                content = old.read(member)
                new.writestr(
                    member.filename, _damaged(content, chance) if member is victim else content
                )
        return out.getvalue()
    for _ in range(chance.choice((1, 1, 2, 5))):
        place = chance.randint(0, len(data))
        with_word = data[:place] + chance.choice(WORDS) + data[place + chance.choice((0, 1, 4)) :]
        data = chance.choice((with_word, damaged_bytes(data, chance)))
    return data


def _fuzz(path: Path, read: Reader, seconds: float, out: Path) -> Counter[str]:
    original, chance = path.read_bytes(), random.Random(path.name)
    outcomes, seen, end = Counter[str](), set[str](), time.process_time() + seconds
    while time.process_time() < end:
        path.write_bytes(data := _damaged(original, chance))
        try:
            read(path)
            outcomes["read"] += 1
        except InputError, LinkError:
            outcomes["refused"] += 1
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in Rust is not an Exception.
            outcomes["findings"] += 1
            if (place := str(traceback.extract_tb(error.__traceback__)[-1])) not in seen:
                seen.add(place)
                out.mkdir(parents=True, exist_ok=True)
                (kept := out / f"{len(seen)}-{path.name}").write_bytes(data)
                print(f"{kept}: {error!r:.200} at {place}", file=sys.stderr)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each kind of file")
    parser.add_argument("--out", type=Path, default=Path("runs/fuzz"), help="for findings")
    options, findings = parser.parse_args(), 0
    logging.disable()
    print_header("File", "Read", "Refused", "Findings")
    with tempfile.TemporaryDirectory() as folder:
        for path, read in _samples(Path(folder)):
            outcomes = _fuzz(path, read, options.seconds, options.out)
            print_row(path.name, outcomes["read"], outcomes["refused"], outcomes["findings"])
            findings += outcomes["findings"]
    return int(findings > 0)


if __name__ == "__main__":
    sys.exit(main())
