"""Refuse at once a problem that would exhaust memory."""

from emcm_plugin.aliases import Table
from emcm_plugin.pool.base import stored_width

MAX_VALUES = 150_000_000  # 1.2 GB as float64, of which a query holds a few copies


def check_size(features: Table, n_guesses: int) -> None:
    """Refuse rows whose cells, or whose `n_guesses` each, number more than the limit."""
    n_rows, width = features.shape[0], stored_width(features)
    for count, what, remedy in (
        (width, "columns", "Pass them as a sparse matrix, or cut the columns, as with PCA."),
        (
            n_guesses,
            "guesses (n_members times the targets)",
            "Lower n_members, or model fewer targets.",
        ),
    ):
        if n_rows * count > MAX_VALUES:
            raise ValueError(
                f"This query is too large: {n_rows:,} labelled and candidate rows by {count:,} "
                f"{what} would take {8e-9 * n_rows * count:.1f} GB for each copy, and the limit is "
                f"{8e-9 * MAX_VALUES:.1f} GB. {remedy} A smaller batch, or a sample of the "
                "labelled rows, also helps."
            )
