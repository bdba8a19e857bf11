"""What test_ops.py compares with PyTorch: each op, and which inputs to try it on.

Nothing here imports either library. A call takes one as `T`, then the tensors that its case describes.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from op_inputs import (
    BINARY,
    BINARY_TIES,
    CUBES,
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    LARGE,
    MATRICES,
    ROWS,
    SHIFTED,
    TERNARY,
    UNARY,
    UNARY_TIES,
    between,
    case,
    constant,
    drawing,
    indices,
    mask,
    nonzero,
    normal,
    not_finite,
    of,
    offset,
    positive,
    probability,
    shuffled,
    singly,
    strided,
    tied,
    unit,
)


@dataclass(frozen=True)
class Op:
    name: str
    call: Callable
    cases: list
    dtypes: tuple[str, ...] = DTYPES
    exact: bool = False  # it only moves or selects elements, so its results may not differ at all
    sums: bool = False  # its rounding error grows with the length of a dimension
    attention: dict | None = None  # its keywords, if a GPU rounds its weights to a 16-bit dtype
    in_place: bool = False  # it writes to its first argument

    @property
    def differentiable(self):
        """PyTorch's in-place logical ops leave the gradient of what they overwrote in the graph."""
        return not (self.in_place and "logical_" in self.name)


def spelled(name, args, keywords):
    arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in keywords.items())]
    return f"{name}({','.join(arguments)})".replace(" ", "") if arguments else name


# Each of these gives a row's name and call. The arguments follow the tensors.


def function(name, *args, **keywords):
    return spelled(name, args, keywords), lambda T, *xs: getattr(T, name)(*xs, *args, **keywords)


def functional(name, *args, **keywords):
    def call(T, *xs):
        return getattr(T.nn.functional, name)(*xs, *args, **keywords)

    return "F." + spelled(name, args, keywords), call


def method(name, *args, **keywords):
    return "x." + spelled(name, args, keywords), lambda T, x, *xs: getattr(x, name)(*xs, *args, **keywords)


def along(name, dim):
    """For the methods that take a dimension before their other tensors."""
    return f"x.{name}({dim})", lambda T, x, *xs: getattr(x, name)(dim, *xs)


def unary_ops():
    groups = [
        ("neg abs sign square floor ceil round trunc relu", UNARY + UNARY_TIES),
        ("exp expm1 sin cos atan sinh cosh tanh erf sigmoid logical_not bitwise_not", UNARY),
        ("sqrt rsqrt log log1p log2 log10", drawing(UNARY, positive)),
        ("tan asin acos", drawing(UNARY, unit)),
        ("reciprocal", drawing(UNARY, nonzero)),
    ]
    for names, cases in groups:
        for name in names.split():
            yield Op(*function(name), cases)
            yield Op(*method(name + "_"), cases, in_place=True)
    for name in ("isnan", "isinf", "isfinite", "nan_to_num"):
        yield Op(*function(name), UNARY, exact=True)
    for name in ("relu", "logsigmoid", "softplus", "silu", "gelu", "leaky_relu", "elu"):
        yield Op(*functional(name), UNARY + UNARY_TIES)
    for name in ("relu", "silu", "leaky_relu", "elu"):
        yield Op(*functional(name, inplace=True), UNARY, in_place=True)
    yield Op(*functional("gelu", approximate="tanh"), UNARY)
    yield Op(*functional("leaky_relu", 0.25), UNARY)
    yield Op(*functional("elu", alpha=0.5), UNARY)
    yield Op(*function("nan_to_num", nan=2.0), UNARY, exact=True)
    yield Op("-x", lambda T, x: -x, UNARY)
    yield Op("~x", lambda T, x: ~x, UNARY)


def binary_ops():
    divisions = drawing(BINARY, normal, nonzero)
    groups = [
        ("add sub mul bitwise_and bitwise_or bitwise_xor", BINARY),
        ("eq ne lt le gt ge", BINARY + BINARY_TIES),
        ("div floor_divide remainder", divisions),
        ("pow", drawing(BINARY, positive, positive)),
    ]
    for names, cases in groups:
        for name in names.split():
            yield Op(*function(name), cases)
            yield Op(*method(name + "_"), cases, in_place=True)
            yield Op(*function(name, 3), UNARY)
            yield Op(*method(name + "_", 1 if name.startswith("bitwise") else 0.5), UNARY, in_place=True)
    for name in ("logical_and", "logical_or", "logical_xor", "clamp_min", "clamp_max"):
        yield Op(*function(name), BINARY + BINARY_TIES, exact=True)
        yield Op(*method(name + "_"), BINARY, exact=True, in_place=True)
    for name in ("maximum", "minimum", "isclose"):
        yield Op(*function(name), BINARY + BINARY_TIES, exact=True)
    for name in ("clamp_min", "clamp_max"):
        yield Op(*function(name, 1), UNARY + UNARY_TIES, exact=True)
    for exponent in (0, 1, 2, 0.5, -1, -0.5, 2.5):
        yield Op(*function("pow", exponent), drawing(UNARY, positive))
    for name in ("equal", "allclose"):
        yield Op(*function(name), BINARY)
        yield Op(f"{name}(x,x)", lambda T, x, name=name: getattr(T, name)(x, x.clone()), UNARY)


def operators():
    pairs = [case(of(3, 17, values=positive), of(17, values=positive))]
    singles = singly((17,), values=positive)
    arithmetic = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
    for name in (*arithmetic, "eq", "ne", "lt", "le", "gt", "ge"):
        apply = getattr(operator, f"__{name}__")
        yield Op(f"x.__{name}__", lambda T, a, b, apply=apply: (apply(a, b), apply(a, 2)), pairs)
        yield Op(f"x.__r{name}__", lambda T, x, apply=apply: apply(3, x), singles)
    for name in arithmetic:
        apply = getattr(operator, f"__i{name}__")
        yield Op(f"x.__i{name}__", lambda T, a, b, apply=apply: apply(a, b), pairs, in_place=True)


def ternary_ops():
    selections = [(replace(condition, dtype="bool"), a, b) for condition, a, b in TERNARY]
    masked = [(x, replace(where, dtype="bool")) for x, where in BINARY]
    yield Op(*function("where"), selections, exact=True)
    yield Op("where(c,x,0.5)", lambda T, x, condition: T.where(condition, x, 0.5), masked, exact=True)
    yield Op("where(c,1,0)", lambda T, x: T.where(x, 1, 0), UNARY, ("bool",), exact=True)
    yield Op(*function("clamp"), TERNARY, exact=True)
    yield Op(*function("lerp"), TERNARY)
    yield Op(*method("masked_fill"), [case((3, 17), mask(17), ())], exact=True)
    for suffix, in_place in (("", False), ("_", True)):
        for bounds in ({"min": 0, "max": 1}, {"min": -0.5}, {"max": 1}, {"min": 2, "max": 1}):
            yield Op(*method("clamp" + suffix, **bounds), UNARY + UNARY_TIES, exact=True, in_place=in_place)
        for value in (3, -INF):
            writable = [inputs for inputs in masked if not (in_place and inputs[0].layout == "expanded")]
            yield Op(*method("masked_fill" + suffix, value), writable, exact=True, in_place=in_place)
        yield Op(*method("add" + suffix, alpha=3), BINARY, in_place=in_place)
        yield Op(*method("sub" + suffix, alpha=0.5), BINARY, in_place=in_place)
        yield Op(*method("lerp" + suffix, 0.25), BINARY[:-1], in_place=in_place)


def reductions():
    one_dim = [{}, {"dim": 0}, {"dim": -1, "keepdim": True}]
    groups = [
        ("sum mean", ROWS + singly(LARGE, values=positive)),  # with no cancellation to hide a lost chunk
        ("amax amin all any norm", ROWS),
        ("var std", ROWS + singly((65, 65), values=between(28, 32))),  # a one-pass formula cancels
    ]
    for names, cases in groups:
        for name in names.split():
            for keywords in one_dim:
                yield Op(*method(name, **keywords), cases, sums=True)
            yield Op(*method(name, dim=(0, 2)), CUBES, sums=True)
            yield Op(*method(name, dim=1), CUBES, sums=True)
    for keywords in one_dim:
        for name in ("max", "min", "argmax", "argmin"):
            yield Op(*function(name, **keywords), ROWS, exact=True)
        yield Op(*function("prod", **keywords), drawing(ROWS, between(0.99, 1.01)), sums=True)
    for dim in (0, -1):
        yield Op(*function("logsumexp", dim), ROWS + SHIFTED, sums=True)
        yield Op(*function("cumsum", dim), ROWS, sums=True)
        for name in ("softmax", "log_softmax"):
            yield Op(*functional(name, dim=dim), ROWS + SHIFTED, sums=True)
    for name in ("logsumexp", "cumsum", "softmax", "log_softmax"):
        yield Op(*method(name, 1), CUBES, sums=True)
    for p in (0, 1, 3, INF, -INF):
        yield Op(*function("norm", p=p, dim=-1), ROWS, sums=True)
    yield Op(*function("var", dim=-1, correction=0), ROWS, sums=True)
    yield Op(*function("std", unbiased=False), ROWS, sums=True)
    yield Op(*function("sum", dim=1, keepdim=True), CUBES, sums=True)
    yield Op("sum(dtype=float64)", lambda T, x: x.sum(dtype=T.float64), MATRICES, sums=True)


def top_k(k, dim, largest):
    """PyTorch's topk breaks ties in no set order, so a stable sort stands in for it."""

    def call(T, x):
        if T.__name__ != "torch":
            return x.topk(k, dim=dim, largest=largest)
        return [each.narrow(dim, 0, k) for each in x.sort(dim=dim, descending=largest, stable=True)]

    return f"x.topk({k},dim={dim},largest={largest})", call


def orderings():
    for dim, descending in ((-1, False), (-1, True), (0, False)):
        yield Op(*function("sort", dim=dim, descending=descending, stable=True), ROWS, exact=True)
    for k, dim, largest in ((1, -1, True), (3, -1, False), (17, -1, True), (2, 0, True), (0, -1, True)):
        yield Op(*top_k(k, dim, largest), ROWS, exact=True)


def products():
    matrices = [
        *(case((m, k), (k, n)) for m, k, n in ((1, 1, 1), (0, 3, 5), (3, 0, 5), (1, 65, 17), (3, 1031, 1))),
        case(LARGE, (LARGE[1], 67)),
        case((17, 65), of(65, 33, layout="transposed")),
        case(of(17, 65, layout="transposed"), (65, 33)),
        case(of(7, 33, values=not_finite), (33, 5)),
        *strided((17, 65), (65, 33)),
    ]
    stacks = [case((0, 3, 4), (0, 4, 5)), case((33, 65, 49), (33, 49, 17)), *strided((3, 5, 17), (3, 17, 7))]
    vectors = [case((0,), (0,)), case((100_003,), (100_003,)), *strided((65,), (65,))]
    mixed = [
        case((17,), (17, 5)),
        case((5, 17), (17,)),
        case((17,), (2, 17, 5)),
        case((2, 3, 17), (17,)),
        case((5, 17), (2, 17, 3)),
        case((2, 1, 5, 17), (3, 17, 7)),
        *strided((2, 3, 17), (17, 5)),
    ]
    layers = [case((17,), (5, 17)), case((0, 17), (5, 17)), *strided((2, 3, 17), (5, 17))]
    biased = [case(LARGE, (65, LARGE[1]), (65,)), *strided((2, 3, 17), (5, 17), (5,))]
    yield Op(*function("matmul"), matrices + stacks + vectors + mixed, sums=True)
    yield Op("a@b", lambda T, a, b: a @ b, mixed, sums=True)
    yield Op(*function("mm"), matrices, sums=True)
    yield Op(*function("bmm"), stacks, sums=True)
    yield Op(*function("dot"), vectors, sums=True)
    yield Op(*function("outer"), [case((0,), (3,)), case((131,), (1031,)), *strided((17,), (65,))])
    yield Op(*functional("linear"), layers + biased, sums=True)
    equations = {
        "ij,jk->ik": [(5, 17), (17, 3)],
        "ij,jk": [(5, 17), (17, 3)],
        "ji": [(5, 17)],
        "ii": [(17, 17)],
        "ii->i": [(17, 17)],
        "ij->": [(5, 17)],
        "i,j->ij": [(5,), (17,)],
        "ij,ij->i": [(5, 17), (1, 17)],
        "ab,cd->ad": [(2, 3), (4, 5)],
        "bhqd,bhkd->bhqk": [(2, 3, 5, 17), (2, 3, 7, 17)],
        "...ij,...jk->...ik": [(2, 1, 5, 17), (3, 17, 7)],
        "bi,oij,bj->bo": [(3, 5), (4, 5, 7), (3, 7)],
    }
    for equation, shapes in equations.items():
        yield Op(
            f"einsum({equation})", lambda T, *xs, e=equation: T.einsum(e, *xs), strided(*shapes), sums=True
        )


def arrangements():
    pairs = [case((0, 3), (0, 3)), case(LARGE, LARGE), *strided((3, 17), (3, 17))]
    uneven = [case((2, 3), (0, 3), (5, 3)), case((2, 3), of(1, 3, dtype="int32")), case((0,), (2, 3))]
    for dim in (0, 1, -1):
        yield Op(f"cat({dim})", lambda T, *xs, dim=dim: T.cat(xs, dim), pairs + uneven, exact=True)
        yield Op(
            f"stack({dim})", lambda T, *xs, dim=dim: T.stack(xs, dim), [*pairs, case((), ())], exact=True
        )
    for row in (
        *(function(name, diagonal) for name in ("tril", "triu") for diagonal in (0, 2, -1, 100)),
        function("flip", (0,)),
        function("flip", (-1, 0)),
        function("roll", 2, 0),
        function("roll", -70, -1),
        method("repeat", 2, 1, 3),
        method("repeat", 1, 0, 1),
        method("repeat_interleave", 3, dim=1),
        functional("pad", (1, 2)),
        functional("pad", (2, -1, 0, 3), value=5),
    ):
        yield Op(*row, MATRICES, exact=True)
    for mode in ("reflect", "replicate", "circular"):
        yield Op(*functional("pad", (2, 3), mode=mode), CUBES, exact=True)
        yield Op(*functional("pad", (3, 0, 1, 2), mode=mode), strided((2, 3, 5, 7)), exact=True)


def views():
    blocks = [*singly((0, 4, 6), (1, 4, 6)), *strided((3, 4, 6))]
    for row in (
        method("view", -1),
        method("view", -1, 2, 2, 6),
        method("reshape", -1, 8),
        method("flatten"),
        method("flatten", 1),
        method("unflatten", -1, (2, -1)),
        method("permute", 2, 0, 1),
        method("transpose", 0, -1),
        method("movedim", 0, 2),
        method("expand", 2, 3, -1, 6),
        method("narrow", 2, 1, 3),
        method("narrow", 1, -3, 2),
        method("select", 1, -1),
        method("diagonal"),
        method("diagonal", -1, 2, 1),
        method("squeeze"),
        method("squeeze", 0),
        method("unsqueeze", -1),
        method("split", 4, dim=2),
        method("split", [1, 0, 3], dim=1),
        method("chunk", 4, dim=-1),
        method("unbind", 1),
        method("detach"),
        method("is_contiguous"),
        method("tolist"),
    ):
        yield Op(*row, blocks, exact=True)
    for name in ("t", "clone", "contiguous"):
        yield Op(*method(name), UNARY + MATRICES, exact=True)
    yield Op("x.T", lambda T, x: x.T, strided((3, 17)), exact=True)
    yield Op("x.t().contiguous", lambda T, x: x.t().contiguous(), MATRICES, exact=True)
    yield Op(*method("item"), singly((), (1, 1)), exact=True)
    yield Op(*method("copy_"), [*BINARY, case((3, 17), of(17, dtype="uint8"))], exact=True, in_place=True)
    yield Op(*method("fill_", 3), UNARY, exact=True, in_place=True)
    yield Op(*method("zero_"), UNARY, exact=True, in_place=True)


def conversions():
    # A float outside an integer's range converts to whatever the hardware likes.
    in_range = drawing(UNARY[:-1], between(0, 100)) + singly((65,), values=probability)
    for dtype in DTYPES:
        cases = in_range if dtype in INTEGERS else UNARY
        yield Op(f"x.to({dtype})", lambda T, x, dtype=dtype: x.to(getattr(T, dtype)), cases, exact=True)
    for name in ("double", "float", "bfloat16", "half", "long", "int", "bool"):
        yield Op(*method(name), singly((65,)), exact=True)
    yield Op("wrapping", lambda T, x: (x.to(T.int32), x.to(T.int8), x.to(T.uint8)), UNARY, INTEGERS)


def factory(name, *args):
    """Makes a tensor with x's dtype, and one with the default."""

    def call(T, x):
        make = getattr(T, name)
        return make(*args, dtype=x.dtype, device=x.device), make(*args, device=x.device)

    return spelled(name, args, {}), call


def factories():
    model = singly(())
    for row in (
        factory("zeros", 3, 17),
        factory("ones", (0, 3)),
        factory("ones", LARGE),
        *(factory("full", (17,), value) for value in (3, 2.5, True)),
        factory("eye", 5),
        factory("eye", 3, 17),
        factory("arange", 0),
        factory("arange", 100),
        factory("arange", 20, 3, -3),
        factory("tensor", [[1, 2], [3, 4]]),
        factory("tensor", [1, 2.5, True]),
        factory("tensor", []),
        factory("tensor", True),
    ):
        yield Op(*row, model, exact=True)
    for row in (factory("arange", -1, 1, 0.3), *(factory("linspace", -1, 2, steps) for steps in (0, 1, 65))):
        yield Op(*row, model, FLOATS)
    for row in (function("zeros_like"), function("ones_like"), function("full_like", 3)):
        yield Op(*row, UNARY, exact=True)


def scatters():
    for dim, size in ((0, 5), (1, 17)):
        places = indices(3, 11, below=size)
        nowhere, everywhere = indices(0, 11, below=size), indices(*LARGE, below=LARGE[dim])
        gathers = [*strided((5, 17), places), case((5, 17), nowhere), case(LARGE, everywhere)]
        yield Op(*along("gather", dim), gathers, exact=True)

        lists = [indices(65, below=size), indices(0, below=size), indices(3, below=size, dtype="int32")]
        selections = [*strided((5, 17), lists[0]), *(case((5, 17), each) for each in lists[1:])]
        yield Op(*along("index_select", dim), [*selections, case(LARGE, indices(257, below=131))], exact=True)

        sums = [*strided((5, 17), places, (3, 11)), case(LARGE, everywhere, LARGE)]
        rows = strided((5, 17), lists[0], (5, 65) if dim else (65, 17))
        rows.append(case(LARGE, indices(LARGE[dim], below=7), LARGE))
        for suffix, in_place in (("", False), ("_", True)):
            yield Op(*along("scatter_add" + suffix, dim), sums, sums=True, in_place=in_place)
            yield Op(*along("index_add" + suffix, dim), rows, sums=True, in_place=in_place)

    # Which of several writes to one place wins is unspecified in PyTorch, so these have none.
    writes = [
        case(of(5, 17, layout=layout), shuffled(3, 11), (3, 11)) for layout in ("contiguous", "stepped")
    ]
    writes.append(case(LARGE, shuffled(*LARGE), LARGE))
    yield Op(*along("scatter", 1), writes, exact=True)
    yield Op(*along("scatter_", 1), writes, exact=True, in_place=True)
    fills = strided((5, 17), indices(3, 11, below=5))
    yield Op("x.scatter(0,i,3)", lambda T, x, i: x.scatter(0, i, 3), fills, exact=True)

    lookups = [
        *strided(indices(3, 11, below=5), (5, 17)),
        case(indices(below=5), (5, 17)),
        case(indices(0, below=5), (5, 17)),
        case(indices(257, below=131, dtype="int32"), LARGE),
    ]
    yield Op(*functional("embedding"), lookups, exact=True)
    yield Op(*functional("embedding", padding_idx=2), lookups, exact=True)
    yield Op(*functional("one_hot"), strided(indices(3, 11, below=5)), ("int64",))
    yield Op(*functional("one_hot", 7), strided(indices(3, 11, below=5)), ("int64",))
    yield Op(*function("nonzero"), ROWS)


def subscripts():
    rows, columns = indices(4, below=5, least=-5), indices(4, below=7, least=-7)
    distinct = shuffled(5)
    # The text, the subscript, and the tensors in it. x is [5, 7, 9].
    plain = [
        ("2", lambda: 2),
        ("-1,3,0", lambda: (-1, 3, 0)),
        ("1:4", lambda: np.s_[1:4]),
        (":,::3,-4:", lambda: np.s_[:, ::3, -4:]),
        ("3:1", lambda: np.s_[3:1]),
        ("-100:100", lambda: np.s_[-100:100]),
        ("...,1", lambda: np.s_[..., 1]),
        ("None,1,...,None", lambda: np.s_[None, 1, ..., None]),
        ("list", lambda: [3, 0, -1]),
        (":,list,list", lambda: np.s_[:, [0, 6], [8, -2]]),
        ("distinct", lambda i: i, distinct),
        ("distinct,:,distinct", lambda i: np.s_[i, :, i], distinct),
        ("1,:,distinct", lambda i: np.s_[1, :, i], distinct),
        ("mask", lambda m: m, mask(5, 7, 9)),
        ("row_mask", lambda m: m, mask(5)),
        (":,mask", lambda m: np.s_[:, m], mask(7, 9, layout="transposed")),
        ("...,mask", lambda m: np.s_[..., m], mask(9)),
        ("scalar", lambda i: i, indices(below=5)),
        ("empty", lambda i: i, indices(0, below=5)),
    ]
    repeating = [
        ("i", lambda i: i, indices(3, 11, below=5, least=-5, dtype="int32")),
        ("i,j", lambda i, j: (i, j), rows, columns),
        ("i[:,None],j", lambda i, j: (i[:, None], j), rows, columns),
        ("i,None,j,1:", lambda i, j: np.s_[i, None, j, 1:], rows, columns),
        ("::2,j", lambda j: np.s_[::2, j], columns),
    ]
    blocks = [block for (block,) in strided((5, 7, 9))]
    for text, key, *keys in plain + repeating:
        cases = [case(block, *keys) for block in blocks]
        yield Op(f"x[{text}]", lambda T, x, *ks, key=key: x[key(*ks)], cases, exact=True)
        yield Op(f"x[{text}]=3", assigning(key, lambda selected: 3), cases[:3], exact=True, in_place=True)
    for text, key, *keys in plain:
        cases = [case(block, *keys) for block in blocks[:3]]
        yield Op(f"x[{text}]*=2", assigning(key, lambda selected: selected * 2), cases, in_place=True)
    broadcasts = [case(block, distinct, (7, 1)) for block in blocks[:3]]
    yield Op("x[i]=y", lambda T, x, i, y: x.__setitem__(i, y) or x, broadcasts, exact=True, in_place=True)
    yield Op(
        "large[i]", lambda T, x, i: x[i], [case(LARGE, indices(257, below=131)), case(LARGE, mask(*LARGE))]
    )


def assigning(key, new_value):
    def call(T, x, *keys):
        x[key(*keys)] = new_value(x[key(*keys)])
        return x

    return call


def attention():
    def heads(queries, keys, size, kv_heads=4):
        return (2, 4, queries, size), (2, kv_heads, keys, size), (2, kv_heads, keys, size)

    def hiding_a_row(rng, shape, dtype):
        return (rng.random(shape) < 0.7) & (np.arange(shape[0]) != 1)[:, None]

    cases = [
        *strided(*heads(17, 17, 8)),
        *(case(*heads(*sizes)) for sizes in ((1, 65, 16), (5, 17, 3), (17, 5, 8), (0, 5, 8), (197, 197, 64))),
        case((3, 5, 8), (3, 7, 8), (3, 7, 17)),
        case((5, 8), (7, 8), (7, 8)),
    ]
    masks = [mask(5, 17, values=hiding_a_row), mask(2, 1, 1, 17), constant(4, 5, 17), of(5, 17)]
    name = "scaled_dot_product_attention"
    for keywords in ({}, {"is_causal": True}, {"scale": 0.25}):
        yield Op(*functional(name, **keywords), cases, FLOATS, sums=True, attention=keywords)
    yield Op(
        "F.attention(mask)",
        functional(name)[1],
        [case(*heads(5, 17, 8), m) for m in masks],
        FLOATS,
        sums=True,
    )
    yield Op(
        *functional(name, is_causal=True, enable_gqa=True),
        strided(*heads(17, 17, 8, 2)),
        FLOATS,
        sums=True,
        attention={"is_causal": True},
    )


def batch_norm(training):
    def call(T, x, mean, variance, *affine):
        mean, variance = mean.clone(), variance.clone()
        y = T.nn.functional.batch_norm(x, mean, variance, *affine, training=training, momentum=0.25)
        return y, mean, variance

    return f"F.batch_norm(training={training})", call


def norms():
    plain = [
        *singly((1, 3), (0, 3), LARGE),
        *strided((2, 3, 65)),
        *singly((7, 33), values=not_finite),
        *singly((3, 65), values=between(200, 400)),  # their squares overflow float16
    ]
    scaled = [case(LARGE, LARGE[1:]), *strided((2, 3, 65), (65,)), case((2, 3, 17), (3, 17))]
    shifted = [(x, weight, weight) for x, weight in scaled]
    for name, affine in (("layer_norm", scaled + shifted), ("rms_norm", scaled)):

        def call(T, x, *affine, name=name):
            shape = affine[0].shape if affine else x.shape[-1:]
            return getattr(T.nn.functional, name)(x, shape, *affine, eps=1e-3)

        yield Op(f"F.{name}", call, plain + affine, FLOATS, sums=True)
        yield Op(*functional(name, (65,)), strided((3, 65)), FLOATS, sums=True)

    statistics = constant(3), constant(3, values=positive)
    batches = [
        case((17, 3), *statistics),
        case((5, 3, 17), *statistics, (3,), (3,)),
        case((9, 3, 65, 65), *statistics, (3,), (3,)),
        *(case(x, *statistics, (3,), (3,)) for (x,) in strided((2, 3, 5, 7))[:3]),
    ]
    yield Op(*batch_norm(training=True), batches, FLOATS, sums=True)
    yield Op(*batch_norm(training=False), batches, FLOATS, sums=True)
    yield Op(*functional("batch_norm", None, None, training=True), singly((5, 3, 17)), FLOATS, sums=True)


def convolutions():
    filters = [
        *strided((2, 4, 9, 11), (5, 4, 3, 2), (5,)),
        case((4, 9, 11), (5, 4, 3, 3)),
        case((0, 4, 9, 11), (5, 4, 3, 3)),
        case((2, 17, 5, 7), (33, 17, 1, 1)),
        case((8, 3, 65, 67), (8, 3, 5, 5), (8,)),
    ]
    for keywords in ({}, {"padding": 1}, {"stride": 2, "padding": (2, 0)}, {"stride": (1, 3), "dilation": 2}):
        yield Op(*functional("conv2d", **keywords), filters, FLOATS, sums=True)
    for groups in (2, 4):
        grouped = strided((2, 4, 9, 11), (8, 4 // groups, 3, 3), (8,))
        yield Op(*functional("conv2d", padding=1, groups=groups), grouped, FLOATS, sums=True)

    images = [
        *strided((2, 3, 9, 11)),
        *singly((3, 9, 11), (0, 3, 9, 11), (8, 3, 65, 67)),
        *singly((2, 3, 9, 11), values=tied),
        *singly((6, 9, 11), values=not_finite),
    ]
    for row in (
        *(functional(name, 2) for name in ("max_pool2d", "avg_pool2d")),
        *(functional(name, (3, 2), (2, 1), 1) for name in ("max_pool2d", "avg_pool2d")),
        *(functional(name, 2, padding=1, ceil_mode=True) for name in ("max_pool2d", "avg_pool2d")),
        functional("max_pool2d", 3, stride=1, dilation=2),
        functional("avg_pool2d", 4, 3, 1, ceil_mode=True, count_include_pad=False),
        *(functional("adaptive_avg_pool2d", size) for size in (1, (4, 5), (13, 11))),
    ):
        yield Op(*row, images, FLOATS, sums=True)


def losses():
    pairs = [case((), ()), case((0, 3), (0, 3)), case(LARGE, LARGE), *strided((3, 17), (3, 17))]
    logits = drawing([*pairs, case(of(65, values=between(-100, 100)), (65,))], normal, probability)
    labelled = [
        *strided((17, 5), indices(17, below=5)),
        case((5,), indices(below=5)),
        case((0, 5), indices(0, below=5)),
        case((2, 5, 3, 7), indices(2, 3, 7, below=5)),
        case(LARGE, indices(LARGE[0], below=LARGE[1])),
        case(of(17, 5, values=offset), indices(17, below=5)),
        case((17, 5), indices(17, below=3, least=2)),  # all ignored, where 2 is
        case((17, 5), indices(17, below=5), constant(5, values=positive)),
    ]
    soft = [case((17, 5), of(17, 5, values=probability))]
    soft.append((*soft[0], constant(5, values=positive)))
    for reduction in ("mean", "sum", "none"):
        for name, cases, keywords in (
            ("mse_loss", pairs, {}),
            ("l1_loss", pairs + BINARY_TIES, {}),
            ("binary_cross_entropy_with_logits", logits, {}),
            ("nll_loss", labelled, {}),
            ("nll_loss", labelled, {"ignore_index": 2}),
            ("cross_entropy", labelled + soft, {}),
            ("cross_entropy", labelled, {"ignore_index": 2}),
            ("cross_entropy", labelled + soft, {"label_smoothing": 0.125}),
            ("cross_entropy", labelled, {"label_smoothing": 0.125, "ignore_index": 2}),
        ):
            yield Op(*functional(name, reduction=reduction, **keywords), cases, FLOATS, sums=True)

    def weighted(T, x, target, weight, pos_weight):
        return T.nn.functional.binary_cross_entropy_with_logits(x, target, weight, pos_weight=pos_weight)

    weights = constant(3, 1, values=positive), constant(17, values=positive)
    cases = [case((3, 17), of(3, 17, values=probability), *weights)]
    yield Op("F.binary_cross_entropy_with_logits(weights)", weighted, cases, FLOATS, sums=True)


FAMILIES = (
    *(unary_ops, binary_ops, operators, ternary_ops, reductions, orderings, products, arrangements, views),
    *(conversions, factories, scatters, subscripts, attention, norms, convolutions, losses),
)
OPS = [op for family in FAMILIES for op in family()]
