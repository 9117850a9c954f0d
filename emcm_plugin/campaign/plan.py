"""Go from a sheet to the next order."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from emcm_plugin.aliases import Estimator, Floats, Positions, Seed, Table
from emcm_plugin.arguments import SEED_LIMIT, as_generator, check_count
from emcm_plugin.batch.conditions import read_conditions
from emcm_plugin.batch.rule import choose
from emcm_plugin.campaign.errors import assess
from emcm_plugin.campaign.estimate import check_level
from emcm_plugin.campaign.points import place
from emcm_plugin.campaign.sheet import Columns, Sheet, default_features, read_sheet
from emcm_plugin.models.learners import models_of
from emcm_plugin.models.model import Model
from emcm_plugin.models.quiet import keeping_filters
from emcm_plugin.models.refit import blank_copy
from emcm_plugin.models.refits import Refits, fit_copy
from emcm_plugin.query.inputs import Query
from emcm_plugin.tables.containers import is_frame, is_numeric, is_polars

_FOR_EACH_TARGET = ("predicted", "low", "high")


@keeping_filters()
def plan_batch(
    estimator: Estimator,
    table: Table,
    target: Hashable | Sequence[Hashable],
    n_instances: int = 1,
    *,
    features: Sequence[Hashable] | None = None,
    status: Hashable | None = None,
    cost: Hashable | None = None,
    budget: float | None = None,
    X_target: Table | None = None,
    output_weights: Sequence[float] | Mapping[Any, float] | None = None,
    level: float = 0.9,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Table:
    """Pick the rows of a sheet to measure next, and say why.

    It fits a copy of the estimator to the measured rows, and asks `emcm_batch_sampling`. The sheet
    is the only state, and is left unchanged. Repeated measurements of a row are averaged.

    Parameters
    ----------
    estimator : regressor
        Fitted or not. With several targets, it is copied for each if it needs to be.
    table : pandas or Polars DataFrame
        A row for each candidate, measured or not.
    target : column name, or list of them
        What is measured. A blank means not yet.
    n_instances : int, default=1
        The number of rows to order. With a `budget`, the most to order.
    features : list of column names or None, default=None
        The model's inputs. By default, all columns that no other argument names, in the order
        that the estimator was fitted with, or else the table's.
    status : column name or None, default=None
        Holds `pending`, `failed`, `done` or nothing, in any case. Only rows with no status and no
        result are ordered. A pending row that has a result counts as done.
    cost : column name or None, default=None
        What each row costs to measure. Picks then go by gain for the money.
    budget : float or None, default=None
        The most that the order may cost in all. Without `cost`, each row costs 1.
    X_target : table or None, default=None
        Unlabelled rows like those the model will be used on. By default, the open rows.
    output_weights : sequence, mapping or None, default=None
        How much each target counts, in their order or by name. By default, equally.
    level : float, default=0.9
        How often a label should lie between `low` and `high`.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the model and the picks. None follows `np.random.seed`.
    n_jobs : int or None, default=None
        The number of joblib workers. The result does not depend on it.

    Returns
    -------
    DataFrame
        The picked rows of `table`, best first, with their index and every column. It gains:

        - `predicted`: the model's prediction, or NaN with fewer than 2 measured rows.
        - `low`, `high`: an interval for the label, or NaN with fewer than 10.
        - `gain_share`: the row's share of the order's expected gain, given the rows before it.
        - `nearest_measured`: the index of the most similar measured row; in Polars, its position.

        With several targets, the first three are `predicted_<target>` and so on.

    Raises
    ------
    ValueError
        If a cell cannot be read. The message names its row and column.
    """
    n = check_count(n_instances, "n_instances")
    check_level(level)
    model, *others = models_of(estimator)
    if others:
        raise TypeError("plan_batch fits one estimator, not a committee. Pass one regressor.")
    columns = Columns(table, "the table")
    targets = columns.find(target, "target")
    suffixes = [""] if len(targets) == 1 else [f"_{str(name).strip()}" for name in targets]
    added = [f"{name}{suffix}" for suffix in suffixes for name in _FOR_EACH_TARGET]
    added += ["gain_share", "nearest_measured"]
    sheet = _read(columns, targets, features, status, cost, added, model.names)
    n_open = len(sheet.candidates)
    if not n_open or (budget is None and n > n_open):
        raise ValueError(
            f"n_instances is {n}, but {n_open} rows of the table have neither a result nor a "
            "status. Ask for fewer, or add candidates."
        )
    if is_frame(X_target):
        given = Columns(X_target, "X_target")
        names = given.find(list(sheet.candidates), "features")
        X_target = given.features(names, given.filled(names))
        X_target.columns = sheet.candidates.columns
    query = _fitted_query(model, sheet, targets, random_state)
    conditions = read_conditions(
        query,
        sheet.candidates,
        n,
        X_pending=sheet.pending,
        X_failed=sheet.failed,
        X_target=X_target,
        costs=sheet.costs,
        budget=budget,
        output_weights=output_weights,
        target_names=targets,
    )
    choice = choose(query, conditions, n_jobs=n_jobs)
    figures, nearest = _explain(query, sheet, choice.positions, level, n_jobs)
    gains = choice.gains if choice.gains.any() else np.ones(len(choice.gains))
    reasons = dict(zip(added, [*figures, gains / gains.sum()], strict=False))
    return _order(table, sheet.candidates.index[choice.positions].to_numpy(), reasons, nearest)


def _read(
    columns: Columns,
    targets: list[Any],
    features: Any,
    status: Any,
    cost: Any,
    added: list[str],
    fitted_names: list[str] | None,
) -> Sheet:
    """Decide each column's part, and read the sheet."""
    status, cost = columns.find(status, "status"), columns.find(cost, "cost")
    if len(status) > 1 or len(cost) > 1:
        raise ValueError("status and cost each name one column, not a list of them.")
    taken, features = [*targets, *status, *cost], columns.find(features, "features")
    # A price may well describe a row too.
    parts = pd.Index([*targets, *status, *dict.fromkeys([*cost, *features])], tupleize_cols=False)
    if parts.has_duplicates:
        raise ValueError(
            f"Column {parts[parts.duplicated()][0]!r} is named twice among target, features, "
            "status and cost. Give it one part."
        )
    # All of them together are what is left of an earlier order, and are written afresh.
    clashes = [name for name in added if name in columns.cells]
    if clashes and (clashes != added or parts.isin(added).any()):
        raise ValueError(f"The order adds a column {clashes[0]!r}, which the table has. Rename it.")
    if not features:
        features = default_features(columns, [*taken, *added])
        # Its settings may pick out columns by position.
        if fitted_names and set(fitted_names) == set(features):
            features = fitted_names
    return read_sheet(columns, features, targets, status, cost)


def _fitted_query(model: Model, sheet: Sheet, targets: list[Any], random_state: Seed) -> Query:
    """Fit a copy of the model, if there are labels enough, and open the query."""
    X, pool, estimator = sheet.measured, sheet.candidates, blank_copy(model.estimator)
    counts = (~np.isnan(sheet.labels)).sum(axis=0)
    if counts.min() < 2 <= counts.max():
        raise ValueError(
            f"Target {targets[counts.argmin()]!r} is measured in {counts.min()} rows, and a model "
            "needs 2. Leave it out of target until it has them."
        )
    if counts.min() < 2:
        return Query(None, pool, 1, X, None, random_state)
    texts = [name for name in X if pd.api.types.infer_dtype(X[name]) in ("string", "categorical")]
    if texts and not model.steps:
        # The boosters take text only as categories.
        both = pd.concat([X, pool]).astype(dict.fromkeys(texts, "category"))
        X, pool = both.iloc[: len(X)], both.iloc[len(X) :]
    y = sheet.labels[:, 0] if len(targets) == 1 else sheet.labels
    try:
        estimator = fit_copy(estimator, X, y, int(as_generator(random_state).integers(SEED_LIMIT)))
    except Exception as error:  # each library has error classes of its own
        raise ValueError(
            f"{model.name} cannot be fitted to the {len(X)} measured rows.{_suspects(model, X)} "
            f"It said: {error}"
        ) from error
    query = Query(estimator, pool, 1, X, y, random_state, with_gaps=True)
    try:
        query.check_rows()
    except ValueError as error:
        raise ValueError(
            f"{model.name} cannot predict the open rows.{_suspects(model, pool)} "
            f"It said: {error.__cause__ or error}"
        ) from error
    return query


def _suspects(model: Model, X: pd.DataFrame) -> str:
    """Say what in these rows a model is likely to have refused."""
    texts, blanks = [name for name in X if not is_numeric(X[name])], np.argwhere(X.isna())
    advice = ""
    if texts and model.steps:
        advice += f" The pipeline must encode {texts[:10]}, with values that no measured row has."
    elif texts:
        advice += (
            f" Columns {texts[:10]} are not numbers: leave names and notes out with features=, "
            "and encode the rest in a pipeline."
        )
    if len(blanks):
        advice += (
            f" Column {X.columns[blanks[0, 1]]!r} is blank in the row at position "
            f"{X.index[blanks[0, 0]]}: fill it in, or impute it in a pipeline."
        )
    return advice


def _explain(
    query: Query, sheet: Sheet, picks: Positions, level: float, n_jobs: int | None
) -> tuple[Floats, Positions | None]:
    """Return each target's predictions, lows and highs, and the nearest measured rows."""
    figures = np.full((len(sheet.scatter), len(_FOR_EACH_TARGET), len(picks)), np.nan)
    if query.X is None:
        return np.vstack(list(figures)), None
    rows = query.pool.take(picks)
    seen, points = place(query, rows)
    if query.is_fitted:
        predictions = query.predict(rows)
        if predictions.shape[1] != len(figures):
            raise ValueError(
                f"{query.models[0].name} predicts {predictions.shape[1]} values for each row. "
                "plan_batch needs one for each target, and adds its own intervals."
            )
        figures[:, 0] = predictions.T
        groups, seed = np.arange(len(sheet.labels)), int(query.rng.integers(SEED_LIMIT))
        refits = Refits(query.models, *query.require_labels(), None, seed, n_jobs)
        scatter = stats.norm.ppf((1 + level) / 2) * np.sqrt(sheet.scatter)
        for index, output in enumerate(assess(query, rows, points, groups, refits)):
            if output:
                margins = np.hypot(output.margins(level), scatter[index])
                figures[index, 1:] = output.predictions - margins, output.predictions + margins
    return np.vstack(list(figures)), sheet.measured.index[seen.nearest_labelled()].to_numpy()


def _order(
    table: Table, picks: Positions, reasons: dict[str, Floats], nearest: Positions | None
) -> Table:
    blank = [None] * len(picks)
    if not is_polars(table):
        labels = blank if nearest is None else table.index[nearest].to_flat_index().array
        return table.iloc[picks].assign(**reasons, nearest_measured=labels)
    polars = sys.modules["polars"]
    return table[picks].with_columns(
        *(polars.Series(name, values, nan_to_null=True) for name, values in reasons.items()),
        polars.Series("nearest_measured", blank if nearest is None else nearest, polars.Int64),
    )
