"""Describe molecules with RDKit: counts of their substructures, and their physical properties."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from emcm_plugin._typing import Floats, Matrix
from emcm_plugin._validation import require

# Of Morgan fingerprints, as is usual.
_RADIUS = 2
_N_COUNTS = 2048

# RDKit would take what follows a space for the molecule's name. Only a CXSMILES block may.
_ONE_SMILES = re.compile(r"\S+(\s+\|[^|]*\|)?")


def describe_molecules(
    texts: Sequence[Any], with_stereo: bool = True
) -> tuple[Matrix, Floats, list[str | None]]:
    """Return counts, properties, and each canonical SMILES, or None where one cannot be read.

    Only a regressor that was stored in format 1 goes without stereochemistry: its kernel was tuned
    to such counts, of any text that RDKit took.
    """
    chem, base, descriptors, fingerprints = (
        require(f"rdkit.{name}", extra="chem")
        for name in ("Chem", "rdBase", "Chem.rdMolDescriptors", "Chem.rdFingerprintGenerator")
    )
    morgan = fingerprints.GetMorganGenerator(
        radius=_RADIUS, fpSize=_N_COUNTS, includeChirality=with_stereo
    )
    properties = descriptors.Properties()
    measures = [
        properties.ComputeProperties,
        descriptors.SlogP_VSA_,
        descriptors.SMR_VSA_,
        descriptors.PEOE_VSA_,
    ]
    counts = []
    numbers = []
    names: list[str | None] = []
    with base.BlockLogs():
        for text in texts:
            molecule = _parse(chem, text, is_strict=with_stereo)
            if molecule is None:
                names.append(None)
                molecule = chem.MolFromSmiles("C")  # its figures only fill the row
            else:
                names.append(_canonical_smiles(chem, molecule))
            counts.append(_mean_counts(morgan, _stereoisomers(chem, molecule)))
            numbers.append([value for measure in measures for value in measure(molecule)])
    values = np.array([count for row in counts for count in row.values()], dtype=np.float32)
    columns = np.array([column for row in counts for column in row], dtype=np.int32)
    row_starts = np.cumsum([0, *map(len, counts)])
    matrix = sparse.csr_matrix((values, columns, row_starts), shape=(len(texts), _N_COUNTS))
    # Rounded, since the last bits of a sum over atoms depend on how the SMILES orders them.
    rounded = np.nan_to_num(np.array(numbers), posinf=0, neginf=0).round(4).astype(np.float32)
    return matrix, rounded, names


def _parse(chem: Any, text: Any, is_strict: bool) -> Any:
    """Return the molecule that a SMILES spells, without any atom map numbers, or else None."""
    if not isinstance(text, str) or not text:
        return None
    if is_strict and not _ONE_SMILES.fullmatch(text.strip()):
        return None
    molecule = chem.MolFromSmiles(text)
    if molecule is None or ":" not in text:
        return molecule
    for atom in molecule.GetAtoms():
        atom.SetAtomMapNum(0)
    # Read again, since the numbers may have made equal neighbours look like a stereocentre's.
    return chem.MolFromSmiles(_canonical_smiles(chem, molecule))


def _relative_centres(chem: Any, molecule: Any) -> list[int]:
    """Return the atoms whose handedness is only relative, as in a racemate."""
    absolute = chem.StereoGroupType.STEREO_ABSOLUTE
    groups = [group for group in molecule.GetStereoGroups() if group.GetGroupType() != absolute]
    return [atom.GetIdx() for group in groups for atom in group.GetAtoms()]


def _canonical_smiles(chem: Any, molecule: Any) -> str:
    if not _relative_centres(chem, molecule):
        return str(chem.MolToSmiles(molecule))
    stereo_groups = chem.CXSmilesFields.CX_ENHANCEDSTEREO
    return str(chem.MolToCXSmiles(molecule, chem.SmilesWriteParams(), stereo_groups))


def _stereoisomers(chem: Any, molecule: Any) -> list[Any]:
    """Return a molecule and, if it stands for a racemate, its mirror image."""
    centres = _relative_centres(chem, molecule)
    if not centres:
        return [molecule]
    mirrored = chem.Mol(molecule)
    for index in centres:
        mirrored.GetAtomWithIdx(index).InvertChirality()
    return [chem.MolFromSmiles(chem.MolToSmiles(isomer)) for isomer in (molecule, mirrored)]


def _mean_counts(morgan: Any, isomers: list[Any]) -> dict[int, float]:
    """Return the mean count of each substructure that some isomers have, by its column."""
    totals: Counter[int] = Counter()
    for isomer in isomers:
        totals.update(morgan.GetCountFingerprint(isomer).GetNonzeroElements())
    return {column: totals[column] / len(isomers) for column in sorted(totals)}
