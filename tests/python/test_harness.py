"""The kernel harness must pass what is right and catch what is not. Only the tests named gpu need one."""

import runpy
from dataclasses import replace
from pathlib import Path

import publish
import pytest
import torch
from conftest import ROOT
from harness import (
    Case,
    Expected,
    Gate,
    KernelFile,
    Ladder,
    Problem,
    Result,
    Rung,
    WrongResult,
    measure,
    records,
    report,
    sum_error,
    verify,
)
from harness.measure import run
from harness.records import Machine, Table, Timing
from harness.timing import summarise, time_in_turn


def product(m, n, k, dtype=torch.float16, kernel=None):
    return Problem(
        inputs=[torch.randn(m, k, dtype=dtype), torch.randn(k, n, dtype=dtype)],
        outputs=[torch.empty(m, n, dtype=dtype)],
        sizes=[m, n, k],
        reference=lambda a, b: Expected(a @ b, sum_error(a.abs() @ b.abs(), k)),
        kernel=kernel,
        peer=lambda a, b, out: torch.mm(a, b, out=out),
        flops=2 * m * n * k,
    )


def right(a, b, out):
    out.copy_(a.float() @ b.float())


def beside(array, offset):
    return array.as_strided((1,), (1,), array.storage_offset() + offset)


def misses_the_edge(a, b, out):
    right(a, b[:, :32], out[:, :32])


def writes_past_the_end(a, b, out):
    right(a, b, out)
    beside(out, out.numel()).zero_()


def writes_before_the_start(a, b, out):
    right(a, b, out)
    beside(out, -1).zero_()


def writes_an_input(a, b, out):
    right(a, b, out)
    b[0, 3] += 1


def reads_past_the_end(a, b, out):
    right(a, b, out)
    out[0, 0] += 0 * beside(a, a.numel())[0]


def adds_to_the_output(a, b, out):
    out += a.float() @ b.float()


def sums_in_f16(a, b, out):
    out.zero_()
    for first in range(0, len(b), 16):
        out += a[:, first : first + 16].float() @ b[first : first + 16].float()


def drops_one_term(a, b, out):
    right(a, b, out)
    out[8, 32] -= a[8, -1] * b[-1, 32]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 4, 0), (9, 33, 1024)])
def test_a_right_kernel_passes(shape, dtype):
    assert verify(Case(*shape, dtype).build(product, "cpu"), right) <= 1


@pytest.mark.parametrize(
    "kernel, message",
    [
        (misses_the_edge, r"output 0 was not written in 9 of 297 elements, from \[0, 32\]"),
        (writes_past_the_end, "a stray write at element 297 of output 0"),
        (writes_before_the_start, "a stray write at element -1 of output 0"),
        (writes_an_input, "a stray write at element 3 of input 1"),
        (reads_past_the_end, r"out of tolerance in 1 of 297 elements.* it is nan"),
        (adds_to_the_output, "was not written"),
        (sums_in_f16, "out of tolerance"),
        (drops_one_term, r"out of tolerance in 1 of 297 elements, from \[8, 32\]"),
    ],
)
def test_a_wrong_kernel_is_caught_and_never_timed(kernel, message):
    with pytest.raises(WrongResult, match=message):
        measure(Case(9, 33, 1024).build(product, "cpu"), kernel)


def test_bits_that_change_are_caught_even_within_tolerance():
    def unsteady(a, b, out):
        right(a, b, out)
        out[1, 2] += next(errors)

    problem = Case(4, 4, 4096, torch.float32).build(product, "cpu")
    errors = iter([0, 1e-4] * 2)
    with pytest.raises(WrongResult, match=r"changes from run to run .* from \[1, 2\]"):
        verify(problem, unsteady)
    verify(replace(problem, repeatable=False), unsteady)


def test_layouts_are_kept_and_their_gaps_guarded():
    x, out = torch.randn(1, 7).expand(5, 7), torch.empty(7, 8, dtype=torch.int8)[:, 1:6].T
    problem = Problem([x, None], [out], lambda x, absent: Expected(x.sign()))

    def sign(given, absent, result):
        assert (given.stride(), absent, result.stride(), result.data_ptr() % 16) == ((0, 1), None, (1, 8), 1)
        result.copy_(given.sign())

    assert verify(problem, sign) == 0
    with pytest.raises(WrongResult, match="a stray write at element 5"):
        verify(problem, lambda *arrays: (sign(*arrays), beside(arrays[2], 5).zero_()))


def test_an_input_may_be_updated_and_a_part_compared():
    x = torch.tensor([1, -torch.inf, torch.nan, 4])
    problem = Problem([x], [x], lambda x: Expected(2 * x[:3], at=slice(3)))
    verify(problem, lambda x, same: same[:3].mul_(2))
    with pytest.raises(WrongResult, match="in 2 of 3 elements"):
        verify(problem, lambda x, same: same.fill_(2))


def test_a_kernel_file_is_compiled_once_for_each_text_and_checks_its_arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_KERNEL_CACHE", str(tmp_path / "cache"))
    header, source = tmp_path / "one.hpp", tmp_path / "fill.cpp"
    header.write_text("constexpr int kOne = 1;")
    source.write_text('#include "one.hpp"\nvoid run(float* out, int at, float x) { out[at] = x * kOne; }')
    fill, out = KernelFile(source), torch.zeros(2)
    fill(out, 1, 2.5)
    assert out.tolist() == [0, 2.5]
    assert KernelFile(source).compile().stat().st_ino == fill.compile().stat().st_ino
    for arguments, message in [
        ((out, 1), "run takes 3 arguments, not 2"),
        ((out.half(), 0, 0), "argument 0 must be f32"),
        ((out, 2**40, 0), "argument 1 must be an integer that fits"),
        ((0, 0, 0), "argument 0 must be an array"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            fill(*arguments)
    header.write_text("#error changed")
    with pytest.raises(RuntimeError, match="(?s)fill.cpp does not compile.*changed"):
        KernelFile(source).compile()


def test_a_run_records_a_failure_and_goes_on():
    rungs = [Rung("wrong", kernel=misses_the_edge), Rung("right", kernel=right)]
    table = run(Ladder("test", product, rungs, [Case(2, 32, 8), Case(2, 33, 8)], device="cpu"), times=False)
    assert table.checked == 3 and not table.passes()
    assert "FAILED wrong 2×33×8: WrongResult: output 0 was not written" in report.describe(table)


def test_calls_warm_up_and_then_take_turns():
    order = []
    time_in_turn([lambda: order.append("a"), lambda: order.append("b")], "cpu")
    # On the CPU, each timed call follows an untimed one that wakes its threads.
    assert "".join(order).startswith("ab" + "aabb" + "aabb" + "bbaa" + "aabb")
    assert summarise([1, 2, 4, 6, 1000]) == Timing(4, 1)


def table_of(times, gate=None, machine="card"):
    results = [
        Result(f"case {i}", 0, 900, time=Timing(t, 0.01), peer=Timing(1, 0.01)) for i, t in enumerate(times)
    ]
    return Table("suite", False, "peer", Machine(machine, copy=1000), gate, results=results)


def test_a_gate_judges_the_geometric_mean_and_the_lowest_case():
    assert table_of([2, 0.125]).mean() == pytest.approx(2)
    assert table_of([2, 0.125], Gate(1.9)).passes()
    assert not table_of([2, 0.125], Gate(2.1)).passes()
    assert not table_of([2, 0.125], Gate(1.9, least=0.6)).passes()
    assert "mean 90% of copy, lowest 90% of copy; the gate of 95% of copy is MISSED" in report.describe(
        table_of([1], Gate(0.95, of="copy"))
    )


def test_a_saved_run_shows_regressions_beyond_the_noise(tmp_path):
    path = tmp_path / "run.json"
    records.save([table_of([1, 1, 1], Gate(1))], path)
    assert records.load(path) == [table_of([1, 1, 1], Gate(1))]
    (slower,) = records.regressions([table_of([0.5, 1.04, 1.2])], records.load(path))
    assert slower.startswith("suite case 2")
    assert not list(records.regressions([table_of([2], machine="another")], records.load(path)))
    path.write_text('{"a": 1}')
    with pytest.raises(ValueError, match="is not a saved run"):
        records.load(path)


def test_a_run_is_published_unless_it_failed(tmp_path, monkeypatch):
    moving = table_of([1], Gate(0.95, of="copy"), "card")
    moving.machine.peaks = {"f32": 1e12, "16-bit": 1e13}
    computing = replace(
        moving, name="product", gate=Gate(1), results=[replace(moving.results[0], flops=10**5)]
    )
    ladder = replace(
        computing, is_ladder=True, results=[replace(computing.results[0], rung="1_first_idea.cu")]
    )
    records.save([moving, computing, ladder], tmp_path / "run.json")
    monkeypatch.setattr("sys.argv", ["publish", str(tmp_path / "run.json"), "--to", str(tmp_path)])
    publish.main()
    page = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert "| 95% of copy | **missed** |" in page and "| 1.00× | met |" in page
    assert ">first idea<" in (tmp_path / "plots/product.svg").read_text(encoding="utf-8")
    assert [f"(plots/{plot.name})" in page for plot in (tmp_path / "plots").iterdir()] == [True] * 3

    records.save([replace(moving, results=[Result("case", failure="wrong")])], tmp_path / "run.json")
    with pytest.raises(SystemExit, match="nothing is published"):
        publish.main()


@pytest.mark.parametrize(
    "fault, message",
    [
        (0, None),
        (1, "was not written"),
        (2, "a stray write"),
        (3, "out of tolerance"),
        (4, "out of tolerance"),
    ],
    ids=["none", "missed edge tile", "stray write", "dropped barrier", "f16 accumulation"],
)
def test_a_broken_gpu_kernel_is_caught(gpu, fault, message):
    problem = replace(Case(70, 130, 1000).build(product), sizes=[70, 130, 1000, fault])
    kernel = KernelFile(Path(__file__).with_name("faulty_gemm.cu"))
    if message is None:
        assert measure(problem, kernel).worst <= 1
    else:
        with pytest.raises(WrongResult, match=message):
            verify(problem, kernel)


def test_a_call_that_waits_for_the_gpu_is_marked(gpu):
    (timing,) = time_in_turn([torch.cuda.synchronize])
    assert timing.waits


def test_the_example_of_a_gpu_kernel_runs(gpu, capsys):
    runpy.run_path(ROOT / "examples/own_kernel.py")
    assert "of the roofline" in capsys.readouterr().out
