from functools import partial
from itertools import product
from typing import Any

import torch
from harness import Case, Expected, Gate, Ladder, Problem, Rung, Suite, roundoff, sum_error
from torch.nn import functional

from treadle import kernels

F64, F32, BF16, F16 = torch.float64, torch.float32, torch.bfloat16, torch.float16
FP8, I8 = torch.float8_e4m3fn, torch.int8
ACTIVATIONS = {
    "identity": lambda x: x,
    "relu": torch.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


def matrices(shape: tuple[int, ...], dtype: torch.dtype, transposed: bool, shift: int) -> torch.Tensor:
    """Random matrices that start `shift` elements off alignment."""
    *batch, rows, columns = shape
    count = shift + torch.Size(shape).numel()
    flat = torch.randint(-128, 128, (count,), dtype=I8) if dtype == I8 else torch.randn(count).to(dtype)
    return flat[shift:].view(*batch, columns, rows).mT if transposed else flat[shift:].view(shape)


def cublas(tf32: bool, one: torch.Tensor, a: torch.Tensor, b: torch.Tensor, *rest: torch.Tensor) -> object:
    torch.backends.cuda.matmul.allow_tf32 = tf32
    try:
        if a.dtype == FP8:
            return torch._scaled_mm(a, b, one, one, out_dtype=BF16)
        return torch._int_mm(a, b) if a.dtype == I8 else torch.matmul(a, b, out=rest[-1])
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def gemm(
    m: int,
    n: int,
    k: int,
    layout: str = "NT",
    dtype: torch.dtype = BF16,
    *,
    batch: tuple[int, ...] = (),
    shift: int = 0,
    tf32: bool = False,
    out: torch.dtype | None = None,
    scales: str = "",
    bias: bool = False,
    activation: str = "identity",
    gated: bool = False,
    residual: torch.dtype | None = None,
) -> Problem:
    """In `layout`, T marks an operand stored transposed: a layer is NT, and its gradients NN and TN."""
    a = matrices((*batch, m, k), dtype, layout[0] == "T", shift)
    b = matrices((*batch, k, n), dtype, layout[1] == "T", shift)
    shape = (*batch, m, n // 2 if gated else n)
    factors = [torch.rand(size if scales == "each" else 1) + 0.5 if scales else None for size in (m, n)]
    addends = [torch.randn(n) if bias else None, torch.randn(shape, dtype=residual) if residual else None]
    # Of a large product, about 300 rows are compared. The step is odd, so it meets every place in a tile.
    rows = (..., slice(None, None, m // 300 | 1 if m * n * k > 2**32 else 1), slice(None))
    # TF32 rounds both factors to f16's precision. Hopper's FP8 truncates a running sum to 14 bits eight times
    # in each stretch, when it holds 1/8, 2/8 and so on of the terms.
    product_error = 2 * roundoff(F16) if tf32 else 4.5 * 2.0**-13 if dtype == FP8 else 0

    def reference(a: torch.Tensor, b: torch.Tensor, *extras: torch.Tensor | None) -> Expected:
        a_scale, b_scale, bias, residual = extras
        a, b = a.double(), b.double()
        if a_scale is not None and b_scale is not None:
            a, b = a * a_scale[:, None], b * b_scale
        y, magnitude = a[rows] @ b, a[rows].abs() @ b.abs()
        if bias is not None:
            y, magnitude = y + bias, magnitude + bias.abs()
        slack = sum_error(magnitude, k, F64 if dtype == F64 else F32) + product_error * magnitude
        activate = ACTIVATIONS[activation]
        if activation != "identity":
            slack = 1.2 * slack  # the steepest slope of any of them
        if gated:
            gate, value = activate(y[..., ::2]), y[..., 1::2]
            y, slack = (
                gate * value,
                slack[..., ::2] * (value.abs() + slack[..., 1::2]) + slack[..., 1::2] * gate.abs(),
            )
        else:
            y = activate(y)
        if residual is not None:
            y, slack = y + residual[rows], slack + roundoff() * residual[rows].abs()
        return Expected(y, 0.0 if result.dtype == torch.int32 else slack, at=rows)

    def kernel(a: torch.Tensor, b: torch.Tensor, *rest: torch.Tensor) -> object:
        named = dict(zip(("a_scale", "b_scale", "bias", "residual", "out"), rest, strict=True))
        return kernels.gemm(a, b, activation=activation, gated=gated, tf32=tf32, **named)

    result = torch.empty(shape, dtype=out or {FP8: BF16, I8: torch.int32}.get(dtype, dtype))
    return Problem(
        inputs=[a, b, *factors, *addends],
        outputs=[result],
        reference=reference,
        kernel=kernel,
        peer=partial(cublas, tf32, torch.ones(())),
        flops=2 * torch.Size(batch).numel() * m * n * k,
        arithmetic="tf32" if tf32 else "8-bit" if a.itemsize == 1 else "16-bit" if a.itemsize == 2 else "f32",
    )


def rung_product(m: int, n: int, k: int, dtype: torch.dtype = BF16) -> Problem:
    problem = gemm(m, n, k, "NN", dtype)
    whole = problem.reference
    problem.inputs, problem.sizes = problem.inputs[:2], [m, n, k]
    problem.reference = lambda a, b: whole(a, b, None, None, None, None)
    problem.kernel = lambda a, b, out: kernels.gemm(a, b, out=out)
    return problem


# Each layer's [outputs, inputs].
GPT2 = (2304, 768), (768, 768), (3072, 768), (768, 3072)
LLAMA_8B = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)
QWEN3_SMALL = (4096, 1024), (1024, 2048), (6144, 1024), (1024, 3072)

LAYOUTS = "NT", "NN", "TN", "TT"
CUBES = [(side, side, side) for side in (1024, 2048, 4096, 8192)]
LAYERS = [(tokens, *layer) for tokens in (512, 16_384) for layer in GPT2 + LLAMA_8B]


def training(dtype: torch.dtype) -> list[Case]:
    return [
        Case(*shape, dtype)
        for t, o, i in CUBES + LAYERS
        for shape in ((t, o, i, "NT"), (t, i, o, "NN"), (o, i, t, "TN"))
    ]


# Between them, these reach every kernel and tile width on an H100, with edges on all sides.
SMALL = (0, 8, 8), (8, 8, 0), (1, 1, 1), (3, 1000, 4099), (77, 131, 203), (200, 136, 1048), (744, 760, 9000)
WIDE = [(504, 32 * width - 24, 1000) for width in range(64, 257, 32)] + [(2100, 2600, 136), (2049, 2601, 77)]
EPILOGUES: tuple[dict[str, Any], ...] = (
    {"bias": True},
    {"bias": True, "activation": "gelu", "out": F32},
    {"bias": True, "activation": "gelu_tanh"},
    {"bias": True, "activation": "silu", "gated": True},
    {"bias": True, "residual": F32, "out": F32},
    {"bias": True, "residual": BF16},
    {"out": F32},
    {"bias": True, "residual": BF16, "activation": "relu"},
    {"gated": True, "activation": "silu", "residual": F32, "scales": "each"},
)
FUSED = (20, 1030, 512), (300, 264, 520), (1500, 2008, 72), (1500, 2010, 72)
HOPPER_FUSED = (50, 1008, 3000), (33, 20_016, 520), (100, 3056, 2000), (2100, 4080, 136)

SUITES = [
    Suite(
        "gemm bf16",
        gemm,
        checked=[Case(*shape, layout) for shape, layout in product(SMALL, LAYOUTS)]
        + [Case(*shape, LAYOUTS[i % 4]) for i, shape in enumerate(WIDE)]
        + [Case(*shape, **epilogue) for shape, epilogue in product(FUSED + HOPPER_FUSED, EPILOGUES)]
        + [Case(*shape, **epilogue) for shape, epilogue in product(WIDE[:7], EPILOGUES[3:6])]
        + [Case(136, 200, 72, layout, batch=(size,)) for layout, size in product(LAYOUTS, (3, 70))]
        + [Case(136, 200, 72, layout, shift=1, batch=(2,)) for layout in LAYOUTS],
        timed=training(BF16),
        peer="cuBLAS",
        gate=Gate(1.0, least=0.85),
    ),
    Suite(
        "gemm f16",
        gemm,
        checked=[Case(*shape, layout, F16) for shape, layout in product([SMALL[5], WIDE[-2]], LAYOUTS)]
        + [Case(*shape, "NT", F16, activation="gelu_tanh", gated=True) for shape in FUSED]
        + [Case(*shape, "NN", F16, residual=F16, batch=(2,)) for shape in FUSED],
        timed=training(F16),
        peer="cuBLAS",
        gate=Gate(1.0, least=0.85),
    ),
    Suite(
        "gemm ragged",
        gemm,
        timed=[Case(16_384, 50_257, 768), Case(4097, 4095, 4099)],
        peer="cuBLAS",
        gate=Gate(2.5),
    ),
    Suite(
        "gemm skinny",
        gemm,
        timed=[Case(rows, *layer) for rows in (1, 16, 64) for layer in QWEN3_SMALL + LLAMA_8B],
        peer="cuBLAS",
        gate=Gate(1.15),
    ),
    Suite(
        "gemm f32",
        gemm,
        checked=[Case(*shape, layout, F32) for shape, layout in product([*SMALL[:5], *WIDE[-2:]], LAYOUTS)]
        + [Case(*shape, "NT", F32, **EPILOGUES[-1]) for shape in FUSED]
        + [Case(77, 131, 203, layout, F64, batch=(2,), shift=1) for layout in LAYOUTS],
        timed=[Case(*CUBES[2], "NT", F32)],
        peer="cuBLAS",
        gate=Gate(0.9),
    ),
    Suite(
        "gemm tf32",
        gemm,
        checked=[
            Case(*shape, layout, F32, tf32=True)
            for shape, layout in product([*SMALL[4:6], WIDE[-2]], LAYOUTS)
        ],
        timed=[Case(*CUBES[2], "NT", F32, tf32=True)],
        peer="cuBLAS",
    ),
    *(
        Suite(
            f"gemm {name}",
            gemm,
            checked=[
                Case(*shape, layout, dtype) for shape, layout in product([*SMALL[:6], WIDE[-2]], ("NT", "TN"))
            ]
            + [
                Case(*shape, "NT", dtype, scales=scales, bias=True, out=out)
                for shape, (scales, out) in product(
                    [(300, 264, 528), (1500, 2010, 656)], (("each", BF16), ("one", BF16), ("one", F32))
                )
            ]
            + [
                Case(*shape, "NT", dtype, scales="each", out=BF16, **EPILOGUES[3])
                for shape in ((60, 528, 128), (1500, 2016, 656))
            ],
            timed=[
                Case(*CUBES[2], "NT", dtype, scales="one") if dtype == FP8 else Case(*CUBES[2], "NT", dtype)
            ],
            peer="cuBLAS",
            gate=Gate(gate),
        )
        for name, dtype, gate in (("fp8", FP8, 0.95), ("int8", I8, 1.2))
    ),
    Ladder(
        "gemm",
        rung_product,
        rungs=[
            Rung("1_naive.cu", dtype=F32),
            Rung("2_shared_tiles.cu", dtype=F32),
            Rung("3_register_tiles.cu", dtype=F32),
            Rung("4_mma.cu"),
            Rung("5_wgmma.cu", needs=90),
            Rung("specialised, persistent"),
        ],
        checked=[Case(1, 8, 8), Case(203, 136, 328)],
        timed=[Case(*CUBES[2])],
        peer="cuBLAS",
    ),
]
