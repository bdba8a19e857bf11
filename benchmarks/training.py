"""Times training steps of `treadle train` and of transformers with PyTorch's fused AdamW, in turn.

    python benchmarks/training.py gpt2 --device cuda --batch 32 --context 1024 --peers eager compiled
    python benchmarks/training.py smollm2-135m --lora 8 --precision f32

Weights are random. Under --lora, PEFT adapts every projection of a base that is in the precision of the run.
Memory is the allocator's peak on the GPU, and the process's peak resident memory on the CPU.
"""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = os.environ.get("TREADLE_PROGRAM", ROOT / "build/release/treadle")
Result = tuple[float, int]  # tokens a second, and bytes


def config_of(args: argparse.Namespace) -> Path:
    return ROOT / "benchmarks/models" / f"{args.model}.json"


def run_alone(command: list[object]) -> tuple[bytes, int]:
    """Returns the output of a process, and its own peak resident memory."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return output, resident_bytes(usage)


def resident_bytes(usage: resource.struct_rusage) -> int:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_treadle(args: argparse.Namespace) -> Result:
    """Trains on one document of random letters, each a token, so that every row is a whole context."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        letters = "abcdefghijklmnopqrstuvwxyz"
        vocabulary = {token: i for i, token in enumerate([*letters, "<|endoftext|>"])}
        (folder / "vocab.json").write_text(json.dumps(vocabulary))
        (folder / "merges.txt").write_text("#version: 0.2\n")
        steps = args.warmup + args.steps
        text = random.Random(0).choices(letters, k=(steps + 1) * args.batch * args.context)
        (folder / "text.txt").write_text("".join(text))

        command: list[object] = [
            PROGRAM,
            "train",
            "-m",
            config_of(args),
            "--from-scratch",
            "--tokenizer",
            folder,
        ]
        command += ["--data", folder / "text.txt", "-o", folder / "out", "--no-save", "--validation", 0]
        command += ["--steps", steps, "--batch", args.batch, "--context", args.context]
        command += ["--device", args.device, "--precision", args.precision]
        if args.lora:
            command += ["--lora", args.lora]
        _, resident = run_alone(command)
        lines = map(json.loads, (folder / "out/metrics.jsonl").read_text().splitlines())
        timed = [line for line in lines if "tokens_per_second" in line][args.warmup :]
    rate = statistics.harmonic_mean(line["tokens_per_second"] for line in timed)
    return rate, timed[-1]["peak_bytes"] if args.device == "cuda" else resident


def time_pytorch(args: argparse.Namespace) -> Result:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    settings = json.loads(config_of(args).read_text())
    settings |= {"use_cache": False, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
    is_bf16 = args.precision == "bf16"
    with torch.device(args.device):
        model: Any = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(**settings), dtype=torch.bfloat16 if is_bf16 and args.lora else torch.float32
        )
    tokens = torch.randint(model.config.vocab_size, (args.batch, args.context), device=args.device)
    if args.lora:
        from peft import LoraConfig, get_peft_model

        model = get_peft_model(model, LoraConfig(r=args.lora, target_modules="all-linear"))
    trained = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    forward = torch.compile(model) if args.as_peer == "compiled" else model

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            with torch.autocast(args.device, torch.bfloat16, enabled=is_bf16):
                loss = forward(input_ids=tokens, labels=tokens).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        torch.get_device_module(args.device).synchronize()
        return time.perf_counter() - start

    seconds_for(args.warmup)
    rate = args.steps * tokens.numel() / seconds_for(args.steps)
    return rate, torch.cuda.max_memory_allocated() if args.device == "cuda" else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", choices=sorted(path.stem for path in ROOT.glob("benchmarks/models/*.json")))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=["f32", "bf16"], default="bf16")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--lora", type=int, default=0, metavar="RANK")
    parser.add_argument("--warmup", type=int, default=2, help="steps before those that are timed")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--peers", nargs="*", choices=["eager", "compiled"], default=["eager"])
    parser.add_argument("--as-peer", help=argparse.SUPPRESS)  # each has a process, for its memory's sake
    args = parser.parse_args()
    if args.as_peer:
        return print(json.dumps(time_pytorch(args)))

    rate, memory = time_treadle(args)
    print(f"Treadle: {rate:,.0f} tokens/s in {memory / 2**30:.2f} GiB", flush=True)
    for peer in args.peers:
        output, resident = run_alone([sys.executable, *sys.argv, "--as-peer", peer])
        peer_rate, allocated = json.loads(output.splitlines()[-1])
        peer_memory = allocated or resident
        print(
            f"PyTorch, {peer}: {peer_rate:,.0f} tokens/s in {peer_memory / 2**30:.2f} GiB;",
            f"Treadle has {rate / peer_rate:.2f} times the speed in {memory / peer_memory:.0%} of the memory",
            flush=True,
        )


if __name__ == "__main__":
    main()
