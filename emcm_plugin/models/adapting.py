"""Fit a copy of the user's model to a frame: as it is or, if the model refuses, changed a little.

A change is a step in front of the model, so that every other part sees the user's own columns.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from emcm_plugin._typing import Estimator, Floats, Mask, Table
from emcm_plugin._validation import check_size
from emcm_plugin._warnings import quietly
from emcm_plugin.models.copying import unfitted_copy
from emcm_plugin.models.cross_fitting import fixed_splits_advice
from emcm_plugin.models.fit_params import member_fit_params
from emcm_plugin.models.fitting import Unrefittable, fit_any_targets, leaving_unchanged
from emcm_plugin.models.model import Model
from emcm_plugin.models.parts import parts_of
from emcm_plugin.tables.containers import is_numeric
from emcm_plugin.tables.encoder import one_hot
from emcm_plugin.tables.names import Names
from emcm_plugin.tables.polars_frames import to_polars
from emcm_plugin.tables.values import as_native, distinct, holds_levels

Describe: TypeAlias = Callable[[pd.Series], Any]  # gives cells their `numbers` and `counts`
Change: TypeAlias = Callable[[pd.DataFrame], Table]

_MOST_LEVELS = 256  # a round number, not tuned: past it, only measured levels get a column


class Refused(ValueError):
    """The model took the rows in no form. The message has what it said."""


class Adapter(BaseEstimator):  # type: ignore[misc]
    """A pipeline step that makes some changes in turn, and learns nothing."""

    def __init__(self, changes: Sequence[Change]) -> None:
        self.changes = changes

    def fit(self, X: pd.DataFrame, y: Any = None) -> "Adapter":
        """Return the step as it is."""
        return self

    def transform(self, X: pd.DataFrame) -> Table:
        """Return the changed rows."""
        for change in self.changes:
            X = change(X)
        return X

    def __sklearn_clone__(self) -> "Adapter":
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True


def fit_adapted(
    model: Model,
    X: pd.DataFrame,
    y: Floats,
    others: pd.DataFrame,
    seed: int,
    is_polars: bool = False,
    describers: Mapping[Any, Describe] | None = None,
    hidden: Sequence[Any] = (),
) -> Estimator:
    """Return a fitted copy that takes frames like `X`, whose levels may be those of the `others`.

    `is_polars` says whether the user holds them in Polars, and `describers` are by column. The
    model never sees the `hidden` columns.
    """
    names = [name for name in X if name not in hidden]
    describers = {name: found for name, found in (describers or {}).items() if name in names}
    failures = []
    with_words = others[_have_words_among_numbers(X[names], others)][:1]
    fit_params = _recorded_fit_params(model, names, len(X))
    for changes, keeps_columns in _ways(model, X[names], others[names], is_polars, describers):
        blank = unfitted_copy(model.estimator)
        params = fit_params if keeps_columns else {}
        changes = [itemgetter(names), *changes] if hidden else changes
        if describers and getattr(Model(blank).final, "descriptors", False) is None:
            Model(
                blank
            ).final.descriptors = describers  # it would take them, as SurrogateRegressor does
        if changes:
            blank = Pipeline([("adapter", Adapter(changes)), ("model", blank)])
            route = "" if get_config()["enable_metadata_routing"] else "model__"
            params = {route + name: value for name, value in params.items()}
        try:
            with leaving_unchanged(model.estimator, Adapter(changes).transform(X[:1])):
                fitted = fit_any_targets(blank, X, y, seed, params)
            if len(with_words):
                fitted.predict(with_words)
            return fitted
        except (MemoryError, Unrefittable):
            raise
        except Exception as error:  # each library has error classes of its own
            failures.append(error)
    said = " With its columns encoded: ".join(dict.fromkeys([str(failures[0]), str(failures[-1])]))
    raise Refused(f"{fixed_splits_advice(model.estimator)} It said: {said}") from failures[-1]


def _have_words_among_numbers(X: pd.DataFrame, others: pd.DataFrame) -> Mask:
    """Mark the other rows with a level such as `3+`, in a column whose levels in `X` are numbers.

    A model may take those for numbers, and then fail on it.
    """
    found = np.zeros(len(others), dtype=bool)
    for name in X:
        if holds_levels(X[name]) and not _are_words(X[name]).any():
            found |= _are_words(others[name])
    return found


def _are_words(column: pd.Series) -> Mask:
    texts = [cell for cell in distinct(column)[1] if isinstance(cell, str)]
    words = pd.Index(texts)[pd.to_numeric(pd.Index(texts), errors="coerce").isna()]
    return np.asarray(column.isin(words)) if len(words) else np.zeros(len(column), dtype=bool)


def _ways(
    model: Model,
    X: pd.DataFrame,
    others: pd.DataFrame,
    is_polars: bool,
    describers: Mapping[Any, Describe],
) -> Iterator[tuple[list[Change], bool]]:
    """Yield ever larger changes, each with whether it leaves every column in its place."""
    for_pipeline = words_in_settings(model.estimator)
    # A model takes numbers that only name a level without complaint, but can make nothing of them.
    has_codes = any(is_numeric(X[name]) and name not in for_pipeline for name in describers)
    if not has_codes or model.steps or hasattr(model.final, "descriptors"):
        yield [], True
    if is_polars and not has_codes:
        yield [to_polars], True
    changes: list[Change] = []
    if unread := {name: found for name, found in describers.items() if name not in for_pipeline}:
        changes = [partial(_described, unread), _with_text_headings]
        X, others = (_with_text_headings(rows.drop(columns=list(unread))) for rows in (X, others))
        yield changes, True
    elif len({isinstance(name, str) for name in X}) > 1:
        changes = [_with_text_headings]
        X = _with_text_headings(X)
        others = _with_text_headings(others)
        yield changes, True
    texts = [name for name in X if holds_levels(X[name]) or holds_levels(others[name])]
    plain = partial(_with_plain_dtypes, texts)
    if not plain(X).equals(X):
        yield [*changes, plain], True
    X = plain(X)
    others = plain(others)
    changes = [*changes, plain]
    levels = {name: _levels(X[name], others[name]) for name in texts}
    # The boosters take text only as categories. CatBoost takes no blank or float among them.
    for_boosters: list[Change] = [*changes, partial(_as_categories, levels)]
    if texts:
        yield for_boosters, True
    whole = [n for n in X if X[n].dtype.kind == "f" and _are_whole(X[n]) and _are_whole(others[n])]
    if whole:
        for_boosters = [*for_boosters, partial(_as_integers, whole)]
        yield for_boosters, True
    if any(X[name].hasnans or others[name].hasnans for name in texts):
        yield [*for_boosters, partial(_with_blank_level, texts)], True
    if encoded := [name for name in texts if name not in for_pipeline]:
        indicated = {name: _indicated(X[name], others[name], levels[name]) for name in encoded}
        check_size(len(X), sum(map(len, indicated.values())), "levels")
        yield [*changes, partial(_with_indicators, indicated)], False


def _with_text_headings(X: pd.DataFrame) -> pd.DataFrame:
    return X.set_axis([str(name) for name in X], axis=1)


def _with_plain_dtypes(texts: list[Any], X: pd.DataFrame) -> pd.DataFrame:
    """Give each column the dtype that pandas' own reader would, and levels of one kind."""
    X = X.copy(deep=False)
    for name in X.columns[[not isinstance(d, np.dtype) or d.kind == "O" for d in X.dtypes]]:
        column = X[name]
        if name in texts and column.dtype != "category":
            cells = column.astype(object)
            X[name] = cells.map(str).where(cells.notna(), np.nan).astype(object)
        else:
            X[name] = as_native(column)
    return X


def _levels(own: pd.Series, others: pd.Series) -> pd.Index:
    if own.dtype == "category":
        return own.cat.categories.append(pd.Index(others.dropna().unique().tolist())).unique()
    return pd.Index(sorted({*own.dropna(), *others.dropna()}))


def _as_categories(levels: Mapping[Any, pd.Index], X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy(deep=False)
    for name, known in levels.items():
        if X[name].dtype != "category":
            # A level that is new comes last, so that the others keep their codes.
            new = pd.Index(X[name].dropna().unique().tolist()).difference(known)
            X[name] = pd.Categorical(X[name], known.append(new) if len(new) else known)
    return X


def _are_whole(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" and bool(((column % 1 == 0) & (abs(column) < 2**53)).all())


def _as_integers(names: list[Any], X: pd.DataFrame) -> pd.DataFrame:
    return X.astype({name: np.int64 for name in names if _are_whole(X[name])})


def _with_blank_level(names: list[Any], X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy(deep=False)
    for name in names:
        X[name] = (
            X[name].cat.set_categories(X[name].cat.categories.union([""], sort=False)).fillna("")
        )
    return X


def _indicated(own: pd.Series, others: pd.Series, levels: pd.Index) -> list[Any]:
    """Return the levels that get a column, with None for a blank."""
    found = list(levels if len(levels) <= _MOST_LEVELS else levels[levels.isin(own)])
    return [*found, None] if own.hasnans or others.hasnans else found


def _with_indicators(levels: Mapping[Any, list[Any]], X: pd.DataFrame) -> pd.DataFrame:
    blocks = {}
    for name, own in levels.items():
        codes = pd.Index(own, dtype=object).get_indexer(X[name].astype(object))
        codes[X[name].isna().to_numpy()] = len(own) - 1 if own[-1] is None else -1
        blocks[name] = one_hot(codes, len(own)).toarray()
    return _with_text_headings(_replaced(X, blocks))


def _described(describers: Mapping[Any, Describe], X: pd.DataFrame) -> pd.DataFrame:
    found = {name: describer(X[name]) for name, describer in describers.items()}
    return _replaced(
        X, {name: np.hstack([d.numbers, d.counts.toarray()]) for name, d in found.items()}
    )


def _replaced(X: pd.DataFrame, blocks: Mapping[Any, Floats]) -> pd.DataFrame:
    """Put each block's first column in its place and the rest last, so that no position moves."""
    X = X.copy(deep=False)
    rest = []
    for name, block in blocks.items():
        X[name] = block[:, 0]
        headings = [f"{name}_part_{at}" for at in range(1, block.shape[1])]
        rest.append(pd.DataFrame(block[:, 1:], X.index, headings))
    return pd.concat([X, *rest], axis=1)


def _recorded_fit_params(model: Model, names: list[Any], n_rows: int) -> dict[str, Any]:
    """Return the arguments that the model was fitted with, for the columns that it gets now."""
    with quietly():
        fit_params = member_fit_params(model, {}, n_rows)
    if model.steps or model.names is None:
        return fit_params
    columns = Names(names)
    moved = [columns.places(name) for name in model.names]
    if len(moved) == len(names) and not all(moved):  # the headings are only spelt otherwise
        return fit_params
    # Boosters record these as positions.
    return {
        key: [place for at in value for place in moved[at]]
        if isinstance(value, list) and all(isinstance(at, int | np.integer) for at in value)
        else value
        for key, value in fit_params.items()
    }


def words_in_settings(estimator: Estimator) -> set[str]:
    """Return the text in a model's lists of settings, such as names of columns and of levels."""
    found: set[str] = set()
    for name, value in _settings(estimator):
        # The names of steps are no columns, and often look like them.
        if name in ("steps", "transformer_list"):
            continue
        if name == "transformers":
            value = [entry[-1] for entry in value]
        if not isinstance(value, str):
            found.update(leaf for leaf in _leaves(value) if isinstance(leaf, str))
    return found


def _settings(estimator: Estimator) -> Iterator[tuple[str, Any]]:
    for part in parts_of(estimator):
        # A user's own get_params need not follow scikit-learn's conventions.
        with suppress(AttributeError, TypeError):
            yield from ((key.rpartition("__")[2], v) for key, v in part.get_params().items())


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple | set | np.ndarray | pd.Index):
        for item in value.ravel() if isinstance(value, np.ndarray) else value:
            yield from _leaves(item)
    else:
        yield value
