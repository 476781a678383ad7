"""Judge measurements against the targets, and show them as Markdown."""

import statistics
from collections import defaultdict

from benchmarks.measure import Measurement
from benchmarks.wide.jobs import SMALL_ROWS

_SMALL_SECONDS = 0.25  # a peer that is quicker may be trailed by the allowance
_ALLOWANCE_SECONDS = 0.015

HEADER = """\
| work | shape | ours | fastest peer | ratio | objective, ours / peers | added MB | growth |
|---|---|--:|---|--:|---|--:|---|"""


def excess(measured: Measurement) -> float:
    """Our time as a multiple of what the targets allow; 0 where there is no target."""
    if not (measured.peers and measured.case.target):
        return 0
    theirs = measured.fastest_peer.seconds
    allowed = theirs / measured.case.target
    if theirs < _SMALL_SECONDS:
        allowed = max(allowed, theirs + _ALLOWANCE_SECONDS)
    return measured.ours.seconds / allowed


def row(measured: Measurement, usual: Measurement | None = None) -> str:
    """`usual` is the same work on fewer rows, to show how time and memory grow."""
    ours, peer, ratio, growth = measured.ours, "", "", ""
    if measured.peers:
        fastest = measured.fastest_peer
        peer = f"{fastest.name} {fastest.duration}" + " (baseline)" * (not measured.case.target)
        ratio = "over " * fastest.stopped + f"{measured.ratio:.2f}×"
        ratio += " **missed**" * (excess(measured) > 1)
    if usual and usual.shape < measured.shape:
        growth = f"{ours.seconds / usual.ours.seconds:.1f}× the time"
        growth += f", from {usual.ours.added_bytes / 1e6:,.0f} MB"
    cells = [measured.case.name, "×".join(f"{length:,}" for length in measured.shape)]
    cells += [ours.duration, peer, ratio, measured.objectives, f"{ours.added_bytes / 1e6:,.0f}"]
    return f"| {' | '.join([*cells, growth])} |"


def summary(measurements: list[Measurement], unfinished: list[str]) -> str:
    judged = sorted(filter(excess, measurements), key=excess, reverse=True)
    lines = ["", *_tally(judged), ""]
    lines += [
        f"{len(unfinished)} were refused or did not end.",
        *(f"- {each}" for each in unfinished),
    ]
    lines += ["\nThe ten slowest for their targets:\n", HEADER, *map(row, judged[:10])]
    return "\n".join(lines)


def _tally(judged: list[Measurement]) -> list[str]:
    groups = defaultdict(list)
    for each in judged:
        groups[_group_of(each)].append(each)
    lines = ["| work | rows | median ratio | median ms | too slow | worse objective |"]
    lines += ["|---|--:|--:|--:|--:|--:|"]
    for name, group in sorted(groups.items(), reverse=True):
        ratio = statistics.median(each.ratio for each in group)
        ms = 1000 * statistics.median(each.ours.seconds for each in group)
        slow = sum(excess(each) > 1 for each in group)
        worse = sum(each.worse_objective for each in group)
        lines += [f"| {name} | {len(group)} | {ratio:.2f}× | {ms:.3g} | {slow} | {worse} |"]
    return lines


def _group_of(measured: Measurement) -> str:
    if not measured.case.route:
        return "Around jobs"
    if measured.shape[0] == SMALL_ROWS:
        return f"Jobs on {SMALL_ROWS} rows"
    side = "under" if measured.fastest_peer.seconds < _SMALL_SECONDS else "over"
    return f"Larger jobs, peer {side} {_SMALL_SECONDS} s"
