"""Print the benchmark table, as Markdown: `python -m benchmarks [WORD ...]`."""

import argparse
import os
import platform
import re
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.case import Case, all_cases
from benchmarks.client import Client
from benchmarks.deployment import temporary_service
from benchmarks.inputs import Inputs, MissingDataError
from benchmarks.measure import Measurement, Pace, free_blas, measure
from benchmarks.optima import optima_table
from benchmarks.peer_process import PeerProcess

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
    free_blas()

    print(f"{_cpu_name()}, {os.cpu_count()} cores, variation {options.vary}\n\n{_HEADER}")
    with temporary_service() as service:
        client = Client(service.url)
        for name, case in all_cases().items():
            if not options.words or any(word in name for word in options.words):
                try:
                    print(_row(_run(case, inputs, client, service.pid)), flush=True)
                except MissingDataError as reason:
                    print(f"| {name} | skipped: {reason} |||||||", flush=True)
        if options.data and (not options.words or "optima" in options.words):
            for published in options.data.glob("published.json"):
                print("", *optima_table(client, published, options.vary), sep="\n")


def _run(case: Case, inputs: Inputs, client: Client, service_pid: int) -> Measurement:
    """Each peer gets a new process, so that its peak memory is that of this case alone."""
    x = case.data(inputs)
    call = case.our_call(client, x, partial(client.upload, x))
    with ExitStack() as stack:
        stack.callback(client.clear)
        processes = {peer.name: stack.enter_context(closing(PeerProcess())) for peer in case.peers}
        return measure(case, x, call, service_pid, processes, Pace())


def _row(measured: Measurement) -> str:
    sides = [measured.ours, *measured.peers]
    missed = measured.ratio < measured.case.target
    cells = [
        measured.case.name,
        "×".join(f"{length:,}" for length in measured.shape),
        measured.ours.duration,
        "; ".join(f"{peer.name} {peer.duration}" for peer in measured.peers),
        f"{measured.ratio:.2f}×",
        f"{measured.case.target:g}×" + (" **missed**" if missed else ""),
        measured.objectives,
        " / ".join(f"{side.peak_bytes / 1e6:,.0f}" for side in sides),
    ]
    return f"| {' | '.join(cells)} |"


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
