#!/usr/bin/env python3
"""Trains a model that does not fit in memory on the CPU, and sets its steps beside the disk's own time.

`state` is GPT-2 XL with exact AdamW and memory.disk, and needs 50 GiB in the folder. `files` is LoRA on random weights
of Llama 3 8B's shapes, read from their own files, and needs 32 GiB. The page cache is kept from serving them.
"""

import argparse
import json
import mmap
import os
import resource
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from job import add_snug_options, positive, run, snug_command

GIB, PIECE = 1 << 30, 64 << 20
COMMON = '[data]\ntrain = "text.txt"\ntokenizer = "bytes"\nseq_len = 128\n[train]\nsteps = 2\ndevice = "cpu"\n'
CONFIGS = {
    "state": "[model]\nlayers = 48\nwidth = 1600\nheads = 25\nvocab = 50257\ncontext = 1024\n"
    '[memory]\nbudget = "3GiB"\nhost_budget = "768MiB"\ndisk = "disk"\n',
    "files": '[model]\nfrom = "model"\nlora_rank = 16\n[memory]\nbudget = "5GiB"\nhost_budget = "768MiB"\n',
}
LLAMA_3_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
    "dtype": "bfloat16",
}


def write_random_llama(folder: Path) -> None:
    """Every matrix repeats the same random numbers, which is all the same to the disk and the matmuls."""
    config = transformers.LlamaConfig(**LLAMA_3_8B)
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in transformers.LlamaForCausalLM(config).state_dict().items()}
    header, end = {}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": list(shape), "data_offsets": [end, end := end + 2 * shape.numel()]}
    text = json.dumps(header).encode()
    noise = (0.02 * torch.randn(PIECE // 2)).bfloat16().view(torch.uint8).numpy().tobytes()
    ones = torch.ones(config.hidden_size).bfloat16().view(torch.uint8).numpy().tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for shape in shapes.values():
            for done in range(0, 2 * shape.numel(), PIECE):
                file.write(noise[: 2 * shape.numel() - done] if len(shape) == 2 else ones)
        file.flush()
        os.fsync(file.fileno())


def keep_out_of_cache(path: Path) -> None:
    with path.open("rb") as file:
        while path.exists():
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            time.sleep(1)


def disk_seconds(folder: Path, read_bytes: int, write_bytes: int) -> float:
    """What the drive takes to move that much past the page cache, by its rates on a file of 4 GiB."""
    piece = mmap.mmap(-1, PIECE)
    piece.write(os.urandom(PIECE))
    offsets = range(0, 4 * GIB, PIECE)
    file = os.open(folder, os.O_TMPFILE | os.O_RDWR | os.O_DIRECT)
    times = []
    for move in (os.pwritev, os.pwritev, os.preadv):  # the first pass only allocates the file
        start = time.perf_counter()
        for offset in offsets:
            move(file, [piece], offset)
        times.append((time.perf_counter() - start) / (4 * GIB))
    os.close(file)
    print(f"the disk writes {1e-9 / times[1]:.2f} GB/s and reads {1e-9 / times[2]:.2f} GB/s")
    return write_bytes * times[1] + read_bytes * times[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CONFIGS)
    parser.add_argument("folder", type=Path, help="on the drive to measure")
    add_snug_options(parser)
    parser.add_argument("--batch-size", type=positive, default=1, help="sequences of 128 tokens (default: %(default)s)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        work = Path(name)
        (work / "text.txt").write_text(Path(__file__).read_text())
        (work / "run.toml").write_text(COMMON + CONFIGS[options.case])
        if options.case == "files":
            write_random_llama(work / "model")
            threading.Thread(target=keep_out_of_cache, args=[work / "model" / "model.safetensors"], daemon=True).start()

        def snug(command: str, *flags: str) -> str:
            settings = [f"output.dir={work / 'run'}", f"train.batch_size={options.batch_size}"]
            return run(snug_command(options, command, str(work / "run.toml"), *flags, settings=settings))

        plan: dict[str, Any] = json.loads(snug("plan", "--json"))
        snug("train")
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
        sizes = {
            key: plan[f"{key}_bytes"] / GIB for key in ("device", "host", "disk_offload", "disk_read", "disk_write")
        }
        print(f"two steps of `snug train` peak at {peak / GIB:.2f} GiB resident")
        print("planned, in GiB:", ", ".join(f"{key} {size:.2f}" for key, size in sizes.items()))
        step = json.loads(snug("bench", "--steps", "2", "--json"))["step_ms"] / 1000
        own = disk_seconds(work, plan["disk_read_bytes"], plan["disk_write_bytes"])
        if options.case == "files":
            # Without the weights, the same plan reads nothing.
            (work / "model" / "model.safetensors").unlink()
            compute = json.loads(snug("bench", "--steps", "2", "--json"))["step_ms"] / 1000
        else:
            busy = json.loads(snug("bench", "--steps", "1", "--profile", "--json"))["profile"]["busy_ms"]
            compute = sum(ms for name, ms in busy.items() if name != "disk") / 1000
    print(f"a step takes {step:.1f} s: {step / max(own, compute):.2f} times the longer of")
    print(f"the disk's own {own:.1f} s and the {compute:.1f} s in which snug computes")


if __name__ == "__main__":
    main()
