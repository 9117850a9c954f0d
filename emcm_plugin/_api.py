"""What all public functions share: their module, and the state that they leave behind."""

from collections.abc import Callable
from typing import Any, TypeVar

from emcm_plugin.models.quiet import keeping_filters

Function = TypeVar("Function", bound=Callable[..., Any])


def public(function: Function) -> Function:
    """Prepare a function that users import from `emcm_plugin`."""
    wrapper = keeping_filters()(function)
    wrapper.__module__ = "emcm_plugin"  # so that a pickle names none of our files
    return wrapper
