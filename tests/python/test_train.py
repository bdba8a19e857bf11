"""`treadle train` from start to finish: what it learns, what it writes, and how it stops and goes on."""

import json
import math
import random
import resource
import shutil
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest
import torch
from chat_models import CHATML, save_chat_model, user
from checkpoints import (
    TINY,
    TINY_GPT2,
    decode,
    largest_error,
    load_reference,
    random_model,
    random_prompts,
    save_byte_tokenizer,
)
from safetensors.torch import load_file, save_file
from serving import Server
from training_runs import (
    as_document,
    assert_same_bits,
    checkpoint_file,
    mean_loss,
    metrics,
    prose,
    saved_steps,
    train_arguments,
    wait_for_step,
    write_records,
)
from transformers import AutoTokenizer

import treadle

SMALL = {"context": 16, "batch": 2, "lr": 1e-3}


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    file = tmp_path_factory.mktemp("text") / "prose.txt"
    file.write_text(prose(150))
    return file


@pytest.fixture
def train(cli, tiny_model, text, tmp_path):
    def run(out="out", model=tiny_model, data=text, status=0, **flags):
        return cli(*train_arguments(model, data, tmp_path / out, **flags), status=status)

    return run


@pytest.mark.parametrize("schedule", ["cosine", "linear", "constant"])
def test_the_loop_matches_one_written_in_pytorch(train, tiny_model, tmp_path, device, schedule):
    """Each step is a whole epoch, so the shuffle does not matter. The passes differ in their targets."""
    pairs = [("a" * 14, "b"), ("c", "d" * 14), ("efg" * 2, "hi" * 4), ("j" * 9, "klm")]
    data = write_records(tmp_path / "a.jsonl", [{"prompt": p, "completion": c} for p, c in pairs])
    flags = {"context": 16, "batch": 2, "accumulate": 2, "epochs": 8, "warmup": 2, "schedule": schedule}
    train(data=data, lr=1e-3, weight_decay=0.5, clip=0.7, device=device, precision="f32", **flags)

    encode = AutoTokenizer.from_pretrained(tiny_model).encode
    documents = [(encode(p + c) + [256], [-100] * len(p) + encode(c) + [256]) for p, c in pairs]
    model = load_reference(tiny_model)
    groups = [{"params": [p for p in model.parameters() if p.dim() == 2], "weight_decay": 0.5}]
    groups.append({"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0})
    optimizer = torch.optim.AdamW(groups)
    fall = {"cosine": lambda x: 0.55 + 0.45 * math.cos(math.pi * x), "linear": lambda x: 1 - x}
    for step in range(8):
        rate = 1e-3 * ((step + 1) / 2 if step < 2 else fall.get(schedule, lambda x: 1)((step - 2) / 6))
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.zero_grad()
        (loss := mean_loss(model, documents)).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.7)
        optimizer.step()
        for name, value in {"loss": loss.item(), "gradient_norm": norm.item(), "learning_rate": rate}.items():
            assert metrics(tmp_path / "out", name)[step + 1] == pytest.approx(value, rel=1e-3)
    saved = mean_loss(load_reference(tmp_path / "out"), documents)
    assert saved.item() == pytest.approx(mean_loss(model, documents).item(), rel=1e-3)


@pytest.mark.parametrize("family", TINY)
def test_transformers_loads_the_result(train, program, text, tmp_path, device, family):
    random_model(family, TINY[family]).save_pretrained(tmp_path / "base")
    save_byte_tokenizer(tmp_path / "base")
    (held_out := tmp_path / "held_out.txt").write_text(prose(12, seed=1))
    flags = {"context": 96, "batch": 2, "lr": 2e-3, "steps": 6, "validation_data": held_out, "json": True}
    result = json.loads(train(model=tmp_path / "base", device=device, **flags).stdout)
    assert result["validation_loss"] < result["first_validation_loss"] - 1

    trained = load_reference(tmp_path / "out")
    loss = mean_loss(trained, [as_document(tmp_path / "out", prose(12, seed=1))]).item()
    assert result["validation_loss"] == pytest.approx(loss, rel=1e-5 if device == "cpu" else 0.02)
    assert largest_error(trained, decode(program, tmp_path / "out", random_prompts(260, [9]), 2)) < 1e-4


def test_a_model_from_scratch_learns_to_chat(train, cli, tmp_path, device):
    base = save_chat_model(tmp_path / "base", template=None, eos_token_id=258, num_hidden_layers=1)
    shutil.copy(base / "config.json", tmp_path / "shape.json")
    (template := tmp_path / "chatml.jinja").write_text(CHATML)
    answers = {"cat": "meow", "dog": "woof"}
    data = write_records(tmp_path / "a.jsonl", [{"prompt": p, "completion": c} for p, c in answers.items()])
    flags = {"from_scratch": True, "tokenizer": base, "template": template, "device": device}
    train(model=tmp_path / "shape.json", data=data, context=32, batch=2, steps=120, lr=5e-3, **flags)
    assert metrics(tmp_path / "out", "loss")[1] == pytest.approx(math.log(264), abs=0.3)
    llm = treadle.LLM(tmp_path / "out", device=device)
    assert {prompt: llm.chat([user(prompt)], temperature=0).text for prompt in answers} == answers


def test_progress_metrics_and_picture(train, tmp_path):
    result = train(steps=7, validate_every=3, **SMALL)
    out = tmp_path / "out"
    assert list(metrics(out, "validation_loss")) == [0, 3, 6, 7]
    assert list(metrics(out, "tokens_per_second")) == list(range(1, 8))
    assert "step 7/7  loss " in result.stderr and " tokens/s  0:00:00 left  validation " in result.stderr
    assert result.stdout.startswith(f"wrote {out} after 7 of 7 steps")

    training, validation = [
        [float(point.split(",")[1]) for point in line.get("points").split()]
        for line in ElementTree.parse(out / "loss.svg").findall(".//{*}polyline")
    ]
    losses = [*metrics(out, "loss").values(), *metrics(out, "validation_loss").values()]
    assert torch.corrcoef(torch.tensor([training + validation, losses]))[0, 1] < -0.9999  # y runs downwards


@pytest.mark.parametrize("kind", [{}, {"lora": 4}], ids=["full", "lora"])
def test_sigkill_at_random_moments_changes_no_bit(train, program, tiny_model, text, tmp_path, kind):
    """With a checkpoint at each of these tiny steps, most of the time goes to saving."""
    flags = SMALL | kind | {"steps": 40, "save_every": 1, "resume": True}
    train("unbroken", **flags)
    out, moments = tmp_path / "out", random.Random(0)
    for step in [0, *sorted(moments.sample(range(1, 40), 10)), 40, 40]:
        arguments = train_arguments(tiny_model, text, out, threads=1 + step % 2, **flags)
        with subprocess.Popen([program, *arguments], stderr=subprocess.DEVNULL) as process:
            wait_for_step(process, out, step)
            time.sleep(moments.uniform(0, 0.01))
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
    train(**flags)
    assert_same_bits(out, tmp_path / "unbroken")
    listing = [sorted(p.relative_to(top) for p in top.rglob("*")) for top in (out, tmp_path / "unbroken")]
    assert listing[0] == listing[1]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint(train, program, tiny_model, text, tmp_path, device, sent):
    out, flags = tmp_path / "out", SMALL | {"warmup": 2, "schedule": "constant", "device": device}
    arguments = train_arguments(tiny_model, text, out, steps=10**6, **flags)
    with subprocess.Popen([program, *arguments], stderr=subprocess.PIPE, text=True) as process:
        wait_for_step(process, out, 3)
        assert "another run is writing" in train(force=True, status=1).stderr
        process.send_signal(sent)
        error = process.communicate()[1]
    steps = saved_steps(out)
    assert process.returncode == 1 and f"interrupted after step {steps} of 1000000; add --resume" in error
    assert not (out / "config.json").exists()

    train(resume=True, steps=steps + 3, device=device)  # the other settings are the checkpoint's
    train("unbroken", steps=steps + 3, **flags)
    assert_same_bits(out, tmp_path / "unbroken")


def test_a_time_limit_ends_with_a_model(train, tmp_path):
    result = json.loads(train(steps=10**6, minutes=0.002, json=True, **SMALL).stdout)
    assert result["steps"] < result["planned_steps"] and (tmp_path / "out/model.safetensors").exists()


def test_resume_refuses_what_it_cannot_honour(train, tiny_model, tmp_path):
    train(steps=4, **SMALL)
    before = checkpoint_file(tmp_path / "out").read_bytes()
    for flags, problem in [
        ({"context": 32}, "context cannot change to 32 on resuming: the checkpoint has 16"),
        ({"seed": 1}, "seed cannot change"),
        ({"lora": 2}, "lora cannot change"),
        ({"validation": 0.5}, "validation cannot change"),
        ({"steps": 3}, "has taken 4 steps"),
    ]:
        assert problem in train(resume=True, status=2, **flags).stderr
    (tmp_path / "other.txt").write_text(prose(150).replace("foot", "feet", 1))
    assert "the data has changed" in train(data=tmp_path / "other.txt", resume=True, status=1).stderr
    other = shutil.copytree(tiny_model, tmp_path / "other")
    weights = load_file(other / "model.safetensors")
    weights["transformer.wte.weight"][100, 3] += 1
    save_file(weights, other / "model.safetensors")
    assert "the model has changed" in train(model=other, resume=True, status=1).stderr
    assert checkpoint_file(tmp_path / "out").read_bytes() == before

    checkpoint_file(tmp_path / "out").write_bytes(before.replace(b'_version":"1"', b'_version":"9"'))
    assert "has format version 9" in train(resume=True, status=1).stderr


@pytest.mark.parametrize("save_every", [1, 100])
def test_a_non_finite_loss_keeps_the_last_good_checkpoint(train, tmp_path, device, save_every):
    train(steps=3, device=device, **SMALL)
    before = checkpoint_file(tmp_path / "out").read_bytes()
    error = train(
        resume=True, steps=9, lr=1e30, save_every=save_every, validate_every=100, device=device, status=1
    )
    assert "is not finite; the checkpoint of step 3 is intact" in error.stderr
    assert checkpoint_file(tmp_path / "out").read_bytes() == before
    train(resume=True, steps=9, device=device)
    assert list(metrics(tmp_path / "out", "loss")) == list(range(1, 10))


def test_a_full_disk_keeps_the_last_good_checkpoint(train, program, tiny_model, text, tmp_path):
    train(steps=3, **SMALL)
    files = [checkpoint_file(tmp_path / "out"), tmp_path / "out/model.safetensors"]
    before = [file.read_bytes() for file in files]
    for room in 100, 100_000:  # too little for the packed rows, and for the checkpoint
        result = subprocess.run(
            [program, *train_arguments(tiny_model, text, tmp_path / "out", resume=True, steps=6)],
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),  # noqa: B023
            restore_signals=False,  # so that writes fail, instead of raising SIGXFSZ
            capture_output=True,
        )
        assert result.returncode == 1 and b"treadle: error: cannot write" in result.stderr
        assert [file.read_bytes() for file in files] == before
        assert list(files[0].parent.iterdir()) == files[:1]


def test_a_model_is_not_overwritten_unasked(train, tiny_model, tiny_sharded_model, tmp_path):
    out = shutil.copytree(tiny_sharded_model, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    assert "already holds a model" in train(status=1).stderr
    assert "no checkpoint to resume from" in train(resume=True, status=1).stderr
    assert "the model that training starts from" in train(model=out, force=True, status=1).stderr
    train(force=True, steps=1, **SMALL)
    assert [file.name for file in out.glob("model*")] == ["model.safetensors"]
    assert (out / "notes.txt").read_text() == "mine"
    assert "holds an earlier run" in train(status=1).stderr


@pytest.mark.parametrize("name", ["metrics.jsonl", "loss.svg", "checkpoint/scratch/notes.txt"])
def test_other_files_are_not_overwritten_unasked(train, tmp_path, name):
    (file := tmp_path / "out" / name).parent.mkdir(parents=True)
    file.write_text("mine")
    assert "already exists" in train(status=1).stderr
    assert file.read_text() == "mine"


def test_metrics_replace_neither_data_nor_history(train, tmp_path):
    data = write_records(tmp_path / "a.jsonl", [{"text": "mine"}])
    (tmp_path / "out").mkdir()
    (tmp_path / "out/metrics.jsonl").symlink_to(data)
    assert "would write its metrics there" in train(data=data, force=True, status=1).stderr
    train(force=True, steps=2, **SMALL)
    assert json.loads(data.read_text()) == {"text": "mine"}
    assert "--no-save would replace" in train(force=True, no_save=True, status=1).stderr
    assert list(metrics(tmp_path / "out", "loss")) == [1, 2]


@pytest.mark.parametrize(("kind", "name"), [({}, "adapter_config.json"), ({"lora": 2}, "config.json")])
def test_resuming_keeps_the_template_and_the_models_of_others(train, tmp_path, kind, name):
    assert "has no checkpoint" in train(resume=True, minutes=0, status=1).stderr
    (template := tmp_path / "chatml.jinja").write_text(CHATML)
    train(steps=1, template=template, **SMALL | kind)
    (foreign := tmp_path / "out" / name).write_text("{}")
    assert "that this run did not write" in train(resume=True, status=1).stderr
    foreign.unlink()
    train(resume=True, minutes=0)
    assert (tmp_path / "out/chat_template.jinja").read_text() == CHATML


def test_epochs_count_rows(train, tmp_path):
    data = write_records(tmp_path / "a.jsonl", [{"prompt": "a" * 9, "completion": "b" * 6}] * 8)
    assert "1 steps of 128 tokens (1 epochs)" in train(data=data, context=16).stderr
    assert "9 steps of 32 tokens (3 epochs)" in train(data=data, resume=True, batch=2, epochs=3).stderr
    assert load_file(checkpoint_file(tmp_path / "out"))["position"] == 24


def test_a_bf16_model_is_saved_as_it_was_validated(train, tiny_model, tmp_path):
    load_reference(tiny_model).bfloat16().save_pretrained(base := tmp_path / "base")
    save_byte_tokenizer(base)
    (data := tmp_path / "a.txt").write_text(prose(12))
    result = json.loads(train(model=base, data=data, validation_data=data, context=96, json=True).stdout)
    loss = mean_loss(load_reference(tmp_path / "out"), [as_document(base, prose(12))])
    assert loss.item() == pytest.approx(result["validation_loss"], rel=1e-5)


def test_weights_that_overflow_are_not_saved(train, tiny_model, tmp_path):
    base = shutil.copytree(tiny_model, tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    weights["transformer.wpe.weight"][-1, 0] = 1e6
    save_file(weights, base / "model.safetensors")
    assert "not finite as f16" in train(model=base, weights="f16", steps=1, status=1, **SMALL).stderr
    assert saved_steps(tmp_path / "out") == 1 and not (tmp_path / "out/config.json").exists()


@pytest.mark.parametrize("kind", [{}, {"lora": 8}], ids=["full", "lora"])
def test_the_result_is_served_with_its_template(train, cli, tmp_path, kind):
    base = save_chat_model(tmp_path / "base", template=None, eos_token_id=258, num_hidden_layers=1)
    (template := tmp_path / "chatml.jinja").write_text(CHATML)
    data = write_records(tmp_path / "a.jsonl", [{"prompt": "cat", "completion": "meow"}])
    train(model=base, data=data, template=template, context=32, steps=100, lr=5e-3, **kind)
    models = [[tmp_path / "out"]]
    if kind:
        models = [[base, "--adapter", tmp_path / "out"], [tmp_path / "merged"], [tmp_path / "merged.gguf"]]
        for [merged] in models[1:]:
            cli("convert", "-m", *models[0], "-o", merged)
    for model in models:
        with Server(*model, "--device", "cpu") as server:
            assert server.chat("cat", temperature=0, max_tokens=9).choices[0].message.content == "meow"


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ({"steps": 0}, "steps must be between 1 and"),
        ({"lr": "nan"}, "learning_rate must be between"),
        ({"context": TINY_GPT2["n_positions"] + 1}, "context must be between 2 and 256"),
        ({"batch": 10**12}, "batch must be between"),
        ({"steps": 1, "epochs": 1}, "steps or epochs"),
        ({"schedule": "cyclic"}, "cosine, linear or constant"),
        ({"weights": "q4_0"}, "q4_0 weights cannot learn"),
        ({"lora_alpha": 4}, "need lora"),
        ({"lora": 4, "from_scratch": True}, "over random weights"),
        ({"tokenizer": "other"}, "keeps its tokenizer"),
    ],
)
def test_wrong_usage(train, tmp_path, flags, problem):
    assert problem in train(status=2, **flags).stderr
    assert not (tmp_path / "out").exists()


def test_python_trains_as_the_program_does(train, tiny_model, text, tmp_path):
    """Ctrl-C becomes KeyboardInterrupt once the checkpoint is saved."""
    train("program", steps=6, **SMALL)
    seen = []

    def on_step(step):
        seen.append(step)
        if step.step == 2:
            signal.raise_signal(signal.SIGINT)

    arguments = tiny_model, text, tmp_path / "out"
    with pytest.raises(KeyboardInterrupt):
        treadle.train(
            *arguments, steps=6, context=16, batch=2, learning_rate=1e-3, device="cpu", on_step=on_step
        )
    assert saved_steps(tmp_path / "out") == 3
    result = treadle.train(*arguments, resume=True, device="cpu", on_step=on_step)
    assert [step.step for step in seen] == list(range(7))
    assert (result.steps, result.validation_loss) == (6, seen[-1].validation_loss)
    assert_same_bits(tmp_path / "out", tmp_path / "program")


@pytest.mark.full
def test_gpt2_learns_shakespeare(cli, program, hub_model, public_data, tmp_path, request):
    minutes = request.config.getoption("--train-minutes")
    length = ["--minutes", minutes] if minutes else ["--steps", 4]
    arguments = ["-m", hub_model("openai-community/gpt2"), "--data", public_data / "text/tinyshakespeare.txt"]
    flags = ["--device", "cpu", "--context", 256, "--validation", 0.01, *length, "--json"]
    print(result := json.loads(cli("train", *arguments, "-o", tmp_path, *flags).stdout))
    assert result["validation_loss"] < result["first_validation_loss"]
    prompt = AutoTokenizer.from_pretrained(tmp_path).encode("ROMEO:\nBut, soft! what light")
    print(error := largest_error(load_reference(tmp_path), decode(program, tmp_path, [prompt], 16)))
    assert error < 1e-3
