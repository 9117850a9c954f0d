"""Predict a block with many models, through a loop wherever that is exact."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from emcm_plugin._typing import Floats, Table
from emcm_plugin._warnings import quietly
from emcm_plugin.extractors.features import SuperFeatures
from emcm_plugin.extractors.trees import Forest
from emcm_plugin.models.model import Model
from emcm_plugin.scoring import compiled
from emcm_plugin.scoring.trial import trial_rows


@dataclass
class _Group:
    """Models that see the same features. Only the first may have super features."""

    indices: list[int]
    forms: list[Forest | compiled.Line]
    loop: compiled.Kernel | None = None


class Ensemble:
    """Fitted models, of which the leading ones may come with super features."""

    def __init__(
        self, models: Sequence[Model], phis: Sequence[SuperFeatures], n_rows: int, probe: Table
    ) -> None:
        self.models, self.phis = list(models), dict(enumerate(phis))
        self.groups: list[_Group] = []
        open_groups: dict[Hashable, _Group] = {}
        for index, model in enumerate(models):
            form = compiled.describe(model, self.phis.get(index), n_rows)
            if form is None or compiled.load_loops() is None:
                self.groups.append(_Group([index], []))
                continue
            key = compiled.group_key(model, form)
            if index in self.phis or key not in open_groups:
                open_groups[key] = _Group([], [])
                self.groups.append(open_groups[key])
            open_groups[key].indices.append(index)
            open_groups[key].forms.append(form)
        for group in self.groups:
            if group.forms:
                group.loop = self._checked_kernel(group, probe)
                group.forms = []
        self.is_compiled = all(group.loop is not None for group in self.groups)

    def _checked_kernel(self, group: _Group, probe: Table) -> compiled.Kernel | None:
        """Keep a loop only if it matches the libraries, which rules out link functions too."""
        first = group.indices[0]
        model = self.models[first]
        loop = compiled.build_kernel(group.forms, model.final.n_features_in_, first in self.phis)
        with model.reading("the pool"):
            features = model.features(probe)
        # Models in a group must agree on the column order, too.
        if len({tuple(self.models[index].names or ()) for index in group.indices} - {()}) > 1:
            return None
        if loop(features) is None:
            return None
        forests = [form for form in group.forms if isinstance(form, Forest)]
        rows = trial_rows(forests, features) if forests else features
        found = loop(rows)
        if found is None:
            return None
        try:
            with quietly():
                expected = [np.ravel(self.models[at].final.predict(rows)) for at in group.indices]
                if first in self.phis:
                    expected.append(self.phis[first].squared_norms(rows)[:, 0])
        except Exception:  # the library reads some of these cells in a way that we do not know
            return None
        for ours, theirs in zip([*found[0], found[1]], expected, strict=False):
            if not np.abs(ours - theirs).max() <= 1e-10 * np.abs(theirs).max():
                return None
        return loop

    def linear_change(self, block: Table) -> tuple[Floats, tuple[float, float, float]] | None:
        """Return Equation 14 and its extent, if one linear loop gives every prediction."""
        loop, model = self.groups[0].loop, self.models[0]
        is_alone = len(self.groups) == 1 and not any(m.target_transformers for m in self.models)
        if not (is_alone and isinstance(loop, compiled.LinearKernel)):
            return None
        with model.reading("the pool"):
            features = model.features(block)
        return loop.model_change(features)

    def __call__(self, block: Table) -> tuple[list[Floats], list[Floats]]:
        """Return each model's (rows, targets) predictions, and each ||phi||^2."""
        predictions: dict[int, Floats] = {}
        norms = []
        for group in self.groups:
            first = group.indices[0]
            phi = self.phis.get(first)
            with self.models[first].reading("the pool"):
                features = self.models[first].features(block)
            found = group.loop(features) if group.loop else None
            for place, index in enumerate(group.indices):
                model = self.models[index]
                with model.reading("the pool"):
                    if found is None:
                        predictions[index] = model.predict(block, None if place else features)
                    else:
                        predictions[index] = model.in_label_units(found[0][place][:, None])
            if phi is not None:
                norms.append(phi.squared_norms(features) if found is None else found[1][:, None])
        if len({values.shape for values in predictions.values()}) > 1:
            raise ValueError(
                "The committee's members and the model predict different numbers of targets. "
                "Fit them all to the same labels."
            )
        return [predictions[index] for index in range(len(self.models))], norms
