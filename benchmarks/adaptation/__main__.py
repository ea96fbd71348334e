"""Runs the adaptation benchmark. After a stop, it goes on with the runs that are not cached."""

import argparse
import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.adaptation import hiding
from benchmarks.adaptation.methods import METHODS
from benchmarks.adaptation.predictions import predictions
from benchmarks.adaptation.results import score, write
from benchmarks.adaptation.tasks import SETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that the manual's data page describes")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to run at once")
    parser.add_argument(
        "--cache", type=Path, default="runs/adaptation", help="empty it to remeasure"
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "results")
    options = parser.parse_args()
    data, cache, seeds = options.data, options.cache, options.seeds
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        hidden = pool.submit(hiding.measure, data, seeds)
        runs = itertools.product(METHODS, SETS, seeds)
        for job in [pool.submit(predictions, data, cache, *run) for run in runs]:
            job.result()
        write(list(score(data, cache, list(METHODS), seeds)), options.out / "adaptation.csv")
        write(hidden.result(), options.out / "hiding.csv")


if __name__ == "__main__":
    main()
