"""Print the benchmark table, as Markdown: `python -m benchmarks [WORD ...]`."""

import argparse
import os
import platform
import re
from pathlib import Path

from benchmarks.case import all_cases
from benchmarks.client import Client
from benchmarks.inputs import Inputs, MissingDataError
from benchmarks.measure import Measurement, Side, measure
from benchmarks.optima import optima_table
from service.cli.launcher import temporary_service

_HEADER = """\
| work | shape | ours | peers | ratio | target | objective, ours / peers | peak MB, ours / peers |
|---|---|--:|---|--:|--:|---|---|"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only cases whose name has one of these")
    parser.add_argument("--data", type=Path, help="a folder of public data sets")
    parser.add_argument("--vary", type=int, default=0, help="other seeds and row counts")
    options = parser.parse_args()
    inputs = Inputs(options.vary, options.data)
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they slow NumPy, on both sides
        os.environ.pop(name, None)

    print(f"{_cpu_name()}, {os.cpu_count()} cores, variation {options.vary}\n\n{_HEADER}")
    with temporary_service() as service:
        client = Client(service.url)
        for name, case in all_cases().items():
            if not options.words or any(word in name for word in options.words):
                try:
                    print(_row(measure(case, inputs, client)), flush=True)
                except MissingDataError as reason:
                    print(f"| {name} | skipped: {reason} |||||||", flush=True)
        if options.data and (not options.words or "optima" in options.words):
            for published in options.data.glob("published.json"):
                print("", *optima_table(client, published, options.vary), sep="\n")


def _row(measured: Measurement) -> str:
    sides = [measured.ours, *measured.peers]
    missed = measured.ratio < measured.case.target
    cells = [
        measured.case.name,
        "×".join(f"{length:,}" for length in measured.shape),
        _duration(measured.ours),
        "; ".join(f"{peer.name} {_duration(peer)}" for peer in measured.peers),
        f"{measured.ratio:.2f}×",
        f"{measured.case.target:g}×" + (" **missed**" if missed else ""),
        " / ".join(f"{side.objective:.7g}" for side in sides if side.objective is not None)
        + (" **worse**" if measured.worse_objective else ""),
        " / ".join(f"{side.peak_bytes / 1e6:,.0f}" for side in sides),
    ]
    return f"| {' | '.join(cells)} |"


def _duration(side: Side) -> str:
    return f"{side.seconds * 1000:.3g} ms" if side.seconds < 0.9995 else f"{side.seconds:.3g} s"


def _cpu_name() -> str:
    described = Path("/proc/cpuinfo")
    if not described.exists():
        return platform.processor()
    text = described.read_text()
    model = re.search(r"model name\s*: (.*)", text)
    vectors = next((name for name in ("avx512f", "avx2") if name in text), "128-bit vectors")
    return f"{model[1] if model else platform.machine()} ({vectors})"


if __name__ == "__main__":
    main()
