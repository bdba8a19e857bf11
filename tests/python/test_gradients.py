"""The trainable decoder's loss, gradients and steps, against transformers, PEFT and PyTorch's AdamW."""

import json
import subprocess

import pytest
import torch
from checkpoints import TINY, load_reference, random_model, random_prompts, save_byte_tokenizer
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

IGNORED = -100
LENGTHS = [117, 1, 49, 6]  # past a window and two strips of queries, and ragged
NO_PADDING = {"pad_token_id": None}  # transformers gives that token's embedding no gradient
LORA = {"rank": 4, "alpha": 12}
EVERY_PROJECTION = "all-linear"
VARIANTS = [
    *[(family, {}) for family in TINY],
    ("gpt2", {"n_inner": 77, "tie_word_embeddings": False, "activation_function": "gelu"}),
    ("gpt2", {"activation_function": "relu", "scale_attn_by_inverse_layer_idx": True}),
    ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 6, "tie_word_embeddings": True}),
]


def make_model(folder, family, settings=None):
    model = random_model(family, TINY[family] | NO_PADDING | (settings or {}))
    model.save_pretrained(folder / "model")
    return model


def pack(documents, prompt=0):
    """Each document's first `prompt` tokens, and its last, have no target."""
    batch = {"tokens": [], "positions": [], "targets": [], "starts": [0]}
    for tokens in documents:
        batch["tokens"] += tokens
        batch["positions"] += range(len(tokens))
        batch["targets"] += [IGNORED if i < prompt else t for i, t in enumerate([*tokens[1:], IGNORED])]
        batch["starts"].append(len(batch["tokens"]))
    return batch


def summed_loss(model, batch):
    """Runs each document alone."""
    tokens = torch.tensor(batch["tokens"]).tensor_split(batch["starts"][1:-1])
    logits = torch.cat([model(document[None]).logits[0] for document in tokens])
    return torch.nn.functional.cross_entropy(logits.float(), torch.tensor(batch["targets"]), reduction="sum")


def gradients_of(model, batch):
    loss = summed_loss(model, batch)
    (loss / len(batch["tokens"])).backward()
    trained = {plain_name(name): p.grad for name, p in model.named_parameters() if p.requires_grad}
    return loss.item(), trained


def plain_name(name):
    return name.removeprefix("base_model.model.").replace(".default", "")


def with_adapters(model, folder, targets=EVERY_PROJECTION):
    """B starts at random too, or A would have no gradient. Returns the model and the job's settings."""
    config = LoraConfig(
        r=LORA["rank"],
        lora_alpha=LORA["alpha"],
        target_modules=targets,
        fan_in_fan_out=model.config.model_type == "gpt2",
    )
    adapted = get_peft_model(model, config).eval()
    adapters = {
        plain_name(name): a.normal_(0, 0.05) for name, a in get_peft_model_state_dict(adapted).items()
    }
    save_file(adapters, folder / "adapters.safetensors")
    lora = LORA | ({} if targets == EVERY_PROJECTION else {"targets": targets})
    return adapted, {"lora": lora, "weights": str(folder / "adapters.safetensors")}


@pytest.fixture
def record(program, tmp_path):
    def run(batches, device="cpu", compute="f32", **job):
        out = tmp_path / "recorded.safetensors"
        job |= {"batches": batches, "device": device, "compute": compute, "out": str(out)}
        if "config" not in job:
            job.setdefault("model", str(tmp_path / "model"))
        subprocess.run([program.with_name("record_training")], input=json.dumps(job), text=True, check=True)
        return {name: tensor.clone() for name, tensor in load_file(out).items()}

    return run


def assert_matches(recorded, loss, gradients, compute="f32"):
    """Each gradient is judged by its own size; a key's bias, which has none in theory, by the typical one."""
    tolerance = {"f32": 1e-4, "bf16": 0.1}[compute]
    assert recorded["losses"][0].item() == pytest.approx(loss, rel=tolerance / 20)
    assert recorded["evaluated"] == recorded["losses"][0]
    assert {name for name in recorded if name.startswith("gradient.")} == {f"gradient.{n}" for n in gradients}
    floor = torch.stack([gradient.norm() for gradient in gradients.values()]).median() / 10
    for name, expected in gradients.items():
        assert (recorded[f"gradient.{name}"] - expected).norm() < tolerance * max(expected.norm(), floor), (
            name
        )


@pytest.mark.parametrize(("family", "settings"), VARIANTS)
def test_every_gradient(record, tmp_path, device, family, settings):
    batch = pack(random_prompts(260, LENGTHS))
    expected = gradients_of(make_model(tmp_path, family, settings), batch)
    assert_matches(record([batch], device), *expected)
    if settings.get("activation_function") != "relu":  # whose gradient jumps where rounding changes a sign
        assert_matches(record([batch], device, "bf16"), *expected, "bf16")


@pytest.mark.parametrize(
    ("family", "targets"),
    [
        *[(family, EVERY_PROJECTION) for family in TINY],
        ("qwen3", ["q_proj", "v_proj", "up_proj"]),
        ("gpt2", ["h.1.mlp.c_proj"]),
    ],
)
def test_the_gradients_of_adapters(record, tmp_path, device, family, targets):
    batch = pack(random_prompts(260, LENGTHS), prompt=20)
    model, job = with_adapters(make_model(tmp_path, family), tmp_path, targets)
    expected = gradients_of(model, batch)
    assert_matches(record([batch], device, **job), *expected)
    assert_matches(record([batch], device, "bf16", recompute=True, **job), *expected, "bf16")


@pytest.mark.parametrize("weights", ["q4_0", "q4_k_m", "f16"])
def test_adapters_over_other_formats(record, cli, tmp_path, device, weights):
    sizes = {
        "hidden_size": 256,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "tie_word_embeddings": True,
    }
    make_model(tmp_path, "qwen3", sizes)
    save_byte_tokenizer(tmp_path / "model")
    cli("convert", "-m", tmp_path / "model", "--weights", weights, "-o", tmp_path / "small.gguf")
    cli("convert", "-m", tmp_path / "small.gguf", "--weights", "f32", "-o", tmp_path / "rounded")
    batch = pack(random_prompts(257, LENGTHS))
    model, job = with_adapters(load_reference(tmp_path / "rounded"), tmp_path)
    expected = gradients_of(model, batch)
    assert_matches(record([batch], device, model=str(tmp_path / "small.gguf"), **job), *expected)
    job["lora"] = job["lora"] | {"base": weights}
    assert_matches(record([batch], device, "bf16", **job), *expected, "bf16")


def test_a_document_longer_than_the_gpus_strips(record, tmp_path, device):
    batch = pack(random_prompts(260, [30, 700]))
    model = make_model(tmp_path, "gemma2", {"max_position_embeddings": 700, "num_hidden_layers": 2})
    assert_matches(record([batch], device), *gradients_of(model, batch))


def test_logits_that_take_several_chunks(record, tmp_path):
    batch = pack(random_prompts(70001, [256, 256]))
    model = make_model(tmp_path, "gpt2", {"vocab_size": 70001, "n_embd": 12, "n_layer": 1})
    assert_matches(record([batch]), *gradients_of(model, batch))


@pytest.mark.parametrize("compute", ["f32", "bf16"])
@pytest.mark.parametrize("family", ["gpt2", "gemma3_text"])
def test_the_bits_depend_on_neither_threads_nor_recomputing(record, tmp_path, device, family, compute):
    make_model(tmp_path, family)
    batches = [pack(random_prompts(260, [250, 200, 3]), prompt) for prompt in (0, 100)]
    job = {"steps": 2, "accumulate": 2, "lr": 0.01}
    first = record(batches, device, compute, threads=1, **job)
    second = record(batches, device, compute, threads=5, recompute=True, **job)
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def test_gradients_accumulate(record, tmp_path, device):
    model = make_model(tmp_path, "qwen3")
    first, second = (pack(random_prompts(260, lengths)) for lengths in ([40, 9], [70]))
    loss, _ = gradients_of(model, first)
    _, both = gradients_of(model, second)
    assert_matches(record([first, second], device, accumulate=2), loss, both)


@pytest.mark.parametrize(
    ("family", "compute"), [("gpt2", "f32"), pytest.param("qwen3", "bf16", marks=pytest.mark.full)]
)
def test_a_hundred_steps_track_pytorch(record, tmp_path, device, family, compute):
    model = make_model(tmp_path, family)
    text = list(__doc__.encode() + pack.__doc__.encode()) * 9
    batches = [pack([text[7 * step :][:48]]) for step in range(100)]
    groups = [
        {"params": [p for p in model.parameters() if (p.dim() == 2) == decays], "weight_decay": 0.1 * decays}
        for decays in (False, True)
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3)
    losses, norms = [], []
    for batch in batches:
        with torch.autocast("cpu", enabled=compute == "bf16"):
            losses.append(summed_loss(model, batch))
        (losses[-1] / 48).backward()
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
        optimizer.step()
        optimizer.zero_grad()
    recorded = record(batches, device, compute, steps=100, lr=1e-3)
    assert losses[-1] < losses[0] / 2
    tolerances = {"rtol": 0, "atol": 1e-3} if compute == "f32" else {"rtol": 0.02, "atol": 0}
    torch.testing.assert_close(recorded["losses"] / 47, torch.stack(losses).detach() / 47, **tolerances)
    if compute == "f32":
        torch.testing.assert_close(recorded["norms"], torch.stack(norms), rtol=1e-3, atol=0)


@pytest.mark.parametrize("family", ["gpt2", "gemma3_text"])
def test_a_new_model_starts_as_in_transformers(record, tmp_path, family):
    config = AutoConfig.for_model(family, **TINY[family] | NO_PADDING)
    config.save_pretrained(tmp_path)
    recorded = record([pack([[1, 2]])], config=str(tmp_path / "config.json"), steps=1)
    torch.manual_seed(0)
    for name, expected in AutoModelForCausalLM.from_config(config).named_parameters():
        ours = recorded[f"weight.{name}"]
        assert ours.shape == expected.shape
        assert ours.std().item() == pytest.approx(expected.std().item(), rel=0.1), name
        assert ours.mean().item() == pytest.approx(expected.mean().item(), abs=0.003), name
