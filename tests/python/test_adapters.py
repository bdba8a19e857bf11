"""LoRA adapters, to and from the peft package."""

import json
import shutil

import peft
import pytest
import torch
from checkpoints import TINY, load_reference, random_model, random_prompts, save_byte_tokenizer
from safetensors.torch import load_file, save_file
from training_runs import as_document, mean_loss, prose, train_arguments

import treadle

pytestmark = pytest.mark.filterwarnings("ignore:fan_in_fan_out", "ignore:Setting `save_embedding_layers`")
[TOKENS] = random_prompts(260, [50])


def save_base(folder, family, **settings):
    random_model(family, TINY[family] | settings).save_pretrained(folder)
    save_byte_tokenizer(folder)
    return folder


def save_peft_adapter(base, folder, **settings):
    """Returns the adapted model."""
    torch.manual_seed(1)
    usual = {"r": 4, "lora_alpha": 3, "target_modules": "all-linear", "init_lora_weights": False}
    model = peft.get_peft_model(load_reference(base), peft.LoraConfig(**usual | settings))
    model.save_pretrained(folder, save_embedding_layers=False)
    return model.eval()


@torch.no_grad()
def logits_of(model):
    if isinstance(model, treadle.LLM):
        return torch.from_dlpack(model.logits(TOKENS))
    return model(torch.tensor([TOKENS])).logits[0]


def distance(first, second):
    return (logits_of(first) - logits_of(second)).abs().max().item()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_base(tmp_path_factory.mktemp("llama"), "llama", intermediate_size=160)


@pytest.fixture(scope="module")
def adapter(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    save_peft_adapter(llama, folder, target_modules=["q_proj", "v_proj", "gate_proj"])
    return folder


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in TINY),
        ("llama", {"use_rslora": True, "rank_pattern": {"v_proj": 2}}),
        ("llama", {"target_modules": ["k_proj", "up_proj"], "layers_to_transform": [1]}),
        ("llama", {"target_modules": ["lm_head"]}),
    ],
)
def test_adapters_from_peft(tmp_path, device, family, settings):
    base = save_base(tmp_path / "base", family)
    reference = save_peft_adapter(base, tmp_path / "adapter", **settings)
    assert distance(treadle.LLM(base, adapter=tmp_path / "adapter", device=device), reference) < 1e-4
    assert distance(load_reference(base), reference) > 0.1


@pytest.mark.parametrize(
    ("family", "flags"),
    [("gpt2", {}), ("gpt2", {"lora_targets": "attn.c_proj"}), ("qwen3", {"lora_alpha": 5}), ("gemma2", {})],
)
def test_peft_loads_a_trained_adapter(cli, tmp_path, device, family, flags):
    base, out, data = save_base(tmp_path / "base", family), tmp_path / "out", tmp_path / "a.txt"
    data.write_text(prose(12))
    flags = flags | {"lora": 4, "steps": 10, "lr": 1e-2, "batch": 1, "context": 96, "precision": "f32"}
    arguments = train_arguments(base, data, out, validation_data=data, json=True, device=device, **flags)
    result = json.loads(cli(*arguments).stdout)
    assert result["validation_loss"] < result["first_validation_loss"] - 0.2

    reference = peft.PeftModel.from_pretrained(load_reference(base), out)
    assert (
        peft.get_peft_model_state_dict(reference).keys()
        == load_file(out / "adapter_model.safetensors").keys()
    )
    loss = mean_loss(reference, [as_document(base, prose(12))])
    assert loss.item() == pytest.approx(result["validation_loss"], rel=1e-4)
    assert distance(treadle.LLM(base, adapter=out, device=device), reference) < 1e-4


def test_an_adapter_learns_over_quantised_weights(cli, llama, tmp_path, device):
    base, out, data = tmp_path / "base.gguf", tmp_path / "out", tmp_path / "a.txt"
    data.write_text(prose(12))
    cli("convert", "-m", llama, "--weights", "q4_0", "-o", base)
    flags = {"lora": 4, "steps": 10, "lr": 1e-2, "batch": 1, "context": 96, "device": device}
    result = json.loads(
        cli(*train_arguments(base, data, out, validation_data=data, json=True, **flags)).stdout
    )
    assert result["validation_loss"] < result["first_validation_loss"] - 1

    cli("convert", "-m", base, "--adapter", out, "-o", tmp_path / "merged")
    loss = mean_loss(load_reference(tmp_path / "merged"), [as_document(llama, prose(12))])
    assert loss.item() == pytest.approx(result["validation_loss"], rel=0.02)


def test_commands_take_an_adapter_and_convert_merges_it(cli, llama, adapter, tmp_path):
    reference = peft.PeftModel.from_pretrained(load_reference(llama), adapter)
    for out in tmp_path / "merged", tmp_path / "merged.gguf":
        cli("convert", "-m", llama, "--adapter", adapter, "-o", out)
        assert distance(treadle.LLM(out, device="cpu"), reference) < 1e-4
    assert distance(load_reference(tmp_path / "merged"), reference) < 1e-4

    (template := tmp_path / "template.jinja").write_text("{{ messages[0].content }}")
    greedy = ["-n", 12, "--temperature", 0]
    for command in ["generate", *greedy, "-"], ["chat", "--template", template, *greedy], ["perplexity", "-"]:
        base, adapted, merged = (
            cli(*command, "--json", "-m", *model, stdin=b"the weaver lifts a thread").stdout
            for model in ([llama], [llama, "--adapter", adapter], [tmp_path / "merged"])
        )
        assert adapted == merged != base


@pytest.mark.parametrize("name", ["merged", "merged.gguf"])
def test_an_adapter_of_nans_is_not_merged(cli, llama, adapter, tmp_path, name):
    file = shutil.copytree(adapter, tmp_path / "adapter") / "adapter_model.safetensors"
    save_file({key: tensor * torch.nan for key, tensor in load_file(file).items()}, file)
    error = cli("convert", "-m", llama, "--adapter", file.parent, "-o", tmp_path / name, status=1).stderr
    assert "q_proj.weight has values that are not finite" in error and not (tmp_path / name).exists()


def test_an_adapter_is_not_taken_for_a_model(cli, adapter):
    assert "pass this folder as --adapter" in cli("generate", "-m", adapter, "a", status=1).stderr


def test_a_quantised_base_does_not_round_the_adapter_away(cli, llama, adapter, tmp_path, device):
    base = tmp_path / "base.gguf"
    cli("convert", "-m", llama, "--weights", "q4_0", "-o", base)
    cli("convert", "-m", base, "-o", tmp_path / "unpacked")
    reference = peft.PeftModel.from_pretrained(load_reference(tmp_path / "unpacked"), adapter)
    assert distance(treadle.LLM(base, adapter=adapter, weights="f32", device=device), reference) < 1e-4

    # By default it is no further off than rounding the activations puts the base model alone.
    rounding = distance(treadle.LLM(base, device=device), load_reference(tmp_path / "unpacked"))
    assert distance(treadle.LLM(base, adapter=adapter, device=device), reference) < 1.5 * rounding
    error = cli("generate", "-m", base, "--adapter", adapter, "--weights", "q4_0", "a", status=2).stderr
    assert "would round the adapter away" in error


@pytest.mark.parametrize(
    "settings",
    [
        {"peft_type": "IA3"},
        {"task_type": "SEQ_CLS"},
        {"use_dora": True},
        {"bias": "all"},
        {"lora_bias": True},
        {"modules_to_save": ["lm_head"]},
        {"alpha_pattern": {"q_proj": 2}},
        {"init_lora_weights": "pissa"},
        {"layer_replication": [[0, 2]]},
        {"alora_invocation_tokens": [5]},
        {"not_invented_yet": 1},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_other_features_of_peft_are_refused_by_name(llama, adapter, tmp_path, settings):
    file = shutil.copytree(adapter, tmp_path / "adapter") / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    with pytest.raises(RuntimeError, match=f"{next(iter(settings))} = .* is not supported"):
        treadle.LLM(llama, adapter=file.parent)


def test_an_adapter_that_does_not_fit_is_refused(llama, adapter, tiny_model, tmp_path):
    def check(model, folder, problem):
        with pytest.raises(RuntimeError, match=problem):
            treadle.LLM(model, adapter=folder)

    check(llama, llama, "not a folder with adapter_config.json")
    check(tiny_model, adapter, "not the LoRA of a projection of this model")
    check(save_base(tmp_path / "narrower", "llama"), adapter, r"for another model: .* \[152, 64\]")
    save_peft_adapter(llama, tmp_path / "embedding", target_modules=["embed_tokens"])
    check(llama, tmp_path / "embedding", "lora_embedding_A")
    file = shutil.copytree(adapter, tmp_path / "half") / "adapter_model.safetensors"
    save_file({name: tensor for name, tensor in load_file(file).items() if "lora_A" in name}, file)
    check(llama, file.parent, "has no tensor .*lora_B")
