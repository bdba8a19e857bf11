"""Checks that each layer of the library includes only the layers before it, and only its own libraries."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LIBRARY = Path(__file__).resolve().parents[1] / "src/treadle"
LAYERS = [
    *("core", "kernels", "tensor", "autograd", "ops", "nn", "optim", "data"),
    *("formats", "text", "models", "engine", "train", "server"),
]

# Headers, and the only places that may include them.
CONFINED = {
    r"hwy/|.*-inl\.hpp$": ("kernels/cpu/",),
    r"cuda|cub/|.*\.cuh$": ("kernels/cuda/", "kernels/cuda_backend/"),
    r"sys/|(dlfcn|unistd|fcntl|pthread|pwd|sched|windows)\.h|csignal": ("core/platform.cpp",),
}

# The CUDA kernels are usable alone, so they stay clear of headers that need a library or a source file.
STANDALONE = (
    r"kernels/(cuda/|math/|\w*args\.hpp|(programs|windows)\.hpp)"
    r"|core/(convert|dtype|error|float16|integers|portability|shape|weight_format)\.hpp"
)


def problems(file: str, header: str) -> Iterator[str]:
    for pattern, places in CONFINED.items():
        if re.match(pattern, header) and not file.startswith(places):
            yield f"belongs in {' or '.join(places)}"
    own = header.removeprefix("treadle/")
    if own == header:
        if re.match(STANDALONE, file) and re.match(r"fmt/|nlohmann/", header):
            yield "keeps the CUDA kernels from being used alone"
    elif re.match(STANDALONE, file) and not re.match(STANDALONE, own):
        yield "keeps the CUDA kernels from being used alone"
    elif "/" in file and LAYERS.index(own.split("/")[0]) > LAYERS.index(file.split("/")[0]):
        yield "is in a later layer"


def main() -> int:
    found = [
        f"{path}: {header} {problem}"
        for path in sorted(LIBRARY.rglob("*.*"))
        for header in re.findall(r'^#include [<"](.+?)[>"]', path.read_text(encoding="utf-8"), re.MULTILINE)
        for problem in problems(path.relative_to(LIBRARY).as_posix(), header)
    ]
    print("\n".join(found) or "The layers are in order.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
