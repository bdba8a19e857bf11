"""Times inference on a GPU with `treadle bench` and random weights, and prints Markdown tables.

    python benchmarks/gpu_inference.py [--tables gates older cliffs] [--transformers SHAPE...]

gates: decode, prefill and a batch of 64, beside the figures to reach on an H100 SXM.
older: decode with the kernels that an A100 would get.
cliffs: odd batches, long contexts and other families, each as a share of its limit.

A SHAPE is a file in benchmarks/models, as in gpt2; compiling transformers takes up to a minute for each.
The exit status is 1 if a gate is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = Path(os.environ.get("TREADLE_PROGRAM", ROOT / "build" / "release" / "treadle"))
DEPTH = TOKENS = 128


@dataclass(frozen=True)
class Gate:
    """Tokens a second on an H100 SXM: llama.cpp's, from its August 2026 mainline, and the least for ours."""

    llama_cpp: int
    least: int


@dataclass(frozen=True)
class Model:
    shape: str
    weights: str
    decode: Gate
    prefill: Gate | None = None
    batch: Gate | None = None


MODELS = [
    Model("gpt2", "bf16", Gate(1574, 5000), Gate(136_000, 400_000), Gate(31_300, 100_000)),
    Model("qwen3-0.6b", "bf16", Gate(659, 1700), Gate(67_900, 170_000), Gate(14_500, 36_000)),
    Model("llama-3.2-1b", "bf16", Gate(710, 1050), Gate(75_000, 160_000), Gate(18_000, 38_000)),
    Model("llama-3.1-8b", "bf16", Gate(167, 185), Gate(23_500, 35_000), Gate(6180, 9000)),
    Model("qwen3-0.6b", "q4_0", Gate(853, 2000)),
    Model("llama-3.2-1b", "q4_0", Gate(1007, 2100)),
    Model("llama-3.1-8b", "q4_0", Gate(332, 520), Gate(11_100, 26_000), Gate(4910, 10_000)),
]
CLIFF_MODELS = [
    ("qwen3-0.6b", "bf16"),
    ("llama-3.2-1b", "bf16"),
    ("llama-3.1-8b", "q4_0"),
    ("qwen2.5-0.5b", "bf16"),
    ("gemma-3-1b", "bf16"),
    ("mistral-7b", "bf16"),
]
CLIFF_CASES = {f"Batch {size}": (size, DEPTH) for size in (2, 3, 17, 200)} | {
    f"Depth {depth:,}": (1, depth) for depth in (4000, 30_000)
}


def config_of(shape: str) -> Path:
    return ROOT / "benchmarks" / "models" / f"{shape}.json"


def bench(shape: str, weights: str, *flags: object, architecture: int = 0) -> Any:
    command = [PROGRAM, "bench", "-m", config_of(shape), "--random-weights", "--weights", weights, *flags]
    result = subprocess.run(
        [*map(str, command), "--device", "cuda", "--json"],
        env=os.environ | {"TREADLE_CUDA_ARCH": str(architecture)},
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        sys.exit(f"{shape} {weights}: {result.stderr.strip()}")
    return json.loads(result.stdout)


def transformers_rate(shape: str, repeats: int, device: str = "cuda") -> float:
    """Greedy decode in bf16 with a static cache, compiled whole and replayed as a graph."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(**json.loads(config_of(shape).read_text()))
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    cache = transformers.StaticCache(config=config, max_cache_len=DEPTH + TOKENS)
    positions = torch.arange(DEPTH + TOKENS, device=device)[None]

    def draw(tokens: torch.Tensor, places: torch.Tensor) -> Any:
        return model(tokens, position_ids=places, past_key_values=cache).logits[:, -1:].argmax(-1)

    compiled = torch.compile(draw, mode="reduce-overhead", fullgraph=True)
    steps = [place.clone() for place in positions[:, DEPTH:].split(1, dim=1)]

    def run() -> float:
        cache.reset()
        token = draw(torch.randint(config.vocab_size, (1, DEPTH), device=device), positions[:, :DEPTH])
        token.item()
        start = time.perf_counter()
        for place in steps:
            token = compiled(token, place).clone()
        token.item()
        return TOKENS / (time.perf_counter() - start)

    with torch.no_grad():
        rates = [run() for _ in range(1 + repeats)]
    return statistics.median(rates[1:])  # the first compiles


def print_row(cells: Iterable[object]) -> None:
    texts = (f"{cell:,.0f}" if isinstance(cell, int | float) else cell or "" for cell in cells)
    print("| " + " | ".join(map(str, texts)) + " |", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(titles)
    print("|---" * len(titles) + "|")


def share(result: Any, phase: str = "decode") -> str:
    return f"{result[f'{phase}_tps'] / result[f'{phase}_limit_tps']:.0%}"


def print_gates(repeats: int, peer_shapes: list[str]) -> int:
    """Returns how many were missed."""
    results = {
        model: bench(model.shape, model.weights, "--repeats", repeats, "--also", f"64,{DEPTH}")
        for model in MODELS
    }
    peers = {(shape, "bf16"): transformers_rate(shape, repeats) for shape in peer_shapes}
    first = results[MODELS[0]]
    print(f"{first['hardware']}: {first['read_bytes_per_second'] / 1e12:.2f} TB/s read")
    missed = 0
    for title, phase in ("Decode", "decode"), ("Prefill", "prefill"), ("Batch of 64", "batch"):
        peer_title = ["transformers, compiled"] if phase == "decode" and peers else []
        print_head(title, "Treadle", "Of its limit", "Gate", "Of the gate", "llama.cpp", *peer_title)
        for model, whole in results.items():
            result, key = (whole["also"][0], "decode") if phase == "batch" else (whole, phase)
            rate, gate = result[f"{key}_tps"], getattr(model, phase)
            missed += gate is not None and rate < gate.least
            beside = [gate.least, f"{rate / gate.least:.2f}", gate.llama_cpp] if gate else [None] * 3
            peer = [peers.get((model.shape, model.weights)) for _ in peer_title]
            print_row([f"{model.shape} {model.weights}", rate, share(result, key), *beside, *peer])
    return missed


def print_older() -> int:
    print_head("Decode, as on sm_80", "Treadle", "llama.cpp, unrestricted", "Ratio")
    missed = 0
    for model in MODELS:
        flags = ("--repeats", 1, "--prefill-tokens", 1, "--no-limits")
        rate = bench(model.shape, model.weights, *flags, architecture=80)["decode_tps"]
        peer = model.decode.llama_cpp
        missed += rate < peer
        print_row([f"{model.shape} {model.weights}", rate, peer, f"{rate / peer:.2f}"])
    return missed


def print_cliffs() -> None:
    print_head("Rate, and share of its limit", "Prefill", "Batch 1", *CLIFF_CASES)
    cases = [flag for batch, depth in CLIFF_CASES.values() for flag in ("--also", f"{batch},{depth}")]
    for shape, weights in CLIFF_MODELS:
        result = bench(shape, weights, "--repeats", 1, "--decode-tokens", 24, *cases)
        parts = [(result, "prefill"), *((case, "decode") for case in (result, *result["also"]))]
        cells = (f"{part[f'{phase}_tps']:,.0f}, {share(part, phase)}" for part, phase in parts)
        print_row([f"{shape} {weights}", *cells])


def main() -> int:
    tables = ["gates", "older", "cliffs"]
    shapes = sorted({model.shape for model in MODELS})
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--transformers", nargs="+", choices=shapes, default=[], metavar="SHAPE")
    parser.add_argument("--repeats", type=int, default=2, help="timed runs for each gate")
    options = parser.parse_args()
    missed = print_gates(options.repeats, options.transformers) if "gates" in options.tables else 0
    missed += print_older() if "older" in options.tables else 0
    if "cliffs" in options.tables:
        print_cliffs()
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
