"""The public description of what can be made."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import pandas as pd

from emcm_plugin._pickles import FORMAT, current_state
from emcm_plugin._typing import Seed
from emcm_plugin._validation import MAX_VALUES, as_generator, check_count
from emcm_plugin.space import sampling
from emcm_plugin.space.arguments import read_axes, read_mixtures
from emcm_plugin.space.axis import Axis, Categories, Levels
from emcm_plugin.space.distribution_axis import is_distribution
from emcm_plugin.space.feasible_region import Region

_SHOWN_LEVELS = 8


class SearchSpace:
    """The rows that can be made, described by ranges, levels, mixtures and rules.

    Parameters
    ----------
    columns : dict
        Each column's values. A tuple ``(low, high)`` is a range of real numbers, ends included.
        A list, range or array holds levels, which may be text. A SciPy distribution, such as
        ``scipy.stats.loguniform(0.001, 1)``, is spread evenly in its quantiles, and modelled
        in those or, if it has an endless tail, in their normal scores.
    steps : dict, optional
        The gap between a column's neighbouring values. A range counts steps from its low end,
        and a distribution takes multiples of its step.
    mixtures : dict, optional
        Maps a tuple of columns to their total. Each part keeps its own range, step or levels.
    max_parts : int, optional
        The most parts of each mixture that may be above zero.
    where : callable, optional
        Takes a DataFrame of rows, already on their steps, and returns True for each that can be
        made. It may be one that few rows meet, such as a sum of many parts, or a loading of 0
        where there is no catalyst. The space can be pickled if this can.

    Raises
    ------
    TypeError, ValueError
        If the description is unclear, no recipe meets a mixture, or no row passes `where`.

    Warns
    -----
    EmcmWarning
        If no row with some level passes `where`.

    Examples
    --------
    >>> space = SearchSpace(
    ...     {"resin": (0.2, 0.7), "filler": (0, 0.8), "solvent": ["water", "DMSO"]},
    ...     steps={"resin": 0.1, "filler": 0.1},
    ...     mixtures={("resin", "filler"): 1.0},
    ... )
    >>> len(space.sample(100, random_state=0))
    12
    """

    __module__ = "emcm_plugin"

    def __init__(
        self,
        columns: Mapping[Any, Any],
        *,
        steps: Mapping[Any, float] | None = None,
        mixtures: Mapping[Any, float] | None = None,
        max_parts: int | None = None,
        where: Callable[[pd.DataFrame], Any] | None = None,
    ) -> None:
        if where is not None and not callable(where):
            raise TypeError(
                "where must be one function of a DataFrame, as in "
                f"where=lambda rows: (rows['a'] < 5) & (rows['b'] > 0), got {where!r}."
            )
        axes = read_axes(columns, steps)
        self._region = Region(axes, read_mixtures(mixtures, max_parts, axes), where)
        if mixtures or where is not None:
            sampling.check_rule(self._region)
        # Copies, for a pickle to hold. Levels may have come from an iterator, which is used up.
        self._arguments = {
            "columns": {name: _copied(columns[name], axis) for name, axis in axes.items()},
            "steps": dict(steps or {}),
            "mixtures": dict(mixtures or {}),
            "max_parts": max_parts,
            "where": where,
        }
        shown = ", ".join(f"{name!r}: {_shown(columns[name], axes[name])}" for name in axes)
        options = {"steps": steps, "mixtures": mixtures, "max_parts": max_parts}
        self._shown = [f"{{{shown}}}"]
        self._shown += [f"{name}={value!r}" for name, value in options.items() if value]
        if where is not None:
            self._shown.append(f"where={getattr(where, '__name__', None) or repr(where)}")

    @property
    def columns(self) -> list[Hashable]:
        """The columns' names, in order."""
        return list(self._region.axes)

    def sample(self, n: int, random_state: Seed = None) -> pd.DataFrame:
        """Return distinct rows that are evenly spread over the space, for any strategy's pool.

        Parameters
        ----------
        n : int
            The number of rows, with at most 150 million cells in all. A space that has fewer
            rows gives them all.
        random_state : int, RandomState, Generator or None
            As in scikit-learn.

        Returns
        -------
        DataFrame
            Rows that meet every bound, step, mixture and rule.
        """
        n = check_count(n, "n")
        most = MAX_VALUES // len(self.columns)
        if min(n, self._region.size) > most:
            raise ValueError(
                f"n is {n:,}, but a sample of this space can have at most {most:,} rows. Ask for "
                "fewer, or pass the space itself to plan_batch."
            )
        cells = sampling.sample(self._region, n, as_generator(random_state))
        return self._region.write(cells)

    def __repr__(self) -> str:
        return f"SearchSpace({', '.join(self._shown)})"

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, "arguments": self._arguments, "shown": self._shown}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current_state(state, "SearchSpace")
        arguments = state["arguments"]
        axes = read_axes(arguments["columns"], arguments["steps"])
        mixtures = read_mixtures(arguments["mixtures"], arguments["max_parts"], axes)
        self._region = Region(axes, mixtures, arguments["where"])
        self._arguments = arguments
        self._shown = state["shown"]


def region_of(space: SearchSpace) -> Region:
    """Open a space to the rest of this package."""
    return space._region


def _copied(values: Any, axis: Axis) -> Any:
    return list(axis.levels) if isinstance(axis, Levels | Categories) else values


def _shown(values: Any, axis: Axis) -> str:
    if isinstance(axis, Levels | Categories) and not isinstance(values, tuple | range):
        levels = [repr(level) for level in axis.levels[:_SHOWN_LEVELS].tolist()]
        more = [f"... {axis.size} in all"] if axis.size > _SHOWN_LEVELS else []
        return f"[{', '.join(levels + more)}]"
    if is_distribution(values) and hasattr(values, "dist"):
        keywords = [f"{name}={value}" for name, value in values.kwds.items()]
        return f"{values.dist.name}({', '.join([*map(str, values.args), *keywords])})"
    return str(values)
