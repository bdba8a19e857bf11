"""Times a tokenizer on one thread beside its peers, cold and warm, and fails if their ids differ.

    python benchmarks/tokenizing.py FOLDER TEXT...

FOLDER holds a byte-level tokenizer.json. Cold is a tokenizer's first text, and warm the same text again. The
peers' times include handing their ids to Python. gigatoken takes part if it is installed.
"""

import argparse
import importlib.util
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tiktoken
import tokenizers
from inference import PROGRAM, output_of
from tiktoken_ext.openai_public import r50k_pat_str
from transformers.convert_slow_tokenizer import bytes_to_unicode

Encode = Callable[[str], Any]


def hugging_face(file: Path) -> Encode:
    tokenizer = tokenizers.Tokenizer.from_file(str(file))
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def open_ai(file: Path) -> Encode:
    described = json.loads(file.read_text(encoding="utf-8"))
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    ranks = {
        bytes(map(byte_of.__getitem__, word)): rank for word, rank in described["model"]["vocab"].items()
    }
    steps = described["pre_tokenizer"].get("pretokenizers", [])
    pattern = next((step["pattern"]["Regex"] for step in steps if step["type"] == "Split"), r50k_pat_str)
    encoding = tiktoken.Encoding("peer", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return lambda text: encoding.encode_to_numpy(text, disallowed_special=())


def giga(file: Path) -> Encode:
    encode: Encode = importlib.import_module("gigatoken").Tokenizer(str(file)).encode
    return encode


def seconds(encode: Encode, text: str) -> float:
    start = time.perf_counter()
    encode(text)
    return time.perf_counter() - start


def compare(folder: Path, file: Path, repeats: int) -> bool:
    def report(name: str, cold: float, warm: float, note: str = "") -> None:
        print(f"{file.name:<24} {name:<12} {cold / 1e6:7.1f} {warm / 1e6:7.1f}{note}", flush=True)

    ours = json.loads(
        output_of(PROGRAM, "bench", "-m", folder, "--text", file, "--repeats", repeats, "--json")[0]
    )
    report("Treadle", ours["cold_bytes_per_second"], ours["warm_bytes_per_second"])
    ids = list(map(int, output_of(PROGRAM, "tokenize", "-m", folder, file)[0].split()))
    data = file.read_bytes()
    text = data.decode()
    all_agree = True
    peers = {"tiktoken": open_ai, "tokenizers": hugging_face}
    for name, load in (
        peers | ({"gigatoken": giga} if importlib.util.find_spec("gigatoken") else {})
    ).items():
        runs = []
        for _ in range(repeats):
            encode = load(folder / "tokenizer.json")
            runs.append((seconds(encode, text), seconds(encode, text)))
        cold, warm = (len(data) / statistics.median(times) for times in zip(*runs, strict=True))
        agrees = list(encode(text)) == ids
        report(name, cold, warm, "" if agrees else "  (other ids)")
        all_agree &= agrees
    return all_agree


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = "1"
    print(f"{'MB/s':<37} {'cold':>7} {'warm':>7}")
    agreements = [compare(args.folder, file, args.repeats) for file in args.texts]
    return 0 if all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main())
