#!/usr/bin/env python3
"""Tunes a hub model on preferences that a rule makes from a text, and measures the result in `transformers`.

Each prompt is a line of the text. The chosen reply is the next line, and the rejected one is that line with two
neighbouring words swapped. Exits 1 unless the held-out reward accuracy is well above chance, and `transformers` finds
in final/ the loss that snug reported for it.
"""

import argparse
import json
import math
import random
import sys
import tempfile
from pathlib import Path

import torch
import transformers

from chats import Chat, chats_of
from job import add_snug_options, positive, run, snug_command
from parity import Checks, load_exported

CONFIG = Path(__file__).resolve().parents[2] / "configs" / "smollm2-135m-dpo.toml"
SYSTEM = {"role": "system", "content": "Say the next line."}
BETA = 0.1
LOSS_ERROR = 1e-4

Pair = dict[str, Chat]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file; the held-out pairs are from its end")
    add_snug_options(parser)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--pairs", type=positive, default=64, help="to train on (default: %(default)s)")
    parser.add_argument("--held-out", type=positive, default=32, help="default: %(default)s")
    return parser.parse_args()


def pair_of(chat: Chat, draw: random.Random) -> Pair:
    words = chat[1]["content"].split()
    at = draw.randrange(len(words) - 1)
    words[at], words[at + 1] = words[at + 1], words[at]
    return {"prompt": [SYSTEM, chat[0]], "chosen": [chat[1]], "rejected": [chat[1] | {"content": " ".join(words)}]}


def log_ratios(
    model: torch.nn.Module, tokenizer: transformers.PreTrainedTokenizerBase, pairs: list[Pair]
) -> torch.Tensor:
    def log_probability(prompt: Chat, reply: Chat) -> torch.Tensor:
        start = len(tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False))
        whole = tokenizer.apply_chat_template(prompt + reply, return_dict=False)
        ids = torch.tensor(whole[: whole.index(tokenizer.eos_token_id, start) + 1])
        logits = model(ids[None, :-1], logits_to_keep=len(ids) - start).logits[0]
        return -torch.nn.functional.cross_entropy(logits.double(), ids[start:], reduction="sum")

    return torch.stack(
        [log_probability(p["prompt"], p["chosen"]) - log_probability(p["prompt"], p["rejected"]) for p in pairs]
    )


def main() -> int:
    options = parse_options()
    checks = Checks()
    torch.set_grad_enabled(False)
    draw = random.Random(1)
    chats = chats_of(options.text)
    train, held_out = (
        [pair_of(chat, draw) for chat in some] for some in (chats[: options.pairs], chats[-options.held_out :])
    )
    with tempfile.TemporaryDirectory(prefix="snug-dpo-") as name:
        work = Path(name)
        settings = [f"model.from={options.model}", f"output.dir={work / 'run'}", f"train.dpo_beta={BETA}"]
        for key, pairs in (("train", train), ("val", held_out)):
            (work / f"{key}.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
            settings.append(f"data.{key}={work / key}.jsonl")
        run(snug_command(options, "train", str(CONFIG), "--unset", "data.val_fraction", settings=settings))
        for line in map(json.loads, (work / "run" / "metrics.jsonl").read_text().splitlines()):
            if "val_loss" in line:
                figures = [f"{key} {line[key]:.4f}" for key in ("val_loss", "val_reward_accuracy", "val_reward_margin")]
                print(f"step {line['step']}: {', '.join(figures)}")

        final = work / "run" / "final"
        reported = json.loads((final / "validation.json").read_text())["val_loss"]
        tokenizer = transformers.AutoTokenizer.from_pretrained(final)
        tuned = log_ratios(load_exported(checks, final, torch.float32), tokenizer, held_out)
    start = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    margins = BETA * (tuned - log_ratios(start, tokenizer, held_out))
    loss, accuracy = -torch.nn.functional.logsigmoid(margins).mean().item(), (margins > 0).double().mean().item()
    print(f"final/ in transformers: reward accuracy {accuracy:.4f}, margin {margins.mean().item():.4f}")
    checks.at_most(f"final/, loss {reported:.6f} against {loss:.6f}", abs(reported - loss), LOSS_ERROR)
    # Two standard deviations better than tossing a coin.
    checks.at_most("held-out pairs that it ranks wrongly", 1 - accuracy, 0.5 - 1 / math.sqrt(len(held_out)))
    return 1 if checks.missed else 0


if __name__ == "__main__":
    sys.exit(main())
