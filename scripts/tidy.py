#!/usr/bin/env python3
"""Runs clang-tidy on every C++ translation unit of a build's compile database."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def check(file: Path, command: str) -> bool:
    words = shlex.split(command)
    # Only the build's compiler is sure to have an omp.h.
    compiler_headers = subprocess.check_output([words[0], "-print-file-name=include"], text=True).strip()
    # The build checks warnings and access. GCC's options are not all known to clang, and clang 22 refuses the calls of
    # protected functions in config.hpp's member initialisers, which are valid.
    flags = [*words[1 : words.index("-o")], f"-idirafter{compiler_headers}", "-w", "-fno-access-control"]
    tidy = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(file), "--", *flags]
    result = subprocess.run(tidy, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build, jobs = Path(sys.argv[1]), int(sys.argv[2])
    entries = json.loads((build / "compile_commands.json").read_text())
    units = {Path(entry["file"]): entry["command"] for entry in entries if not entry["file"].endswith(".cu")}
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(check, units, units.values()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
