"""Five hundred decoded tokens, across pages and a GPU's buckets, against transformers on the same tokens."""

import pytest
import torch
from checkpoints import (
    NO_SPECIAL_IDS,
    TINY_LLAMA,
    decode,
    load_reference,
    random_model,
    random_prompts,
    reference_logits,
)

TOKENS = 500
LLAMA = TINY_LLAMA | {"hidden_size": 256, "intermediate_size": 768, "max_position_embeddings": 1024}
SETTINGS = {
    "gpt2": {"vocab_size": 260, "n_embd": 256, "n_head": 4, "n_layer": 3} | NO_SPECIAL_IDS,
    "llama": LLAMA | {"num_key_value_heads": 1},
    "qwen3": LLAMA | {"head_dim": 128},
}


def check_long_decode(program, model, exact_folder, prompt, device, weights):
    """The error against f32 is at most 1.5 times that of transformers in bf16, and the bits repeat."""
    # Its neighbours end one by one, so the batch falls from 35 through every bucket below.
    neighbours = [*range(2, 50, 3), *range(60, 420, 20)]
    prompts = [prompt, *random_prompts(260, [3] * len(neighbours))]
    (tokens, logits), (_, again) = (
        decode(program, model, prompts, [TOKENS, *neighbours], device, weights, together=True)[0]
        for _ in range(2)
    )
    assert len(tokens) == len(prompt) + TOKENS and torch.equal(logits, again)

    exact, rounded = (
        reference_logits(load_reference(exact_folder, dtype).to(device), tokens)
        for dtype in (torch.float32, torch.bfloat16)
    )
    ours, theirs = (torch.stack([logits, rounded]) - exact)[:, len(prompt) :]
    rms = ours.square().mean().sqrt() / theirs.square().mean().sqrt()
    worst = ours.abs().max() / theirs.abs().max()
    print(f"error ratio {rms:.2f} RMS, {worst:.2f} worst")
    assert rms <= 1.5 and worst <= 1.5


@pytest.mark.parametrize("family", SETTINGS)
def test_bf16_error_is_like_transformers_own(program, tmp_path, device, family):
    if device == "cpu" and family != "llama":
        pytest.skip("the CPU's bits do not depend on the batch, so one family is enough")
    random_model(family, SETTINGS[family]).bfloat16().save_pretrained(tmp_path)
    check_long_decode(program, tmp_path, tmp_path, random_prompts(260, [10])[0], device, "bf16")


def check_quantized_gpt2(program, cli, gguf, folder):
    cli("convert", "-m", gguf, "--weights", "f32", "-o", folder)  # the same values, for transformers
    prompt = [int(token) for token in cli("tokenize", "-m", gguf, stdin=b"The history of").stdout.split()]
    check_long_decode(program, gguf, folder, prompt, "cuda", "auto")


@pytest.mark.full
def test_real_weights_in_q4_0_on_the_gpu(program, cli, hub_model, gpu_problem, tmp_path):
    if gpu_problem:
        pytest.skip(gpu_problem)
    gguf = tmp_path / "q4_0.gguf"
    cli("convert", "-m", hub_model("distilbert/distilgpt2"), "--weights", "q4_0", "-o", gguf)
    check_quantized_gpt2(program, cli, gguf, tmp_path / "f32")
