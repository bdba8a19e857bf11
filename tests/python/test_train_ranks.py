"""`treadle train` under mpirun."""

import os
import shutil
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file
from training_runs import (
    assert_same_bits,
    checkpoint_file,
    metrics,
    prose,
    saved_steps,
    train_arguments,
    wait_for_step,
    write_records,
)

FLAGS = {"context": 24, "steps": 8, "lr": 1e-3, "validation": 0.2, "precision": "f32"}


@pytest.fixture
def launcher():
    if not shutil.which("mpirun"):
        pytest.skip("Open MPI's mpirun is not on PATH")
    on_this_machine = ["--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "^tcp"]
    return ["mpirun", "--allow-run-as-root", "--bind-to", "none", *on_this_machine]


@pytest.fixture
def mpirun(launcher, program):
    def run(ranks, arguments):
        command = [*launcher, "-n", str(ranks), program, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def data(tmp_path):
    """The rows differ in their numbers of targets, so a mean of the ranks' means would be wrong."""
    pairs = [(prose(1, seed), prose(1 + seed % 2, seed + 1)) for seed in range(60)]
    return write_records(tmp_path / "a.jsonl", [{"prompt": p, "completion": c} for p, c in pairs])


def test_two_ranks_match_one_at_twice_the_batch(cli, mpirun, tiny_model, data, tmp_path):
    cli(*train_arguments(tiny_model, data, tmp_path / "one", batch=4, accumulate=2, **FLAGS))
    result = mpirun(2, train_arguments(tiny_model, data, tmp_path / "two", batch=2, accumulate=2, **FLAGS))
    assert result.returncode == 0 and result.stdout.count("wrote") == 1, result.stderr
    for field in "loss", "gradient_norm", "validation_loss":
        assert metrics(tmp_path / "two", field) == pytest.approx(metrics(tmp_path / "one", field), rel=1e-5)
    one, two = (load_file(checkpoint_file(tmp_path / name)) for name in ("one", "two"))
    torch.testing.assert_close(two["exp_avg"], one["exp_avg"], rtol=0, atol=1e-6)


@pytest.mark.full
def test_buckets_cover_every_gradient_once(cli, mpirun, tiny_model, data, tmp_path):
    """This model is large enough for several buckets. Two passes add up just as two ranks do."""
    (shape := tmp_path / "shape.json").write_text(
        '{"model_type": "gpt2", "vocab_size": 260, "n_embd": 512, "n_head": 8, "n_layer": 4}'
    )
    flags = FLAGS | {"from_scratch": True, "tokenizer": tiny_model, "batch": 1, "steps": 1, "validation": 0}
    cli(*train_arguments(shape, data, tmp_path / "one", accumulate=2, **flags))
    assert mpirun(2, train_arguments(shape, data, tmp_path / "two", **flags)).returncode == 0
    one, two = (load_file(checkpoint_file(tmp_path / name)) for name in ("one", "two"))
    torch.testing.assert_close(two["exp_avg"], one["exp_avg"], rtol=1e-5, atol=1e-9)


@pytest.mark.full
def test_a_signal_to_one_rank_saves_a_checkpoint(launcher, mpirun, program, tiny_model, data, tmp_path):
    out, flags = tmp_path / "out", FLAGS | {"batch": 1, "schedule": "constant", "warmup": 0, "resume": True}
    rank = [program, *train_arguments(tiny_model, data, out, **flags | {"steps": 10**6})]
    telling_its_pid = ["sh", "-c", 'echo $$; exec "$@"', "sh", *rank]
    command = [*launcher, "-n", "1", *rank, ":", "-n", "1", *telling_its_pid]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        wait_for_step(process, out, 3)
        os.kill(int(process.stdout.readline()), signal.SIGTERM)
        assert b"interrupted after step" in process.communicate()[1]
    flags["steps"] = saved_steps(out) + 3
    for folder in out, tmp_path / "unbroken":
        assert mpirun(2, train_arguments(tiny_model, data, folder, **flags)).returncode == 0
    assert_same_bits(out, tmp_path / "unbroken")


def test_one_rank_changes_nothing(cli, mpirun, tiny_model, data, tmp_path, device):
    """On a GPU, the gradients go through NCCL."""
    cli(*train_arguments(tiny_model, data, tmp_path / "alone", batch=2, device=device, **FLAGS))
    result = mpirun(1, train_arguments(tiny_model, data, tmp_path / "out", batch=2, device=device, **FLAGS))
    assert result.returncode == 0, result.stderr
    assert_same_bits(tmp_path / "out", tmp_path / "alone")


@pytest.mark.full
def test_a_failure_on_one_rank_ends_them_all(mpirun, tiny_model, data, tmp_path):
    data.write_text(data.read_text() + "{}\n")
    result = mpirun(2, train_arguments(tiny_model, data, tmp_path / "out"))
    assert result.returncode != 0 and result.stderr.count("line 61") == 1


def test_another_launcher_is_refused(cli, tiny_model, data, tmp_path):
    arguments = train_arguments(tiny_model, data, tmp_path / "out")
    assert "only Open MPI's mpirun" in cli(*arguments, env={"PMI_SIZE": 2}, status=1).stderr


def test_the_program_is_not_linked_with_mpi_or_nccl(program):
    loaded = subprocess.run(program, env=os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"}, capture_output=True)
    assert b"libc.so" in loaded.stdout and b"libmpi" not in loaded.stdout and b"libnccl" not in loaded.stdout
