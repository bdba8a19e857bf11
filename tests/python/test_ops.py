"""Compares every op, forward and backward, with PyTorch on the CPU. op_table.py says what to try."""

import functools
import itertools
import math
import operator
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from bad_calls import BAD_CALLS, BAD_INDICES
from harness import Expected
from op_inputs import (
    DTYPES,
    FLOATS,
    INF,
    NAN,
    Input,
    extreme,
    not_finite,
    positive,
)
from op_table import OPS
from suites.attention import Definition

import treadle

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

REFUSALS = (IndexError, ValueError, TypeError, RuntimeError)
EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
LARGE_DTYPES = ("float32", "bfloat16", "int64", "bool")  # one of each kind keeps the suite quick
# Older PyTorch gives the whole gradient to a value that lies on one of clamp's bounds.
CLAMP_TIES_ARE_OUTDATED = torch.func.grad(lambda x: x.clamp(min=1))(torch.tensor(1.0)) == 1


@pytest.fixture(scope="module", autouse=True)
def single_threaded_pytorch():
    """Its idle threads would spin on the cores that Treadle's need."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


# Tensors in and out.


def dtype_name(tensor):
    return str(tensor.dtype).rpartition(".")[2]


def rounded(array, dtype):
    """NumPy has no bfloat16, so float32 carries it."""
    if dtype == "bfloat16":
        return torch.from_numpy(np.array(array, "float32")).bfloat16().float().numpy()
    return np.array(array).astype(dtype)


@functools.lru_cache(maxsize=4096)
def stored_values(spec, dtype, seed):
    """What lies in memory under an input; `laid_out` views it."""
    shape = spec.shape
    if shape:
        shape = {
            "contiguous": shape,
            "transposed": shape[::-1],
            "stepped": (*shape[:-1], 2 * shape[-1] + 1),
            "expanded": (1, *shape[1:]),
        }[spec.layout]
    return rounded(spec.values(np.random.default_rng(seed), shape, dtype), dtype)


def laid_out(memory, spec):
    if spec.layout == "contiguous" or not spec.shape:
        return memory
    if spec.layout == "transposed":
        return memory.permute(*reversed(range(memory.dim())))
    return memory[..., 1::2] if spec.layout == "stepped" else memory.expand(*spec.shape)


@dataclass(frozen=True)
class Side:
    """One party to a comparison."""

    library: object
    device: str = "cpu"
    widened: bool = False  # holds every float as float64, after rounding it like the others

    def memory(self, spec, dtype, seed):
        dtype = spec.dtype or dtype
        tensor = self.library.from_numpy(stored_values(spec, dtype, seed).copy())
        held = "float64" if self.widened and dtype in FLOATS else dtype
        return tensor.to(getattr(self.library, held)).to(self.device)

    def tensors(self, inputs, dtype="float32"):
        return [laid_out(self.memory(spec, dtype, seed), spec) for seed, spec in enumerate(inputs)]

    def output_gradient(self, index, shape):
        """Values that every dtype holds exactly, so that all sides start from the same ones."""
        return self.memory(Input(tuple(shape), dtype="bfloat16"), None, seed=100 + index)


PYTORCH, TRUTH = Side(torch), Side(torch, widened=True)


@dataclass(frozen=True)
class Result:
    dtype: str
    values: np.ndarray

    @staticmethod
    def of(value):
        if not hasattr(value, "dtype"):
            return Result(type(value).__name__, np.array(value))
        dtype, tensor = dtype_name(value), value.detach().cpu()
        return Result(dtype, (tensor.float() if dtype == "bfloat16" else tensor).numpy())

    def __str__(self):
        return f"{self.dtype}{list(self.values.shape)}"


def evaluate(side, op, inputs, dtype, backward):
    """The op's outputs and gradients, by name."""
    leaves, arguments = [], []
    for position, spec in enumerate(inputs):
        memory = side.memory(spec, dtype, position)
        wanted = backward and spec.differentiable and (spec.dtype or dtype) in FLOATS
        if op.in_place and position == 0:
            leaves.append(memory.requires_grad_(wanted))
            written = memory.clone()  # autograd forbids writing to a leaf
            arguments.append(laid_out(written, spec))
        else:
            leaves.append(laid_out(memory, spec).detach().requires_grad_(wanted))
            arguments.append(leaves[-1])

    returned = op.call(side.library, *arguments)
    is_single = hasattr(returned, "dtype") or isinstance(returned, int | float)
    outputs = [returned] if is_single else list(returned)
    if op.in_place:
        assert returned is arguments[0], "an in-place op must return its first argument"
        outputs = [written]  # all of it, so that a write between the view's elements shows
    results = {f"output {i}": Result.of(output) for i, output in enumerate(outputs)}

    recorded = [(i, output) for i, output in enumerate(outputs) if getattr(output, "requires_grad", False)]
    for i, output in recorded:
        output.backward(side.output_gradient(i, output.shape).to(output.dtype), retain_graph=True)
    for i, leaf in enumerate(leaves):
        if leaf.requires_grad and recorded:
            gradient = side.library.zeros_like(leaf) if leaf.grad is None else leaf.grad
            results[f"gradient {i}"] = Result.of(gradient)
    return results


# Judging results.


def tolerance(expected, dtype, terms):
    """The error allowed in each element: a few roundings to the dtype, plus those of a sum of `terms` terms,
    which is kept in at least float32 and whose errors add like a random walk."""
    magnitudes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
    # Terms that cancel leave an error on the scale of the typical element, which a few elements cannot show.
    typical = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 0.0
    if expected.size < 16:
        typical = max(typical, 1.0)
    accumulator = min(EPSILON[dtype], EPSILON["float32"])
    relative = 2 * EPSILON[dtype] + accumulator * (24 + 8 * math.sqrt(terms))
    residue = np.where(magnitudes < 4 * accumulator, 16 * accumulator, 0)  # of terms that cancel entirely
    subnormal = 2.0**-23 if dtype == "float16" else 0
    return relative * (magnitudes + typical) + residue + subnormal


def mismatches(actual, expected, dtype, terms):
    """Which elements are wrong. No terms means no arithmetic, and so no tolerance."""
    wrong = (actual != expected) & ~((actual != actual) & (expected != expected))
    if dtype in FLOATS and terms and wrong.any():
        expected = expected.astype("float64")
        wrong &= ~(np.abs(actual - expected) <= tolerance(expected, dtype, terms))
    return wrong


def worst_element(actual, expected, wrong):
    errors = np.nan_to_num(np.abs(actual.astype("float64") - expected.astype("float64")), nan=INF)
    at = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), wrong.shape)
    return f"{wrong.sum()}/{wrong.size} wrong; {list(map(int, at))} is {actual[at]}, not {expected[at]}"


def summed_terms(op, inputs, name, result):
    if op.exact and name.startswith("output"):
        return 0
    folded = max(math.prod(spec.shape) for spec in inputs) // max(result.values.size, 1)
    longest = max((size for spec in inputs for size in spec.shape), default=1) if op.sums else 1
    return max(folded, longest, 1)


def beyond_attention_bounds(inputs, dtype, actual, name, is_causal=False, scale=0):
    """Which elements of a result are further from the truth than rounding the weights can explain."""
    grad = TRUTH.output_gradient(0, actual["output 0"].values.shape)
    q, k, v, grad = (x[(None,) * (4 - x.dim())] for x in (*TRUTH.tensors(inputs, dtype), grad))
    visible = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool)
    exact = Definition(q, k, v, visible.tril() if is_causal else visible, getattr(torch, dtype), scale)
    gradients = {f"gradient {i}": expected for i, expected in enumerate(exact.gradients(grad, ...))}
    expected = {"output 0": Expected(exact.out, exact.out_slack), **gradients}[name]
    got = torch.from_numpy(actual[name].values).to(exact.dtype)
    return (expected.excess(got.reshape(expected.value.shape)) > 1).reshape(got.shape).numpy()


def differences(actual, expected, terms_of, truth, beyond_bounds=None):
    """An element is right if it is near PyTorch's, or near the truth, from which PyTorch's own sums drift."""
    if actual.keys() != expected.keys():
        yield f"gives {list(actual)}, not {list(expected)}"
        return
    for name, wanted in expected.items():
        got = actual[name]
        if str(got) != str(wanted):
            yield f"{name} is {got}, not {wanted}"
            continue
        terms, reference = terms_of(name, wanted), wanted.values
        wrong = mismatches(got.values, reference, wanted.dtype, terms)
        if wrong.any() and terms and wanted.dtype in FLOATS:
            reference = rounded(truth()[name].values, wanted.dtype)
            wrong &= mismatches(got.values, reference, wanted.dtype, terms)
            if beyond_bounds:
                wrong &= beyond_bounds(name)
        if wrong.any():
            yield f"{name}: {worst_element(got.values, reference, wrong)}"


def reference_results(op, inputs, dtype):
    """PyTorch's results, or None if it refuses, and whether they include gradients."""
    for seed, spec in enumerate(inputs):
        stored_values(spec, spec.dtype or dtype, seed)  # a fault in the table must not pass for a refusal
    # At NaN and infinity, gradients are accidents of how a formula is written.
    is_finite = not any(spec.values in (extreme, not_finite) for spec in inputs)
    has_gradient = is_finite and dtype in FLOATS and op.differentiable
    if "clamp" in op.name and CLAMP_TIES_ARE_OUTDATED:
        has_gradient = False
    for backward in (True, False) if has_gradient else (False,):
        try:
            return evaluate(PYTORCH, op, inputs, dtype, backward), backward
        except REFUSALS:
            continue
    return None, False


def describe(spec):
    notable = spec.values.__name__ not in ("normal", "draw")
    details = [spec.dtype, spec.layout != "contiguous" and spec.layout, notable and spec.values.__name__]
    return " ".join([str(list(spec.shape)), *filter(None, details)])


def report(failures, tried):
    assert tried, "PyTorch refused every case"
    if failures:
        pytest.fail("\n".join([f"{len(failures)} failures in {tried} cases", *failures]), pytrace=False)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_op_agrees_with_pytorch(op, device):
    failures, tried = [], 0
    for inputs, dtype in itertools.product(op.cases, op.dtypes):
        if dtype not in LARGE_DTYPES and any(math.prod(spec.shape) > 50_000 for spec in inputs):
            continue
        expected, backward = reference_results(op, inputs, dtype)
        # PyTorch lets some dtypes through only when there is nothing to compute.
        filled = [replace(spec, shape=tuple(max(size, 1) for size in spec.shape)) for spec in inputs]
        is_accident = (
            dtype not in FLOATS and filled != list(inputs) and reference_results(op, filled, dtype)[0] is None
        )
        if expected is None or is_accident:
            continue
        tried += 1
        try:
            actual = evaluate(Side(treadle, device), op, inputs, dtype, backward)
        except Exception as error:
            problems = [f"raises {error!r}"]
        else:
            truth = functools.cache(functools.partial(evaluate, TRUTH, op, inputs, dtype, backward))
            terms_of = functools.partial(summed_terms, op, inputs)
            beyond_bounds = None
            if op.attention is not None and device == "cuda" and dtype in ("bfloat16", "float16"):
                beyond_bounds = functools.partial(
                    beyond_attention_bounds, inputs, dtype, actual, **op.attention
                )
            problems = differences(actual, expected, terms_of, truth, beyond_bounds)
        failures += [f"{dtype} ({', '.join(map(describe, inputs))}): {problem}" for problem in problems]
    report(failures, tried)


# Promotion.

PROMOTING = {
    **{
        name: lambda T, a, b, name=name: getattr(operator, name)(a, b)
        for name in ("add", "truediv", "pow", "lt")
    },
    "maximum": lambda T, a, b: T.maximum(a, b),
    "where": lambda T, a, b: T.where(T.tensor(True), a, b),
    "iadd": lambda T, a, b: a.clone().add_(b) if hasattr(a, "dtype") else a + b,
}
OPERANDS = [*(Input(shape, positive, dtype=dtype) for shape in ((3,), ()) for dtype in DTYPES), True, 2, 2.5]


@pytest.mark.parametrize("name", PROMOTING)
def test_promotion_agrees_with_pytorch(name, device):
    def outcome(side, pair):
        operands = [side.memory(x, None, seed) if isinstance(x, Input) else x for seed, x in enumerate(pair)]
        return Result.of(PROMOTING[name](side.library, *operands))

    failures, tried = [], 0
    for pair in itertools.product(OPERANDS, repeat=2):
        try:
            expected = outcome(PYTORCH, pair)
        except REFUSALS:
            continue
        tried += 1
        label = " with ".join(describe(x) if isinstance(x, Input) else repr(x) for x in pair)
        try:
            actual = outcome(Side(treadle, device), pair)
        except REFUSALS as error:
            failures.append(f"{label}: raises {error!r}")
            continue
        if (
            str(actual) != str(expected)
            or mismatches(actual.values, expected.values, expected.dtype, 1).any()
        ):
            failures.append(f"{label}: {actual} {actual.values}, not {expected} {expected.values}")
    report(failures, tried)


# Bad calls.


def pytorch_refusal(bad):
    with pytest.raises(REFUSALS) as refusal:
        bad.call(torch, *PYTORCH.tensors(bad.inputs))
    return next(kind for kind in REFUSALS if isinstance(refusal.value, kind))


def assert_mentions(error, mentions):
    missing = [
        word for word in mentions.split() if not re.search(rf"(?<!\d){re.escape(word)}(?!\d)", str(error))
    ]
    assert not missing, f"{error!r} does not mention {missing}"


@pytest.mark.parametrize("bad", BAD_CALLS, ids=lambda bad: bad.mentions or "unnamed")
def test_bad_call_raises_what_pytorch_raises(bad, device):
    kind, tensors = pytorch_refusal(bad), Side(treadle, device).tensors(bad.inputs)
    with pytest.raises(kind) as refusal:
        bad.call(treadle, *tensors)
    assert_mentions(refusal.value, bad.mentions)


@pytest.mark.parametrize("bad", BAD_INDICES, ids=lambda bad: bad.mentions)
def test_bad_index_raises_and_the_process_carries_on(bad, device):
    kind = IndexError if device == "cuda" else pytorch_refusal(bad)
    tensors = Side(treadle, device).tensors(bad.inputs)
    with pytest.raises(kind) as refusal:
        bad.call(treadle, *tensors).cpu()
    assert treadle.ones(3, device=device).sum().item() == 3
    assert_mentions(refusal.value, bad.mentions)


def test_mixing_devices_raises(device):
    if device == "cpu":
        pytest.skip("needs a second device")
    here, there = treadle.ones(3, 3), treadle.ones(3, 3, device=device)
    for call in (treadle.add, treadle.matmul, lambda a, b: treadle.cat([a, b])):
        with pytest.raises(RuntimeError, match="cpu.*cuda|cuda.*cpu"):
            call(here, there)
    assert (there + treadle.tensor(2.0)).tolist() == [[3] * 3] * 3


# Printing.

PRINTED = {
    "scalar": lambda T: T.tensor(2.5),
    "whole floats": lambda T: T.tensor([[1.0, -20.0], [300.0, 4.0]]),
    "fractions": lambda T: T.tensor([0.1, -2.25, 30.0]),
    "tiny": lambda T: T.tensor([1e-6, 2e-5]),
    "huge": lambda T: T.tensor([1e9, 2e9]),
    "wide range": lambda T: T.tensor([0.5, 5000.0]),
    "not finite": lambda T: T.tensor([NAN, INF, -INF, 1.5]),
    "zeros": lambda T: T.zeros(2, 3),
    "empty": lambda T: T.zeros(0),
    "empty matrix": lambda T: T.zeros(0, 3, dtype=T.int64),
    "wrapped line": lambda T: T.arange(50) / 8,
    "four dimensions": lambda T: T.arange(24).view(2, 2, 2, 3),
    "transposed": lambda T: T.arange(6).view(2, 3).t(),
    "long vector": lambda T: T.arange(1001),
    "large block": lambda T: T.arange(2000).view(10, 10, 20) / 4,
    "leaf": lambda T: T.ones(2, requires_grad=True),
    **{dtype: lambda T, dtype=dtype: T.tensor([0, 1.5, 100]).to(getattr(T, dtype)) for dtype in DTYPES},
}


@pytest.mark.parametrize("name", PRINTED)
def test_prints_as_pytorch_does(name):
    assert repr(PRINTED[name](treadle)) == repr(PRINTED[name](torch)).replace("torch.", "treadle.")


# Random tensors. Their streams are not PyTorch's, so they are held to their distributions.

DRAWS = 200_000
WEIGHTS = [1.0, 0.0, 2.0, 5.0]


def normal_cdf(x):
    return (1 + math.erf(x / math.sqrt(2))) / 2


def weights_cdf(x):
    return sum(WEIGHTS[: int(x) + 1]) / sum(WEIGHTS)


def filled(value, device):
    return treadle.full((DRAWS,), value, device=device)


# How to draw on a device, and the chance of a value no greater than x.
DISTRIBUTIONS = {
    "rand": (lambda d: treadle.rand(DRAWS, device=d), lambda x: x),
    "rand float64": (lambda d: treadle.rand(DRAWS, dtype=treadle.float64, device=d), lambda x: x),
    "randn": (lambda d: treadle.randn(DRAWS, device=d), normal_cdf),
    "randn float16": (lambda d: treadle.randn(DRAWS, dtype=treadle.float16, device=d), normal_cdf),
    "randint": (lambda d: treadle.randint(-3, 4, (DRAWS,), device=d), lambda x: (x + 4) / 7),
    "randint wide": (lambda d: treadle.randint(0, 3 << 40, (DRAWS,), device=d), lambda x: x / (3 << 40)),
    "uniform_": (lambda d: filled(0.0, d).uniform_(-2, 6), lambda x: (x + 2) / 8),
    "normal_": (lambda d: filled(0.0, d)[::2].normal_(3, 2), lambda x: normal_cdf((x - 3) / 2)),
    "bernoulli": (lambda d: treadle.bernoulli(filled(0.3, d)), lambda x: {0: 0.7, 1: 1}[x]),
    "bernoulli_": (lambda d: filled(0.0, d).bernoulli_(0.9), lambda x: {0: 0.1, 1: 1}[x]),
    "dropout": (lambda d: treadle.nn.functional.dropout(filled(1.0, d), 0.75), lambda x: {0: 0.75, 4: 1}[x]),
    "multinomial": (lambda d: treadle.tensor(WEIGHTS, device=d).multinomial(DRAWS, True), weights_cdf),
    "multinomial, first of two": (
        lambda d: treadle.tensor(WEIGHTS, device=d).repeat(DRAWS, 1).multinomial(2)[:, 0],
        weights_cdf,
    ),
    "randperm, first half": (lambda d: treadle.randperm(DRAWS, device=d)[: DRAWS // 2], lambda x: x / DRAWS),
}


def drawn(draw, device, seed=None):
    if seed is not None:
        treadle.manual_seed(seed)
    return draw(device).cpu().double().numpy()


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_random_op_follows_its_distribution(name, device):
    draw, cdf = DISTRIBUTIONS[name]
    values, following = drawn(draw, device, seed=1), drawn(draw, device)
    # Kolmogorov's bound and five standard errors: chance exceeds either less than once in a million.
    noise = 1 / math.sqrt(values.size)
    for x in np.unique(np.quantile(values, np.linspace(0, 1, 41), method="lower")):
        assert np.mean(values <= x) == pytest.approx(cdf(x), abs=2.7 * noise), f"at {x}"
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 5 * noise, "neighbours are correlated"
    assert abs(np.corrcoef(values, following)[0, 1]) < 5 * noise, "successive tensors are correlated"
    assert np.array_equal(values, drawn(draw, device, seed=1))
    assert not np.array_equal(values, drawn(draw, device, seed=2))


@pytest.mark.parametrize("dtype", FLOATS)
def test_rand_stays_below_one(dtype, device):
    values = drawn(lambda d: treadle.rand(DRAWS, dtype=getattr(treadle, dtype), device=d), device, seed=1)
    assert 0 <= values.min() < 0.01 and 0.99 < values.max() < 1


def test_draws_without_replacement_never_repeat(device):
    treadle.manual_seed(1)
    assert sorted(treadle.randperm(1031, device=device).tolist()) == list(range(1031))
    rows = treadle.tensor(WEIGHTS, device=device).repeat(100, 1).multinomial(3).tolist()
    assert all(sorted(row) == [0, 2, 3] for row in rows)


def test_dropout_masks_the_gradient_as_it_masks_the_values(device):
    x = treadle.ones(1031, device=device, requires_grad=True)
    y = treadle.nn.functional.dropout(x, 0.5)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()
    assert treadle.nn.functional.dropout(x, 0.5, training=False).tolist() == x.tolist()
