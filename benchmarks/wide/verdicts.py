"""Judge measurements against the targets, and show them as Markdown."""

from benchmarks.measure import Measurement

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
    slow = sum(excess(each) > 1 for each in judged)
    worse = sum(each.worse_objective for each in judged)
    lines = [f"\nOf {len(judged)} rows with a target, {slow} are too slow and {worse} end worse."]
    lines += [
        f"{len(unfinished)} were refused or did not end.",
        *(f"- {each}" for each in unfinished),
    ]
    lines += ["\nThe ten slowest for their targets:\n", HEADER, *map(row, judged[:10])]
    return "\n".join(lines)
