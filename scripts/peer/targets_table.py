"""Usage: targets_table.py DIR [--smoke]: a Markdown table of each target for a GPU beside what DIR's logs measured.

Of a range, the worst end counts. A smoke run's figures meet and miss nothing.
"""

import dataclasses
import re
import sys
from pathlib import Path


@dataclasses.dataclass
class Target:
    what: str
    part: str
    prefix: str  # of the figure in that part's log
    goal: float | None
    is_ceiling: bool = False

    def row(self, folder: Path, is_smoke: bool) -> str:
        log = folder / f"{self.part}.log"
        found = re.search(rf"{self.prefix} *(\d[\d.]*)(%)?( to [\d.]+)?", log.read_text() if log.exists() else "")
        goal = "none" if self.goal is None else f"{'at most ' if self.is_ceiling else ''}{self.goal:.2f}"
        ratio, verdict = "not measured", ""
        if found:
            worst = float(found[1]) / (100 if found[2] else 1)
            ratio = f"{worst:.3g}{found[3] or ''}"
            if is_smoke:
                ratio, verdict = "not measured", f"the smoke run gave {ratio}"
            elif self.goal is not None:
                verdict = "met" if (worst <= self.goal if self.is_ceiling else worst >= self.goal) else "MISSED"
        return f"| [{self.what}]({log.name}) | {ratio} | {goal} | {verdict} |"


TARGETS = [
    Target("GPT-2 124M, to torch.compile", "gpt2-124m-vs-pytorch", "speed:", 1.15),
    Target("GPT-2 XL, to torch.compile by block", "gpt2-xl-vs-pytorch", "speed:", 1.15),
    Target("Qwen2.5 0.5B, to torch.compile by block", "qwen-0.5b-vs-pytorch", "speed:", 1.15),
    Target("Qwen2.5 1.5B, to torch.compile by block", "qwen-1.5b-vs-pytorch", "speed:", 1.15),
    Target("Qwen2.5 0.5B in FP8, to bf16", "qwen-0.5b-fp8", "speed:", None),
    Target("Qwen2.5 1.5B in FP8, to bf16", "qwen-1.5b-fp8", "speed:", None),
    Target("Qwen2.5 7B in FP8, to bf16", "qwen-7b-fp8", "speed:", 1.35),
    Target("Llama 3 8B with LoRA, to torch.compile by block", "lora-8b-vs-pytorch", "speed:", 1.25),
    Target("attention, to deterministic cuDNN", "kernels", "against cuDNN deterministic:", 1.0),
    Target("attention, to cuDNN's default", "kernels", "against cuDNN default:", None),
    Target("norms, to the memory's bandwidth", "kernels", "norms against a copy:", 0.9),
    Target("expanding NF4, to the memory's bandwidth", "kernels", "dequantize against a copy:", None),
    Target("compact AdamW, to the memory's bandwidth", "kernels", "compact_adamw against a copy:", None),
    Target("vocab loss's speed, to torch.compile", "kernels", "vocab speed against torch.compile:", 1.0),
    Target("vocab loss's memory, to torch.compile", "kernels", "vocab memory against torch.compile:", 0.1, True),
    Target("matmuls with SwiGLU, to cuBLASLt and a kernel", "kernels", "SwiGLU matmuls against cuBLASLt:", None),
    Target("matmuls with adapters, to cuBLASLt", "kernels", "LoRA matmuls against cuBLASLt:", None),
    Target("GPT-2 XL in 7 GiB, to resident", "xl-summary", r"\| xl-256k-7gib \| [\d,]+ \|", 0.9),
    Target("a layer of experts, to a dense one", "expert-layer", "The experts reach", 0.85),
    Target("the estimate's error, GPT-2 124M", "gpt2-124m-vs-pytorch", "an error of", 0.15, True),
    Target("the estimate's error, GPT-2 XL", "gpt2-xl-vs-pytorch", "an error of", 0.15, True),
    Target("the estimate's error, Qwen2.5 0.5B", "qwen-0.5b-vs-pytorch", "an error of", 0.15, True),
    Target("the estimate's error, Qwen2.5 1.5B", "qwen-1.5b-vs-pytorch", "an error of", 0.15, True),
    Target(
        "the estimate's error, GPT-2 XL in 7 GiB", "xl-summary", "xl-256k-7gib's estimate: .* an error of", 0.15, True
    ),
    Target("8 GPUs, to one", "scaling-vs-pytorch", "speed-up: 8 ranks reach", 7.6),
]


def main() -> None:
    print("| what | ratio | target | |\n|---|---|---|---|")
    for target in TARGETS:
        print(target.row(Path(sys.argv[1]), "--smoke" in sys.argv[2:]))


if __name__ == "__main__":
    main()
