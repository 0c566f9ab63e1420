"""Study files as training data, split by patient."""

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdpet_cli.correction import correct_study
from mdpet_cli.errors import InputError
from mdpet_cli.formats.options import ReadOptions
from mdpet_cli.formats.read import read_study
from mdpet_cli.training.cohort import Paired, Studies, as_batch


@dataclass(frozen=True)
class StudyFile:
    path: Path
    options: ReadOptions
    checksum: str
    """Of the voxels."""
    patient: str
    n_gates: int
    reference_gate: int

    @classmethod
    def inspect(cls, path: Path, options: ReadOptions, reference_gate: int | None, device: str) -> "StudyFile":
        """Check a study. Without a `reference_gate`, the default model finds end-expiration."""
        study = read_study([path], options)
        if study.high_dose is None:
            raise InputError(f"{path} has no high-dose gates to learn from. Add them with mdpet import --high-dose.")
        if study.n_gates < 2:
            raise InputError(f"{path} has a single gate, but training needs 2 or more.")
        if reference_gate is None:
            motion = correct_study(replace(study, gates=study.high_dose), denoise=False, device=device).motion
            assert motion is not None
            reference_gate = motion.reference_gate
        elif reference_gate > study.n_gates:
            raise InputError(f"The recipe's reference_gate is {reference_gate}, but {path} has {study.n_gates} gates.")
        checksum = hashlib.sha256(np.ascontiguousarray(study.gates))
        checksum.update(np.ascontiguousarray(study.high_dose))
        return cls(path, options, checksum.hexdigest(), study.patient_key, study.n_gates, reference_gate)

    def read(self) -> Paired:
        return Paired(read_study([self.path], self.options), self.reference_gate)


def as_studies(files: Sequence[StudyFile], scratch: Path, device: torch.device) -> Studies:
    """Prepared studies lie in nameless files in `scratch`, mapped into memory, so a cohort may be larger than it."""

    def keep(tensor: Tensor) -> Tensor:
        if tensor.ndim < 5:
            return tensor.cpu()
        with tempfile.NamedTemporaryFile(dir=scratch, prefix=".mdpet-") as file:  # the mapping outlives the file's name
            file.write(tensor.cpu().contiguous().numpy().data)
            file.flush()
            return torch.from_file(file.name, False, tensor.numel(), dtype=tensor.dtype).view(tensor.shape)

    return Studies(lambda index: as_batch(files[index].read(), device), [file.n_gates for file in files], keep)


def held_out_patients(patients: Sequence[str], folds: int | None, share: float, seed: int) -> list[set[str]]:
    """For each fold, or for the one run, the patients that it does not train on."""
    order = np.random.default_rng(seed).permutation(sorted(set(patients))).tolist()
    if folds:
        if len(order) < folds:
            raise InputError(f"--folds {folds} needs at least {folds} patients, but the studies are of {len(order)}.")
        return [set(order[fold::folds]) for fold in range(folds)]
    if share and len(order) < 2:
        raise InputError(
            "All studies are of one patient, which leaves none to validate on. "
            "Add another patient, or set validation_share = 0 in the recipe."
        )
    return [set(order[: np.clip(round(share * len(order)), 1, len(order) - 1)] if share else ())]
