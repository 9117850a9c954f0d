"""Keep the plugins in order of precedence, and find the one that serves a model."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import pluggy

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator, Extractor
from emcm_plugin._warnings import warn
from emcm_plugin.extractors import catboost, hooks, lightgbm, linear, sklearn_trees, xgboost

BUILT_INS = (linear, sklearn_trees, xgboost, lightgbm, catboost)

_HOOKS = ("emcm_feature_extractor", "emcm_kernel")
_lock = threading.RLock()
_manager: pluggy.PluginManager | None = None
_registered_at_run_time: list[object] = []


@public
def register_extractor(plugin: object) -> None:
    """Add a plugin, ahead of the installed ones, the built-in ones and those added earlier.

    Parameters
    ----------
    plugin : object or module
        Has a function `emcm_feature_extractor(estimator)` or `emcm_kernel(estimator)`, or both,
        marked with `hookimpl`.
        Registering the same object again moves it to the front.

    Raises
    ------
    TypeError
        If the plugin is malformed.
    """
    with _lock:
        manager = _plugins()
        if _is_at_run_time(plugin):
            unregister_extractor(plugin)
        _add(manager, plugin, _name_of(plugin))
        _registered_at_run_time.append(plugin)


@public
def unregister_extractor(plugin: object) -> None:
    """Remove a plugin.

    Parameters
    ----------
    plugin : object or module
        The object that was registered.

    Raises
    ------
    ValueError
        If it is not registered.
    """
    with _lock:
        manager = _plugins()
        if not _remove(manager, plugin):
            raise ValueError(
                f"Plugin {_name_of(plugin)} is not registered. "
                "Pass the same object that you gave to register_extractor."
            )
        _registered_at_run_time[:] = [p for p in _registered_at_run_time if p is not plugin]


def find_extractor(estimator: Estimator) -> tuple[str, Extractor] | None:
    """Return the name of the first plugin that serves `estimator`, and its extractor."""
    return _first_offer("emcm_feature_extractor", estimator)


def find_kernel_plugin(estimator: Estimator) -> tuple[str, Callable[..., Any]] | None:
    """Return the name of the first plugin that has a kernel for `estimator`, and the kernel."""
    return _first_offer("emcm_kernel", estimator)


def _first_offer(hook_name: str, estimator: Estimator) -> tuple[str, Callable[..., Any]] | None:
    # Called one by one, as pluggy would, so that a failure has a name and stops no other plugin.
    for hook in reversed(getattr(_plugins().hook, hook_name).get_hookimpls()):
        name = hook.plugin_name.partition("#")[0]
        try:
            extractor = hook.function(*[estimator][: len(hook.argnames)])
        except Exception as error:
            if any(hook.plugin is plugin for plugin in BUILT_INS):
                raise
            warn(f"Skipped plugin {name}, which raised {error!r}.")
            continue
        if callable(extractor):
            return name, extractor
        if extractor is not None:
            raise TypeError(
                f"Plugin {name} returned {type(extractor).__name__} from {hook_name}. "
                "It must return a callable, or None."
            )
    return None


def run_time_plugins() -> list[object]:
    """Return what a worker process must register in order to choose as this one does."""
    return list(_registered_at_run_time)


@contextmanager
def registered(plugins: Sequence[object]) -> Iterator[None]:
    """Register those of `plugins` that this process lacks, for the length of the block."""
    added = [plugin for plugin in plugins if not _is_at_run_time(plugin)]
    for plugin in added:
        register_extractor(plugin)
    try:
        yield
    finally:
        for plugin in added:
            unregister_extractor(plugin)


def _is_at_run_time(plugin: object) -> bool:
    return any(plugin is known for known in _registered_at_run_time)


def _plugins() -> pluggy.PluginManager:
    global _manager
    with _lock:
        if _manager is None:
            # Assigned first, as an installed plugin may register another while it loads.
            _manager = pluggy.PluginManager(hooks.PROJECT)
            _manager.add_hookspecs(hooks)
            for plugin in BUILT_INS:
                _manager.register(plugin)
            _load_installed(_manager)
        return _manager


def _load_installed(manager: pluggy.PluginManager) -> None:
    problems = []
    for entry in sorted(metadata.entry_points(group=hooks.PROJECT), key=lambda e: e.name):
        try:
            _add(manager, entry.load(), entry.name)
        except Exception as error:
            problems.append(f"Skipped plugin {entry.name} ({entry.value}): {error!r}")
    for problem in problems:
        warn(problem)


def _name_of(plugin: object) -> str:
    return str(getattr(plugin, "__name__", type(plugin).__name__))


def _add(manager: pluggy.PluginManager, plugin: object, name: str) -> None:
    if inspect.isclass(plugin):
        raise TypeError(f"Plugin {name} is a class. Register an instance of it: {name}().")
    _remove(manager, plugin)
    wanted = " or ".join(f"{hook}(estimator)" for hook in _HOOKS)
    # Checked apart, because pluggy keeps traces of a registration that fails.
    trial = pluggy.PluginManager(hooks.PROJECT)
    trial.add_hookspecs(hooks)
    try:
        trial.register(plugin, name)
        trial.check_pending()
    except pluggy.PluginValidationError as error:
        raise TypeError(f"Plugin {name} is malformed: {error}. A hook is {wanted}.") from error
    found = [impl for hook in _HOOKS for impl in getattr(trial.hook, hook).get_hookimpls()]
    if not found or any(hook.wrapper or hook.hookwrapper for hook in found):
        raise TypeError(
            f"Plugin {name} must be a module or an instance that has a plain function "
            f"{wanted}, decorated with @emcm_plugin.hookimpl."
        )
    handle = _Handle(plugin)
    for hook in _HOOKS:
        for impl in getattr(trial.hook, hook).get_hookimpls():
            setattr(handle, hook, impl.function)
    manager.register(handle, f"{name}#{id(plugin)}")


class _Handle:
    """Stands in for a plugin, because pluggy takes two plugins that compare equal for one."""

    def __init__(self, plugin: object) -> None:
        self.holds = [plugin]


def _remove(manager: pluggy.PluginManager, plugin: object) -> bool:
    for known in manager.get_plugins():
        if known is plugin or isinstance(known, _Handle) and known.holds[0] is plugin:
            manager.unregister(known)
            return True
    return False
