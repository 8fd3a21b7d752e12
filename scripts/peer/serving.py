#!/usr/bin/env python3
"""Takes a chat model that snug trained to llama.cpp, Ollama and vLLM, as docs/serving.md does.

Exits 1 unless each gets the prompts of `transformers`, gives its greedy answers, and stops where it does.
vLLM's engine needs a GPU, so only its prompts are checked.
"""

import argparse
import contextlib
import dataclasses
import json
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import peft
import torch
import transformers

from chats import Chat
from job import positive, run

# Without a system prompt and with one; with an earlier reply; with digits, which tokenizers split in their own ways.
CHATS: list[Chat] = [
    [{"role": "user", "content": "Who comes here, my lord?"}],
    [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "It's 1599.  What news of 12,000 men?"}],
    [
        {"role": "user", "content": "Good morrow, cousin."},
        {"role": "assistant", "content": "Is the day so young?"},
        {"role": "user", "content": "Où est le roi?"},
    ],
]
MOST_TOKENS = 40
PATIENCE_S = 300
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclasses.dataclass(frozen=True)
class Reply:
    """None stands for what a program does not tell."""

    prompt: str | None
    prompt_ids: list[int] | None
    prompt_tokens: int
    answer: str | None
    stops: bool | None


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a run's final/")
    parser.add_argument("--llama-cpp", type=Path, required=True, help="llama.cpp's source, for its converters")
    parser.add_argument("--llama-server", default="llama-server", help="with any flags (default: %(default)s)")
    parser.add_argument("--ollama", default="ollama", help="default: %(default)s")
    parser.add_argument("--modelfile", type=Path, help="also try Ollama with this, which says FROM ./model.gguf")
    parser.add_argument("--vllm", help="also try the prompts of this `vllm` program")
    parser.add_argument("--adapter", action="store_true", help="also try adapter/ on its base, against `peft`")
    parser.add_argument("--threads", type=positive, default=2, help="default: %(default)s")
    return parser.parse_args()


def ask(address: str, path: str, body: dict[str, object] | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"http://{address}{path}", data, {"Content-Type": "application/json"})
    with DIRECT.open(request, timeout=PATIENCE_S) as response:
        return json.load(response)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def serving(command: list[str], address: str, health: str) -> Iterator[None]:
    """Runs a server, from when it answers at the path `health`."""
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + PATIENCE_S
            while server.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    ask(address, health)
                    break
                time.sleep(0.5)
            else:
                log.seek(0)
                sys.exit(f"{log.read()}{shlex.join(command)} did not start")
            yield
        finally:
            server.terminate()


def from_transformers(model: Any, folder: Path) -> list[Reply]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    generation = transformers.GenerationConfig.from_pretrained(folder)
    generation.update(do_sample=False, repetition_penalty=1.0, max_new_tokens=MOST_TOKENS)
    replies = []
    for chat in CHATS:
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
        ids = inputs["input_ids"][0].tolist()
        added = model.generate(**inputs, generation_config=generation)[0, len(ids) :].tolist()
        stops = added[-1] in torch.tensor(generation.eos_token_id).flatten().tolist()
        replies.append(Reply(prompt, ids, len(ids), tokenizer.decode(added[:-1] if stops else added), stops))
    return replies


def from_llama_cpp(options: argparse.Namespace, *flags: str) -> list[Reply]:
    port = free_port()
    address = f"127.0.0.1:{port}"

    def reply_to(chat: Chat) -> Reply:
        prompt = ask(address, "/apply-template", {"messages": chat})["prompt"]
        ids = ask(address, "/tokenize", {"content": prompt, "add_special": True})["tokens"]
        result = ask(address, "/v1/chat/completions", {"messages": chat, "temperature": 0, "max_tokens": MOST_TOKENS})
        choice = result["choices"][0]
        stops = choice["finish_reason"] == "stop"
        return Reply(prompt, ids, result["usage"]["prompt_tokens"], choice["message"]["content"], stops)

    place = ["--host", "127.0.0.1", "--port", str(port), "--threads", str(options.threads), "--ctx-size", "1024"]
    with serving([*shlex.split(options.llama_server), *flags, *place], address, "/health"):
        return [reply_to(chat) for chat in CHATS]


def from_ollama(options: argparse.Namespace, work: Path) -> list[Reply]:
    address = f"127.0.0.1:{free_port()}"
    greedy = {"temperature": 0, "num_predict": MOST_TOKENS, "num_thread": options.threads}

    def reply_to(chat: Chat) -> Reply:
        request: dict[str, object] = {"model": "mine", "messages": chat, "stream": False, "options": greedy}
        prompt = ask(address, "/api/chat", request | {"_debug_render_only": True})["_debug_info"]["rendered_template"]
        result = ask(address, "/api/chat", request)
        stops = result["done_reason"] == "stop"
        return Reply(prompt, None, result["prompt_eval_count"], result["message"]["content"], stops)

    # A home of its own keeps the user's models and keys out of this.
    own = [f"HOME={work}", f"OLLAMA_MODELS={work / 'models'}", f"OLLAMA_HOST={address}", "OLLAMA_NO_CLOUD=1"]
    ollama = ["env", *own, options.ollama]
    with serving([*ollama, "serve"], address, "/api/version"):
        run([*ollama, "create", "mine", "-f", str(shutil.copy(options.modelfile, work / "Modelfile"))])
        return [reply_to(chat) for chat in CHATS]


def from_vllm(options: argparse.Namespace) -> list[Reply]:
    port = free_port()
    address = f"127.0.0.1:{port}"
    vllm = ["env", "VLLM_TARGET_DEVICE=cpu", "CUDA_VISIBLE_DEVICES=", "VLLM_NO_USAGE_STATS=1", options.vllm]
    place = ["--host", "127.0.0.1", "--port", str(port)]
    with serving([*vllm, "launch", "render", str(options.model), *place], address, "/v1/models"):
        prompts = [ask(address, "/v1/chat/completions/render", {"messages": chat})["token_ids"] for chat in CHATS]
    return [Reply(None, ids, len(ids), None, None) for ids in prompts]


def agrees(name: str, replies: list[Reply], expected: list[Reply]) -> bool:
    misses = [
        f"\n  chat {number}, {field}: {value!r}, and not {getattr(wanted, field)!r}"
        for number, (reply, wanted) in enumerate(zip(replies, expected, strict=True), 1)
        for field, value in dataclasses.asdict(reply).items()
        if value is not None and value != getattr(wanted, field)
    ]
    print(f"{'MISS' if misses else 'ok  '} {name}{''.join(misses)}", flush=True)
    return not misses


def convert(options: argparse.Namespace, script: str, folder: Path, output: Path, *flags: str) -> str:
    run([sys.executable, str(options.llama_cpp / script), str(folder), "--outfile", str(output), *flags])
    return str(output)


def check_merged(options: argparse.Namespace, work: Path) -> bool:
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    expected = from_transformers(model, options.model)
    for reply in expected:
        print(f"{'ok  ' if reply.stops else 'MISS'} transformers stops after {reply.answer!r}", flush=True)
    gguf = convert(options, "convert_hf_to_gguf.py", options.model, work / "model.gguf")
    passed = [agrees("llama.cpp", from_llama_cpp(options, "-m", gguf), expected)]
    if options.modelfile:
        passed.append(agrees("Ollama", from_ollama(options, work), expected))
    if options.vllm:
        passed.append(agrees("vLLM's prompts", from_vllm(options), expected))
    return all(passed) and all(reply.stops for reply in expected)


def check_adapter(options: argparse.Namespace, work: Path) -> bool:
    adapter = options.model / "adapter"
    config = peft.PeftConfig.from_pretrained(adapter)
    base = Path(config.base_model_name_or_path)
    if not base.is_dir():
        wanted = ["*.json", "*.txt", "*.model", "*.safetensors"]
        base = Path(huggingface_hub.snapshot_download(str(base), revision=config.revision, allow_patterns=wanted))
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    expected = from_transformers(peft.PeftModel.from_pretrained(model, adapter), adapter)
    gguf = convert(options, "convert_hf_to_gguf.py", base, work / "base.gguf")
    lora = convert(options, "convert_lora_to_gguf.py", adapter, work / "adapter.gguf", "--base", str(base))
    template = adapter / "chat_template.jinja"
    flags = ["--chat-template-file", str(template)] if template.exists() else []
    replies = from_llama_cpp(options, "-m", gguf, "--lora", lora, *flags)
    return agrees("llama.cpp with the adapter", replies, expected)


def main() -> int:
    options = parse_options()
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="snug-serving-") as name:
        passed = [check(options, Path(name)) for check in [check_merged] + [check_adapter] * options.adapter]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
