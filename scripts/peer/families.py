#!/usr/bin/env python3
"""Runs chat_parity.py on a tiny model of each family: packed chat rows, in full and with LoRA, and the export.

The models are those of tests/fixtures, with the vocab and the chat template of the hub model that --model names.
`gemma3` and `qwen3_5` are their language models in the multimodal wrappers.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
import transformers

import chat_parity

FIXTURES = Path(__file__).resolve().parents[2] / "tests" / "fixtures"
FAMILIES = ["llama", "qwen2", "qwen3", "mistral", "gemma2", "gemma3_text", "gemma3", "phi3", "smollm3", "olmo2"]
FAMILIES += ["olmo3", "granite", "granitemoehybrid", "qwen3_5_text", "qwen3_5"]
WRAPPERS = ("gemma3", "qwen3_5")
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def wrapped(text: torch.nn.Module) -> torch.nn.Module:
    config: transformers.PreTrainedConfig
    if text.config.model_type == "gemma3_text":
        vision = VISION | {"image_size": 16, "patch_size": 8}
        config = transformers.Gemma3Config(text_config=text.config, vision_config=vision, mm_tokens_per_image=4)
    else:
        vision = VISION | {"out_hidden_size": text.config.hidden_size, "num_position_embeddings": 4, "patch_size": 2}
        config = transformers.Qwen3_5Config(text_config=text.config.to_dict(), vision_config=vision)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.lm_head.load_state_dict(text.lm_head.state_dict())
    model.model.language_model.load_state_dict(text.model.state_dict())
    return model


def write_model(family: str, options: argparse.Namespace, folder: Path) -> None:
    torch.manual_seed(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    fixture = FIXTURES / (f"{family}_text" if family in WRAPPERS else family) / "model"
    model = transformers.AutoModelForCausalLM.from_pretrained(fixture, max_position_embeddings=options.seq_len)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    (wrapped(model) if family in WRAPPERS else model).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def main() -> int:
    parser = chat_parity.make_parser()
    parser.description = __doc__
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=FAMILIES, help="default: all")
    parser.set_defaults(
        steps=5, batch_size=1, seq_len=192, val_sequences=1, full_lr=[1e-3], lora_lr=[1e-2], lora_rank=4
    )
    options = chat_parity.parse_options(parser)
    missed = []
    for family in options.family:
        print(f"\n== {family}")
        with tempfile.TemporaryDirectory(prefix="snug-family-") as folder:
            write_model(family, options, Path(folder))
            if chat_parity.count_misses(argparse.Namespace(**vars(options) | {"model": folder})):
                missed.append(family)
    print(f"\n{len(options.family) - len(missed)} of {len(options.family)} match", *missed, sep="\nMISS ")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
