"""A finished job, for a person at a terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_MOST_CLUSTERS = 30
_MOST_NORMAL_FEATURES = 50
_SHOWN_ELSEWHERE = ("features", "arrays", "clusters", "cluster_names", "k", "mean", "covariance")


def printable(text: str) -> str:
    """Spell out control characters, so that a cell of the table cannot drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shows_normal(job: dict[str, Any]) -> bool:
    """Whether the summary lists one normal's means, for which it needs the job's arrays."""
    arrays = job["result"]["arrays"] if job["result"] else []
    return any(a["name"] == "mean" and a["shape"][0] <= _MOST_NORMAL_FEATURES for a in arrays)


def show_summary(job: dict[str, Any], console: Console, with_id: bool) -> None:
    """Print the result's figures and a table of its clusters."""
    result = job["result"]
    found = f"{result['k']:,} clusters" if result.get("k") is not None else "done"
    console.print(Text(f"{job['algorithm']}: {found}, on {_features(result['features'])}", "bold"))
    members = {name: value for name, value in result.items() if name not in _SHOWN_ELSEWHERE}
    if with_id:
        members["job"] = job["id"]
    _show_members(members, console)
    if shows_normal(job):
        console.print(_normal_table(result))
    if clusters := result.get("clusters"):
        console.print(_cluster_table(clusters[:_MOST_CLUSTERS], sum(c["size"] for c in clusters)))
        if result["k"] > _MOST_CLUSTERS:
            console.print(f"and {result['k'] - _MOST_CLUSTERS:,} more clusters")
    elif result["arrays"]:
        names = ", ".join(array["name"] for array in result["arrays"])
        console.print(f"With --json, also: {names}")


def _features(names: list[str]) -> str:
    if len(names) > 6:
        return f"{len(names):,} features"
    return printable(", ".join(names)) or "the given distances"


def _show_members(members: dict[str, Any], console: Console, indent: str = "") -> None:
    for name, value in members.items():
        title = indent + name.replace("_", " ")
        if isinstance(value, dict):
            console.print(Text(f"{printable(title)}:"))
            _show_members(value, console, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            console.print(_record_table(title, value))
        elif value is not None and value != []:
            console.print(Text(f"{printable(title)}: {_shown(value)}"))


def _record_table(title: str, records: list[dict[str, Any]]) -> Table:
    names = list({name: None for row in records for name in row if row[name] is not None})
    table = Table(*(name.replace("_", " ") for name in names), title=title, box=box.SIMPLE)
    for row in records:
        table.add_row(*(Text(_shown(row.get(name))) for name in names))
    return table


def _normal_table(result: dict[str, Any]) -> Table:
    records = [
        {"feature": name, "mean": mean, "standard_deviation": row[position] ** 0.5}
        for position, (name, mean, row) in enumerate(
            zip(result["features"], result["mean"], result["covariance"], strict=True)
        )
    ]
    return _record_table("", records)


def _cluster_table(clusters: list[dict[str, Any]], total: int) -> Table:
    table = Table(box=box.SIMPLE, pad_edge=False)
    for heading in ("cluster", "rows", "share", "spread"):
        table.add_column(heading, justify="right", no_wrap=True)
    for heading in ("stands out by", "typical rows"):
        table.add_column(heading, overflow="fold")
    for cluster in clusters:
        traits = (
            f"{'high' if trait['deviations'] > 0 else 'low'} {printable(trait['feature'])} "
            f"({_shown(trait['mean'], digits=3)})"
            for trait in cluster["distinguishing_features"]
        )
        cells = (
            f"{cluster['label']} {printable(cluster.get('name') or '')}".strip(),
            f"{cluster['size']:,}",
            f"{cluster['size'] / total:.0%}",
            _shown(cluster["spread"], digits=3),
            "\n".join(traits),
            _shown(cluster["typical_rows"]),
        )
        table.add_row(*map(Text, cells))
    return table


def _shown(value: Any, digits: int = 6) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:,.{digits}g}"
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return "" if value is None else printable(str(value))
