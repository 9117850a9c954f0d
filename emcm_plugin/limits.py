"""Refuse at once a problem that would exhaust memory."""

MAX_VALUES = 150_000_000  # 1.2 GB as float64, of which a query holds a few copies
_SAMPLE_ROWS = 4096  # of a pool, which any function may hold at once

_REMEDIES = {
    "columns": "Pass them as a sparse matrix, or cut the columns, as with PCA.",
    "guesses": "Lower n_members, or model fewer targets.",
    "targets": "Model fewer targets, such as the principal components of a curve.",
}


def check_size(n_rows: int, count: int, what: str) -> None:
    """Refuse rows whose "columns", "guesses" or "targets" number more than the limit in all."""
    if n_rows * count > MAX_VALUES:
        raise ValueError(
            f"This query is too large: {n_rows:,} labelled and candidate rows by {count:,} {what} "
            f"would take {8e-9 * n_rows * count:.1f} GB for each copy, and the limit is "
            f"{8e-9 * MAX_VALUES:.1f} GB. {_REMEDIES[what]} A smaller batch, or a sample of the "
            "labelled rows, also helps."
        )


def check_columns(n_labelled: int, n_others: int, n_columns: int) -> None:
    """Refuse too many columns, before any row is read."""
    check_size(n_labelled + min(n_others, _SAMPLE_ROWS), n_columns, "columns")
