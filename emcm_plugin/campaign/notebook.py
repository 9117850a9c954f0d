"""A review as HTML, for a notebook. Every name and cell in it is the user's, and is escaped."""

from html import escape

import pandas as pd

_MOST_INPUTS, _MOST_TARGETS, _BAR_PIXELS = 8, 4, 160
_LEFT = 'style="text-align: left; vertical-align: top"'


def as_html(text: str, importance: pd.DataFrame) -> str:
    """Return a table of the text's headings and answers, and one of the leading inputs."""
    lines = (line.partition(": ") for line in text.splitlines())
    rows = [
        f"<tr><th {_LEFT}>{escape(a)}</th><td {_LEFT}>{escape(b)}</td></tr>" for a, _, b in lines
    ]
    tables = [f"<table>{''.join(rows)}</table>"]
    for target, own in list(importance.groupby(importance["target"].map(str), sort=False))[
        :_MOST_TARGETS
    ]:
        rows = [
            f"<tr><td {_LEFT}>{escape(str(row.feature))}</td><td>{row.importance:.0%}</td>"
            f'<td>{row.low:.0%} to {row.high:.0%}</td><td><div style="background: #0072B2; '
            f'height: 0.8em; width: {_BAR_PIXELS * row.importance:.0f}px"></div></td></tr>'
            for row in own[:_MOST_INPUTS].itertuples()
        ]
        heading = (
            f"<tr><th {_LEFT}>Input</th><th>Share of {escape(target)}</th><th>Interval</th></tr>"
        )
        tables.append(f"<table>{heading}{''.join(rows)}</table>")
    # These classes keep a notebook from reading dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(tables)}</div>'
