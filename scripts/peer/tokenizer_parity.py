#!/usr/bin/env python3
"""Compares `snug tokenize` with Hugging Face's `tokenizers`, and exits 1 on a miss.

For a folder, such as a run's final/, the peer is the tokenizer that `AutoTokenizer` makes of it.

ids      on the text, snug's sources, mixed scripts, seeded random Unicode and long runs of one character
unicode  on every code point, with each tokenizer's rules and a vocab that shows where each word ends
speed    on the text, repeated; snug must be twice as fast
"""

import argparse
import array
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, pre_tokenizers
from transformers import AutoTokenizer

ROOT = Path(__file__).resolve().parents[2]
HEADER_BYTES, NARROW_MAGIC = 1024, 20240520
LEAST_SPEEDUP = 2
CODE_POINTS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
# Latin, accents, Greek to Arabic, Indic, jamo, signs, kana, Han, Hangul, emoji
SCRIPTS = [(0x20, 0x250), (0x300, 0x370), (0x370, 0x700), (0x900, 0xF00), (0x1100, 0x1200), (0x2000, 0x2300)]
SCRIPTS += [(0x3000, 0x3100), (0x4E00, 0x5000), (0xAC00, 0xAD00), (0x1F300, 0x1F700)]
BETWEEN_WORDS = [" ", " ", " ", "", "  ", "\n", "\r\n", "\n\n ", ". ", "'s ", "'LL", " 2024", "<|endoftext|>", "<s>"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["ids", "unicode", "speed"])
    parser.add_argument("tokenizers", nargs="+", help="hub ids, tokenizer.json files or folders")
    parser.add_argument("--text", type=Path, default=ROOT / "README.md", help="a UTF-8 file (default: the README)")
    parser.add_argument("--snug", default="build/snug", help="the snug binary (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=2, help="for both (default: %(default)s)")
    parser.add_argument("--megabytes", type=int, default=10, help="to time (default: %(default)s)")
    return parser.parse_args()


def load_peer(tokenizer: Path) -> Tokenizer:
    if tokenizer.is_dir():
        return AutoTokenizer.from_pretrained(tokenizer).backend_tokenizer
    return Tokenizer.from_file(str(tokenizer))


def write_rows(texts: list[str], folder: Path) -> Path:
    path = folder / "rows.jsonl"
    path.write_text("".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts), encoding="utf-8")
    return path


def run_snug(snug: str, tokenizer: Path, rows: Path) -> Path:
    out = rows.with_suffix(".bin")
    subprocess.run([snug, "tokenize", "--tokenizer", tokenizer, "--out", out, rows], check=True, stdout=subprocess.PIPE)
    return out


def same_ids(label: str, snug: str, tokenizer: Path, texts: list[str], folder: Path) -> bool:
    shard = run_snug(snug, tokenizer, write_rows(texts, folder)).read_bytes()
    ours = array.array("H" if int.from_bytes(shard[:4], "little") == NARROW_MAGIC else "I", shard[HEADER_BYTES:])
    peer, done = load_peer(tokenizer), 0
    for first in range(0, len(texts), 1024):
        batch = texts[first : first + 1024]
        for text, row in zip(batch, peer.encode_batch_fast(batch), strict=True):
            theirs = [*row.ids, ours[-1]]  # with the end of text
            if ours[done : done + len(theirs)].tolist() != theirs:
                print(f"MISS {label}: other ids for {text[:300]!a}")
                return False
            done += len(theirs)
    print(f"{'ok  ' if done == len(ours) else 'MISS'} {label}: {done:,} ids")
    return done == len(ours)


def corpora(text: str) -> dict[str, list[str]]:
    dice = random.Random(0)

    def word() -> str:
        script = dice.choice(SCRIPTS)
        return "".join(chr(dice.randrange(*script)) for _ in range(dice.randint(1, 6))) + dice.choice(BETWEEN_WORDS)

    return {
        "text": [text],
        "source code": [path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("src/*/*.?pp"))],
        "mixed scripts": ["".join(word() for _ in range(10_000)) for _ in range(4)],
        "random Unicode": ["".join(dice.choices(CODE_POINTS[: 1 << bits], k=30_000)) for bits in (7, 10, 14, 17, 21)],
        "long runs": [letter * 1_000_000 + "x" for letter in "a "],
    }


def write_probe(tokenizer: Path, folder: Path) -> Path:
    """The tokenizer's rules, with merges that join a, 1 and ! to any byte after them in the same word."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [[left, right] for left in "a1!" for right in alphabet]
    vocab = {token: index for index, token in enumerate(["<|endoftext|>", *alphabet, *map("".join, merges)])}
    model = {"type": "BPE", "vocab": vocab, "merges": merges}
    saved = json.loads(load_peer(tokenizer).to_str()) | {"model": model, "added_tokens": [], "post_processor": None}
    (folder / "probe.json").write_text(json.dumps(saved))
    return folder / "probe.json"


def every_code_point(has_normalizer: bool) -> list[str]:
    # NFC moves any mark that it knows past one of these two, of the highest class and of the lowest.
    frame = "a{0}\n1{0}\n!{0}\n" + ("\u0345{0}\u0334\n" if has_normalizer else "")
    return ["".join(map(frame.format, CODE_POINTS[first : first + 16])) for first in range(0, len(CODE_POINTS), 16)]


def fast_enough(label: str, options: argparse.Namespace, tokenizer: Path, text: str, folder: Path) -> bool:
    """snug's time is that of the whole command. The peer's is that of one call, on texts that are in memory."""
    text *= -(-options.megabytes * 10**6 // len(text))
    peer, ours, theirs = load_peer(tokenizer), [], []
    for length in (1_000, 4_000, 30_000):
        texts = [text[at : at + length] for at in range(0, len(text), length)]
        rows = write_rows(texts, folder)
        start = time.perf_counter()
        run_snug(options.snug, tokenizer, rows)
        middle = time.perf_counter()
        encoded = peer.encode_batch_fast(texts)
        theirs.append(time.perf_counter() - middle)
        ours.append(middle - start)
        del encoded
    megabytes, speedup = len(text.encode()) / 1e6, min(theirs) / min(ours)
    print(
        f"{'ok  ' if speedup >= LEAST_SPEEDUP else 'MISS'} {label}: snug {megabytes / min(ours):.1f} MB/s, "
        f"tokenizers {megabytes / min(theirs):.1f} MB/s, {speedup:.1f} times"
    )
    return speedup >= LEAST_SPEEDUP


def check(name: str, options: argparse.Namespace, folder: Path) -> list[bool]:
    tokenizer = Path(name if Path(name).exists() else hf_hub_download(name, "tokenizer.json"))
    text = options.text.read_text(encoding="utf-8")
    if options.check == "speed":
        return [fast_enough(name, options, tokenizer, text, folder)]
    if options.check == "unicode":
        texts = every_code_point(json.loads(load_peer(tokenizer).to_str())["normalizer"] is not None)
        return [same_ids(name, options.snug, write_probe(tokenizer, folder), texts, folder)]
    return [
        same_ids(f"{name}, {what}", options.snug, tokenizer, texts, folder) for what, texts in corpora(text).items()
    ]


def main() -> int:
    options = parse_options()
    os.environ["OMP_NUM_THREADS"] = os.environ["RAYON_NUM_THREADS"] = str(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        results = [passed for name in options.tokenizers for passed in check(name, options, Path(folder))]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
