#!/usr/bin/env python3
"""Trains a small byte-level GPT-2 with and without sharpness-aware minimization, at equal compute.

Prints the SAM table of docs/dev/benchmarks.md: the last validation loss, as the mean and the range over the seeds.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from job import add_snug_options, positive, run, snug_command

CONFIG = """\
model = {layers = 2, width = 64, heads = 2}
data = {train = "train.txt", val = "val.txt", tokenizer = "bytes", seq_len = 64}
train = {batch_size = 8, threads = 1, device = "cpu", eval_every = 1000000}
optimizer = {lr = 3e-3, warmup_steps = 30, final_lr_fraction = 0.1}
"""
VALIDATION_BYTES = 16_384
SCARCE_BYTES = 16_384
ASCENTS = {"AdamW": 0.0, "SAM on a quarter": 0.25, "SAM": 1.0}  # the part of the batch


def validation_loss(options: argparse.Namespace, folder: Path, fraction: float, steps: int, seed: int) -> float:
    with tempfile.TemporaryDirectory() as output:
        settings = [f"train.steps={steps}", f"train.seed={seed}", f"output.dir={output}/run"]
        if fraction > 0:
            settings += [f"optimizer.sam_rho={options.rho}", f"optimizer.sam_fraction={fraction}"]
        run(snug_command(options, "train", str(folder / "run.toml"), settings=settings))
        return float(json.loads(Path(output, "run/metrics.jsonl").read_text().splitlines()[-1])["val_loss"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="an ASCII text; its end is held out")
    parser.add_argument("--steps", type=positive, default=1000, help="of plain AdamW (default: %(default)s)")
    parser.add_argument("--seeds", type=positive, default=3, help="runs of each setting (default: %(default)s)")
    parser.add_argument("--rho", type=float, default=0.05, help="the ascent's length (default: %(default)s)")
    add_snug_options(parser)
    options = parser.parse_args()
    text = options.text.read_bytes()
    if len(text) < VALIDATION_BYTES + SCARCE_BYTES:
        parser.error(f"{options.text} must have at least {VALIDATION_BYTES + SCARCE_BYTES} bytes")

    print("| training bytes | optimizer | steps | validation loss | range |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "run.toml").write_text(CONFIG)
        (folder / "val.txt").write_bytes(text[-VALIDATION_BYTES:])
        for size in (len(text) - VALIDATION_BYTES, SCARCE_BYTES):
            (folder / "train.txt").write_bytes(text[:size])
            for method, fraction in ASCENTS.items():
                steps = round(options.steps / (1 + fraction))
                losses = [validation_loss(options, folder, fraction, steps, 1 + seed) for seed in range(options.seeds)]
                spread = f"{min(losses):.3f} to {max(losses):.3f}"
                print(f"| {size:,} | {method} | {steps} | {statistics.mean(losses):.3f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
