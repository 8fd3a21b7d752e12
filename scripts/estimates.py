#!/usr/bin/env python3
"""Sets the estimate of a step on the CPU device beside the measured step, under ten policies.

Before each `snug bench` it runs `snug doctor`, which measures the rates on another model, since the speed of a shared
machine drifts from minute to minute. Each figure is the median of a few such pairs.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

TARGET = 0.15
RUN = """
model = { family = "llama", layers = 4, width = 384, heads = 6, kv_heads = 2, inner = 1024, vocab = 8192 }
data = { seq_len = 64 }
train = { batch_size = 8, device = "cpu" }
"""
POLICIES = [
    ["train.micro_batch=8"],
    ["train.micro_batch=3"],
    ["train.micro_batch=1"],
    ["kernels.vocab_rows=64"],
    ["memory.recompute=all"],
    ["memory.recompute=all", "train.micro_batch=2"],
    ["memory.offload=optimizer"],
    ["memory.offload=all", "train.micro_batch=2", "memory.prefetch=0"],
    ["memory.budget=64MiB"],
    ["memory.offload=all", "train.micro_batch=1", "memory.budget=44MiB", "memory.host_budget=193MiB"],
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snug", default="build/snug")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="changes the run")
    options = parser.parse_args()

    results: list[list[dict[str, Any]]] = [[] for _ in POLICIES]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "run.toml")
        config.write_text(RUN)

        def snug(*words: str) -> dict[str, Any]:
            environment = os.environ | {"SNUG_CACHE": folder, "CUDA_VISIBLE_DEVICES": ""}
            done = subprocess.run([options.snug, *words, "--json"], env=environment, capture_output=True, text=True)
            if done.returncode != 0:
                raise SystemExit(done.stderr)
            return dict(json.loads(done.stdout))

        for _ in range(options.rounds):
            for policy, rounds in zip(POLICIES, results, strict=True):
                snug("doctor")
                settings = [f"--set={setting}" for setting in options.set + policy]
                rounds.append(snug("bench", str(config), f"--steps={options.steps}", *settings))

    print("| settings | measured, ms | estimate / measured | by round |\n|---|--:|--:|--:|")
    worst = 0.0
    for policy, rounds in zip(POLICIES, results, strict=True):
        measured = statistics.median(result["step_ms"] for result in rounds)
        ratios = [1000 * result["estimated_step_s"] / result["step_ms"] for result in rounds]
        ratio = statistics.median(ratios)
        worst = max(worst, abs(ratio - 1))
        listed = ", ".join(f"`{setting}`" for setting in policy)
        print(f"| {listed} | {measured:.0f} | {ratio:.2f} | {min(ratios):.2f} to {max(ratios):.2f} |")
    print(f"\nThe largest error is {worst:.1%}, and the target is {TARGET:.0%}.")


if __name__ == "__main__":
    main()
