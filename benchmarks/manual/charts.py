"""The manual's bar charts."""

from collections.abc import Mapping, Sequence
from pathlib import Path


def save_chart(
    path: Path,
    names: Sequence[str],
    series: Mapping[str, tuple[str, Sequence[float]]],
    number_format: str,
    level: float,
    unit: str,
) -> None:
    """Draws two bars for each name. `series` has their colours and values; `level` is a line."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((7.5, 5), layout="constrained")
    axes = figure.subplots()
    for shift, (label, (colour, values)) in zip((-0.2, 0.2), series.items(), strict=True):
        places = [i + shift for i in range(len(names))]
        bars = axes.barh(places, values, 0.4, color=colour, label=label)
        axes.bar_label(bars, fmt=number_format, padding=2, fontsize=8)
    axes.set_yticks(range(len(names)), names)
    axes.set_xlabel(unit)
    axes.margins(x=0.1)
    axes.axvline(level, color="#333", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
