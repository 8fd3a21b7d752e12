#!/usr/bin/env python3
"""Times one job in snug and in PyTorch, taking turns, and prints the ratios of speed and peak memory.

PyTorch gets snug's model, batch, micro-batch, threads, clipping and optimizer; its attention and its AdamW are fused.
On the CPU it runs both eager and compiled; on CUDA compiled, under bf16 autocast, with a padded vocab. Each side has a
process of its own. PyTorch's stay alive between rounds, idle, so that they compile once. Under LoRA, PyTorch adapts
every linear layer of the blocks, with peft if that is installed.
"""

import argparse
import contextlib
import resource
import statistics
import subprocess
import sys
from typing import Any

from turns import (
    RATES_HEADING,
    Deadline,
    Side,
    add_timing_options,
    bench_snug,
    describe,
    describe_estimate,
    finished_rounds,
    start_peer,
)


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.deadline = Deadline(options.time_limit)
        self.snug = Side("snug")
        self.peers: list[Side] = []
        self.snug_result: dict[str, Any] = {}

    def time_snug(self) -> None:
        # With PyTorch on the card, `auto` might choose otherwise than in the first round.
        fixed = [f"train.micro_batch={self.snug_result['settings']['micro_batch']}"] if self.snug_result else []
        result = bench_snug(self.options, self.deadline, fixed)
        if result["ranks"] != 1:
            sys.exit(f"snug ran on {result['ranks']} ranks, and PyTorch would run on one. Use scaling.py.")
        # This counts only children that have ended, and so far those are all snug.
        resident = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        self.snug.record(result["tokens_per_s"], resident if self.on_cpu(result) else result["device_bytes"])
        self.snug_result = result

    @staticmethod
    def on_cpu(result: dict[str, Any]) -> bool:
        return bool(result["settings"]["device"] == "cpu")

    def take_turns(self) -> None:
        self.time_snug()  # also tells what the config comes to
        compiled = "by-block" if self.options.by_block else "compiled"
        modes = ["eager", compiled] if self.on_cpu(self.snug_result) else [compiled]
        with contextlib.ExitStack() as stack:
            running = [stack.enter_context(start_peer(m, self.snug_result["settings"], self.deadline)) for m in modes]
            self.peers = [Side(f"PyTorch {peer.version} {mode}") for peer, mode in zip(running, modes, strict=True)]
            for index in range(self.options.rounds):
                if index > 0:
                    self.time_snug()
                for side, peer in zip(self.peers, running, strict=True):
                    side.record(*peer.time(self.options.steps))

    def report(self) -> None:
        rounds = finished_rounds(self.peers)
        print(describe(self.snug_result, rounds))
        memory = "peak resident" if self.on_cpu(self.snug_result) else "peak on device"
        print(f"{RATES_HEADING}{memory:>16}")
        for side in [self.snug, *self.peers]:
            print(f"{side.row(rounds)}{side.peak_bytes / 2**20:12,.0f} MiB")

        fastest = max(self.peers, key=lambda side: statistics.median(side.rates[:rounds]))
        leanest = min(self.peers, key=lambda side: side.peak_bytes)
        print(f"\nspeed:  {self.snug.compared_with(fastest, rounds)}")
        print(f"memory: {self.snug.peak_bytes / leanest.peak_bytes:.2f}x {leanest.name}")
        print(describe_estimate(self.snug_result))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_timing_options(parser)
    parser.add_argument("--by-block", action="store_true", help="compile one block for all, not the whole model")
    benchmark = Benchmark(parser.parse_args())
    try:
        benchmark.take_turns()
    except subprocess.TimeoutExpired:
        print("reached the time limit", file=sys.stderr)
    benchmark.report()


if __name__ == "__main__":
    main()
