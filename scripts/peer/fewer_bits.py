#!/usr/bin/env python3
"""Trains SmolLM2-135M with and without NF4, and with a full and a compact state, and prints their validation losses.

Each final/ is measured again in `transformers`. Exits 1 if that differs from the loss that was logged, or if a compact
state keeps less than 97% of the gain.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import torch

import reference
from job import add_snug_options, positive, run, snug_command
from parity import Checks, load_exported, tokenize

CONFIG = """
[model]
from = "HuggingFaceTB/SmolLM2-135M"

[data]
train = "train.txt"
val = "held-out.txt"
seq_len = {seq_len}

[train]
steps = {steps}
batch_size = 4
eval_every = {steps}

[optimizer]
warmup_fraction = 0.1
"""
SEQ_LEN, HELD_OUT_CHARACTERS = 128, 24_000
LEAST_GAIN = 0.97
# Stochastic rounding to bf16 moves a merged model's loss by this much at most.
EXPORT_ERROR = 3e-3
COMPACT, NF4 = "optimizer.state=compact", "model.frozen_dtype=nf4"
# What both runs of a pair have, and what the second has besides.
PAIRS = {
    "lora": (["model.lora_rank=16", "optimizer.lr=1e-3"], NF4),
    "fine-tune": (["optimizer.lr=1e-5"], COMPACT),
    "scratch": (["model.init=random", "optimizer.lr=6e-4"], COMPACT),
}


def train(checks: Checks, options: argparse.Namespace, output: Path, settings: list[str]) -> tuple[float, float]:
    """Returns the validation loss before and after."""
    run(snug_command(options, "train", str(output.with_name("run.toml")), settings=[f"output.dir={output}", *settings]))
    lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    before, after = lines[0]["initial_val_loss"], lines[-1]["val_loss"]
    model = load_exported(checks, output / "final", torch.float32)
    ids = torch.tensor(tokenize([output.with_name("held-out.txt")], output / "final"))
    with torch.no_grad():
        sequences = ids.unfold(0, SEQ_LEN + 1, SEQ_LEN).split(1)
        theirs = statistics.fmean(reference.loss_of(model, rows).item() for rows in sequences)
    label = f"{' '.join(settings)}: {before:.4f} to {after:.4f}, and final/ has {theirs:.4f} in transformers"
    checks.at_most(label, abs(after - theirs), EXPORT_ERROR)
    return before, after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file; its end is held out")
    add_snug_options(parser)
    parser.add_argument("--steps", type=positive, default=60, help="default: %(default)s")
    parser.add_argument("--only", choices=PAIRS, action="append", help="by default, all")
    options = parser.parse_args()
    text = options.text.read_text(encoding="utf-8-sig")
    checks = Checks()
    for name in options.only or PAIRS:
        common, change = PAIRS[name]
        with tempfile.TemporaryDirectory() as folder:
            work = Path(folder)
            (work / "train.txt").write_text(text[:-HELD_OUT_CHARACTERS], encoding="utf-8")
            (work / "held-out.txt").write_text(text[-HELD_OUT_CHARACTERS:], encoding="utf-8")
            (work / "run.toml").write_text(CONFIG.format(seq_len=SEQ_LEN, steps=options.steps))
            start, exact = train(checks, options, work / "exact", common)
            _, fewer = train(checks, options, work / "fewer", [*common, change])
        if change == COMPACT:
            kept = (start - fewer) / (start - exact)
            checks.at_most(f"{name}, the share of the gain that is lost (it keeps {kept:.1%})", 1 - kept, 1 - LEAST_GAIN)
    sys.exit(1 if checks.missed else 0)


if __name__ == "__main__":
    main()
