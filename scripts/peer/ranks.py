#!/usr/bin/env python3
"""Trains a small GPT-2 under each way of dividing it between ranks, and checks each against a run with no collectives.

With --ranks 1 the collectives still run, so that a machine with one GPU can try NCCL.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from job import add_mpirun_option, add_snug_options, mpirun_command, positive, run, snug_command

VARIANTS = [
    ["parallel.shard=none"],
    ["parallel.shard=optimizer"],
    ["parallel.shard=all"],
    ["parallel.shard=none", "parallel.vocab=true"],
    ["parallel.shard=all", "parallel.vocab=true", "memory.offload=all"],
]
# Relative. bf16 rounds to 2^-9, and the loss is a mean over many such errors.
TOLERANCES = {"loss": 2e-3, "grad_norm": 2e-2}
# The rate is high, so that an update that went wrong shows in the next step.
CONFIG = """
model = {{ family = "gpt2", layers = 1, width = 64, heads = 1 }}
data = {{ train = {text}, tokenizer = "bytes", seq_len = 24 }}
train = {{ steps = 3, batch_size = {batch_size} }}
optimizer = {{ lr = 3e-3, schedule = "constant" }}
"""


def train(options: argparse.Namespace, config: Path, settings: list[str], mpirun: list[str]) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        run(mpirun + snug_command(options, "train", str(config), settings=[*settings, f"output.dir={folder}/run"]))
        return [json.loads(line) for line in Path(folder, "run/metrics.jsonl").read_text().splitlines()]


def check(options: argparse.Namespace, config: Path) -> bool:
    expected = train(options, config, [], [])
    print("without collectives, the losses are", ", ".join(f"{step['loss']:.4f}" for step in expected))
    print(f"largest relative errors with --ranks {options.ranks}:")
    mpirun = mpirun_command(options, options.ranks) if options.ranks > 1 else []
    passed = []
    for settings in VARIANTS:
        steps = list(zip(train(options, config, [*settings, "debug.collectives=true"], mpirun), expected, strict=True))
        errors = {key: max(abs(got[key] / wanted[key] - 1) for got, wanted in steps) for key in TOLERANCES}
        passed.append(all(errors[key] <= most for key, most in TOLERANCES.items()))
        figures = "  ".join(f"{key} {error:.1e}" for key, error in errors.items())
        print(f"{'ok' if passed[-1] else 'WRONG':7}{figures}  {' '.join(settings)}")
    return all(passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file to train on")
    add_snug_options(parser)
    add_mpirun_option(parser)
    parser.add_argument("--ranks", type=positive, default=1, help="default: %(default)s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "ranks.toml")
        text = json.dumps(str(options.text.resolve()), ensure_ascii=False)
        config.write_text(CONFIG.format(text=text, batch_size=options.ranks + 1), encoding="utf-8")  # uneven shares
        if not check(options, config):
            sys.exit(f"the errors may be at most {TOLERANCES}")


if __name__ == "__main__":
    main()
