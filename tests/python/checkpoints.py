"""Checkpoints that transformers writes, and the logits that Treadle computes from them."""

import copy
import json
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

NO_SPECIAL_IDS = {"bos_token_id": None, "eos_token_id": None}
TINY_GPT2 = {"vocab_size": 260, "n_embd": 48, "n_head": 3, "n_layer": 3, "n_positions": 256} | NO_SPECIAL_IDS
TINY_LLAMA = {
    "vocab_size": 260,
    "hidden_size": 64,
    "intermediate_size": 152,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
} | NO_SPECIAL_IDS
TINY_GEMMA = TINY_LLAMA | {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 40}
TINY = {
    "gpt2": TINY_GPT2,
    "llama": TINY_LLAMA,
    "mistral": TINY_LLAMA | {"sliding_window": 40},
    "qwen2": TINY_LLAMA,
    "qwen3": TINY_LLAMA | {"head_dim": 32},
    "gemma2": TINY_GEMMA | {"attn_logit_softcapping": 4.0, "final_logit_softcapping": 3.0},
    "gemma3_text": TINY_GEMMA | {"sliding_window_pattern": 2},
}


def attention_for(family):
    """Some versions of transformers drop Gemma 2's soft cap in their default attention."""
    return {"attn_implementation": "eager"} if family == "gemma2" else {}


def random_model(family, settings, device="cpu"):
    """Has weights large enough for every feature to matter; transformers' own are nearly inert."""
    torch.manual_seed(0)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(family, **copy.deepcopy(settings)),
            dtype=torch.float32,
            **attention_for(family),
        )
    norm_mean = 0.0 if family.startswith("gemma") else 1.0  # Gemma adds the one itself
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.dim() == 1:
                parameter.normal_(norm_mean if name.endswith("weight") else 0.0, 0.2)
            elif parameter.dim() == 2:
                inputs = parameter.shape[0 if ".c_" in name else 1]  # GPT-2's layers are transposed
                parameter.normal_(0, 1.3 * inputs**-0.5)
    return model.eval()


def save_byte_tokenizer(folder):
    """One token for each byte, and <|endoftext|> as 256."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps(dict.fromkeys(["bos_token", "eos_token"], "<|endoftext|>"))
    )


def random_prompts(vocabulary, lengths):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(vocabulary, (length,), generator=generator).tolist() for length in lengths]


def decode(program, folder, prompts, new_tokens, device="cpu", weights="f32", together=False):
    """Treadle's greedy run of each prompt: all the tokens, and the logits after each but the last."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "logits.safetensors"
        job = {"model": str(folder), "device": device, "weights": weights, "out": str(out)}
        counts = [new_tokens] * len(prompts) if isinstance(new_tokens, int) else new_tokens
        job |= {"prompts": prompts, "new_tokens": counts, "together": together}
        subprocess.run([program.with_name("record_logits")], input=json.dumps(job), text=True, check=True)
        saved = load_file(out)
        return [(saved[f"tokens.{i}"].long(), saved[f"logits.{i}"].clone()) for i in range(len(prompts))]


@torch.no_grad()
def reference_logits(model, tokens):
    return model(tokens[None, :-1].to(model.device)).logits[0].float().cpu()


def largest_error(model, runs):
    return max((logits - reference_logits(model, tokens)).abs().max().item() for tokens, logits in runs)


def load_reference(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, **attention_for(AutoConfig.from_pretrained(folder).model_type)
    ).eval()
