#!/usr/bin/env python3
"""Times greedy generation in `snug sample` and in `transformers`, in turns, and checks that both give the same text.

Both compute in fp32 on the CPU. snug runs once from files in fp32, and once from the published ones.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers

from job import add_snug_options, positive, run
from parity import fetch_model

PROMPT = "The history of the ferry across the river begins in"


def time_snug(options: argparse.Namespace, folder: Path) -> tuple[str, float]:
    command = [str(options.snug), "sample", str(folder), "--device", "cpu", "--prompt", PROMPT, "--temperature", "0"]
    ended = subprocess.run([*command, "--tokens", str(options.tokens)], capture_output=True, text=True, check=False)
    rate = re.search(r"at ([\d.]+) a second", ended.stderr)
    if ended.returncode != 0 or rate is None:
        sys.exit(ended.stderr)
    return ended.stdout.removesuffix("\n"), float(rate[1])


def time_transformers(options: argparse.Namespace, model: torch.nn.Module, folder: Path) -> tuple[str, float]:
    """As snug does, it leaves out the prompt's pass and the token that comes with it."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer(PROMPT, return_tensors="pt")

    def generate(tokens: int) -> tuple[torch.Tensor, float]:
        start = time.perf_counter()
        ids = model.generate(**prompt, do_sample=False, max_new_tokens=tokens)[0]
        return ids, time.perf_counter() - start

    generate(2)
    (first, for_prompt), (ids, seconds) = generate(1), generate(options.tokens)
    return tokenizer.decode(ids, skip_special_tokens=True), (len(ids) - len(first)) / (seconds - for_prompt)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_snug_options(parser)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="default: %(default)s")
    parser.add_argument("--tokens", type=positive, default=128, help="default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    options = parser.parse_args()
    published = fetch_model(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(published, dtype=torch.float32)
    with tempfile.TemporaryDirectory() as wide:
        run([str(options.snug), "export", str(published), "--dtype", "fp32", "--out", wide])
        rounds = [
            [
                time_transformers(options, model, published),
                time_snug(options, Path(wide)),
                time_snug(options, published),
            ]
            for _ in range(options.rounds)
        ]
    medians = [statistics.median(rate for _, rate in side) for side in zip(*rounds, strict=True)]
    for name, rate in zip(("transformers", "snug, fp32 files", "snug, as published"), medians, strict=True):
        print(f"{name:20}{rate:7.1f} tokens/s{rate / medians[0]:7.2f} times")
    texts = {text for one in rounds for text, _ in one}
    print("all give the same text" if len(texts) == 1 else "\n\n".join(["the texts differ:", *texts]))
    return 0 if len(texts) == 1 else 1


if __name__ == "__main__":
    sys.exit(main())
