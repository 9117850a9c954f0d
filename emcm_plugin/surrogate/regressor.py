"""The surrogate as a scikit-learn regressor."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from emcm_plugin._pickles import FORMAT, current_state
from emcm_plugin._typing import Floats, Seed, Table
from emcm_plugin._validation import as_generator
from emcm_plugin.surrogate.coordinates import Coordinates
from emcm_plugin.surrogate.descriptors import read_descriptors
from emcm_plugin.surrogate.factors import Factors
from emcm_plugin.surrogate.inputs import Inputs
from emcm_plugin.surrogate.kernel_parts import DescribedPart
from emcm_plugin.surrogate.kernels import DefaultKernel
from emcm_plugin.surrogate.knowledge import Knowledge, column_finder
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.points import Points, Rows
from emcm_plugin.surrogate.settings import tuned
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.targets import read_ranges
from emcm_plugin.surrogate.transforms import Curve
from emcm_plugin.surrogate.tuning import prior_kernel
from emcm_plugin.surrogate.unseen import LabelledLevels
from emcm_plugin.tables.containers import is_frame, take_rows, to_pandas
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
    target_range : tuple or None, default=None
        The least and the most that a label can be, such as `(0, 100)` or `(0, None)`. Labels at an
        end count as censored, as do ties at 0 or 100 without it.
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
        y : array-like of shape (n_rows,)
            The labels.

        Returns
        -------
        SurrogateRegressor
            This one, fitted.
        """
        X, y = validate_data(self, _as_table(X), y, skip_check_array=True)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
        if len(y) != X.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows, but y has {len(y)} labels. Give one each.")
        low, high = read_ranges(self.target_range, ["y"])[0]
        if len(outside := np.flatnonzero((y < low) | (y > high))):
            raise ValueError(
                f"y holds {y[outside[0]]:g} at position {outside[0]}, outside target_range="
                f"{self.target_range!r}. Correct the label, or widen the range."
            )
        known = self._observe(X.copy(), y.copy(), (low, high))
        curve, kernel, draw = tuned(known, prior_kernel(known.rows.points))
        self._condition(known, curve, [kernel, *draw(as_generator(self.random_state))])
        return self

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
        mean, std : ndarray of shape (n_rows,)
            The second only with `return_std`.
        """
        check_is_fitted(self)
        X = self._in_order(_as_table(X))
        validate_data(self, X, reset=False, skip_check_array=True)
        starts = range(0, X.shape[0], _ROWS_AT_ONCE)
        blocks = (self._rows(take_rows(X, slice(at, at + _ROWS_AT_ONCE))) for at in starts)
        mean, deviation = np.hstack([self._surrogate.posterior(rows).moments() for rows in blocks])
        return (mean, deviation) if return_std else mean

    def _in_order(self, X: Table) -> Table:
        is_named = is_frame(X) and is_frame(self._X)
        return match_columns(X, self._X.columns, "X") if is_named else X

    def _rows(self, X: Table) -> Rows:
        inputs = self._inputs(X)
        cells = self._coordinates.encoder(inputs)
        # On the cells, since the points lack the columns in which all labelled rows agree.
        is_unseen = self._seen.lacks(inputs, Points(cells))
        return Rows(self._factors(X, self._coordinates.of_cells(cells)[0]), is_unseen=is_unseen)

    def _observe(self, X: Table, y: Floats, declared: tuple[float, float]) -> Observations:
        knowledge = Knowledge(describers=read_descriptors(self.descriptors, column_finder(X)))
        self._X, self._y, self._factors = X, y, Factors(knowledge, X, len(y))
        self._inputs = Inputs(None, False, X, None, None, knowledge)
        self._coordinates, cells = Coordinates.fit(inputs := self._inputs(X))
        self._seen = LabelledLevels(inputs, Points(cells))
        rows = Rows(self._factors(X, self._coordinates.of_cells(cells)[0]))
        return Observations.of(
            np.arange(len(y)), rows, y[:, None], np.ones(len(y)), declared=declared
        )

    def _condition(
        self, known: Observations, curve: Curve | None, kernels: list[DefaultKernel]
    ) -> None:
        found = Surrogate.fit(known, known.transform(curve), kernels[0], kernels[0].noise)
        unseen = self._seen.variance(np.arange(len(known)))
        self._surrogate = replace(found.averaged(kernels[1:]).calibrated(), unseen_variance=unseen)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_surrogate")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        own = "_X", "_y", "_inputs", "_coordinates", "_factors", "_seen", "_surrogate"
        state = {
            "format": FORMAT,
            "attributes": {k: v for k, v in vars(self).items() if k not in own},
        }
        if not self.__sklearn_is_fitted__():
            return state
        found, curve = self._surrogate, self._surrogate.transform.curve
        return state | {
            "X": self._X,
            "y": self._y,
            "range": (found.known.low, found.known.high),
            "curve": curve and vars(curve),
            "kernels": [_as_arrays(process.kernel) for process in (found.process, *found.members)],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current_state(state, "SurrogateRegressor")
        self.__dict__.update(state["attributes"])
        if "X" in state:
            curve, kernels = state["curve"], list(map(_from_arrays, state["kernels"]))
            known = self._observe(state["X"], state["y"], state["range"])
            self._condition(known, curve and Curve(**curve), kernels)


def _as_arrays(kernel: Any) -> dict[str, Any]:
    return vars(kernel) | {"parts": [part.steps for part in kernel.parts]}


def _from_arrays(saved: dict[str, Any]) -> DefaultKernel:
    parts = tuple(DescribedPart(*part) for part in enumerate(saved.get("parts", ())))
    return replace(DefaultKernel(**saved), parts=parts)


def surrogate_of(model: SurrogateRegressor, known: Observations) -> Surrogate | None:
    """Return a regressor's surrogate, if it was fitted to these labels. It reads `features`."""
    found = model._surrogate
    if not found.known.says_as_much_as(known):
        return None
    process, *members = (
        part.in_kernel(_OnFeatures(part.kernel, model)) for part in (found.process, *found.members)
    )
    return replace(found, known=known, process=process, members=tuple(members))


class _OnFeatures:
    """A regressor's kernel, which places rows by the regressor's own coordinates."""

    def __init__(self, kernel: Any, model: SurrogateRegressor) -> None:
        self.kernel, self.encode = kernel, model._rows
        self.name = f"the model's own (SurrogateRegressor: {kernel.name})"
        self.between, self.diagonal = kernel.between, kernel.diagonal

    def embed(self, rows: Rows) -> Any:
        return self.kernel.embed(self.encode(rows.features))


def _as_table(X: Any) -> Table:
    """Return a pandas frame, or else a checked array or sparse matrix, which may hold text."""
    if is_frame(X):
        if not all(X.shape):
            raise ValueError(f"X has shape {X.shape}. Give it at least one row and one column.")
        return to_pandas(X)
    if isinstance(X, list | tuple):  # NumPy would turn the numbers beside text into text
        X = pd.DataFrame(X).to_numpy() if np.ndim(np.array(X, dtype=object)) == 2 else X
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
