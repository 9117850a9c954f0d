"""What every plot shares: colours, figures, and names that stay as the user wrote them."""

import textwrap
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from typing import Any

from emcm_plugin._validation import require

POINT, BEST, GOAL, FAINT = "#0072B2", "#D55E00", "#009E73", "#777777"  # Okabe and Ito's, and grey
AS_TEXT = {"parse_math": False}  # or two dollar signs would start a formula


def new_figure(width: float, height: float) -> Any:
    """Return a figure of this size in inches, which lays itself out."""
    pyplot = require("matplotlib.pyplot", extra="plot")
    return pyplot.figure(figsize=(width, height), layout="constrained")


def wrapped(name: Any, width: int = 40, n_lines: int = 2) -> str:
    """Return a name in a few lines. One that is still too long loses its middle."""
    text = str(name)
    most = width * n_lines
    if len(text) > most:
        text = f"{text[: most // 2 - 1]}\N{HORIZONTAL ELLIPSIS}{text[-(most // 2) :]}"
    return text if len(text) <= width else "\n".join(textwrap.wrap(text, width))


def told_apart(names: Iterable[Any], width: int, n_lines: int) -> list[str]:
    """Return names in a few lines each. Any that would look alike start where they differ."""
    texts = [str(name) for name in names]
    short = [wrapped(text, width, n_lines) for text in texts]
    for look in set(short):
        alike = [at for at, own in enumerate(short) if own == look]
        shared = len(commonprefix([texts[at] for at in alike]))
        if len(alike) > 1 and shared > 1 and len({texts[at] for at in alike}) > 1:
            rests = (f"\N{HORIZONTAL ELLIPSIS}{texts[at][shared:]}" for at in alike)
            for at, own in zip(alike, told_apart(rests, width, n_lines), strict=True):
                short[at] = own
    return short


def label_axes(ax: Any, x: Any, y: Any) -> None:
    """Name both axes."""
    ax.set_xlabel(wrapped(x), **AS_TEXT)
    ax.set_ylabel(wrapped(y), **AS_TEXT)


def legend(owner: Any, handles: Sequence[Any], labels: Sequence[str], **placing: Any) -> Any:
    """Add a legend. Matplotlib would leave out a label that starts with an underscore."""
    found = owner.legend(handles, [" "] * len(handles), frameon=False, **placing)
    for text, label in zip(found.get_texts(), labels, strict=True):
        text.set(text=label, **AS_TEXT)
    return found


def legend_above(ax: Any) -> None:
    """Put the legend of what is labelled above the axes, where it covers no point."""
    handles, labels = ax.get_legend_handles_labels()
    if handles:
        placing = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 3, "borderaxespad": 0.2}
        legend(ax, handles, labels, fontsize="small", columnspacing=1, handletextpad=0.4, **placing)
