"""Whole training runs, one a core, with their results kept on disk."""

import argparse
import logging
import multiprocessing
import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from benchmarks.models import DATA_DIR_VARIABLE
from benchmarks.nncodec_peer import NNCodec
from fl_app._util.cores import usable_cores
from fl_app._util.quiet import QUIET
from fl_app.codecs import CODECS
from fl_app.config import RunConfig
from fl_app.runs import RunFolder
from fl_app.runs.result import Run
from fl_app.simulation.launcher import simulate
from tests.support.in_process import run_in_process

type Options = dict[str, Any]


def add_run_options(parser: argparse.ArgumentParser, seeds: int) -> None:
    parser.add_argument("--seeds", type=int, default=seeds, help="runs of each setting")
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="runs at a time")
    results = platformdirs.user_cache_path("pressflower") / "runs"
    parser.add_argument(
        "--results", type=Path, default=results, help="where results are kept; delete it to rerun"
    )


def run_all(
    runs: Sequence[Options], arguments: argparse.Namespace, launched: bool = False
) -> list[Run]:
    """`launched` uses the launcher of `pressflower simulate`, which gives the same results."""
    run = partial(run_once, arguments=arguments, launched=launched)
    if launched:
        return list(map(run, runs))
    os.environ.update(QUIET, OMP_NUM_THREADS="1")
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(run, runs))


def run_seeds(
    settings: Mapping[str, Options], arguments: argparse.Namespace, launched: bool = False
) -> dict[str, list[Run]]:
    runs = [one | {"seed": seed} for seed in range(arguments.seeds) for one in settings.values()]
    done = run_all(runs, arguments, launched)
    return {name: done[place :: len(settings)] for place, name in enumerate(settings)}


def run_once(options: Options, arguments: argparse.Namespace, launched: bool = False) -> Run:
    """A run that was begun earlier goes on."""
    CODECS[NNCodec.name] = NNCodec
    os.environ[DATA_DIR_VARIABLE] = arguments.data_dir
    places = {"data-dir": arguments.data_dir or "auto"}
    if options["dataset"] == "cifar":
        places["dataset"] = arguments.cifar
    config = RunConfig.parse(options | places)
    name = xxhash.xxh3_64_hexdigest(config.model_dump_json(exclude_defaults=True).encode())
    folder = RunFolder(str(arguments.results / (f"{name}-launched" if launched else name)))
    if not folder.summary.exists():
        config = config.updated({"out": str(folder.path), "resume": True})
        if launched:
            simulate(config, folder, lambda kind, content: None)
        else:
            logging.getLogger("flwr").setLevel(logging.ERROR)
            run_in_process(config)
        shutil.rmtree(folder.checkpoint.parent)
    return Run(folder.path)
