"""Access to optional libraries without importing them early."""

import importlib
import sys
from types import ModuleType


def is_instance(value: object, module: str, *class_names: str) -> bool:
    """Tell whether `value` is one of a library's classes, without importing the library."""
    library = sys.modules.get(module)
    if library is None:
        return False
    return isinstance(value, tuple(getattr(library, name, ()) for name in class_names))


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or name the extra that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with the extra "
            f'emcm_plugin[{extra}]. In a clone of the project, run: pip install ".[{extra}]"'
        ) from error
