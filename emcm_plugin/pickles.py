"""The version of what our own pickles hold. docs/contributing.md has the formats."""

from typing import Any

FORMAT = 1


def check_format(state: dict[str, Any], kind: str) -> None:
    """Refuse a pickle from a later release."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This {kind} was pickled in format {state['format']}, and this release reads up to "
            f"{FORMAT}. Upgrade emcm_plugin."
        )
