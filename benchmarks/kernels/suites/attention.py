from dataclasses import dataclass
from functools import cache
from itertools import accumulate, product
from typing import Any

import torch
from harness import Case, Expected, Gate, Ladder, Problem, Rung, Suite, roundoff, sum_error
from torch.nn.attention import SDPBackend, sdpa_kernel

from treadle import kernels

BF16, F16 = torch.bfloat16, torch.float16
PAGE_TOKENS = 64


@dataclass
class Definition:
    """Attention in f64, and bounds for a kernel that rounds its weights to `dtype`."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    visible: torch.Tensor
    dtype: torch.dtype
    scale: float = 0  # for the usual one

    def __post_init__(self) -> None:
        self.group, self.scale = self.q.shape[1] // self.k.shape[1], self.scale or self.q.shape[-1] ** -0.5
        self.k, self.v = (x.repeat_interleave(self.group, 1) for x in (self.k, self.v))
        scores = (self.scale * self.q @ self.k.mT).masked_fill_(~self.visible, -torch.inf)
        self.log_sums = scores.logsumexp(-1)
        self.weights = scores.softmax(-1).nan_to_num_()
        # An error in a score is a relative one in its weight, and in the total.
        largest = self.scale * self.q.norm(dim=-1).max() * self.k.norm(dim=-1).max() if scores.numel() else 0
        self.drift = 2 * sum_error(torch.as_tensor(largest), self.q.shape[-1]) + sum_error(
            torch.ones(()), max(scores.shape[-2:])
        )
        self.relative = roundoff(self.dtype) + self.drift
        self.underflow = self.visible.double() * torch.finfo(self.dtype).tiny * roundoff(self.dtype)
        self.out = self.weights @ self.v
        self.out_slack = (self.relative * self.weights + self.underflow) @ self.v.abs()

    def gradients(self, grad: torch.Tensor, at: Any) -> list[Expected]:
        mean = (grad * self.out).sum(-1, keepdim=True)
        slopes = self.weights * (grad @ self.v.mT - mean)
        mean_slack = (grad.abs() * (self.out_slack + self.relative * self.out.abs())).sum(-1, keepdim=True)
        slack = self.weights * (mean_slack + sum_error(grad.abs() @ self.v.abs().mT, grad.shape[-1]))
        slack += self.relative * slopes.abs() + self.underflow

        def by_key(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
            summed: torch.Tensor = (left.mT @ right).unflatten(1, (-1, self.group)).sum(2)
            return summed

        return [
            Expected(self.scale * slopes @ self.k, self.scale * slack @ self.k.abs(), at),
            Expected(self.scale * by_key(slopes, self.q), self.scale * by_key(slack, self.q.abs()), at),
            Expected(
                by_key(self.weights, grad),
                by_key(self.relative * self.weights + self.underflow, grad.abs()),
                at,
            ),
        ]


def visibility(queries: int, keys: int, causal: bool, window: int) -> torch.Tensor:
    age = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    return (age >= 0) & (age < (window or keys)) if causal else torch.ones_like(age, dtype=torch.bool)


def cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def attention(
    batch: int,
    heads: int,
    length: int | tuple[int, ...],
    size: int,
    *,
    dtype: torch.dtype = BF16,
    keys: int | tuple[int, ...] | None = None,
    group: int = 1,
    causal: bool = False,
    window: int = 0,
    tokens_first: bool = False,
    spread: float = 1,
    backward: bool = False,
) -> Problem:
    """Several lengths are packed end to end."""
    lengths = [x if isinstance(x, tuple) else (x,) for x in (length, length if keys is None else keys)]
    options: dict[str, Any] = {"causal": causal, "window": window}
    if isinstance(length, tuple):
        starts = [torch.tensor([0, *accumulate(x)], dtype=torch.int32) for x in lengths]
        options |= {"query_starts": starts[0], "key_starts": starts[1], "longest": max(map(max, lengths))}
    visible = torch.block_diag(*(visibility(m, n, causal, window) for m, n in zip(*lengths, strict=True)))

    def random(heads: int, tokens: int) -> torch.Tensor:
        if tokens_first:
            return torch.randn(batch, tokens, heads, size, dtype=dtype).transpose(1, 2)
        return torch.randn(batch, heads, tokens, size, dtype=dtype)

    q, grad = (random(heads, visible.shape[0]) for _ in range(2))
    k, v = (random(heads // group, visible.shape[1]) for _ in range(2))
    q *= spread
    out, log_sums = torch.empty_like(q), torch.empty(q.shape[:3])
    flops = 4 * batch * heads * size * visible.numel() // (2 if causal else 1)
    at = (slice(-1, None),) * 2 if flops > 2**33 else ...  # of a large problem, the last head is compared

    def forward_reference(*qkv: torch.Tensor) -> list[Expected]:
        exact = Definition(qkv[0][at], qkv[1][at], qkv[2][at], visible, dtype)
        return [Expected(exact.out, exact.out_slack, at), Expected(exact.log_sums, exact.drift, at)]

    if not backward:
        return Problem(
            inputs=[q, k, v],
            outputs=[out, log_sums],
            reference=forward_reference,
            kernel=lambda q, k, v, out, sums: kernels.attention(q, k, v, out=out, log_sums=sums, **options),
            peer=lambda q, k, v, *_: cudnn(q, k, v, causal),
            flops=flops,
            arithmetic="16-bit",
        )

    @cache
    def recorded() -> tuple[torch.Tensor, list[torch.Tensor]]:
        leaves = [x.detach().requires_grad_() for x in (q, k, v)]
        with torch.enable_grad():
            return cudnn(leaves[0], leaves[1], leaves[2], causal), leaves

    def kernel(*arrays: torch.Tensor) -> object:
        named = dict(zip(("q_grad", "k_grad", "v_grad"), arrays[6:], strict=True))
        return kernels.attention_backward(*arrays[:6], **named, **options)

    if q.is_cuda:
        kernels.attention(q, k, v, out=out, log_sums=log_sums, **options)
    return Problem(
        inputs=[grad, q, k, v, out, log_sums],
        outputs=[torch.empty_like(x) for x in (q, k, v)],
        reference=lambda grad, q, k, v, *_: Definition(q[at], k[at], v[at], visible, dtype).gradients(
            grad[at], at
        ),
        kernel=kernel,
        peer=lambda *_: torch.autograd.grad(*recorded(), grad, retain_graph=True),
        flops=flops * 5 // 2,  # the five products of a single pass
        arithmetic="16-bit",
    )


def rung_attention(heads: int, length: int) -> Problem:
    problem = attention(1, heads, length, 64, causal=True)
    whole: Any = problem.reference
    problem.outputs, problem.sizes = problem.outputs[:1], [heads, length]
    problem.reference = lambda *qkv: whole(*qkv)[0]
    problem.kernel = lambda q, k, v, out: kernels.attention(q, k, v, causal=True, out=out)
    return problem


def decode(rows: int, heads: int, kv_heads: int, length: int, size: int, window: int = 0) -> Problem:
    """Pages are shuffled, and rows end at different places in their last."""
    row_pages = -(-length // PAGE_TOKENS)
    pages = torch.randn(rows * row_pages, kv_heads, 2, PAGE_TOKENS, size, dtype=BF16)
    table = torch.randperm(rows * row_pages, dtype=torch.int32).view(rows, row_pages)
    positions = (length - 1 - 7 * torch.arange(rows, dtype=torch.int32) % PAGE_TOKENS).clamp(min=0)
    qkv = torch.randn(rows, heads + 2 * kv_heads, size, dtype=BF16)

    def reference(qkv: torch.Tensor, pages: torch.Tensor) -> list[Expected]:
        new = qkv[:, heads:].unflatten(1, (2, kv_heads)).transpose(1, 2)
        pages = pages.clone()
        pages[table[torch.arange(rows), positions // PAGE_TOKENS], :, :, positions % PAGE_TOKENS] = new
        k, v = pages[table].permute(3, 0, 2, 1, 4, 5).flatten(3, 4)
        age = positions.view(-1, 1, 1, 1) - torch.arange(k.shape[2], device=k.device)
        queries = qkv[:, :heads].unflatten(1, (kv_heads, -1))  # those of a group, as rows
        exact = Definition(queries, k, v, (age >= 0) & (age < (window or length)), BF16)
        return [Expected(exact.out.flatten(1, 2), exact.out_slack.flatten(1, 2)), Expected(pages)]

    return Problem(
        inputs=[qkv, pages],
        outputs=[torch.empty(rows, heads, size, dtype=BF16), pages],
        reference=reference,
        kernel=lambda qkv, pages, out, _: kernels.paged_attention(
            qkv, pages, table, positions, window=window, out=out
        ),
        bytes=pages.nbytes,
    )


def checked(sizes: tuple[int, ...], **common: Any) -> list[Case]:
    variants: list[tuple[int, int, Any, dict[str, Any]]] = [
        (1, 1, 1, {}),
        (2, 2, 0, {"keys": 5}),
        (2, 2, 5, {"keys": 0}),
        (2, 3, 333, {"keys": 270, "tokens_first": True}),
        (2, 6, 515, {"causal": True, "group": 3, "dtype": F16}),
        (1, 2, 400, {"causal": True, "keys": 130}),  # the first queries see nothing
        (1, 2, 70, {"causal": True, "keys": 700, "spread": 12}),  # maxima keep growing
        (6, 6, 600, {"causal": True, "window": 150}),  # more tiles than SMs
        (1, 4, (130, 0, 1, 300, 64), {"causal": True, "group": 2, "tokens_first": True}),
        (1, 2, (3, 200, 40), {"keys": (150, 0, 257)}),
    ]
    return [Case(*shape, size, **options, **common) for size, (*shape, options) in product(sizes, variants)]


def timed(**common: Any) -> list[Case]:
    shapes = (16, 12, 1024, 64), (4, 16, 4096, 128), (1, 16, 16_384, 128)
    masks: tuple[dict[str, Any], ...] = {"causal": True}, {}
    return [Case(*shape, **mask, **common) for shape, mask in product(shapes, masks)]


SUITES = [
    Suite("attention", attention, checked((40, 64, 128, 256)), timed(), "cuDNN", Gate(1.0)),
    Suite(
        "attention backward",
        attention,
        checked((64, 96, 128), backward=True),
        timed(backward=True),
        "cuDNN",
        Gate(0.85),
    ),
    Suite(
        "paged attention",
        decode,
        checked=[
            Case(1, 2, 1, 1, 64),
            Case(5, 6, 2, 200, 48),
            Case(1, 4, 4, 3000, 128),
            Case(3, 2, 1, 900, 256, window=300),
        ],
        timed=[Case(1, 32, 8, 32_768, 128), Case(32, 32, 8, 2048, 128)],
    ),
    Ladder(
        "attention",
        rung_attention,
        rungs=[
            Rung("1_materialised.cu"),
            Rung("2_online.cu"),
            Rung("3_tensor_cores.cu"),
            Rung("Hopper pipeline"),
        ],
        checked=[Case(1, 1), Case(3, 203)],
        timed=[Case(32, 2048)],
        peer="cuDNN",
    ),
]
