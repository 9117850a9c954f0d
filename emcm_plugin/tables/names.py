"""The one way in which a name that the user gives is matched to a column or a target."""

import unicodedata
from collections.abc import Iterable
from typing import Any


def plain(text: Any) -> str:
    """Return text without its case and stray spaces."""
    return " ".join(str(text).replace("\ufeff", "").split()).casefold()


def loose_spelling(text: str) -> str:
    """Return what levels share that differ only in case, a full stop or their encoding."""
    return plain(unicodedata.normalize("NFKC", text)).rstrip(".")


class Names:
    """Some names, among which others are looked up as they are, or else as they may be spelt."""

    def __init__(self, names: Iterable[Any]) -> None:
        self.names = list(names)
        self._places: list[dict[str, list[int]]] = [{} for _ in _SPELLINGS]
        for place, name in enumerate(self.names):
            for places, spell in zip(self._places, _SPELLINGS, strict=True):
                places.setdefault(spell(name), []).append(place)

    def places(self, name: Any) -> list[int]:
        """Return the positions of those that fit `name` most closely."""
        for places, spell in zip(self._places, _SPELLINGS, strict=True):
            if found := places.get(spell(name)):
                return found
        return []

    def find(self, name: Any) -> Any:
        """Return the one that `name` means, or None if there is none or several."""
        found = self.places(name)
        return self.names[found[0]] if len(found) == 1 else None


def _exact(name: Any) -> str:
    return f"{isinstance(name, str)} {name}"


def _as_stored(name: Any) -> str:
    # Boosters store every name as text, and LightGBM turns spaces into underscores.
    return str(name).replace(" ", "_")


def _as_typed(name: Any) -> str:
    return plain(name).replace(" ", "_")


_SPELLINGS = _exact, _as_stored, _as_typed
