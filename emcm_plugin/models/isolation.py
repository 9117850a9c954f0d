"""Keep the fit of a copy from changing anything of the user's, in memory or on disk.

Only models from outside the libraries that we know need this.
"""

import copy
import os
import random
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from emcm_plugin._typing import Estimator
from emcm_plugin.models.libraries import Quirks, has_stock_fit
from emcm_plugin.models.parts import objects_in, quirks_of
from emcm_plugin.models.pytorch import is_torch_module, seeded_torch

# The last word of a setting that names a file or a folder.
_PATH_WORDS = ("path", "dir", "dirname", "directory", "folder", "file", "filename", "checkpoint")
_LARGEST_SAVED = 2**26  # bytes: a larger array or file that the code names is data, not weights


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and PyTorch, and put their states back."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        with seeded_torch(seed):
            yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def seeded_in_main_thread(seed: int) -> AbstractContextManager[None]:
    """Return `seeded_globals`, except in other threads, which would undo each other's seeds."""
    is_main = threading.current_thread() is threading.main_thread()
    return seeded_globals(seed) if is_main else nullcontext()


class PrivateFiles:
    """Points a copy's settings that name files into a folder that lasts as long as the copy.

    The folder starts empty, so that the copy resumes from no checkpoint.
    """

    def __init__(self, blank: Estimator, callbacks: Any = None) -> None:
        self._holders = [blank, callbacks]
        self._originals: dict[str, Any] = {}  # by stand-in
        settings = self._settings()
        if not settings:
            return
        folder = tempfile.mkdtemp(prefix="emcm_plugin-")
        weakref.finalize(blank, shutil.rmtree, folder, ignore_errors=True)
        stand_ins: dict[Any, Path] = {}
        for attributes, name, value in settings:
            default = Path(folder, str(len(stand_ins)), Path(value).name)
            stand_in = stand_ins.setdefault(value, default)
            is_folder = Path(value).is_dir()
            (stand_in if is_folder else stand_in.parent).mkdir(parents=True, exist_ok=True)
            attributes[name] = str(stand_in) if isinstance(value, str) else stand_in
            self._originals[str(stand_in)] = value

    def run(self, fit: Callable[[], object]) -> None:
        """Make a fit and, if that fails, make it again with the files that it may have to read."""
        try:
            fit()
        except Exception as error:  # each library has its own way to miss a file
            if not self._originals or isinstance(error, MemoryError):
                raise
            self._give_inputs()
            fit()

    def _settings(self) -> list[tuple[dict[str, Any], str, Any]]:
        return [
            (vars(part), name, value)
            for part in objects_in(self._holders)
            if not has_stock_fit(part)
            for name, value in quirks_of(part).attributes(part).items()
            if _is_path(name, value) or (isinstance(value, str) and value in self._originals)
        ]

    def _give_inputs(self) -> None:
        """Copy the user's files in. What is too large for that, or is no file, is given back."""
        for attributes, name, stand_in in self._settings():
            original = self._originals.get(str(stand_in))
            if not original:  # the working directory
                continue
            if not (os.path.exists(original) and _is_small(Path(original))):
                attributes[name] = original
            elif os.path.isdir(original):
                shutil.copytree(original, stand_in, dirs_exist_ok=True)
            else:
                shutil.copyfile(original, stand_in)
        self._originals.clear()


def _is_small(path: Path) -> bool:
    files = path.rglob("*") if path.is_dir() else [path]
    totals = accumulate(max(file.lstat().st_size, 2**16) for file in files)  # so few files, too
    return all(total <= _LARGEST_SAVED for total in totals)


def _is_path(name: str, value: Any) -> bool:
    if isinstance(value, Path):
        return True
    if not isinstance(value, str) or "://" in value:
        return False
    if str(name).lower().rstrip("_").endswith(_PATH_WORDS):
        return not value or "." in value or os.sep in value or os.path.exists(value)
    return _names_a_file(value)


def _names_a_file(text: str) -> bool:
    return ("." in text or os.sep in text) and os.path.isfile(text)


class SharedState:
    """A snapshot of what a model's code reaches outside the model, which every copy shares.

    That is the closures and global names of its functions and methods, its class's attributes, and
    the files that they name.
    """

    def __init__(self, estimator: Estimator) -> None:
        self._undo: list[Callable[[], object]] = []
        self._files: dict[str, tuple[int, bytes]] = {}
        self._seen: set[int] = set()
        for part in objects_in(estimator):
            if has_stock_fit(part):
                continue
            for value in quirks_of(part).attributes(part).values():
                self._follow(value.func if isinstance(value, partial) else value)
            # The methods of a library that we know are left alone.
            if hasattr(type(part), "fit") and type(quirks_of(part)) is Quirks:
                self._save_class(type(part))

    def restore_memory(self) -> None:
        """Put the variables and their objects back as they were."""
        for undo in self._undo:
            undo()

    def restore_files(self) -> None:
        """Put back the files that have been written to."""
        for name, (written, contents) in self._files.items():
            if not os.path.isfile(name) or os.stat(name).st_mtime_ns != written:
                Path(name).write_bytes(contents)

    def _save_class(self, cls: type) -> None:
        for base in cls.__mro__:
            if base.__module__ != cls.__module__:
                continue
            for name, value in vars(base).items():
                if not name.startswith("__"):
                    self._save(value, partial(setattr, base, name), cls.__module__)

    def _follow(self, function: Any) -> None:
        """Save what a function reaches."""
        if not isinstance(function, FunctionType) or id(function) in self._seen:
            return
        self._seen.add(id(function))
        module = function.__module__
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                self._save(cell.cell_contents, partial(setattr, cell, "cell_contents"), module)
        variables = function.__globals__
        for code in _code_in(function.__code__):
            for name in variables.keys() & code.co_names:
                self._save(variables[name], partial(variables.__setitem__, name), module)
            for constant in code.co_consts:
                self._save_file(constant)

    def _save(self, value: Any, assign: Callable[[Any], object], module: str) -> None:
        """Save a variable of some module's code and, if a fit could change that, its object."""
        if isinstance(value, FunctionType):
            if value.__module__ == module:
                self._follow(value)
            return
        self._undo.append(partial(assign, value))
        self._save_file(value)
        if id(value) not in self._seen and _may_hold_weights(value, module):
            self._seen.add(id(value))
            with suppress(Exception):  # whatever its own members raise when they are copied
                self._undo.append(partial(_overwrite, value, copy.deepcopy(value)))

    def _save_file(self, name: Any) -> None:
        if isinstance(name, str | Path) and _names_a_file(str(name)):
            status = os.stat(name)
            if status.st_size <= _LARGEST_SAVED and str(name) not in self._files:
                self._files[str(name)] = status.st_mtime_ns, Path(name).read_bytes()


def _code_in(code: CodeType) -> Iterator[CodeType]:
    """Yield a function's code, and that of the functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_in(constant)


def _may_hold_weights(value: Any, module: str) -> bool:
    if isinstance(value, np.ndarray):
        return value.nbytes <= _LARGEST_SAVED and value.flags.writeable
    if isinstance(value, type):
        return False
    is_own = type(value).__module__ == module and hasattr(value, "__dict__")
    is_model = hasattr(type(value), "fit") or quirks_of(value).holds_weights
    return is_own or is_model or isinstance(value, dict | list | SimpleNamespace)


def _overwrite(target: Any, saved: Any) -> None:
    """Give an object the contents of its saved copy, in place."""
    if is_torch_module(target):  # an optimiser holds these very tensors
        target.load_state_dict(saved.state_dict())
    elif isinstance(target, list | np.ndarray):
        target[:] = saved
    elif saved is not target:
        contents, wanted = (
            each if isinstance(each, dict) else vars(each) for each in (target, saved)
        )
        contents.clear()
        contents.update(wanted)
