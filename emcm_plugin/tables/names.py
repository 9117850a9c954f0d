"""Match a name that the user gives to a column or a target."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

from emcm_plugin._typing import Table


def plain(text: Any) -> str:
    """Return text without its case and stray spaces."""
    words = str(text).replace("\ufeff", "").split()  # a file's first heading may keep its BOM
    return " ".join(words).casefold()


def loose_spelling(text: str) -> str:
    """Return a key that levels share if they differ only in case, a full stop or their encoding."""
    return plain(unicodedata.normalize("NFKC", text)).rstrip(".")


def _exact(name: Any) -> str:
    return f"{isinstance(name, str)} {name}"


def _as_stored(name: Any) -> str:
    # Boosters store every name as text, and LightGBM turns spaces into underscores.
    return str(name).replace(" ", "_")


def _as_typed(name: Any) -> str:
    return plain(name).replace(" ", "_")


class Names:
    """A list of names, in which others are looked up: exactly at first, and then more loosely."""

    def __init__(self, names: Iterable[Any]) -> None:
        self.names = list(names)
        self._lookups = []
        for spell in (_exact, _as_stored, _as_typed):
            places: dict[str, list[int]] = {}
            for place, name in enumerate(self.names):
                places.setdefault(spell(name), []).append(place)
            self._lookups.append((spell, places))

    def places(self, name: Any) -> list[int]:
        """Return the positions of the names that fit `name` most closely."""
        for spell, places in self._lookups:
            if spell(name) in places:
                return places[spell(name)]
        return []

    def find(self, name: Any) -> Any:
        """Return the listed name that `name` means, or None if there is none or several."""
        places = self.places(name)
        return self.names[places[0]] if len(places) == 1 else None


def column_finder(rows: Table) -> Callable[[Any, str], int]:
    """Return what finds a column of these rows by its name or, if they have none, its position."""
    names: Sequence[Any] = list(getattr(rows, "columns", [getattr(rows, "name", None)]))
    width = rows.shape[1] if len(rows.shape) > 1 else 1

    def place_of(name: Any, argument: str) -> int:
        if len(found := Names(names).places(name)) == 1:
            return found[0]
        if (
            isinstance(name, Integral)
            and not hasattr(rows, "columns")
            and -width <= int(name) < width
        ):
            return int(name) % width
        known = (
            f"are {names[:30]}"
            if hasattr(rows, "columns")
            else f"go by position, up to {width - 1}"
        )
        raise ValueError(f"{argument} names {name!r}, which is not a column. The columns {known}.")

    return place_of
