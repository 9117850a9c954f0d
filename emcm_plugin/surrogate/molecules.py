"""Describe molecules with RDKit: counts of their substructures, and their physical properties."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix
from emcm_plugin._validation import require

_RADIUS, _N_COUNTS = 2, 2048  # of Morgan fingerprints, as is usual


def describe_molecules(texts: Sequence[Any]) -> tuple[Matrix, Floats, list[str | None]]:
    """Return counts, properties, and each canonical SMILES, or None where one cannot be read."""
    chem, base, descriptors, fingerprints = (
        require(f"rdkit.{name}", extra="chem")
        for name in ("Chem", "rdBase", "Chem.rdMolDescriptors", "Chem.rdFingerprintGenerator")
    )
    morgan = fingerprints.GetMorganGenerator(radius=_RADIUS, fpSize=_N_COUNTS)
    properties = descriptors.Properties()
    measures = [
        properties.ComputeProperties,
        descriptors.SlogP_VSA_,
        descriptors.SMR_VSA_,
        descriptors.PEOE_VSA_,
    ]
    counts, numbers, names = [], [], list[str | None]()
    with base.BlockLogs():
        for text in texts:
            molecule = chem.MolFromSmiles(text) if isinstance(text, str) and text else None
            names.append(None if molecule is None else chem.MolToSmiles(molecule))
            molecule = chem.MolFromSmiles("C") if molecule is None else molecule
            counts.append(morgan.GetCountFingerprint(molecule).GetNonzeroElements())
            numbers.append([value for measure in measures for value in measure(molecule)])
    cells = (
        np.array([count for found in counts for count in found.values()], dtype=np.float32),
        np.array([place for found in counts for place in found], dtype=np.int32),
        np.cumsum([0, *map(len, counts)]),
    )
    # Rounded, since the last bits of a sum over atoms depend on how the SMILES orders them.
    rounded = np.nan_to_num(np.array(numbers), posinf=0, neginf=0).round(4).astype(np.float32)
    return sparse.csr_matrix(cells, shape=(len(texts), _N_COUNTS)), rounded, names
