"""Fixtures that run the built programs and make models for them."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("TREADLE_PROGRAM", ROOT / "build/test/treadle")).resolve()
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:  # PyTorch's threads spin for cores that the other workers hold
    os.environ["OMP_NUM_THREADS"] = "1"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, as would its children

# `import treadle` finds the package built beside the program, here and in any Python that a test starts.
sys.path.insert(0, str(PROGRAM.parent / "python"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))
sys.path.append(str(ROOT / "benchmarks/kernels"))  # the harness and its suites


def run_python(source):
    """Runs code in a fresh interpreter, which must succeed without a word on stderr."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the slow tests too")
    parser.addoption("--train-minutes", type=float, help="fine-tune GPT-2 for this long, not for a few steps")


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not item.config.getoption("--full"):
        pytest.skip("runs with --full")


@pytest.fixture(scope="session")
def program():
    return PROGRAM


@pytest.fixture(scope="session")
def cli(program):
    """Runs the program, and checks its exit status. A None in `env` removes that variable."""

    def run(*args, stdin=b"", env=None, status=0):
        variables = {
            name: str(value) for name, value in (os.environ | (env or {})).items() if value is not None
        }
        result = subprocess.run(
            [program, *map(str, args)], input=stdin, env=variables, capture_output=True, timeout=600
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def gpu_problem(program, tiny_model):
    """Why the program cannot use a GPU, or None if it can."""
    command = [program, "generate", "-m", tiny_model, "--device", "cuda", "-n", "0", "a"]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stderr.strip() if "no GPU is available" in result.stderr else None


@pytest.fixture(params=["cpu", "cuda"])
def device(request, gpu_problem):
    if request.param == "cuda" and gpu_problem:
        pytest.skip(gpu_problem)
    return request.param


@pytest.fixture(scope="session")
def gpu():
    """Skips a test of the kernel library where there is no GPU."""
    import treadle

    if not treadle.cuda.is_available():
        pytest.skip("no GPU is available")


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("TREADLE_TEST_DATA"):
        pytest.skip("TREADLE_TEST_DATA is not set")
    return Path(os.environ["TREADLE_TEST_DATA"])


@pytest.fixture
def published(public_data):
    """Loads one of the public tokenizers with Hugging Face's library."""
    from tokenizers import Tokenizer

    def load(name):
        text = (public_data / "tokenizers" / name / "tokenizer.json").read_text(encoding="utf-8")
        # The public copy of Llama 2's has plain spaces for no-break ones, in four tokens and three merges.
        for entry in '"_":', '"__":', '"____":', '"▁_":', '"_ _",', '"__ __",', '"▁ _",':
            text = text.replace(entry.replace("_", " "), entry.replace("_", "\xa0"))
        return Tokenizer.from_str(text)

    return load


@pytest.fixture(scope="session")
def hub_model(program):
    """Has Treadle download a model, and returns its folder. Skips where the hub cannot be reached."""

    def fetch(name):
        result = subprocess.run([program, "inspect", "-m", name, "--json"], capture_output=True, text=True)
        if any(reason in result.stderr for reason in ("cannot reach", "HF_HUB_OFFLINE", "HTTP 40")):
            pytest.skip(result.stderr.strip())
        assert result.returncode == 0, result.stderr
        return Path(json.loads(result.stdout)["folder"])

    return fetch


def save_tiny_model(folder, **save_options):
    from checkpoints import TINY_GPT2, random_model, save_byte_tokenizer

    random_model("gpt2", TINY_GPT2).save_pretrained(folder, **save_options)
    save_byte_tokenizer(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_sharded_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("sharded"), max_shard_size="200KB")
