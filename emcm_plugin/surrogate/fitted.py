"""What a fitted SurrogateRegressor holds for each target, and how a pickle stores that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from emcm_plugin.surrogate.encoder import Encoder
from emcm_plugin.surrogate.kernels import DefaultKernel, DescribedPart
from emcm_plugin.surrogate.observations import Observations
from emcm_plugin.surrogate.process import RANK
from emcm_plugin.surrogate.rows import Rows
from emcm_plugin.surrogate.surrogate import Surrogate
from emcm_plugin.surrogate.transforms import Curve, LogScales


@dataclass(frozen=True)
class TargetFit:
    """One target's labels, their scale and the likely kernels. The rest is worked out on demand.

    Attributes
    ----------
    kernel : DefaultKernel
        The most probable one.
    draw_kernels : callable
        Returns other likely ones.
    rank : int
        The most labels that the process takes exactly.
    """

    encoder: Encoder
    known: Observations
    curve: Curve | None
    kernel: DefaultKernel
    draw_kernels: Callable[[], list[DefaultKernel]]
    rank: int = RANK

    @cached_property
    def most_probable(self) -> Surrogate:
        """The surrogate in the most probable kernel alone."""
        transform = self.known.transform(self.curve)
        return Surrogate.fit(self.known, transform, self.kernel, self.kernel.noise, self.rank)

    @cached_property
    def averaged(self) -> Surrogate:
        """The surrogate in all the likely kernels."""
        return self.most_probable.averaged(self.draw_kernels())

    @cached_property
    def calibrated(self) -> Surrogate:
        """That surrogate, calibrated on each label given the others."""
        unseen = self.encoder.unseen_variance(np.arange(len(self.known)))
        return replace(self.averaged.calibrated(), unseen_variance=unseen)

    @classmethod
    def from_state(cls, encoder: Encoder, rows: Rows, state: dict[str, Any]) -> "TargetFit":
        """Return the fit that `state` stored. Nothing is tuned again."""
        curve = None if state["curve"] is None else Curve(**state["curve"])
        kernel, *others = map(_kernel_from_arrays, state["kernels"])
        known = Observations.of_column(rows, state["y"], state["range"])
        return cls(encoder, known, curve, kernel, others.copy)

    def state(self) -> dict[str, Any]:
        """Return the plain values that a pickle holds."""
        processes = self.averaged.process, *self.averaged.members
        return {
            "y": self.known.labels[:, 0],
            "range": (self.known.low, self.known.high),
            "curve": None if self.curve is None else vars(self.curve),
            "kernels": [_kernel_as_arrays(process.kernel) for process in processes],
        }


def _kernel_as_arrays(kernel: Any) -> dict[str, Any]:
    log_scales = None if kernel.log_scales is None else tuple(kernel.log_scales)
    return vars(kernel) | {"parts": [part.theta for part in kernel.parts], "log_scales": log_scales}


def _kernel_from_arrays(arrays: dict[str, Any]) -> DefaultKernel:
    parts = tuple(DescribedPart(block, theta) for block, theta in enumerate(arrays["parts"]))
    log_scales = None if arrays["log_scales"] is None else LogScales(*arrays["log_scales"])
    return replace(DefaultKernel(**arrays), parts=parts, log_scales=log_scales)
