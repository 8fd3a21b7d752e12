#!/usr/bin/env python3
"""Times one job in snug with and without FP8 matmuls, in turns, and prints the ratio."""

import argparse
import subprocess
import sys
from typing import Any

from turns import RATES_HEADING, Deadline, Side, add_timing_options, bench_snug, describe, finished_rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_timing_options(parser)
    options = parser.parse_args()
    deadline = Deadline(options.time_limit)
    sides = {"fp8": Side("snug with FP8"), "auto": Side("snug without FP8")}
    results: dict[str, dict[str, Any]] = {}
    try:
        for _ in range(options.rounds):
            for dtype, side in sides.items():
                results[dtype] = bench_snug(options, deadline, [f"train.matmul_dtype={dtype}"])
                side.record(results[dtype]["tokens_per_s"], results[dtype]["device_bytes"])
    except subprocess.TimeoutExpired:
        print("reached the time limit", file=sys.stderr)

    rounds = finished_rounds(list(sides.values()))
    for result in results.values():
        print(describe(result, rounds))
    print(f"{RATES_HEADING}{'peak on device':>16}")
    for side in sides.values():
        print(f"{side.row(rounds)}{side.peak_bytes / 2**20:12,.0f} MiB")
    print(f"\nspeed:  {sides['fp8'].compared_with(sides['auto'], rounds)}")


if __name__ == "__main__":
    main()
