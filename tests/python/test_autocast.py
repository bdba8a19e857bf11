"""Autocast's dtypes, values and gradients against PyTorch's."""

import threading

import pytest
import torch

import treadle

# x and w are [4, 4] in f32, h is the same in 16 bits, p is h within (0, 1), and y holds classes.
EXPRESSIONS = [
    *[
        "x @ w",
        "h @ w",
        "x.double() @ w.double()",
        "T.mm(x, h)",
        "T.bmm(x[None], w[None])",
        "F.linear(x, w, w[0])",
    ],
    *["T.addmm(x, h, w)", "T.mv(x, w[0])", "T.einsum('ij,jk->ik', x, w)", "T.dot(x[0], w[0])"],
    "F.conv2d(x[None, None], w.view(4, 1, 2, 2), w[0])",
    "F.scaled_dot_product_attention(x[None], h[None], w[None], attn_mask=w)",
    *["F.cross_entropy(h, y)", "F.nll_loss(h, y)", "F.cross_entropy(h, y, weight=w[0].abs().detach())"],
    *["F.mse_loss(h, x)", "F.l1_loss(h, p)", "F.smooth_l1_loss(h, p)", "F.huber_loss(h, p)"],
    "F.binary_cross_entropy_with_logits(h, p)",
    *["h.softmax(1)", "h.log_softmax(0)", "F.layer_norm(h, (4,), w[0], w[1])", "F.cosine_similarity(h, p)"],
    *["h.sum()", "h.prod(0)", "h.cumsum(0)", "h.logsumexp(1)", "h.norm()", "h.mean()", "h.var()"],
    *[
        "h.exp()",
        "p.log()",
        "p.log1p()",
        "p.rsqrt()",
        "p.sqrt()",
        "h**2",
        "p**p",
        "h.square()",
        "F.softplus(h)",
    ],
    *["h.tanh()", "F.gelu(h)", "h + x", "h * h", "T.cat([h, x])", "h.clone().exp_()"],
]


def evaluate(library, expression, device, dtype):
    values = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(0)).tolist()
    x, w = (library.tensor(v, device=device, requires_grad=True) for v in values)
    h = (x + w).to(getattr(library, dtype))
    scope = {"T": library, "F": library.nn.functional, "x": x, "w": w, "h": h, "p": h.sigmoid()}
    scope["y"] = library.tensor([0, 3, 1, 1], device=device)
    with library.autocast(device, dtype=getattr(library, dtype)):
        result = eval(expression, scope)
    result.float().sin().sum().backward()
    return [(str(t.dtype).split(".")[-1], torch.tensor(t.tolist())) for t in (result, x.grad, w.grad)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_each_op_has_pytorchs_dtype_and_gradient(device, dtype):
    for expression in EXPRESSIONS:
        ours, theirs = (evaluate(library, expression, device, dtype) for library in (treadle, torch))
        assert [name for name, _ in ours] == [name for name, _ in theirs], expression
        for (_, got), (_, expected) in zip(ours, theirs, strict=True):
            roundings = 8 * torch.finfo(getattr(torch, dtype)).eps
            assert (got - expected).abs().max() <= roundings * (1 + expected.abs().max()), expression


def test_it_nests_decorates_and_holds_for_one_thread_and_device():
    x = treadle.ones(2, 2)
    seen = []

    @treadle.amp.autocast("cpu", dtype=treadle.float16)
    def decorated():
        return (x @ x).dtype

    with treadle.autocast("cpu"):
        assert treadle.is_autocast_enabled("cpu") and not treadle.is_autocast_enabled("cuda")
        with treadle.autocast("cpu", enabled=False):
            assert (x @ x).dtype == treadle.float32
        assert decorated() == treadle.float16
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            x @ treadle.ones(3, 3)
        assert (x @ x).dtype == treadle.get_autocast_dtype("cpu") == treadle.bfloat16
        thread = threading.Thread(target=lambda: seen.append((x @ x).dtype))
        thread.start()
        thread.join()
    with treadle.autocast("cuda"):
        assert seen == [(x @ x).dtype] == [treadle.float32]
    with pytest.raises(ValueError, match="bfloat16 or float16"):
        treadle.autocast("cpu", dtype=treadle.float64)


def test_backward_inside_it_keeps_each_ops_own_precision():
    x = treadle.full((1, 2, 2), 1 + 2**-12, requires_grad=True)
    y = treadle.bmm(x, x).sum()
    with treadle.autocast("cpu"):
        y.backward()
    assert x.grad[0, 0, 0].item() == 4 + 2**-10
