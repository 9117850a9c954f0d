"""The bootstrap committee that EMCM, QBC and LCMD share: its members, and their predictions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from modAL.models.base import BaseCommittee
from sklearn import config_context

from emcm_plugin._api import public
from emcm_plugin._typing import Advance, Estimator, FitParams, Floats, Positions, Seed, Table
from emcm_plugin._validation import SEED_LIMIT, as_generator, check_n_members
from emcm_plugin._warnings import quietly
from emcm_plugin.extractors import compiled
from emcm_plugin.extractors.super_features import SuperFeatures, require_super_features
from emcm_plugin.models.copying import WITHOUT_REFITS
from emcm_plugin.models.fitting import can_be_cured
from emcm_plugin.models.learners import members_of
from emcm_plugin.models.libraries import is_booster, is_plain_linear, with_safe_dtypes
from emcm_plugin.models.loss import Loss
from emcm_plugin.models.model import Model, RefusedRows, is_search
from emcm_plugin.models.refitting import Copier, Refits
from emcm_plugin.strategies.query import Query, no_progress
from emcm_plugin.tables.containers import as_labels, as_table, check_n_targets
from emcm_plugin.tables.labels import LabelForm

_MAX_RESAMPLES = 5  # for one member; a round number that only bounds the wasted fits


@public
def bootstrap_committee(
    estimator: Estimator,
    X: Table,
    y: Any,
    *,
    n_members: int = 4,
    random_state: Seed = None,
    n_jobs: int | None = None,
    fit_params: FitParams = None,
) -> list[Estimator]:
    """Fit copies of an estimator to bootstrap resamples of the labelled rows.

    Parameters
    ----------
    estimator : regressor
        Fitted or not; it is left unchanged. Of a search, the best estimator is copied, and a
        booster that stopped early is copied at the size where it stopped.
    X : table of shape (n_rows, n_columns)
        At least two labelled rows.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        Their labels.
    n_members : int, default=4
        The number of copies, at most 1000.
    random_state : int, RandomState, Generator or None, default=None
        Seeds the resamples, and every part of the estimator that has no seed of its own.
    n_jobs : int or None, default=None
        The number of joblib workers. The result does not depend on it.
    fit_params : mapping or None, default=None
        Arguments for `fit`. Values with one entry for each row are resampled with the rows.

    Returns
    -------
    list of regressors
        The fitted members, which any strategy accepts as `committee`.
    """
    model = members_of([estimator])[0]
    rows = as_table(X, "X")
    labels = as_labels(y, rows.shape[0], "y")
    rng = as_generator(random_state)
    n_members = check_n_members(n_members)
    return _fit_members(model, rows, labels, LabelForm.of(y), n_members, rng, n_jobs, fit_params)


class Predictions(NamedTuple):
    """What a committee says of some rows. Each array has a row for each, and a column by target.

    Attributes
    ----------
    predicted : array
        The model's predictions, f(x).
    guesses : list of arrays
        Each member's, f_k(x).
    squared_phi : array or None
        ||phi(x)||^2, if the committee has super features. One column may serve all targets.
    on_scale : array
        The model's predictions on the scale of its loss.
    """

    predicted: Floats
    guesses: list[Floats]
    squared_phi: Any
    on_scale: Floats


@dataclass
class Committee:
    """The user's model and its members, which predict a block of rows together.

    Attributes
    ----------
    models : list of Model
        The user's model, or a CommitteeRegressor's learners, and then any other members.
    n_own, n_members : int
        The model predicts the mean of the first `n_own`, and the members are the last `n_members`.
        A CommitteeRegressor's learners may be both.
    super_features : list of SuperFeatures
        Those of the first `n_own`, or none.
    loss : Loss
        The model's, if the committee has super features.
    may_abstain : bool
        Whether a member that cannot predict a row is taken to agree with the model.
    loops : CompiledModels or None
        A quicker way to the same predictions, for a large pool.
    n_targets : int
        How many labels a row has, or 0 if there are none.
    n_outputs : int
        How many values the model predicts for a row.
    """

    models: list[Model]
    n_own: int
    n_members: int
    super_features: list[SuperFeatures]
    loss: Loss
    may_abstain: bool
    loops: compiled.CompiledModels | None
    n_targets: int
    n_outputs: int

    @property
    def is_compiled(self) -> bool:
        """Whether loops stand in for every library."""
        return self.loops is not None and self.loops.covers_all

    @property
    def width(self) -> int:
        """The most values held for each row of a block."""
        phi_widths = [] if self.is_compiled else [phi.width for phi in self.super_features]
        return max([len(self.models) * self.n_outputs, *phi_widths])

    def predict(self, rows: Table) -> Predictions:
        """Return the predictions of the model and of its members."""
        predictions, squared_norms, own_outputs = self._predict_each(rows)
        predicted = mean_of(predictions[: self.n_own])
        if self.n_targets:
            check_n_targets(self.n_targets, predicted)
        guesses = predictions[-self.n_members :]
        if not np.isfinite(sum(values.sum() for values in predictions)):
            if not (self.may_abstain and np.isfinite(predicted).all()):
                raise RefusedRows(
                    "The model or its committee predicts NaN or infinity for some pool rows. "
                    "Drop those rows, or impute their missing values."
                )
            guesses = [np.where(np.isfinite(guess), guess, predicted) for guess in guesses]
        if self.n_own == 1 and own_outputs is not None:
            on_scale = self.loss.own_on_scale(rows, own_outputs)
        else:
            on_scale = self.loss.on_scale(predicted)
        squared_phi = mean_of(squared_norms) if squared_norms else None
        return Predictions(predicted, guesses, squared_phi, on_scale)

    def compiled_model_change(
        self, rows: Table
    ) -> tuple[Floats, tuple[float, float, float]] | None:
        """Return Equation 14 from one loop that stores no predictions, if there is such a loop."""
        if self.loops is None or not self.loss.is_plain:
            return None
        return self.loops.linear_model_change(rows)

    def _predict_each(self, rows: Table) -> tuple[list[Floats], list[Floats], Floats | None]:
        """Return each model's predictions, and ||phi||^2 for those that have super features.

        Last come the first model's outputs before its target transformers, if it has any.
        """
        from_loops = {} if self.loops is None else self.loops.predict(rows)
        predictions = []
        squared_norms: list[Any] = []
        own_outputs = None
        for index, model in enumerate(self.models):
            has_phi = index < len(self.super_features)
            outputs, squares = from_loops.get(index, (None, None))
            with model.reading("the pool"):
                if outputs is None:
                    features = model.features(rows)
                    outputs = model.predict_final(rows, features) if model.is_transparent else None
                values = model.predict(rows) if outputs is None else model.in_label_units(outputs)
            predictions.append(values)
            if has_phi and squares is None:
                squares = self.super_features[index].squared_norms(features, outputs)
            if has_phi:
                squared_norms.append(squares)
            if index == 0 and self.loss.transformers:
                own_outputs = outputs
        if len({values.shape for values in predictions}) > 1:
            raise ValueError(
                "The committee's members and the model predict different numbers of targets. "
                "Fit them all to the same labels."
            )
        return predictions, squared_norms, own_outputs


def mean_of(arrays: Sequence[Floats]) -> Floats:
    """Return the mean of some arrays, without stacking them first."""
    first, *others = arrays
    return sum(others, first) / len(arrays) if others else first


def build_committee(
    query: Query,
    n_members: int,
    n_jobs: int | None,
    fit_params: FitParams,
    committee: Iterable[Estimator] | None,
    *,
    with_phi: bool,
    fewest: int | None = None,
) -> Committee:
    """Return the query's model with its members, and with its super features if `with_phi`.

    The members are the given `committee`, or else a CommitteeRegressor's own learners, or else
    a fresh bootstrap, of at least `fewest`.
    """
    # Members that are compared with each other, not with the model, must be at least two.
    minimum = fewest or (1 if with_phi else 2)
    n_members = check_n_members(n_members, minimum)
    query.require_fitted()
    is_bootstrap = committee is None and len(query.models) == 1
    if is_bootstrap:
        X, y = query.require_labels(", or pass a fitted committee")
        query.check_rows()
    super_features = []
    if with_phi:  # before any fit, since the model may have no extractor
        with query.naming_rows():
            super_features = [
                require_super_features(model, query.probe, query.typical_rows)
                for model in query.models
            ]

    if is_bootstrap:
        settings = query.label_form, n_members, query.rng, n_jobs, fit_params
        with query.progress_bar("Fitting the committee", n_members, "member") as advance:
            fitted = _fit_members(query.models[0], X, y, *settings, advance)
        members = [Model(member) for member in fitted]
    else:
        members = [] if committee is None else given_members(query, committee, minimum)
        # Drawn and dropped, so that ties go as if this call had fitted the members.
        query.rng.integers(SEED_LIMIT, size=len(members))

    models = query.models + members
    loops = None
    if query.pool.n_rows >= compiled.MIN_ROWS:
        with query.naming_rows(members):
            loops = compiled.CompiledModels(models, super_features, query.pool.n_rows, query.probe)
    n_own = len(query.models)
    n_members = len(members) or n_own
    n_outputs = query.n_targets or query.predict(query.probe).shape[1]
    loss = query.loss if with_phi else Loss()
    return Committee(
        models,
        n_own,
        n_members,
        super_features,
        loss,
        is_bootstrap,
        loops,
        query.n_targets,
        n_outputs,
    )


def given_members(query: Query, committee: Iterable[Estimator], minimum: int = 1) -> list[Model]:
    """Return the checked members of a committee that the user fitted."""
    is_sequence = isinstance(committee, Iterable) and not hasattr(committee, "get_params")
    if not (is_sequence or isinstance(committee, BaseCommittee)):
        raise TypeError(
            "committee must be a sequence of fitted regressors or a CommitteeRegressor, "
            f"got {type(committee).__name__}."
        )
    members = members_of(committee)
    for index, member in enumerate(members):
        if not member.is_fitted(query.probe):
            raise ValueError(
                f"Member {index} of the committee is not fitted. "
                "Fit it, or build the committee with bootstrap_committee."
            )
    if len(members) < minimum:
        raise ValueError(f"This strategy needs a committee of at least {minimum} members.")
    return members


def _fit_members(
    model: Model,
    X: Table,
    y: Floats,
    form: LabelForm,
    n_members: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    fit_params: FitParams,
    advance: Advance = no_progress,
) -> list[Estimator]:
    """Fit each member to a bootstrap resample of its own."""
    if len(y) < 2:
        raise ValueError(
            f"Too few labelled rows: a bootstrap committee needs at least 2, got {len(y)}. "
            "Choose the first rows with emcm_batch_sampling, greedy_sampling or random_sampling."
        )
    seeds = rng.integers(SEED_LIMIT, size=n_members).tolist()
    if not model.steps:
        X = with_safe_dtypes(model.final, X)
    refits = Refits([model], X, y, form, fit_params, n_jobs)
    if is_search(model.final):  # it has not run yet, so run it once for all the members
        (copier,) = refits.copiers
        with quietly(), refits.protecting_models():
            search = copier.fit(copier.unfitted_copy, copier.lesson(np.arange(len(y))), seeds[0])
        refits = Refits([Model(search)], X, y, form, fit_params, n_jobs)
    fit_member = partial(_fit_member, refits.copiers[0])
    if refits.in_parallel:
        members = refits.map(fit_member, seeds)
        advance(n_members)
        return members
    members = []
    with quietly(), refits.protecting_models():
        for seed in seeds:
            # All have the first one's settings, and checking them is a tenth of a small linear fit.
            with config_context(skip_parameter_validation=True) if members else nullcontext():
                members.append(fit_member(seed))
            advance(1)
    return members


def _fit_member(copier: Copier, seed: int) -> Estimator:
    """Fit one member, on the first resample that the model can work with."""
    for make_blank, rows in _resamples(copier, np.random.default_rng(seed)):
        try:
            member = copier.fit(make_blank, copier.lesson(rows), seed)
            _check_member(member, copier)
            return member
        except Exception as error:  # each library has error classes of its own
            if not can_be_cured(error):
                raise
            failure = error
    raise ValueError(
        f"{Model(copier.estimator).name} fits the labelled rows but no resample of them "
        f"({failure}). Label more rows. {WITHOUT_REFITS}"
    ) from failure


def _resamples(
    copier: Copier, rng: np.random.Generator
) -> Iterator[tuple[Callable[[], Estimator], Positions]]:
    """Yield what makes a copy, with its bootstrap rows, and then others in case that fit fails."""
    n_rows = len(copier.y)
    rows = rng.integers(n_rows, size=n_rows)
    yield copier.unfitted_copy, rows

    fitted = copier.fitted_to_all_rows
    with_steps = partial(copier.copy_with_steps, fitted)
    # Keep the draw if only a transformer objects, as to a category that it missed.
    # Drawing again would hide how little is known about that category.
    if Model(fitted).steps or copier.layout is not None:
        yield with_steps, rows
    for _ in range(_MAX_RESAMPLES - 1):
        yield with_steps, rng.integers(n_rows, size=n_rows)
    # As a last resort, the draw only weighs the rows, and leaves none out.
    yield with_steps, np.concatenate([np.arange(n_rows), rows])


def _check_member(member: Estimator, copier: Copier) -> None:
    """Refuse a member whose columns moved, or that cannot predict the rows that it missed."""
    if copier.layout is not None and Model(member).layout != copier.layout:
        raise ValueError("its pipeline makes other columns than the model's")
    always_predicts = is_plain_linear(member) or is_booster(member)
    if not always_predicts and np.isnan(Model(member).predict(copier.X)).any():
        raise ValueError("it predicts NaN")
