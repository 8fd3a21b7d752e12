#!/usr/bin/env python3
"""Finds how much of tuned AdamW's time Muon needs for the same validation loss, on a small byte-level Llama.

Prints the Muon table of docs/dev/benchmarks.md. Every run has a whole schedule of its own length, on one thread. Its
time is the CPU time of the whole command, so Newton-Schulz counts.
"""

import argparse
import dataclasses
import json
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from job import add_snug_options, positive, run, snug_command

CONFIG = """\
model = {family = "llama", layers = 2, width = 96, heads = 3}
data = {train = "train.txt", val = "val.txt", tokenizer = "bytes", seq_len = 64}
train = {batch_size = 16, threads = 1, device = "cpu", eval_every = 1000000}
optimizer = {schedule = "wsd", warmup_fraction = 0.1}
"""
VALIDATION_BYTES = 32_768
FIRST_RATE = 0.006
SHARES = (0.4, 0.5, 0.55, 0.6, 0.7)  # of AdamW's steps, for Muon


@dataclasses.dataclass(frozen=True)
class Result:
    """Of one setting: a loss for each seed."""

    name: str
    steps: int
    lr: float
    losses: list[float]

    @property
    def loss(self) -> float:
        return statistics.mean(self.losses)


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def train_once(options: argparse.Namespace, config: Path, name: str, steps: int, lr: float, seed: int) -> float:
    """Returns the last validation loss."""
    with tempfile.TemporaryDirectory() as output:
        settings = [f"optimizer.name={name}", f"optimizer.lr={lr}", f"train.steps={steps}", f"train.seed={seed}"]
        run(snug_command(options, "train", str(config), settings=[*settings, f"output.dir={output}/run"]))
        return float(json.loads(Path(output, "run/metrics.jsonl").read_text().splitlines()[-1])["val_loss"])


def train(options: argparse.Namespace, config: Path, name: str, steps: int, lr: float) -> Result:
    """Also prints the table's row."""
    losses = [train_once(options, config, name, steps, lr, 1 + seed) for seed in range(options.seeds)]
    result = Result(name, steps, lr, losses)
    print(f"| {name} | {steps} | {lr:g} | {result.loss:.3f} | {min(losses):.3f} to {max(losses):.3f} |", flush=True)
    return result


def time_in_turns(options: argparse.Namespace, config: Path, results: list[Result]) -> list[float]:
    """The mean CPU seconds of each. Taking turns lets a change in the machine's speed affect all alike."""
    seconds = [0.0] * len(results)
    for seed in range(options.seeds):
        for index, result in enumerate(results):
            start = children_seconds()
            train_once(options, config, result.name, result.steps, result.lr, 1 + seed)
            seconds[index] += (children_seconds() - start) / options.seeds
    return seconds


def tune(options: argparse.Namespace, config: Path, name: str, steps: int) -> Result:
    """Doubles or halves the rate until the best one has a worse one on each side."""
    results = {0: train(options, config, name, steps, FIRST_RATE)}
    while True:
        best = min(results, key=lambda power: results[power].loss)
        untried = [power for power in (best + 1, best - 1) if power not in results]
        if not untried:
            return results[best]
        results[untried[0]] = train(options, config, name, steps, FIRST_RATE * 2.0 ** untried[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="an ASCII text; its end is held out")
    parser.add_argument("--steps", type=positive, default=600, help="of AdamW (default: %(default)s)")
    parser.add_argument("--seeds", type=positive, default=3, help="runs of each setting (default: %(default)s)")
    add_snug_options(parser)
    options = parser.parse_args()
    text = options.text.read_bytes()
    if len(text) < 2 * VALIDATION_BYTES:
        parser.error(f"{options.text} must have at least {2 * VALIDATION_BYTES} bytes")

    print("| optimizer | steps | rate | validation loss | range |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        config = Path(name, "run.toml")
        config.write_text(CONFIG)
        config.with_name("train.txt").write_bytes(text[:-VALIDATION_BYTES])
        config.with_name("val.txt").write_bytes(text[-VALIDATION_BYTES:])
        adamw = tune(options, config, "adamw", options.steps)
        shortest, *longer = (max(1, round(share * options.steps)) for share in SHARES)
        muon = tune(options, config, "muon", shortest)
        for steps in longer:
            if muon.loss > adamw.loss:
                muon = train(options, config, "muon", steps, muon.lr)
        if muon.loss > adamw.loss:
            sys.exit(f"Muon did not reach AdamW's loss of {adamw.loss:.3f} in {SHARES[-1]} times the steps.")
        ours, theirs = time_in_turns(options, config, [muon, adamw])
    print(f"\nMuon took {ours:.1f} s and AdamW {theirs:.1f} s: {ours / theirs:.2f} times the time.")


if __name__ == "__main__":
    main()
