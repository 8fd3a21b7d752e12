#!/usr/bin/env python3
"""Compares snug with `transformers` on every original chat template in the `trl` wheel.

Usage: scripts/peer/chat_templates.py [--program build/tests/apply_template] [--verbose] [TEMPLATE | FOLDER]...

Wherever `transformers` renders a conversation, snug must give the same text, with and without the generation prompt.
Wherever snug also trains on it as it is, the ids must be equal, and the loss must be on the replies alone. Each
template gets a small tokenizer that holds its markers as added tokens, so nothing is downloaded. A model's folder is
compared with its own template and tokenizer.
"""

import argparse
import importlib.metadata
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

import transformers
from tokenizers import AddedToken, Tokenizer, decoders

ROOT = Path(__file__).parents[2]
Message = dict[str, Any]

# The templates of the families that snug trains, with the token that ends a last reply. snug may refuse their
# conversations only for a field that the template leaves out.
TRAINED = {
    r"llama3": "<|eot_id|>",
    r"mistral(_v\d|_7b.*|_nemo)?$|olmo3": "</s>",
    r"qwen2(?!_5_vl)|qwen3(_v2|_instruct|_thinking|_coder(?!_next)|_[568]|$)|smollm|phi4$": "<|im_end|>",
    r"gemma3?$": "<end_of_turn>",
    r"phi3|phi4_mini": "<|end|>",
}
# Where the model's own tokenizer is of another kind than GPT-2's, so is the small one.
MARKS_SPACES = {r"gemma3?$": "gemma", r"phi3": "llama2", r"mistral(_v\d|_7b.*)?$": "mixtral"}
MARKER = re.compile(
    r"<[|\uff5c][^<>\s'\"]+[|\uff5c]>|<\w+\|>|<\|\w+>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]|</?think>"
)


def user(text: str) -> Message:
    return {"role": "user", "content": text}


def reply(text: str, **fields: object) -> Message:
    return {"role": "assistant", "content": text, **fields}


def calls(*cities: str, as_string: bool = False) -> list[Message]:
    found = []
    for city in cities:
        arguments = {"city": city, "days": 2, "hourly": True, "near": [1.5, None]}
        function = {"name": "forecast", "arguments": json.dumps(arguments) if as_string else arguments}
        found.append({"id": f"{city:0<9}", "type": "function", "function": function})
    return found


def result(city: str) -> Message:
    return {"role": "tool", "name": "forecast", "tool_call_id": f"{city:0<9}", "content": 'GIVEN "rain", 7 °C'}


PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Its name, such as 'Tromsø'."},
        "days": {"type": "integer", "description": "How many.", "enum": [1, 2], "default": 1},
        "hourly": {"type": "boolean", "description": "By the hour?"},
        "near": {"type": "array", "description": "Places.", "items": {"type": "number"}},
    },
    "required": ["city"],
}
TOOL = {"name": "forecast", "description": "GIVEN <weather> & wind.", "parameters": PARAMETERS}
TOOLS = {"tools": [{"type": "function", "function": TOOL}]}

# Text that must have no loss holds GIVEN, and text that must have loss wherever it is written holds LEARNT.
PLAIN = [user("GIVEN When?"), reply("LEARNT At ten.")]
SECOND = [user(" GIVEN Café ☕?\n"), reply("\nLEARNT Oui. ")]
THOUGHT = [user("GIVEN 2+3?"), reply("LEARNT 5", reasoning_content="LEARNT Add them.")]
PARTS = [{**turn, "content": [{"type": "text", "text": turn["content"]}] * 2} for turn in PLAIN]
CONVERSATIONS: dict[str, tuple[list[Message], dict[str, Any]]] = {
    "plain": (PLAIN, {}),
    "system": ([{"role": "system", "content": "GIVEN Be brief."}, *PLAIN], {}),
    "developer": ([{"role": "developer", "content": "GIVEN Be brief."}, *PLAIN], {}),
    "many turns": ((PLAIN + SECOND) * 3, {}),
    "text parts": (PARTS, {}),
    "thinking": (THOUGHT, {}),
    "thinking twice": (THOUGHT * 2, {"enable_thinking": True}),
    "thinking in content": ([PLAIN[0], reply("<think>\nLEARNT Hm.\n</think>\n\nLEARNT Ten.")] * 2, {}),
    "thinking off": (PLAIN + SECOND, {"enable_thinking": False}),
    "tags in replies": ([PLAIN[0], reply("<thing>LEARNT</thing>"), PLAIN[0], reply("[LEARNT]")], {}),
    "documents": (PLAIN, {"documents": [{"doc_id": 1, "title": "Times", "text": "GIVEN Ten."}]}),
    "tools unused": (PLAIN, TOOLS),
    "tool call": ([PLAIN[0], reply("", tool_calls=calls("Oslo")), result("Oslo"), PLAIN[1]], TOOLS),
    "tool call last": ([PLAIN[0], {"role": "assistant", "tool_calls": calls("Oslo")}], TOOLS),
    "string arguments": ([PLAIN[0], reply("", tool_calls=calls("Oslo", as_string=True))], TOOLS),
    "tool call as text": (
        [
            {"role": "system", "content": "GIVEN Be brief.", "functions": json.dumps([TOOL])},
            PLAIN[0],
            {"role": "assistant", "function_calls": "LEARNT(city='Oslo')"},
            *({"role": "environment", "content": "GIVEN rain"}, PLAIN[1]),
        ],
        {},
    ),
    "two tool calls": (
        [
            PLAIN[0],
            reply("LEARNT I will look.", reasoning_content="LEARNT Both.", tool_calls=calls("Oslo", "Bergen")),
            *(result("Oslo"), result("Bergen"), PLAIN[1], *SECOND),
        ],
        TOOLS,
    ),
}


def look_up(table: dict[str, str], name: str) -> str | None:
    return next((value for pattern, value in table.items() if re.match(pattern, name)), None)


def is_trained(path: Path) -> bool:
    return path.is_dir() or look_up(TRAINED, path.stem) is not None


def small_tokenizer(name: str, source: str) -> transformers.PreTrainedTokenizerFast:
    if base := look_up(MARKS_SPACES, name):
        bpe = Tokenizer.from_file(str(ROOT / f"tests/fixtures/tokenizers/{base}.json"))
        bpe.decoder = decoders.Sequence([decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()])
    else:
        bpe = Tokenizer.from_file(str(ROOT / "tests/fixtures/chat/base/tokenizer.json"))
    # Phi's markers take the white space after them.
    markers = [AddedToken(text, rstrip=name.startswith("phi"), normalized=False) for text in MARKER.findall(source)]
    bpe.add_special_tokens(["<s>", "</s>", *sorted(markers, key=str)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, bos_token="<s>", eos_token="</s>")


class Peer:
    """`transformers`, with a tokenizer for one template. `scratch` gets the files that snug needs."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.training_source = None
        self.is_trained = is_trained(path)
        if path.is_dir():
            self.folder, self.tokenizer = path, transformers.AutoTokenizer.from_pretrained(path)
            self.source, self.end = self.tokenizer.chat_template, None
            self.template = scratch / "own.jinja"
            self.template.write_text(self.source)
            return
        self.folder, self.template = scratch, path
        self.source, self.end = path.read_text(), look_up(TRAINED, path.stem)
        if (training := path.with_stem(path.stem + "_training")).exists():
            self.training_source = training.read_text()
        self.tokenizer = small_tokenizer(path.stem, self.source)
        self.tokenizer.save_pretrained(scratch)

    def apply(self, messages: list[Message], source: str | None = None, **options: Any) -> Any:
        """None if the template fails."""
        try:
            return self.tokenizer.apply_chat_template(messages, chat_template=source or self.source, **options)
        except Exception:
            return None

    def runs(self, ids: list[int], loss: list[bool], wanted: bool) -> list[str]:
        """The pieces of text that have loss, or have none."""
        groups = itertools.groupby(zip(ids, loss, strict=True), key=lambda pair: bool(pair[1]))
        return [str(self.tokenizer.decode([token for token, _ in run])) for flag, run in groups if flag == wanted]


def fault_in_loss(peer: Peer, answer: dict[str, Any], messages: list[Message]) -> str | None:
    learnt, given = (peer.runs(answer["ids"], answer["loss"], flag) for flag in (True, False))
    if len(learnt) != sum(message["role"] == "assistant" for message in messages):
        return f"not one range with loss for each reply: {learnt}"
    if "GIVEN" in "".join(learnt) or "LEARNT" in "".join(given) or "Oslo" in re.sub("Oslo0+", "", "".join(given)):
        return f"the loss is on {learnt}"
    prompt, text = answer.get("prompt"), answer["text"]
    if prompt and text.startswith(prompt):
        # A token may hold both the end of the prompt and the white space with which the reply begins.
        start = max(at for at, flag in enumerate(answer["loss"]) if flag and not answer["loss"][at - 1])
        first, rest = str(peer.tokenizer.decode(answer["ids"][start])), text[len(prompt) :]
        shared = [first[:cut] for cut in range(len(first)) if prompt.endswith(first[:cut])]
        if not any(rest.lstrip().startswith(learnt[-1].removeprefix(part).lstrip()) for part in shared or [""]):
            return f"the last reply's loss is on {learnt[-1]!r}, but after the prompt comes {rest!r}"
    end = peer.tokenizer.decode(answer["end"])
    if messages == PLAIN and peer.is_trained and (end != (peer.end or end) or not learnt[-1].endswith(end)):
        return f"the loss is on {learnt}, and sampling stops at {end}"
    return None


def compare_with_trl(peer: Peer, answer: dict[str, Any], messages: list[Message], variables: dict[str, Any]) -> str:
    """TRL's masks also hold the white space after a turn, and some hold a <think> that the prompt gives."""
    marked = peer.training_source and peer.apply(
        messages, peer.training_source, return_dict=True, return_assistant_tokens_mask=True, **variables
    )
    if not marked or marked["input_ids"] != answer["ids"]:
        return "TRL has no mask for this text"
    ours = [run.strip() for run in peer.runs(answer["ids"], answer["loss"], True)]
    theirs = [run.strip() for run in peer.runs(answer["ids"], marked["assistant_masks"], True)]
    if ours == theirs:
        return "loss as TRL's"
    if len(ours) == len(theirs) and all(
        other.endswith(one) and re.fullmatch(r"(</?think>|\s)*", other.removesuffix(one))
        for one, other in zip(ours, theirs, strict=True)
    ):
        return "loss as TRL's, less the prompt's think tags"
    # TRL also counts a header's last marker if that takes the white space with which the reply begins.
    bare = [re.sub(r"^<\|(assistant|im_sep)\|>\s*|(?<=<\|end\|>)\s*</s>$", "", run) for run in theirs]
    if ours == bare:
        return "loss as TRL's, less Phi's marker before a reply or end of text after it"
    thought = rf"{re.escape(messages[-1].get('reasoning_content') or '(none)')}\s*</think>\s*"
    if ours[:-1] == theirs[:-1] and re.fullmatch(thought + re.escape(theirs[-1]), ours[-1]):
        return "loss as TRL's, and on reasoning that the prompt would switch off"
    return f"loss differs from TRL's: {ours} for {theirs}"


def outcomes(peer: Peer, answer: dict[str, Any], messages: list[Message], variables: dict[str, Any]) -> list[str]:
    """Each is a kind, then perhaps a colon and details."""
    text = peer.apply(messages, tokenize=False, **variables)
    if text is None:
        return ["transformers fails" if "text" not in answer else "FAULT: only transformers fails"]
    prompt = peer.apply(messages[:-1], tokenize=False, add_generation_prompt=True, **variables)
    if (answer.get("text"), answer.get("prompt")) != (text, prompt):
        return [f"FAULT: {answer.get('error') or (answer['text'], answer['prompt'])!r} for {(text, prompt)!r}"]
    if "refusal" in answer:
        kind = "refused for a field that is left out" if "leaves out" in answer["refusal"] else "refused otherwise"
        return ["same text", f"{kind}: {answer['refusal']}"]
    if answer["ids"] != peer.apply(messages, return_dict=False, **variables):
        # Only what `transformers` loses or garbles may be given in another form.
        ours = str(peer.tokenizer.decode(answer["ids"]))
        is_better = "'text'" in text or any(ours.count(word) > text.count(word) for word in ("GIVEN", "LEARNT", "days"))
        return ["same text", "trained in another form" if is_better else f"FAULT: the ids spell {ours!r}"]
    if fault := fault_in_loss(peer, answer, messages):
        return ["same text", f"FAULT: {fault}"]
    return ["same text", "same ids, and loss on the replies alone", compare_with_trl(peer, answer, messages, variables)]


def check(path: Path, program: Path) -> dict[str, list[str]]:
    with tempfile.TemporaryDirectory() as scratch:
        peer = Peer(path, Path(scratch))
        requests = [
            json.dumps({"template": str(peer.template), "messages": messages, "variables": variables})
            for messages, variables in CONVERSATIONS.values()
        ]
        output = subprocess.check_output([program, peer.folder], input="\n".join(requests).encode())
    return {
        name: outcomes(peer, json.loads(line), *conversation)
        for (name, conversation), line in zip(CONVERSATIONS.items(), output.splitlines(), strict=True)
    }


@mock.patch("transformers.utils.chat_template_utils.datetime", mock.Mock(now=lambda: datetime(2024, 7, 26)))
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--program", type=Path, default=ROOT / "build/tests/apply_template")
    parser.add_argument("--verbose", action="store_true", help="print each refusal and each difference from TRL")
    parser.add_argument("templates", nargs="*", help="names such as qwen3, or models' folders; by default all names")
    options = parser.parse_args()
    folder = Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))
    names = options.templates or sorted(path.stem for path in folder.glob("*.jinja") if "_training" not in path.stem)
    paths = [Path(name) if Path(name).is_dir() else folder / f"{name}.jinja" for name in names]

    everyone, trained = Counter[str](), Counter[str]()
    for name, path in zip(names, paths, strict=True):
        for conversation, found in check(path, options.program).items():
            for outcome in found:
                must_not_be = is_trained(path) and outcome.startswith(("refused otherwise", "loss differs"))
                kind = "FAULT" if must_not_be else outcome.partition(":")[0]
                everyone[kind] += 1
                trained[kind] += is_trained(path)
                if kind == "FAULT" or (options.verbose and ":" in outcome):
                    print(f"{name}, {conversation}: {outcome}")

    families = sum(map(is_trained, paths))
    print(f"| {len(CONVERSATIONS)} conversations | all {len(names)} templates | the {families} of snug's families |")
    print("|---|--:|--:|")
    for kind, count in everyone.most_common():
        print(f"| {kind} | {count} | {trained[kind]} |")
    sys.exit(1 if everyone["FAULT"] else 0)


if __name__ == "__main__":
    main()
