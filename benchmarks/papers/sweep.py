"""Accuracy and bytes against STC's factor, as in the thesis: python -m benchmarks.papers.sweep"""

import argparse
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt

from benchmarks.runs import Options, add_run_options, run_seeds
from benchmarks.tables import percent, print_header, print_row
from benchmarks.updates import add_data_options

# The thesis's own settings were not to be had. These are McMahan et al.'s for their MLP.
MNIST = {"dataset": "mnist", "model": "mlp", "clients": 100, "fraction": 0.1, "rounds": 40}
MNIST |= {"local-epochs": 5, "batch-size": 50, "lr": 0.1, "eval-every": 5}
VIDEO = {"dataset": "moving-digits", "eval-every": 5}
# The thesis picks p = 73% and 78%, which may count the weights that are kept or those dropped.
KEPT = 0.05, 0.1, 0.22, 0.27, 0.5, 0.73, 0.78, 1.0
SWEEPS: dict[str, tuple[Options, str, tuple[float, ...]]] = {
    "MNIST, IID": (MNIST, "stc-weights", KEPT),
    "MNIST, two classes a client": (MNIST | {"partition": "shards"}, "stc-weights", KEPT),
    "moving-digits": (VIDEO, "stc", (0.01, 0.04)),
}


def settings(name: str) -> dict[str, Options]:
    """Centralized training is one client with all the data, for as many passes over it."""
    options, codec, ratios = SWEEPS[name]
    passes = options.get("rounds", 30) * options.get("fraction", 1) * options.get("local-epochs", 1)
    alone = {"clients": 1, "fraction": 1, "local-epochs": 1, "partition": "iid", "codec": "none"}
    # STC on the updates is there to be set against STC on the weights.
    specs = *(f"{codec}:ratio={kept}" for kept in ratios), "stc:ratio=0.04"
    return {
        "centralized": options | alone | {"rounds": round(passes)},
        "none": options | {"codec": "none"},
    } | {spec: options | {"codec": spec} for spec in specs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    add_run_options(parser, seeds=1)
    parser.add_argument("--picture", type=Path, default=Path("stc-sweep.png"))
    arguments = parser.parse_args()
    figure, panels = plt.subplots(2, len(SWEEPS), figsize=(11, 5.4), layout="constrained")
    print_header("Sweep", "Run", "Train, %", "Final, %", "Best, %", "Up, MB")
    for (name, (_, codec, ratios)), (top, bottom) in zip(SWEEPS.items(), panels.T, strict=True):
        accuracy, megabytes = [], []
        for label, runs in run_seeds(settings(name), arguments).items():
            accuracy.append(100 * fmean(run.accuracy for run in runs))
            megabytes.append(fmean(run.bytes_up for run in runs) / 1e6)
            scores = (percent(runs, key) for key in ("train_accuracy", "accuracy", "best_accuracy"))
            print_row(name, label, *scores, "" if label == "centralized" else megabytes[-1])
        top.axhline(accuracy[0], color="black", linestyle=":", label="centralized")
        for axes, values in (top, accuracy), (bottom, megabytes):
            axes.axhline(values[1], color="tab:gray", linestyle="--", label="uncompressed")
            axes.plot([100 * kept for kept in ratios], values[2:][: len(ratios)], "o-", label=codec)
        top.set(title=name, ylabel="Final test accuracy (%)")
        bottom.set(xlabel="Values kept (%)", ylabel="Uploads (MB)", yscale="log")
        top.legend(fontsize=8)
    figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
