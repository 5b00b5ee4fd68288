"""The training runs on which lossy codecs are measured, each paired with an uncompressed run."""

import argparse
from collections.abc import Sequence
from statistics import fmean, stdev

from benchmarks.runs import Options, add_run_options, run_all
from benchmarks.updates import add_data_options
from fl_app.runs.result import Run

# A run's score is the mean of this many tests, which is steadier than the last one alone.
LAST_TESTS = 4

CNN = {"clients": 30, "fraction": 0.33, "rounds": 20, "batch-size": 32}
MNIST, CIFAR = CNN | {"dataset": "mnist", "lr": 0.01}, CNN | {"dataset": "cifar", "lr": 0.1}
FINE_TUNING = {"clients": 20, "fraction": 0.25, "rounds": 20, "eval-every": 2}
BANKING = FINE_TUNING | {
    "dataset": "banking77",
    "target-column": "category",
    "text-column": "text",
    "model": "hf:sentence-transformers/all-MiniLM-L6-v2",
}
# A transformer of 4 million weights, for machines on which MiniLM would take hours.
TINY_BERT = BANKING | {"model": "hf:google/bert_uncased_L-2_H-128_A-2"}
MAIN_SETTINGS: dict[str, Options] = {
    "mnist": MNIST,
    "cifar": CIFAR,
    "minilm": BANKING,
    "minilm-lora": BANKING | {"lora-rank": 8},
    "tiny-bert": TINY_BERT,
    "tiny-bert-lora": TINY_BERT | {"lora-rank": 8},
    "distilgpt2-lora": {
        **FINE_TUNING,
        **{"dataset": "shakespeare", "text-column": "text", "client-column": "speaker"},
        **{"task": "language", "model": "hf:distilbert/distilgpt2", "lora-rank": 8},
    },
    "resnet18": {
        **FINE_TUNING,
        **{"dataset": "cifar", "image-size": 64, "train-examples": 10_000, "batch-size": 32},
        **{"model": "resnet18", "weights": "hf:timm/resnet18.a1_in1k"},
        **{"optimizer": "adamw", "lr": 1e-4, "weight-decay": 0.01},
    },
    "long": {
        **{"dataset": "fashion-mnist", "model": "mlp", "partition": "dirichlet", "lr": 0.05},
        **{"clients": 200, "fraction": 0.05, "rounds": 200, "batch-size": 32, "eval-every": 5},
    },
}
# These take minutes on a CPU, where the settings that they shorten take hours.
SHORTER: dict[str, Options] = {
    "distilgpt2-lora": {"train-examples": 400, "batch-size": 4, "rounds": 8, "eval-every": 4},
    "resnet18": {"train-examples": 4000, "rounds": 10, "eval-every": 5},
}
CHANGES: dict[str, Options] = {
    "dirichlet": {"partition": "dirichlet", "alpha": 0.3},
    # At 0.1 the uncompressed run ends so low that it is no test.
    "batchnorm": {"model": "benchmarks.models:batchnorm_cnn", "lr": 0.01},
    "momentum": {"momentum": 0.9, "lr": 0.01},
    "few": {"fraction": 0.1},
}
ADAM = {"model": "benchmarks.models:mnist_pretrained_cnn", "optimizer": "adam", "lr": 1e-4}
SETTINGS = {
    **MAIN_SETTINGS,
    **{f"{name}-short": MAIN_SETTINGS[name] | change for name, change in SHORTER.items()},
    **{f"mnist-{name}": MNIST | change for name, change in CHANGES.items()},
    **{f"cifar-{name}": CIFAR | change for name, change in CHANGES.items()},
    # Everyone in every round, with shares of the same size. Error feedback does best here.
    "mnist-all": MNIST | {"clients": 10, "fraction": 1.0, "train-examples": 20_000},
    "cifar-all": CIFAR | {"clients": 10, "fraction": 1.0, "train-examples": 16_667},
    "fashion-adam": CNN | ADAM | {"dataset": "fashion-mnist"},
}


class Comparison:
    """Means over runs, and over uncompressed runs with the same seeds.

    A change is in points of accuracy, or for a language model in percent of perplexity.
    """

    def __init__(self, coded: Sequence[Run], plain: Sequence[Run]) -> None:
        pairs = list(zip(coded, plain, strict=True))
        self.seeds = len(pairs)
        self.is_perplexity = "perplexity" in plain[0].scores
        if self.is_perplexity:
            scores = [[_score(run, "perplexity") for run in pair] for pair in pairs]
            self._changes = [100 * (ours / theirs - 1) for ours, theirs in scores]
        else:
            scores = [[100 * _score(run, "accuracy") for run in pair] for pair in pairs]
            self._changes = [ours - theirs for ours, theirs in scores]
        self.change, self.baseline = fmean(self._changes), fmean(theirs for _, theirs in scores)
        losses = zip(_mean_losses(coded), _mean_losses(plain), strict=True)
        self.worst_loss_percent = max(100 * (ours / theirs - 1) for ours, theirs in losses)
        self.bytes_up = fmean(run.bytes_up for run in coded)
        self.bytes_down = fmean(run.bytes_down for run in coded)
        self.total_bytes = self.bytes_up + self.bytes_down
        self.reduction = fmean(run.bytes_up + run.bytes_down for run in plain) / self.total_bytes

    @property
    def change_text(self) -> str:
        """With the standard error, if there are several seeds."""
        error = f" ± {stdev(self._changes) / self.seeds**0.5:.2f}" if self.seeds > 1 else ""
        return f"{self.change:+.2f}{error}" + ("%" if self.is_perplexity else "")


def add_options(parser: argparse.ArgumentParser, settings: Sequence[str], seeds: int) -> None:
    add_data_options(parser)
    add_run_options(parser, seeds)
    parser.add_argument("--first-seed", type=int, default=0, help="the other seeds follow it")
    parser.add_argument("--banking77", default="banking77", help="the folder of its tables")
    parser.add_argument("--shakespeare", default="shakespeare.csv", help="speakers and speeches")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=settings, metavar="NAME")


def options_of(setting: str, arguments: argparse.Namespace) -> Options:
    options = SETTINGS[setting]
    tables = {"banking77": arguments.banking77, "shakespeare": arguments.shakespeare}
    return options | {"dataset": tables.get(options["dataset"], options["dataset"])}


def compare(
    setting: str, codecs: Sequence[Options], arguments: argparse.Namespace
) -> list[Comparison]:
    """A comparison for each of `codecs`, which are the run options that choose one."""
    common, seeds = options_of(setting, arguments), arguments.seeds
    every = [{"codec": "none"}, *codecs]
    chosen = range(arguments.first_seed, arguments.first_seed + seeds)
    runs = [common | codec | {"seed": seed} for codec in every for seed in chosen]
    done = run_all(runs, arguments)
    starts = range(seeds, len(done), seeds)
    return [Comparison(done[start : start + seeds], done[:seeds]) for start in starts]


def _tests(run: Run, key: str) -> list[float]:
    return [record[key] for record in run.history if record.get(key) is not None]


def _score(run: Run, key: str) -> float:
    return fmean(_tests(run, key)[-LAST_TESTS:])


def _mean_losses(runs: Sequence[Run]) -> list[float]:
    """The mean loss at each test."""
    return list(map(fmean, zip(*(_tests(run, "loss") for run in runs), strict=True)))
