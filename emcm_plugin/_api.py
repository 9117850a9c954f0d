"""What all public functions share: their module, and the state that they leave behind."""

from collections.abc import Callable
from typing import Any, TypeVar

from emcm_plugin._warnings import restoring_state

Function = TypeVar("Function", bound=Callable[..., Any])


def public(function: Function) -> Function:
    """Prepare a function that users import from `emcm_plugin`."""
    wrapper = restoring_state()(function)
    wrapper.__module__ = "emcm_plugin"  # so that a pickle names none of our files
    return wrapper
