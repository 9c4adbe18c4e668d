"""The results as a picture: a sweep as lines, any other suite as bars."""

from collections.abc import Sequence
from importlib import import_module
from itertools import cycle
from pathlib import Path
from typing import Any

from xscan.bench.cases import Row
from xscan.bench.peers import PEERS
from xscan.bench.report import Results, grouped

_PALETTE = ("C0", "C9", "C2", "C6", "C1", "C4", "C8", "C5", "C7", "black", "navy")
_COLOURS = {"xscan": "#c8102e"} | dict(zip(PEERS, cycle(_PALETTE)))
_STYLES = {"": "-", "odd": "--", "unaligned": ":"}


def draw(results: Results, path: Path) -> None:
    """Draw a panel for each suite of each backend."""
    panels = grouped((row for row in results.rows if row.seconds), "backend", "suite")
    if not panels:
        raise ValueError("nothing was timed, so there is nothing to plot")
    heights = [
        3.8 if suite == "sweep" else 1.3 + 0.11 * (len(rows) + len(grouped(rows, "name")))
        for (_, suite), rows in panels.items()
    ]
    figure = import_module("matplotlib.figure").Figure((11, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for part, ((backend, suite), rows) in zip(parts, panels.items(), strict=True):
        title = (
            "cumulative sum of float32, by the length of the axis" if suite == "sweep" else suite
        )
        part.suptitle(f"{title}: {backend} on {results.machines[backend].device}")
        (_lines if suite == "sweep" else _bars)(part, rows)
        labels: dict[str, Any] = {}
        for axes in part.axes:
            axes.spines[["top", "right"]].set_visible(False)
            handles, names = axes.get_legend_handles_labels()
            labels.update(zip(names, handles, strict=True))
        part.axes[-1].legend(labels.values(), labels, bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=110)


def _lines(part: Any, rows: Sequence[Row]) -> None:
    places = list(dict.fromkeys(row.series.partition(", ")[0] for row in rows))
    panels = part.subplots(1, len(places), sharey=True, squeeze=False)[0]
    for (series, library), line in grouped(rows, "series", "library").items():
        place, _, variant = series.partition(", ")
        axes = panels[places.index(place)]
        axes.plot(
            [row.length for row in line],
            [row.share for row in line],
            _STYLES[variant],
            color=_COLOURS[library],
            linewidth=2.2 if (library, variant) == ("xscan", "") else 1.3,
            label=f"{library}, {variant}" if variant else library,
        )
        axes.set_xscale("log", base=2)
        axes.set_xlabel(f"length of the {place}")
        axes.grid(True, alpha=0.25)
    panels[0].set_ylim(bottom=0)
    panels[0].set_ylabel("share of copy speed")


def _bars(part: Any, rows: Sequence[Row]) -> None:
    axes, shares = part.subplots(), all(row.share for row in rows)
    ticks, place = {}, 0
    for (name,), case in grouped(rows, "name").items():
        ticks[name] = place + (len(case) - 1) / 2
        for row in case:
            value = row.share if shares else 1e3 * (row.seconds or 0)
            bar = axes.barh(place, value, 1, color=_COLOURS[row.library], label=row.library)
            axes.bar_label(bar, fmt="%.2g" if shares else "%.3g", padding=2, fontsize=7)
            place += 1
        place += 1
    axes.set_yticks(list(ticks.values()), list(ticks))
    axes.set_ylim(place - 1, -1)
    axes.set_xlabel("share of copy speed (more is better)" if shares else "ms (less is better)")
