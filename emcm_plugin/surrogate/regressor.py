"""The surrogate as a scikit-learn regressor."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from emcm_plugin._pickles import FLAT_SMILES, FORMAT, current_state
from emcm_plugin._threads import one_thread
from emcm_plugin._typing import Floats, Seed, Table
from emcm_plugin._validation import as_generator, is_instance
from emcm_plugin.surrogate.descriptors import Describer, read_descriptors
from emcm_plugin.surrogate.encoder import Encoder
from emcm_plugin.surrogate.gaussian_process import GaussianProcess
from emcm_plugin.surrogate.kernels import DefaultKernel, DescribedPart, prior_kernel
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.transforms import LogScales
from emcm_plugin.surrogate.tuning import likely_kernels, tune
from emcm_plugin.tables.containers import column_at, is_frame, take_rows, to_pandas
from emcm_plugin.tables.labels import Curve
from emcm_plugin.tables.names import column_finder
from emcm_plugin.tables.row_keys import Experiments, are_taught_again
from emcm_plugin.tables.schema import match_columns
from emcm_plugin.tables.targets import read_ranges

_ROWS_AT_ONCE = 2048  # bounds memory


class SurrogateRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A Gaussian process that needs no setting up, and whose deviations are calibrated.

    It is the model behind `low`, `high` and `chance`. It takes frames with text and blanks, learns
    a length scale for each column, and puts skewed inputs and labels on scales that suit them.
    The batch rule fits one of its own, unless this is your model already.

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

    @one_thread(only_blas=True)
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
        for column, declared in zip(labels.T, ranges, strict=True):
            self._check_labels(column, *declared)
        kept = np.flatnonzero(~are_taught_again(Experiments(X).keys(X), labels))
        labels = labels[kept]
        rows = self._fit_encoder(take_rows(X, kept).copy(), self.descriptors)
        rng = as_generator(self.random_state)
        self.ranges_ = ranges
        processes = []
        for column, declared in zip(labels.T, ranges, strict=True):
            observed = Observations.of_column(rows, column, declared)
            tuned = tune(observed, prior_kernel(rows))
            kernels = likely_kernels(tuned, len(observed), rng)
            processes.append(self._calibrated(observed, tuned.curve, kernels))
        self.processes_ = processes
        return self

    def _fit_encoder(self, X: Table, descriptors: Any) -> Rows:
        """Fit the encoder and any descriptors to the labelled rows, and return those encoded."""
        self._X = X
        describers = read_descriptors(descriptors, column_finder(X))
        for position, describer in describers.items():
            describer.fit(column_at(X, position))
        self.encoder_ = Encoder(describers=describers)
        return self.encoder_.fit_transform(X, n_labelled=X.shape[0])

    def _calibrated(
        self, observed: Observations, curve: Curve | None, kernels: list[DefaultKernel]
    ) -> GaussianProcess:
        unseen_variance = self.encoder_.unseen_variance(np.arange(len(observed)))
        return GaussianProcess.fit(observed, curve, kernels).calibrate(unseen_variance)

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

    @one_thread(only_blas=True)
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
        X = _as_table(X)
        if is_frame(X) and is_frame(self._X):
            X = match_columns(X, self._X.columns, "X")
        validate_data(self, X, reset=False, skip_check_array=True)
        means = np.empty((X.shape[0], len(self.processes_)))
        deviations = np.empty_like(means)
        for block in gen_batches(X.shape[0], _ROWS_AT_ONCE):
            rows = self.encoder_.transform(take_rows(X, block))
            for target, process in enumerate(self.processes_):
                means[block, target], deviations[block, target] = process.posterior(rows).moments()
        if len(self.processes_) == 1:
            means = means[:, 0]
            deviations = deviations[:, 0]
        return (means, deviations) if return_std else means

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "processes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        fitted = ("_X", "encoder_", "processes_", "ranges_")
        attributes = {name: value for name, value in vars(self).items() if name not in fitted}
        state = {"format": FORMAT, "attributes": attributes}
        if not self.__sklearn_is_fitted__():
            return state
        targets = [_process_state(process) for process in self.processes_]
        return state | {"X": self._X, "descriptors": self._fitted_descriptors(), "targets": targets}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current_state(state, "SurrogateRegressor")
        self.__dict__.update(state["attributes"])
        if "X" not in state:
            return
        # The kernels are conditioned on the labels again, and nothing is tuned.
        descriptors = dict(state["descriptors"])
        for name, source in descriptors.items():
            if isinstance(source, str) and source == FLAT_SMILES:
                descriptors[name] = Describer(name, "smiles", with_stereo=False)
        rows = self._fit_encoder(state["X"], descriptors)
        self.ranges_ = [target["range"] for target in state["targets"]]
        self.processes_ = []
        for target in state["targets"]:
            observed = Observations.of_column(rows, target["y"], target["range"])
            curve = None if target["curve"] is None else Curve(**target["curve"])
            kernels = [_kernel_from_state(kernel) for kernel in target["kernels"]]
            self.processes_.append(self._calibrated(observed, curve, kernels))

    def _fitted_descriptors(self) -> dict[Any, Any]:
        """Return `descriptors` as they were fitted. A query's own describers stay shared."""
        shared = list(self.descriptors.values()) if isinstance(self.descriptors, Mapping) else []
        names = getattr(self._X, "columns", range(self._X.shape[1]))
        descriptors = {}
        for position, describer in self.encoder_.describers.items():
            is_shared = any(describer is each for each in shared)
            source = describer.source if describer.with_stereo else FLAT_SMILES
            descriptors[names[position]] = describer if is_shared else source
        return descriptors


def _process_state(process: GaussianProcess) -> dict[str, Any]:
    """Return the plain values that a pickle holds for one target."""
    curve = process.transform.curve
    return {
        "y": process.observed.labels[:, 0],
        "range": (process.observed.low, process.observed.high),
        "curve": None if curve is None else vars(curve),
        "kernels": [_kernel_state(each.kernel) for each in (process.latent, *process.members)],
    }


def _kernel_state(kernel: Any) -> dict[str, Any]:
    log_scales = None if kernel.log_scales is None else tuple(kernel.log_scales)
    return vars(kernel) | {"parts": [part.theta for part in kernel.parts], "log_scales": log_scales}


def _kernel_from_state(state: dict[str, Any]) -> DefaultKernel:
    parts = tuple(DescribedPart(block, theta) for block, theta in enumerate(state["parts"]))
    log_scales = None if state["log_scales"] is None else LogScales(*state["log_scales"])
    return replace(DefaultKernel(**state), parts=parts, log_scales=log_scales)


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
