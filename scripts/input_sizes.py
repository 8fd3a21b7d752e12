#!/usr/bin/env python3
"""Shows how the time and memory of reading data grow with a file: each format in one size, and in ten times that.

It needs pyarrow, and the programs gzip, zstd and xz.
"""

import argparse
import csv
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PASSAGE = 1000  # characters
# Training on this model would cost next to nothing beside the reading.
TINY_RUN = """
model = { layers = 1, width = 8, heads = 1 }
data = { seq_len = 512 }
train = { steps = 1, batch_size = 1, device = "cpu" }
kernels = { vocab_rows = 8 }
"""
COMPRESSORS = {".gz": ["gzip", "-1"], ".zst": ["zstd", "-1", "--rm", "-q"], ".xz": ["xz", "-0"]}
ROW_ENDINGS = [".jsonl", *(".jsonl" + ending for ending in COMPRESSORS), ".json", ".csv", ".parquet", ".arrow"]
INPUTS = ["text.txt", "text.jsonl", *("chats" + ending for ending in ROW_ENDINGS)]


def passages(text: str, megabytes: int) -> Iterator[str]:
    pieces = itertools.cycle(text[start : start + PASSAGE] for start in range(0, len(text), PASSAGE))
    return itertools.islice(pieces, megabytes * 1_000_000 // PASSAGE)


def as_chat(passage: str) -> dict[str, Any]:
    half = len(passage) // 2
    return {"messages": [{"role": "user", "content": passage[:half]}, {"role": "assistant", "content": passage[half:]}]}


def write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    """Writes one row group or one batch, which is the hardest to read in little memory."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.Table.from_pylist(rows)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=len(rows), use_dictionary=False)
        return
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def write_input(path: Path, text: str, megabytes: int) -> None:
    if path.suffix in COMPRESSORS:
        write_input(path.with_suffix(""), text, megabytes)
        subprocess.run([*COMPRESSORS[path.suffix], path.with_suffix("")], check=True)
        return
    rows = [as_chat(passage) if path.stem == "chats" else {"text": passage} for passage in passages(text, megabytes)]
    if path.suffix in (".parquet", ".arrow"):
        write_table(path, rows)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".txt":
            file.writelines(row["text"] for row in rows)
        elif path.suffix == ".json":
            json.dump(rows, file)
        elif path.suffix == ".csv":
            csv.writer(file).writerows([["messages"], *([json.dumps(row["messages"])] for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """Returns the command's CPU seconds and its peak resident MiB, with an empty token cache."""
    log = folder / "log"
    with log.open("w") as output:
        environment = os.environ | {"SNUG_CACHE": str(folder / "cache")}
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(log.read_text())
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file, which is repeated")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id, with a template")
    parser.add_argument("--megabytes", type=int, default=10, help="of text in the smaller files (default: %(default)s)")
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=INPUTS, help="(default: all)")
    parser.add_argument("--snug", type=Path, default=Path("build/snug"), help="the binary (default: %(default)s)")
    options = parser.parse_args()

    text = options.text.read_text(encoding="utf-8-sig")
    command = [str(options.snug.resolve()), "data", "run.toml", "--set", f"data.tokenizer={options.tokenizer}"]
    sizes = [options.megabytes, 10 * options.megabytes]
    print(f"| input | CPU time, {sizes[0]} MB | {sizes[1]} MB | peak memory, {sizes[0]} MB | {sizes[1]} MB |")
    print("|---|--:|--:|--:|--:|")
    for name in options.inputs:
        times, peaks = [], []
        for megabytes in sizes:
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary)
                (folder / "run.toml").write_text(TINY_RUN)
                # Linux starts a child's peak memory at its parent's, so another process holds the rows.
                with multiprocessing.Pool(1) as writer:
                    writer.apply(write_input, (folder / name, text, megabytes))
                seconds, memory = measure([*command, "--set", f"data.train={name}"], folder)
            times.append(f"{seconds:.1f} s")
            peaks.append(f"{memory:.0f} MiB")
        print(f"| `{name}` | {' | '.join(times + peaks)} |", flush=True)


if __name__ == "__main__":
    main()
