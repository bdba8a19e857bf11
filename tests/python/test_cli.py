"""The commands as a user meets them: their output, and what they say about bad input."""

import json
import re
import shutil
import subprocess

import pytest
from safetensors.torch import load_file, save_file


@pytest.fixture
def generate(cli, tiny_model):
    def run(*flags, prompt="Hello", **options):
        return json.loads(cli("generate", "-m", tiny_model, "--json", *flags, prompt, **options).stdout)

    return run


@pytest.fixture
def refused(cli):
    """Returns the one line of a failure."""

    def run(*args, status, **options):
        result = cli(*args, status=status, **options)
        assert result.stdout == ""
        assert result.stderr.startswith("treadle: error: ") and result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    return run


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def test_text_goes_to_stdout_and_timings_to_stderr(cli, tiny_model, generate, device):
    flags = ("-n", 40, "--seed", 3, "--ignore-eos", "--device", device)
    plain, parsed = cli("generate", "-m", tiny_model, *flags, "Hello"), generate(*flags)
    assert plain.stdout == parsed["text"] + "\n"
    assert f"loaded on {device}" in plain.stderr and "5 prompt tokens" in plain.stderr
    assert (len(parsed["tokens"]), parsed["finish_reason"]) == (40, "length")
    assert "\ufffd" in parsed["text"]  # random bytes, yet valid UTF-8


def test_each_sampling_flag_takes_effect(generate, device):
    def tokens(*flags):
        return generate("-n", 60, "--ignore-eos", "--device", device, *flags)["tokens"]

    greedy = tokens("--temperature", 0)
    assert tokens("--seed", 1) == tokens("--seed", 1) != tokens("--seed", 2) != greedy
    assert tokens("--top-k", 1) == tokens("--top-p", 0) == tokens("--min-p", 1) == greedy
    for penalty in ("--repetition-penalty", "--presence-penalty", "--frequency-penalty"):
        assert len(set(tokens("--temperature", 0, penalty, 100))) == 60 > len(set(greedy))


def test_stop_strings_are_taken_literally_and_may_repeat(generate):
    flags = ("-n", 200, "--seed", 1, "--ignore-eos")
    text = generate(*flags)["text"]
    stop = next(letter for letter in text[20:] if letter.isascii() and letter.isalpha())
    stopped = generate(*flags, "--stop", stop, "--stop", "[a,b]", "--stop", "never")
    assert (stopped["text"], stopped["finish_reason"]) == (text[: text.index(stop)], "stop")


def test_prompts_may_be_piped_empty_or_hold_control_tokens(generate):
    assert generate("-n", 1, prompt="-", stdin=b"a\r\nb")["prompt_tokens"] == 4
    assert generate("-n", 1, prompt="")["prompt_tokens"] == 1
    assert generate("-n", 1, "--", prompt="--top-k")["prompt_tokens"] == 7
    assert generate("-n", 1, prompt="<|endoftext|>")["prompt_tokens"] == 13
    assert generate("-n", 1, "--special", prompt="<|endoftext|>")["prompt_tokens"] == 1


def test_a_full_context_ends_the_text_and_says_so(cli, tiny_model):
    result = cli("generate", "-m", tiny_model, "--context", 64, "-n", 100, "--ignore-eos", "--json", "x" * 60)
    assert len(json.loads(result.stdout)["tokens"]) == 4
    assert "can hold only 64 tokens" in result.stderr


def test_inspect_counts_what_the_file_holds(cli, tiny_model):
    tensors = load_file(tiny_model / "model.safetensors")
    facts = json.loads(cli("inspect", "-m", tiny_model, "--tensors", "--json").stdout)
    assert facts["parameters"] == sum(tensor.numel() for tensor in tensors.values())
    assert {row["name"]: tuple(row["shape"]) for row in facts["tensors"]} == {
        n: t.shape for n, t in tensors.items()
    }
    assert "architecture        gpt2\n" in cli("inspect", "-m", tiny_model).stdout


def test_bench_needs_only_a_config(cli, tiny_model, device):
    flags = ("--random-weights", "--weights", "bf16", "--batch", 3, "--repeats", 1, "--device", device)
    result = json.loads(cli("bench", "-m", tiny_model / "config.json", *flags, "--json").stdout)
    assert all(
        result[f"{phase}_{kind}"] > 0 for phase in ("prefill", "decode") for kind in ("tps", "limit_tps")
    )
    assert (result["weights"], result["kv"], result["batch"]) == ("bf16", "bf16", 3)


def test_bench_profiles_each_kernel(cli, tiny_model):
    flags = ("--profile", "--no-limits", "--repeats", 1, "--device", "cpu")
    summary, *tables = cli("bench", "-m", tiny_model, *flags).stdout.split("\n\n")
    assert "limit" not in summary and [table.split()[0] for table in tables] == ["prefill", "decode"]
    for table in tables:
        assert "linear" in table and "attention" in table
        assert sum(map(float, re.findall(r"([\d.]+)%", table))) == pytest.approx(100, abs=1)


def test_bench_times_a_tokenizer(cli, tiny_model, tmp_path):
    file = tmp_path / "text.txt"
    file.write_text("the same words " * 50)
    result = json.loads(cli("bench", "-m", tiny_model, "--text", file, "--json").stdout)
    assert result["tokens"] == len(cli("tokenize", "-m", tiny_model, file).stdout.split())
    assert result["cold_bytes_per_second"] > 0 and result["warm_bytes_per_second"] > 0


def test_bench_names_the_instruction_sets(refused, tiny_model):
    message = refused("bench", "-m", tiny_model, "--device", "cpu", "--instruction-set", "MMX", status=2)
    assert "no instruction set called MMX, only" in message


def test_bench_refuses_a_batch_that_the_cache_cannot_hold(refused, tiny_model):
    assert "a batch of 8 needs" in refused(
        "bench", "-m", tiny_model, "--batch", 8, "--kv-memory", "400kB", status=2
    )


def test_the_example_runs(program, tiny_model):
    assert subprocess.run(
        [program.with_name("example_stream"), tiny_model], capture_output=True, check=True
    ).stdout


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        (["--temperature", "-1"], "temperature must be between 0 and 100, not -1"),
        (["--temperature", "nan"], "temperature must be between"),
        (["--temperature", "0,5"], '--temperature needs a number such as 0.5, not "0,5"'),
        (["--top-p", "1.5"], "top_p must be between 0 and 1"),
        (["--top-k", "-3"], "top_k must be positive"),
        (["-n", "-1"], "max_tokens must not be negative"),
        (["-n", "ten"], "--max-tokens needs a whole number"),
        (["--seed", "-1"], "--seed needs a whole number from 0"),
        (["--stop", ""], "must not be empty"),
        (["--threads", "0"], "threads must be between 1 and 1024"),
        (["--device", "tpu"], "--device must be one of auto|cpu|cuda"),
        (["--weights", "q3"], "--weights must be one of auto|f32|bf16|f16"),
        (["--kv-memory", "lots"], "--kv-memory needs a size"),
        (["--kv-memory", "1kB"], "the KV cache needs at least"),
        (["--context", "999"], "this model's 256 tokens, not 999"),
        (["--tempreature", "1"], "--tempreature"),
    ],
)
def test_a_bad_flag_is_wrong_usage(refused, tiny_model, flags, fragment):
    assert fragment in refused("generate", "-m", tiny_model, "Hello", *flags, status=2)


def test_missing_arguments_are_wrong_usage(refused):
    assert "a command is required" in refused(status=2)
    assert "genrate" in refused("genrate", status=2)
    assert "--model is required; see `treadle generate --help`" in refused("generate", "Hello", status=2)


def test_an_overlong_prompt_gives_both_sizes(refused, tiny_model):
    assert "257 tokens, but the context holds 256" in refused(
        "generate", "-m", tiny_model, "x" * 257, status=1
    )


def test_cuda_without_a_gpu(refused, tiny_model):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1"}
    assert "no GPU is available" in refused(
        "generate", "-m", tiny_model, "--device", "cuda", "a", env=hidden, status=1
    )


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def edit_config(folder, **changes):
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


def poison_weights(folder):
    tensors = load_file(folder / "model.safetensors")
    save_file({name: tensor * float("nan") for name, tensor in tensors.items()}, folder / "model.safetensors")


LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:248d\nsize 548105171\n"
DAMAGE = {
    "model.safetensors is damaged: it is truncated": lambda folder: truncate(folder / "model.safetensors"),
    "config.json is not valid": lambda folder: truncate(folder / "config.json"),
    "tokenizer.json is not valid": lambda folder: truncate(folder / "tokenizer.json"),
    "run `git lfs pull`": lambda folder: (folder / "model.safetensors").write_text(LFS_POINTER),
    "only pickled .bin weights": lambda folder: (folder / "model.safetensors").rename(
        folder / "pytorch_model.bin"
    ),
    "config.json: No such file": lambda folder: (folder / "config.json").unlink(),
    'architecture "mamba" is not supported': lambda folder: edit_config(folder, model_type="mamba"),
    "transformer.h.3.ln_1.weight is missing": lambda folder: edit_config(folder, n_layer=4),
    'no place for "transformer.h.2': lambda folder: edit_config(folder, n_layer=2),
    "has shape [260, 48], not [300, 48]": lambda folder: edit_config(folder, vocab_size=300),
    "logits are not finite": poison_weights,
}


@pytest.mark.parametrize("fragment", DAMAGE)
def test_a_damaged_folder_is_a_failure(refused, folder, fragment):
    DAMAGE[fragment](folder)
    assert fragment in refused("generate", "-m", folder, "Hello", status=1)


def test_a_full_disk_is_a_failure(program, tiny_model):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [program, "generate", "-m", tiny_model, "a"], stdout=full, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (
        1,
        b"treadle: error: cannot write the output: No space left on device\n",
    )


def test_bench_times_more_cases_on_one_model(cli, tiny_model):
    flags = ("bench", "-m", tiny_model, "--no-limits", "--repeats", 1, "-n", 4, "--json")
    cases = json.loads(cli(*flags, "--also", "3,70", "--also", "1,200").stdout)["also"]
    assert [(case["batch"], case["depth"]) for case in cases] == [(3, 70), (1, 200)]
    assert all(case["decode_tps"] > 0 for case in cases)
    assert "the batch of --also must be between 1 and 256" in cli(*flags, "--also", "0,9", status=2).stderr


def test_bench_charges_a_gpus_step_to_its_kernels(cli, tiny_model, gpu_problem):
    if gpu_problem:
        pytest.skip(gpu_problem)
    _, *tables = cli("bench", "-m", tiny_model, "--profile", "--repeats", 1).stdout.split("\n\n")
    assert [table.split(",")[0] for table in tables] == ["prefill", "decode"]
    for table in tables:
        assert all(f"\n{op} " in table for op in ("linear 144 x 48", "attention", "sampling", "idle"))
        assert sum(map(float, re.findall(r"([\d.]+)%", table))) == pytest.approx(100, abs=1)
