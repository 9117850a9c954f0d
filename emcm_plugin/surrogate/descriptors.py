"""Say what a column's values are like, by a table, a function or RDKit, and each only once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs
from numpy.typing import NDArray
from scipy import sparse, special, stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from emcm_plugin._typing import Floats, Matrix, Positions
from emcm_plugin._validation import require
from emcm_plugin.models.parts import seed_in_place
from emcm_plugin.surrogate.molecules import describe_molecules
from emcm_plugin.surrogate.rows import Described
from emcm_plugin.tables.containers import as_table, is_frame, is_numeric, to_floats, to_pandas
from emcm_plugin.tables.matching import LevelMatcher
from emcm_plugin.tables.names import Names, plain
from emcm_plugin.tables.row_keys import row_hashes
from emcm_plugin.tables.values import distinct

_BLOCK = 1024
_SECONDS_BEFORE_BAR = 3
_MOST_MOLECULES = 50_000  # that the process remembers, at about a kilobyte each
LEAST_BITS, MOST_SET = 32, 0.5  # round numbers that admit MACCS keys and Morgan counts


class Descriptors(NamedTuple):
    """What some values are like. Either matrix may have no columns.

    Attributes
    ----------
    counts : sparse matrix
        A fingerprint.
    numbers : array
    names : array of objects
        Equal for two spellings of one thing, and None for a value that could not be described.
    """

    counts: Matrix
    numbers: Floats
    names: NDArray[np.object_]

    def at(self, rows: Positions) -> "Descriptors":
        """Return those of some values."""
        return Descriptors(self.counts[rows], self.numbers[rows], self.names[rows])


# By SMILES, the block that holds a molecule's descriptors and its place there. A campaign asks
# about the same molecules in every round, and RDKit takes a millisecond for each.
_molecules: dict[Any, tuple[Descriptors, int]] = {}


class Undescribed(ValueError):
    """Some values have no descriptors. Whoever knows where they came from can name the rows."""

    def __init__(self, describer: "Describer", values: list[Any]) -> None:
        super().__init__(f"Column {describer.name!r} holds {values[0]!r}. {describer.remedy}")
        self.describer = describer
        self.values = values

    def __reduce__(self) -> tuple[Any, ...]:
        return Undescribed, (self.describer, self.values)


class Describer:
    """Describes one column's values, and remembers them. Copies of a model all share it.

    Attributes
    ----------
    levels : list or None
        All that it can describe, if that is a table's index.
    most : float
        How many values it remembers.
    source : object
        What the user gave, with a fitted copy in place of a transformer that was unfitted.
    with_stereo : bool
        Whether molecules keep their stereochemistry, as they do except in the oldest pickles.
    """

    def __init__(
        self, name: Any, source: Any, n_jobs: int | None = None, *, with_stereo: bool = True
    ) -> None:
        self.with_stereo = with_stereo
        self.name = name
        self.source = source
        self.n_jobs = n_jobs
        self.most = np.inf
        self.levels: list[Any] | None = None
        self.is_fingerprint: bool | None = None
        self.has_spellings = isinstance(source, str) and plain(source) == "smiles"
        self.remedy = "descriptors gives no finite numbers for it. Correct it, or drop the row."
        self._known: dict[Any, tuple[Descriptors, int]] = {}
        self._function = getattr(source, "transform", source)
        if self.has_spellings:
            require("rdkit", extra="chem")
            self._function = partial(describe_molecules, with_stereo=with_stereo)
            self.remedy = (
                "RDKit cannot read all of that as SMILES, which has no spaces. Correct it, or drop "
                "the row."
            )
        elif is_frame(source) or isinstance(source, pd.Series | Mapping):
            self.source = _level_table(name, source).copy()
            self.levels = self.source.index.tolist()
            self._function = partial(_looked_up, LevelMatcher(self.levels), to_floats(self.source))
            self.remedy = "The index of its descriptors lacks that. Add a row, or spell it alike."
        elif not callable(self._function):
            raise TypeError(
                f'descriptors[{name!r}] must be "smiles", a frame with a row for each level, or a '
                f"function or transformer of a list of values, got {source!r}."
            )

    @property
    def needs_fitting(self) -> bool:
        """Whether the source is a transformer that has yet to learn a vocabulary or the like."""
        if self.levels is not None or not hasattr(self.source, "transform"):
            return False
        try:
            check_is_fitted(self.source)
        except NotFittedError:
            return True
        except (AttributeError, TypeError):  # none of scikit-learn's, and so taken as ready
            pass
        return False

    def fit(self, *columns: pd.Series) -> None:
        """Fit a copy of the source to the distinct cells of some columns, if it needs that."""
        if not self.needs_fitting:
            return
        values = [value for column in columns for value in distinct(column)[1]]
        transformer = clone(self.source)
        # Always the same seed, so that an order and a review describe a value alike.
        seed_in_place(transformer, 0)
        self.source = transformer.fit(list(dict.fromkeys(values)))
        self._function = self.source.transform

    def __call__(self, cells: pd.Series) -> Descriptors:
        """Return a row for each cell. Raises Undescribed."""
        codes, found = self._found(cells)
        blocks = {id(block): block for block, _ in found}
        owners = np.array([id(block) for block, _ in found])
        places = np.array([place for _, place in found], dtype=np.intp)
        rows = [np.flatnonzero(owners == key) for key in blocks]
        parts = [block.at(places[at]) for block, at in zip(blocks.values(), rows, strict=True)]
        counts, numbers, names = zip(*parts, strict=True)
        joined = Descriptors(
            sparse.vstack(counts, "csr"), np.vstack(numbers), np.concatenate(names)
        )
        return joined.at(np.argsort(np.concatenate(rows))[codes])

    def names(self, cells: pd.Series) -> NDArray[np.object_]:
        """Return one spelling for each thing that the cells name. Raises Undescribed."""
        codes, found = self._found(cells)
        return np.fromiter((block.names[place] for block, place in found), object)[codes]

    def _found(self, cells: pd.Series) -> tuple[Positions, list[tuple[Descriptors, int]]]:
        codes, values = distinct(cells)
        # A table may have a level such as "None", which a file gives back as a blank.
        values += [None] if (codes < 0).any() else []
        known = self._known
        if len(known) > self.most:
            self._known = known = {}
        new = [value for value in values if value not in known]
        if self.has_spellings and self.with_stereo:
            self._describe_molecules(new, known)
        else:
            self._describe(new, known)
        found = [known[value] for value in values]
        is_missing = [block.names[place] is None for block, place in found]
        if any(is_missing):
            raise Undescribed(self, [v for v, bad in zip(values, is_missing, strict=True) if bad])
        return codes, found

    def _describe_molecules(
        self, values: list[Any], known: dict[Any, tuple[Descriptors, int]]
    ) -> None:
        """Describe only those molecules that no earlier call has, and remember them."""
        known.update({value: found for value in values if (found := _molecules.get(value))})
        new = [value for value in values if value not in known]
        self._describe(new, known)
        # Once it is full, it starts again, unless these are the rest of a pool that it holds.
        if len(_molecules) + len(new) > _MOST_MOLECULES and len(values) <= _MOST_MOLECULES:
            _molecules.clear()
            new = values
        room = _MOST_MOLECULES - len(_molecules)
        _molecules.update({value: known[value] for value in new[: max(room, 0)]})

    def _describe(self, values: list[Any], known: dict[Any, tuple[Descriptors, int]]) -> None:
        if not values:
            return
        if None in values and self.levels is None:
            raise Undescribed(self, [None])
        blocks = [values[start : start + _BLOCK] for start in range(0, len(values), _BLOCK)]
        n_workers = effective_n_jobs(self.n_jobs) if len(blocks) > 1 else 1
        is_quiet = len(blocks) < 2 or self.most < np.inf
        label = f"Describing {self.name}"
        bar = tqdm(total=len(values), desc=label, delay=_SECONDS_BEFORE_BAR, disable=is_quiet)
        with bar, Parallel(n_workers) as parallel:
            # A block for each worker at a time, since not every backend can yield as it goes.
            for start in range(0, len(blocks), n_workers):
                some = blocks[start : start + n_workers]
                outputs = parallel(delayed(self._function)(block) for block in some)
                for block, output in zip(some, outputs, strict=True):
                    found = self._as_descriptors(block, output)
                    known.update((value, (found, place)) for place, value in enumerate(block))
                    bar.update(len(block))

    def _as_descriptors(self, values: list[Any], output: Any) -> Descriptors:
        if self.has_spellings:
            return Descriptors(output[0], output[1], np.fromiter(output[2], object))
        cells = _checked(self.name, output, len(values))
        is_blank = np.isnan(cells).all(axis=1)
        names = np.fromiter(("" if value is None else value for value in values), object)
        names[is_blank] = None
        if self.is_fingerprint is None:
            are_counts = ((cells >= 0) & (cells % 1 == 0))[~is_blank].all()
            is_wide = cells.shape[1] >= LEAST_BITS and np.mean(cells > 0) <= MOST_SET
            self.is_fingerprint = bool(are_counts and is_wide)
        counts, numbers = (cells, cells[:, :0]) if self.is_fingerprint else (cells[:, :0], cells)
        return Descriptors(sparse.csr_matrix(np.nan_to_num(counts)), numbers.copy(), names)

    def __deepcopy__(self, memo: Any) -> "Describer":
        return self


class RankScaler:
    """Puts one column's descriptors on the scale of their ranks, where no unit or outlier rules.

    Parameters
    ----------
    reference : Series
        Cells of that column, whose distinct values set the ranks unless a table lists them all.
    """

    def __init__(self, describer: Describer, reference: pd.Series) -> None:
        self.describer = describer
        values = reference.drop_duplicates()
        if describer.levels is not None:
            values = pd.Series(describer.levels)
        self.knots: dict[int, tuple[Floats, Floats]] = {}
        for at, column in enumerate(describer(values).numbers.T.astype(float)):
            column = column[~np.isnan(column)]
            known, firsts = np.unique(column, return_index=True)
            if len(known) > 1:
                scores = special.ndtri((stats.rankdata(column)[firsts] - 0.5) / len(column))
                # A value beyond all these lies a little farther out, and no more.
                ends = known[[0, -1]] + np.ptp(known) * np.array([-0.5, 0.5])
                outer = scores[[0, -1]] + [-1, 1]
                self.knots[at] = np.r_[ends[0], known, ends[1]], np.r_[outer[0], scores, outer[1]]

    def __call__(self, cells: pd.Series) -> Described:
        """Return the cells as a kernel compares them."""
        found = self.describer(cells)
        scores = np.zeros((len(cells), len(self.knots)))
        for place, (at, knots) in enumerate(self.knots.items()):
            scores[:, place] = np.nan_to_num(np.interp(found.numbers[:, at], *knots))
        scores /= np.sqrt(max(len(self.knots), 1))
        names = row_hashes(pd.DataFrame({0: found.names}))
        return Described(abs(found.counts.astype(float)).sqrt(), scores, names)


def read_descriptors(
    descriptors: Any, find: Callable[[Any, str], Any], n_jobs: int | None = None
) -> dict[Any, Describer]:
    """Return a describer for each column that is named, by what `find` makes of its name."""
    if descriptors is None:
        return {}
    if not isinstance(descriptors, Mapping):
        raise TypeError(
            'descriptors must be a dict by column, as in {"ligand": frame, "smiles": "smiles"}, '
            f"got {type(descriptors).__name__}."
        )
    return {
        find(name, "descriptors"): (
            source if isinstance(source, Describer) else Describer(name, source, n_jobs)
        )
        for name, source in descriptors.items()
    }


def check_apart(context: Mapping[Any, Any], describers: Mapping[Any, Describer]) -> None:
    """Refuse a column that is both a context and described."""
    for column in context.keys() & describers.keys():
        raise ValueError(
            f"Column {describers[column].name!r} is in both context and descriptors. How alike "
            "contexts are is learnt from their results, so leave it out of descriptors."
        )


def _level_table(name: Any, source: Any) -> pd.DataFrame:
    if isinstance(source, Mapping):
        source = pd.DataFrame.from_dict(dict(source), orient="index")
    table = source.to_frame() if isinstance(source, pd.Series) else to_pandas(source)
    if table.shape[1] > 1 and (own := Names(table.columns).find(name)) is not None:
        table = table.set_index(own)  # as in Polars, which has no index
    texts = [label for label, column in table.items() if not is_numeric(column)]
    if texts or not table.size:
        raise ValueError(
            f"descriptors[{name!r}] must be indexed by level and hold only numbers, but its "
            f"columns {texts[:10]} do not. Make one the index, or drop them."
        )
    if table.index.has_duplicates:
        twice = table.index[table.index.duplicated()][0]
        raise ValueError(f"descriptors[{name!r}] has two rows for {twice!r}. Keep one.")
    return table


def _looked_up(levels: LevelMatcher, table: Floats, values: Sequence[Any]) -> Floats:
    codes = levels.codes(pd.Series(values, dtype=object))
    return np.where(np.isnan(codes)[:, None], np.nan, table[np.nan_to_num(codes).astype(np.intp)])


def _checked(name: Any, output: Any, n_values: int) -> Floats:
    try:
        table = as_table(output, "The output")
        cells = to_floats(table.toarray() if sparse.issparse(table) else table)
    except (TypeError, ValueError) as error:
        raise ValueError(f"descriptors[{name!r}] must return numbers: {error}") from error
    if len(cells) != n_values or not cells.size:
        raise ValueError(
            f"descriptors[{name!r}] returned shape {cells.shape} for {n_values} values. It is "
            "called with a list of values, and must return a row for each."
        )
    return np.where(np.isinf(cells), np.nan, cells).reshape(n_values, -1)
