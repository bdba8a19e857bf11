"""Running `treadle train` on tiny models, and reading what it leaves."""

import json
import random
import time

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer

SENTENCE = "the weaver lifts a thread and her foot rocks the treadle while the shuttle flies été 糸"


def prose(words, seed=0):
    choose = random.Random(seed).choice
    return "".join(choose(SENTENCE.split()) + choose("     \n") for _ in range(words)).strip()


def write_records(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def train_arguments(model, data, out, **flags):
    """A flag whose value is True takes none."""
    arguments = ["train", "-m", model, "--data", data, "-o", out]
    for name, value in ({"device": "cpu", "threads": 1} | flags).items():
        arguments += ["--" + name.replace("_", "-"), *([] if value is True else [value])]
    return list(map(str, arguments))


def wait_for_step(process, out, step):
    file = out / "metrics.jsonl"
    while process.poll() is None and not (file.exists() and f'"step": {step},' in file.read_text()):
        time.sleep(0.001)


def metrics(out, field):
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return {line["step"]: line[field] for line in lines if field in line}


def checkpoint_file(out):
    return out / "checkpoint/state.safetensors"


def saved_steps(out):
    return load_file(checkpoint_file(out))["steps"].item()


def assert_same_bits(out, expected):
    """Of the model or adapter, the optimiser, and every loss on the way."""
    for file in [*expected.glob("*.safetensors"), checkpoint_file(expected)]:
        ours, theirs = load_file(out / file.relative_to(expected)), load_file(file)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    assert metrics(out, "loss") == metrics(expected, "loss")


def as_document(folder, text):
    """Its tokens under save_byte_tokenizer's tokenizer, every one a label."""
    tokens = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text + "<|endoftext|>").ids
    return tokens, tokens


def mean_loss(model, documents):
    """transformers' loss over (tokens, labels) pairs that it sees one at a time. -100 is no label."""
    total, count = 0, 0
    for tokens, labels in documents:
        logits = model(torch.tensor([tokens[:-1]])).logits[0]
        total = total + torch.nn.functional.cross_entropy(logits, torch.tensor(labels[1:]), reduction="sum")
        count += sum(label != -100 for label in labels[1:])
    return total / count
