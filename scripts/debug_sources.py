#!/usr/bin/env python3
"""Compiles the debug preset's C++ files in some folders one by one, without generating code.

In a unity build a file sees the includes and declarations of the files before it, so a missing include can go unseen.
Precompiled headers would hide one in the same way, so none is used here.
"""

import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def commands(build: Path) -> dict[Path, str]:
    return {
        Path(entry["file"]): entry["command"] for entry in json.loads((build / "compile_commands.json").read_text())
    }


def first_source(unit: Path) -> Path:
    """The file that the compiler reads first in a translation unit, and which so gets no help from another."""
    if unit.parent.name == "Unity":
        return Path(re.findall(r'#include "(.+)"', unit.read_text())[0])
    return unit


def compiles(file: Path, command: str) -> bool:
    words = shlex.split(command)
    syntax_only = [*words[: words.index("-o")], "-fsyntax-only", str(file)]
    result = subprocess.run(syntax_only, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    debug_build, default_build, jobs = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
    folders = tuple(str(Path(folder).resolve()) + "/" for folder in sys.argv[4:])
    # The default build already checks these, as it does the generated files and every .cu file.
    checked = {first_source(unit) for unit in commands(default_build)}
    sources = {
        file: command
        for file, command in commands(debug_build).items()
        if file.suffix == ".cpp" and file not in checked and str(file.resolve()).startswith(folders)
    }
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(compiles, sources, sources.values()))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
