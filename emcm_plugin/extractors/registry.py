"""Keep the plugins in order of precedence, and ask them for a model's extractor or kernel."""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any, NamedTuple

import pluggy

from emcm_plugin._api import public
from emcm_plugin._typing import Estimator
from emcm_plugin._warnings import warn
from emcm_plugin.extractors import (
    catboost,
    ensembles,
    hooks,
    kernel_models,
    last_layer,
    lightgbm,
    linear,
    networks,
    sklearn_trees,
    xgboost,
)

# pluggy asks the last one first, so the commonest models come last.
BUILT_INS = (
    last_layer,
    networks,
    kernel_models,
    ensembles,
    catboost,
    linear,
    xgboost,
    lightgbm,
    sklearn_trees,
)

_HOOKS = ("emcm_feature_extractor", "emcm_kernel")
_SIGNATURES = " or ".join(f"{hook}(estimator)" for hook in _HOOKS)

_lock = threading.RLock()
_manager: pluggy.PluginManager | None = None


class Offer(NamedTuple):
    """A plugin's extractor or kernel, and the plugin's name."""

    plugin: str
    function: Callable[..., Any]
    is_built_in: bool = False


@public
def register_extractor(plugin: object) -> None:
    """Add a plugin, ahead of the installed ones, the built-in ones and those added earlier.

    Parameters
    ----------
    plugin : object or module
        Has a function `emcm_feature_extractor(estimator)` or `emcm_kernel(estimator)`, or both,
        marked with `hookimpl`. With `hookimpl(trylast=True)`, it comes after all others instead.
        Registering the same object again moves it to the front.

    Raises
    ------
    TypeError
        If the plugin is malformed.
    """
    with _lock:
        _register(_Guard(plugin, _name_of(plugin), is_installed=False))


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
        if _plugin_manager().unregister(name=_key_of(plugin)) is None:
            raise ValueError(
                f"Plugin {_name_of(plugin)} is not registered. "
                "Pass the same object that you gave to register_extractor."
            )


def find_extractor(estimator: Estimator, without: object = None) -> Offer | None:
    """Return the extractor of the first plugin that serves `estimator`, `without` one plugin."""
    manager = _plugin_manager()
    hook = manager.hook.emcm_feature_extractor
    if without is not None:
        hook = manager.subset_hook_caller(hook.name, [without])
    answer = hook(estimator=estimator)
    if answer is None or isinstance(answer, Offer):
        return answer
    return Offer(type(answer).__module__, answer, is_built_in=True)  # these have no guard


def find_kernel_plugin(estimator: Estimator) -> Offer | None:
    """Return the kernel of the first plugin that has one for `estimator`."""
    return _plugin_manager().hook.emcm_kernel(estimator=estimator)


def has_other_plugins() -> bool:
    """Tell whether any plugin is registered or installed, beside the built-in ones."""
    return any(isinstance(plugin, _Guard) for plugin in _plugin_manager().get_plugins())


def run_time_plugins() -> list[object]:
    """Return what a worker process must register in order to choose as this one does."""
    plugins = [plugin for _, plugin in _plugin_manager().list_name_plugin()]
    return [
        guard.plugin for guard in plugins if isinstance(guard, _Guard) and not guard.is_installed
    ]


@contextmanager
def registered(plugins: Sequence[object]) -> Iterator[None]:
    """Register those of `plugins` that this process lacks, for the length of the block."""
    present = {id(plugin) for plugin in run_time_plugins()}
    added = [plugin for plugin in plugins if id(plugin) not in present]
    for plugin in added:
        register_extractor(plugin)
    try:
        yield
    finally:
        for plugin in added:
            unregister_extractor(plugin)


class _Guard:
    """Stands in front of another author's plugin, so that its faults name it and stop no other.

    The plugin gets a manager of its own, which checks it and calls it. One that is malformed
    therefore leaves no trace in the shared manager.
    """

    def __init__(self, plugin: object, name: str, is_installed: bool) -> None:
        if inspect.isclass(plugin):
            raise TypeError(f"Plugin {name} is a class. Register an instance of it: {name}().")
        manager = _new_manager()
        try:
            manager.register(plugin, name)
            manager.check_pending()  # catches a misspelt hook
        except pluggy.PluginValidationError as error:
            raise TypeError(
                f"Plugin {name} is malformed: {error}. A hook is {_SIGNATURES}."
            ) from error
        callers = [getattr(manager.hook, hook) for hook in _HOOKS]
        found = [(hook, impl) for hook in callers for impl in hook.get_hookimpls()]
        if not found or any(impl.wrapper or impl.hookwrapper for _, impl in found):
            raise TypeError(
                f"Plugin {name} must be a module or an instance that has a plain function "
                f"{_SIGNATURES}, decorated with @emcm_plugin.hookimpl."
            )
        self.plugin = plugin
        self.name = name
        self.is_installed = is_installed
        for hook, impl in found:
            self._stand_in(hook, impl)

    def _stand_in(self, hook: pluggy.HookCaller, impl: pluggy.HookImpl) -> None:
        """Implement one of the plugin's hooks, at the place in line that the plugin asked for."""

        @hooks.hookimpl(tryfirst=impl.tryfirst, trylast=impl.trylast)
        def ask(estimator: Estimator) -> Offer | None:
            return self._ask(hook, estimator)

        setattr(self, hook.name, ask)

    def _ask(self, hook: pluggy.HookCaller, estimator: Estimator) -> Offer | None:
        try:
            answer = hook(estimator=estimator)
        except Exception as error:
            warn(f"Skipped plugin {self.name}, which raised {error!r}.")
            return None
        if answer is None:
            return None
        if not callable(answer):
            raise TypeError(
                f"Plugin {self.name} returned {type(answer).__name__} from {hook.name}. "
                "It must return a callable, or None."
            )
        return Offer(self.name, answer)


def _register(guard: _Guard) -> None:
    manager = _plugin_manager()
    manager.unregister(name=_key_of(guard.plugin))
    manager.register(guard, _key_of(guard.plugin))


def _key_of(plugin: object) -> str:
    return str(id(plugin))  # two plugins may share a name, and even compare equal


def _name_of(plugin: object) -> str:
    return str(getattr(plugin, "__name__", type(plugin).__name__))


def _new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    return manager


def _plugin_manager() -> pluggy.PluginManager:
    """Return the shared manager, which gets the built-in and installed plugins on first use."""
    global _manager
    with _lock:
        if _manager is None:
            # Assigned first, as an installed plugin may register another while it loads.
            _manager = _new_manager()
            for plugin in BUILT_INS:
                _manager.register(plugin)
            _register_installed()
        return _manager


def _register_installed() -> None:
    # pluggy's own load_setuptools_entrypoints would stop at the first broken plugin.
    problems = []
    for entry in sorted(metadata.entry_points(group=hooks.PROJECT), key=lambda entry: entry.name):
        try:
            _register(_Guard(entry.load(), entry.name, is_installed=True))
        except Exception as error:  # importing another package may raise anything
            problems.append(f"Skipped plugin {entry.name} ({entry.value}): {error!r}")
    # Only now, since the user's filters may turn a warning into an error.
    for problem in problems:
        warn(problem)
