"""The paths that only large inputs take, against PyTorch in f64."""

import functools

import numpy as np
import pytest
import torch

import treadle

EXPRESSIONS = [
    *(f"{flags}.{op}({dim})" for flags, op in (("rare", "any"), ("(~rare)", "all")) for dim in ("", 0, 1)),
    *("rare.t().any(0)", "rare[1:].any(1)", "(rare & ~rare).any()", "(rare | ~rare).all()"),
    *("~mask", "mask & rare", "mask.t() | rare.t()", "mask.view(-1)[:-3] ^ rare.view(-1)[:-3]"),
    *("mask.nonzero()", "rare.view(8, -1, 8).nonzero()", "x[mask]", "x.tril(5)", "x.t().triu(-700)"),
    *(f"(x + 1000).{op}({dim})" for op in ("var", "std") for dim in ("", 0, 1)),
    *(f"x.view(16, 6, -1).{op}((0, 2))" for op in ("sum", "var", "amax")),
    *("x.view(-1, 6, 2).var((0, 2))", "x.argmax()", "x.view(3, -1).argmin(1)", "x.view(-1, 3).argmax(0)"),
    *("x.view(-1).cumsum(0)", "x.view(-1, 8).cumsum(0)", "x.softmax(0)", "x.view(-1, 8).log_softmax(0)"),
    *(f"x.view(-1)[: 9 * {n}].view(9, {n}).sort(stable=True).indices" for n in (1024, 1025, 4096, 4097)),
    *("x.view(16, -1).softmax(1)", "x.to(T.int64)", "x.double() + x[0]", "x.long()[labels]"),
    *(
        "x.t().index_select(0, labels * 100)",
        "x.t()[labels - 4]",
        "x.view(8, 129, -1).mT.index_select(1, labels)",
    ),
    *(
        f"{a} @ {b}"
        for a in ("whole.repeat(2, 1)", "whole.repeat(2, 1).t().contiguous().t()[3:]")
        for b in ("whole.t()", "whole.t().contiguous()")
    ),
    "T.nn.functional.cross_entropy(x, labels, x[0].abs(), ignore_index=3, label_smoothing=0.1)",
]


@functools.cache
def arrays():
    rng = np.random.default_rng(0)
    shape = (1032, 1040)
    return {
        "x": (rng.normal(0, 3, shape) * 256).round().astype(np.float32) / 256,  # exact after adding 1000
        "whole": rng.integers(-3, 4, (1001, 77)).astype(np.float32),  # whose products are exact
        "mask": rng.random(shape) < 0.5,
        "rare": rng.random(shape) < 5e-4,
        "labels": rng.integers(0, 9, shape[0]),
    }


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_agrees_with_pytorch(expression, device):
    theirs = {name: torch.from_numpy(array) for name, array in arrays().items()}
    ours = {name: treadle.from_numpy(array).to(device) for name, array in arrays().items()}
    expected = eval(expression, theirs | {"T": torch, "x": theirs["x"].double()}).numpy()
    for _ in range(2):  # kernels on the GPU alternate their direction
        actual = eval(expression, ours | {"T": treadle}).cpu().numpy()
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=1e-12, strict=False)


def test_a_row_that_is_not_finite_leaves_the_others_variances_alone():
    treadle.manual_seed(0)
    x = treadle.randn(200, 1000)
    clean = x.var(1)
    x[0, 0] = float("nan")
    x[1] *= 1e19
    spoiled = x.var(1)
    assert spoiled[0].isnan() and spoiled[1].isfinite() and treadle.equal(spoiled[2:], clean[2:])


@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_only_the_variances_that_overflow_are_redone_in_doubles(dims):
    values = np.random.default_rng(0).standard_normal((6, 5, 4), np.float32).transpose(2, 0, 1)
    values[3, 4, 2], values[1, 0, 3] = 3e37, -1e25
    if len(dims) < 3:
        values[2, 2, 1] = np.nan
    expected = values.astype(np.float64).std(dims, ddof=1)
    np.testing.assert_allclose(treadle.from_numpy(values).std(dims).numpy(), expected, rtol=1e-5)
