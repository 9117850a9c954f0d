"""Group a sheet's columns into inputs as people count them, and find those that mix."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from emcm_plugin._typing import Floats
from emcm_plugin.campaign.campaign import Campaign
from emcm_plugin.campaign.predictor import Predictor
from emcm_plugin.tables.containers import is_numeric
from emcm_plugin.tables.ranking import sample_of

# Round numbers, not tuned.
_COPY_CORRELATION = 0.98  # of ranks, from which two columns say the same
_COMPARED_ROWS = 256
_LEAST_ROWS = 10
_MOST_PARTS = 100
_TOTAL_SCATTER = 0.05  # of the parts' own, which rounding may leave in their total


class Input(NamedTuple):
    """One column, a column and its near copies, or all the columns of a fingerprint."""

    name: Any
    columns: list[Any]
    is_fingerprint: bool = False


class Recipe(NamedTuple):
    """The parts of a mixture, their total, and the least and the most of each."""

    parts: list[Any]
    total: float
    low: Floats
    high: Floats


def find_inputs(predictor: Predictor, rows: pd.DataFrame) -> list[Input]:
    """Return all inputs but a context's, as they vary among some rows."""
    campaign = predictor.campaign
    names = [name for name in campaign.sheet.features.inputs if name not in campaign.roles.context]
    bits = _fingerprint(predictor, names)
    names = list(pd.Index(names, tupleize_cols=False).difference(bits, sort=False))
    # A space says itself which of its columns depend on each other.
    copies = {} if campaign.space else _near_copies(_varied_numbers(rows, names))
    copied = {name for others in copies.values() for name in others}

    inputs = []
    for name in names:
        if name in copies:
            columns = [name, *copies[name]]
            listed = " and ".join(map(str, columns))
            inputs.append(Input(listed if len(columns) < 4 else f"{name} and near copies", columns))
        elif name not in copied:
            inputs.append(Input(name, [name]))
    if bits:
        inputs.append(Input(f"fingerprint ({bits[0]} to {bits[-1]})", bits, is_fingerprint=True))
    return inputs


def _fingerprint(predictor: Predictor, names: list[Any]) -> list[Any]:
    """Return the columns that the kernel takes for bits, with any that are all zero."""
    encoder = predictor.problem.encoder
    X = predictor.campaign.sheet.X
    bit_sources = encoder.bit_sources
    if encoder.featurisers or not len(bit_sources):
        return []
    used = X.columns if encoder.columns is None else X.columns[encoder.columns]
    sources = set(used[bit_sources])
    bits = [
        name for name in names if is_numeric(X[name]) and (name in sources or not X[name].any())
    ]
    return bits if sources & set(bits) else []


def _varied_numbers(rows: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
    """Return a sample of those of some columns that hold numbers, and more than a flag."""
    numbers = rows.iloc[sample_of(len(rows), _COMPARED_ROWS)][names].select_dtypes("number")
    is_varied = (numbers.nunique() > 2) & (numbers.count() >= _LEAST_ROWS)
    return numbers.loc[:, is_varied].astype(float)


def _near_copies(numbers: pd.DataFrame) -> dict[Any, list[Any]]:
    """Return the later columns that rise or fall with each column, as kelvin does with celsius."""
    ranks = numbers.rank(pct=True)
    ranks = (ranks - ranks.mean()).fillna(0).to_numpy(float).T
    ranks = ranks / np.linalg.norm(ranks, axis=1, keepdims=True)
    is_free = np.ones(len(ranks), dtype=bool)
    copies = {}
    for position, name in enumerate(numbers.columns):
        if not is_free[position]:
            continue
        is_free[position] = False
        is_copy = is_free & (abs(ranks @ ranks[position]) >= _COPY_CORRELATION)
        if is_copy.any():
            copies[name] = list(numbers.columns[is_copy])
            is_free &= ~is_copy
    return copies


def find_recipes(campaign: Campaign, inputs: list[Input], rows: pd.DataFrame) -> list[Recipe]:
    """Return a space's mixtures, or else the sets of columns that have one total in every row."""
    if campaign.region is not None:
        return [
            Recipe(
                list(mixture.parts),
                float(mixture.total),
                mixture.low * float(mixture.unit),
                mixture.high * float(mixture.unit),
            )
            for mixture in campaign.region.mixtures
        ]
    numbers = _varied_numbers(rows, [one.name for one in inputs if len(one.columns) == 1])
    numbers = numbers.loc[:, (numbers >= 0).all() & np.isfinite(numbers).all()]
    recipes = []
    while 2 < numbers.shape[1] <= min(_MOST_PARTS, len(numbers) / 2):
        # The parts are the columns that add up to a constant with equal weights.
        weights = optimize.lsq_linear(numbers, np.ones(len(numbers)), (0, np.inf), "bvls").x
        parts = numbers.loc[:, weights > weights.max() / 2]
        totals = parts.sum(axis=1)
        if totals.std() > _TOTAL_SCATTER * parts.std().mean():
            break
        amounts = rows[list(parts)].astype(float)
        ends = amounts.min().to_numpy(), amounts.max().to_numpy()
        recipes.append(Recipe(list(parts), float(totals.mean()), *ends))
        numbers = numbers.drop(columns=list(parts))
    return recipes
