"""Usage: offload_table.py LOG...: a Markdown table of the `snug bench --json` results in these logs.

Speeds are also given as a share of the first log's with the same model and batch, which should be a resident run.
"""

import json
import sys
from pathlib import Path

from turns import describe_estimate

MIB = 1 << 20


def main() -> None:
    print("| run | tokens/s | of resident | device_bytes, MiB | driver_bytes, MiB | host_bytes, MiB | micro-batch |")
    print("|---|---|---|---|---|---|---|")
    resident: dict[tuple[object, ...], float | None] = {}
    estimates = []
    for log in map(Path, sys.argv[1:]):
        lines = log.read_text().splitlines() if log.exists() else []
        results = [json.loads(line) for line in lines if line.startswith('{"tokens_per_s"')]
        if not results:
            print(f"| {log.stem} | not measured | | | | | |")
            continue
        result, settings = results[0], results[0]["settings"]
        speed = result["tokens_per_s"]
        job = tuple(settings[key] for key in ("family", "width", "seq_len", "batch_size"))
        baseline = resident.setdefault(job, speed if settings["offload"] == "none" else None)
        sizes = [result[key] for key in ("device_bytes", "driver_bytes", "host_bytes")]
        cells = [log.stem, f"{speed:,.0f}", f"{speed / baseline:.1%}" if baseline else "-"]
        cells += ["-" if size is None else f"{size / MIB:,.1f}" for size in sizes]
        print("|", " | ".join([*cells, str(settings["micro_batch"])]), "|")
        estimates.append(f"- {log.stem}'s {describe_estimate(result)}")
    print("", *estimates, sep="\n")


if __name__ == "__main__":
    main()
