"""Runs the accuracy experiments. After a stop, it goes on with the runs not yet on record."""

import argparse
import json
import time
from pathlib import Path

import torch

from benchmarks.accuracy import chat, distortion, few_labels, intent
from benchmarks.accuracy.records import RECORDS, read_records
from benchmarks.machine import processor

EXPERIMENTS = {
    "intent": intent.defaults,
    "xsid": few_labels.xsid,
    "pretrained": intent.pretrained,
    "pretrained-unlabelled": few_labels.pretrained,
    "intent-paper": intent.paper,
    "table-3": intent.table_3,
    "chat": chat.english,
    "table-2": chat.table_2,
    "chat-transfer": chat.default_transfer,
    "distortion": distortion.simulation,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that the manual's data page describes")
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--runs", default="", help="only those whose names hold this")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=RECORDS)
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    done = {(r["experiment"], r["run"], r["seed"]) for r in read_records(options.out)}
    for experiment in options.only:
        for seed in options.seeds:
            for name, run in EXPERIMENTS[experiment](options.data, seed).items():
                if (experiment, name, seed) in done or options.runs not in name:
                    continue
                start = time.process_time()
                record = {"experiment": experiment, "run": name, "seed": seed} | run()
                record["cpu_seconds"] = round(time.process_time() - start)
                record |= {"threads": torch.get_num_threads(), "processor": processor()}
                if torch.cuda.is_available():  # The trainers take a GPU if there is one.
                    record["gpu"] = torch.cuda.get_device_name()
                with options.out.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(record, ensure_ascii=False) + "\n")
                print(record, flush=True)


if __name__ == "__main__":
    main()
