"""The surrogate as a scikit-learn regressor."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from emcm_plugin._pickles import FORMAT, current_state
from emcm_plugin._typing import Floats, Seed, Table
from emcm_plugin._validation import as_generator, is_instance
from emcm_plugin.surrogate.descriptors import read_descriptors
from emcm_plugin.surrogate.fitted import Encoding, TargetFit
from emcm_plugin.surrogate.knowledge import column_finder
from emcm_plugin.surrogate.settings import tuned
from emcm_plugin.surrogate.targets import read_ranges
from emcm_plugin.surrogate.tuning import prior_kernel
from emcm_plugin.tables.containers import column_at, is_frame, take_rows, to_pandas
from emcm_plugin.tables.schema import match_columns

_ROWS_AT_ONCE = 2048  # bounds memory


class SurrogateRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A Gaussian process that needs no setting up, and whose deviations are calibrated.

    It is the model behind `low`, `high` and `chance`. It takes frames with text and blanks, learns
    a length scale for each column, and puts skewed labels on a scale that suits them. As the model
    of `plan_batch` or `emcm_batch_sampling`, its one fit also serves the picks.

    Parameters
    ----------
    descriptors : mapping or None, default=None
        What some columns' values are like, by column: `"smiles"`, a frame of numbers that is
        indexed by level, or a function or transformer from a list of values to an array.
    target_range : tuple, list, mapping or None, default=None
        The least and the most that a label can be, such as `(0, 100)` or `(0, None)`, or one such
        for each target. Labels at an end count as censored, as does a pile of them without it.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the draws of the kernel's settings. None follows `np.random.seed`.

    Attributes
    ----------
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if `X` had column names.

    Examples
    --------
    >>> X = pd.DataFrame({"celsius": [20, 40, 60, 80], "solvent": ["water", "DMSO"] * 2})
    >>> model = SurrogateRegressor(target_range=(0, 100)).fit(X, [12, 35, 48, 77])
    >>> mean, deviation = model.predict(X, return_std=True)
    """

    __module__ = "emcm_plugin"

    def __init__(
        self, *, descriptors: Any = None, target_range: Any = None, random_state: Seed = None
    ) -> None:
        self.descriptors = descriptors
        self.target_range = target_range
        self.random_state = random_state

    def fit(self, X: Table, y: Any) -> "SurrogateRegressor":
        """Tune and calibrate the process.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            An array, a sparse matrix, or a pandas or Polars frame.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The labels. Each target gets a process of its own.

        Returns
        -------
        SurrogateRegressor
            This one, fitted.
        """
        X, y = validate_data(self, _as_table(X), y, skip_check_array=True)
        labels = check_array(y, ensure_2d=False, dtype=float, copy=True, input_name="y")
        if len(labels) != X.shape[0]:
            raise ValueError(
                f"X has {X.shape[0]} rows, but y has {len(labels)} labels. Give one each."
            )
        labels = labels.reshape(len(labels), -1)
        ranges = self._ranges(list(getattr(y, "columns", range(labels.shape[1]))))
        X = X.copy()
        describers = read_descriptors(self.descriptors, column_finder(X))
        for position, describer in describers.items():
            describer.fit(column_at(X, position))
        encoding = Encoding(X, describers)
        rng = as_generator(self.random_state)
        fits = []
        for column, declared in zip(labels.T, ranges, strict=True):
            self._check_labels(column, *declared)
            known = encoding.observations(column, declared)
            curve, kernel, draw = tuned(known, prior_kernel(known.rows.points))
            kernels = [kernel, *draw(rng)]
            fits.append(TargetFit.from_kernels(encoding, column, declared, curve, kernels))
        self._fits = fits
        return self

    def _ranges(self, targets: list[Any]) -> list[tuple[float, float]]:
        """Return each target's declared range. A single one holds for them all."""
        if isinstance(self.target_range, tuple):
            return read_ranges(self.target_range, ["y"]) * len(targets)
        return read_ranges(self.target_range, ["y"] if targets == [0] else targets)

    def _check_labels(self, labels: Floats, low: float, high: float) -> None:
        outside = np.flatnonzero((labels < low) | (labels > high))
        if len(outside):
            raise ValueError(
                f"y holds {labels[outside[0]]:g} at position {outside[0]}, outside target_range="
                f"{self.target_range!r}. Correct the label, or widen the range."
            )

    def predict(self, X: Table, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return each row's expected label.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            With the columns that it was fitted to. A frame's may be in any order.
        return_std : bool, default=False
            Whether to return each label's standard deviation too, noise included.

        Returns
        -------
        mean, std : ndarray of shape (n_rows,) or (n_rows, n_targets)
            The second only with `return_std`.
        """
        check_is_fitted(self)
        encoding = self._fits[0].encoding
        X = _as_table(X)
        if is_frame(X) and is_frame(encoding.X):
            X = match_columns(X, encoding.X.columns, "X")
        validate_data(self, X, reset=False, skip_check_array=True)
        means = np.empty((X.shape[0], len(self._fits)))
        deviations = np.empty_like(means)
        for start in range(0, X.shape[0], _ROWS_AT_ONCE):
            block = slice(start, start + _ROWS_AT_ONCE)
            rows = encoding(take_rows(X, block))
            for target, fit in enumerate(self._fits):
                moments = fit.surrogate.posterior(rows).moments()
                means[block, target], deviations[block, target] = moments
        if len(self._fits) == 1:
            means = means[:, 0]
            deviations = deviations[:, 0]
        return (means, deviations) if return_std else means

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fits")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_fits"}
        state = {"format": FORMAT, "attributes": attributes}
        if not self.__sklearn_is_fitted__():
            return state
        encoding = self._fits[0].encoding
        return state | {
            "X": encoding.X,
            "descriptors": encoding.stored_descriptors(self.descriptors),
            "targets": [fit.state() for fit in self._fits],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current_state(state, "SurrogateRegressor")
        self.__dict__.update(state["attributes"])
        if "X" in state:
            X = state["X"]
            describers = read_descriptors(state["descriptors"], column_finder(X))
            for position, describer in describers.items():
                describer.fit(column_at(X, position))  # format 1 stored transformers unfitted
            encoding = Encoding(X, describers)
            self._fits = [TargetFit.from_state(encoding, target) for target in state["targets"]]


def target_fits(regressor: SurrogateRegressor) -> list[TargetFit]:
    """Open a fitted regressor to the rest of this package."""
    return regressor._fits


def _as_table(X: Any) -> Table:
    """Return a pandas frame, or else a checked array or sparse matrix, which may hold text."""
    if is_instance(X, "pyarrow", "Table", "RecordBatch"):
        X = X.to_pandas()
    if is_frame(X):
        if not all(X.shape):
            raise ValueError(f"X has shape {X.shape}. Give it at least one row and one column.")
        return to_pandas(X)
    # NumPy would turn the numbers beside text into text.
    if isinstance(X, list | tuple) and np.ndim(np.array(X, dtype=object)) == 2:
        X = pd.DataFrame(X).to_numpy()
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
