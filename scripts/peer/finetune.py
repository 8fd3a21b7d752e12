#!/usr/bin/env python3
"""Fine-tunes a hub model on text or on chat rows, and checks the result against `transformers`.

Exits 1 unless the validation loss falls, TensorBoard reads the run's numbers, and `transformers` loads final/ and
repeats `snug eval` and `snug sample`. A reply must also end by itself.
"""

import argparse
import json
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

import torch
import transformers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import reference
from chats import chats_of, write_chats
from job import add_snug_options, positive, run, snug_command
from parity import Checks, load_exported, tokenize

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
# After a short prompt, greedy text soon becomes a run of empty lines, which would show little.
PROMPT = "The king said that he would not go to war, because"
EVAL_ERROR = 1e-4
HELD_OUT_CHARACTERS, EVAL_SEQ_LEN = 6000, 128
CHAT_ROWS = 2000


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file; its last tenth is held out")
    add_snug_options(parser)
    parser.add_argument("--config", type=Path, default=CONFIGS / "finetune-gpt2.toml", help="default: %(default)s")
    parser.add_argument("--model", help="a hub id or a folder, in place of the config's")
    parser.add_argument("--chat", action="store_true", help="teach it to answer a line of the text with the next")
    parser.add_argument("--prompt", default=PROMPT, help="default: %(default)s")
    parser.add_argument("--tokens", type=positive, default=64, help="to sample (default: %(default)s)")
    return parser.parse_args()


def greedy_ids(model: torch.nn.Module, prompt: list[int], most: int) -> list[int]:
    """The ids that `generate` adds."""
    ids = torch.tensor([prompt])
    whole = model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=most)
    return list(whole[0, len(prompt) :].tolist())


def check_training(checks: Checks, options: argparse.Namespace, output: Path) -> None:
    data = options.text
    if options.chat:
        data = write_chats(chats_of(options.text)[:CHAT_ROWS], output.with_name("chats.jsonl"))
    settings = [
        f"data.train={data}",
        f"output.dir={output}",
        *([f"model.from={options.model}"] if options.model else []),
    ]
    run(snug_command(options, "train", str(options.config), settings=settings))
    lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    before, after = lines[0]["initial_val_loss"], lines[-1]["val_loss"]
    checks.at_most(f"validation loss, {after:.4f} after {len(lines)} steps over {before:.4f}", after / before, 0.99)

    events = EventAccumulator(str(output), size_guidance={"scalars": 0}).Reload()
    read = [(event.step, tag, event.value) for tag in events.Tags()["scalars"] for event in events.Scalars(tag)]
    written = [
        (line["step"], tag, torch.tensor(line[tag], dtype=torch.float32).item())
        for line in lines
        for tag in line.keys() - {"step"}
    ]
    differ = sorted(read) != sorted(written)
    checks.at_most(f"TensorBoard, its {len(read)} scalars differ from metrics.jsonl's {len(written)}", differ, 0)


def check_eval(checks: Checks, options: argparse.Namespace, final: Path, model: torch.nn.Module, work: Path) -> None:
    held_out, config = work / "held-out.txt", work / "eval.toml"
    held_out.write_text(options.text.read_text(encoding="utf-8-sig")[-HELD_OUT_CHARACTERS:], encoding="utf-8")
    config.write_text(f'[data]\nval = "{held_out.name}"\nseq_len = {EVAL_SEQ_LEN}\n')
    ours = json.loads(run(snug_command(options, "eval", str(config), "--json", settings=[f"model.from={final}"])))

    sequences = torch.tensor(tokenize([held_out], final)).unfold(0, EVAL_SEQ_LEN + 1, EVAL_SEQ_LEN)
    theirs = statistics.fmean(reference.loss_of(model, rows).item() for rows in sequences.split(1))
    targets = len(sequences) * EVAL_SEQ_LEN
    checks.at_most(f"snug eval, {ours['tokens']} tokens against {targets}", abs(ours["tokens"] - targets), 0)
    checks.at_most(f"snug eval, loss {ours['loss']:.6f} against {theirs:.6f}", abs(ours["loss"] - theirs), EVAL_ERROR)


def check_sample(checks: Checks, options: argparse.Namespace, final: Path, model: torch.nn.Module) -> None:
    arguments = [f"--prompt={options.prompt}", f"--tokens={options.tokens}", "--temperature=0"]
    arguments += ["--chat"] if options.chat else []
    ours = run([*shlex.split(options.launcher), options.snug, "sample", str(final), *arguments])

    tokenizer = transformers.AutoTokenizer.from_pretrained(final)
    if options.chat:
        messages = [{"role": "user", "content": options.prompt}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    else:
        prompt = tokenizer.encode(options.prompt) or [tokenizer.eos_token_id]
    added = greedy_ids(model, prompt, options.tokens)
    ends = torch.tensor(model.generation_config.eos_token_id).flatten().tolist()
    text = tokenizer.decode([token for token in added if token not in ends], clean_up_tokenization_spaces=False)
    theirs = f"{'' if options.chat else options.prompt}{text}\n"
    if options.chat:
        checks.at_most(f"replies that do not end within {options.tokens} tokens", added[-1] not in ends, 0)
    checks.at_most(f"snug sample, texts that differ from the {len(added)} tokens of `generate`", ours != theirs, 0)
    print(ours if ours == theirs else f"snug:\n{ours}transformers:\n{theirs}", end="")


def main() -> int:
    options = parse_options()
    checks = Checks()
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory(prefix="snug-finetune-") as name:
        work = Path(name)
        check_training(checks, options, work / "run")
        final = work / "run" / "final"
        model = load_exported(checks, final, torch.float32)
        check_eval(checks, options, final, model, work)
        check_sample(checks, options, final, model)
    return 1 if checks.missed else 0


if __name__ == "__main__":
    sys.exit(main())
