"""What PyTorch's modules and optimisers, and skorch's estimators, need."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import joblib
from sklearn.base import clone

from emcm_plugin._typing import Estimator, LayerListener
from emcm_plugin._validation import is_instance
from emcm_plugin.models.libraries import Quirks

_TRAINING_CALLBACKS = ("EpochTimer", "PrintLog")  # of those that skorch lists under logging


def is_torch_module(value: Any) -> bool:
    """Tell whether this is a PyTorch module. With that backend, so is every Keras layer."""
    return is_instance(value, "torch.nn", "Module") and not is_instance(value, "keras", "Layer")


def is_torch_optimiser(value: Any) -> bool:
    """Tell whether this is a PyTorch optimiser, or a schedule of its learning rate."""
    is_schedule = is_instance(value, "torch.optim.lr_scheduler", "LRScheduler")
    return is_schedule or is_instance(value, "torch.optim", "Optimizer")


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """Seed PyTorch's generator for the CPU, if PyTorch is loaded, and put its state back."""
    generator = getattr(sys.modules.get("torch"), "default_generator", None)
    if generator is None:
        yield
        return
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)


@contextmanager
def watching_torch(network: Any, notify: LayerListener) -> Iterator[None]:
    """Report each of a module's linear layers that runs in the block."""
    nn = sys.modules["torch"].nn
    linear = {id(layer) for layer in network.modules() if isinstance(layer, nn.Linear)}

    def hook(layer: Any, inputs: tuple[Any, ...]) -> None:
        if id(layer) in linear and inputs:
            notify(layer, lambda: inputs[0].detach().cpu().double().numpy())

    # A hook for all modules leaves the user's own untouched.
    with nn.modules.module.register_module_forward_pre_hook(hook):
        yield


class ModuleQuirks(Quirks):
    """A module, whose layers each have weights of their own."""

    holds_weights = True

    def attributes(self, part: Any) -> dict[str, Any]:
        return {name: value for name, value in vars(part).items() if not name.startswith("_")}

    def held(self, part: Any) -> list[Any]:
        return list(part.parameters())

    def weight_hashes(self, part: Any) -> list[str]:
        return [
            joblib.hash([each.detach().cpu().double().numpy() for each in layer.parameters(False)])
            for layer in part.modules()
        ]

    def restart(self, part: Any, are_trained: list[bool]) -> None:
        init = sys.modules["torch"].nn.init
        for layer, is_trained in zip(part.modules(), are_trained, strict=True):
            if is_trained and hasattr(layer, "reset_parameters"):
                layer.reset_parameters()
            elif is_trained:
                for weights in layer.parameters(False):
                    (init.xavier_uniform_ if weights.ndim > 1 else init.zeros_)(weights)


class OptimiserQuirks(Quirks):
    """An optimiser or a schedule, whose state belongs to the weights that it has trained."""

    holds_weights = True

    def attributes(self, part: Any) -> dict[str, Any]:
        return {"optimizer": getattr(part, "optimizer", None)}

    def weight_hashes(self, part: Any) -> list[str]:
        return [joblib.hash(part.state_dict())]

    def restart(self, part: Any, are_trained: list[bool]) -> None:
        if hasattr(part, "last_epoch"):
            part.last_epoch = 0
            return
        part.state.clear()
        for group in part.param_groups:
            group["lr"] = group.get("initial_lr", group["lr"])


class SkorchQuirks(Quirks):
    """skorch's NeuralNet, which has attributes with a trailing underscore from the start."""

    def says_unfitted(self, estimator: Estimator) -> bool:
        return not estimator.initialized_  # what skorch 0.9's predict raises is no Exception

    def rebuild(self, estimator: Estimator) -> Estimator:
        settings = estimator.get_params(deep=False)
        if isinstance(settings["callbacks"], list | tuple):
            settings["callbacks"] = [each for each in settings["callbacks"] if not _only_logs(each)]
        settings = {name: clone(value, safe=False) for name, value in settings.items()}
        return type(estimator)(**settings | {"verbose": 0})


def _only_logs(callback: Any) -> bool:
    """Tell whether a callback, which may come with a name, draws a bar or reports to a service."""
    callback = callback[1] if isinstance(callback, tuple) else callback
    cls = callback if isinstance(callback, type) else type(callback)
    return cls.__module__ == "skorch.callbacks.logging" and cls.__name__ not in _TRAINING_CALLBACKS
