"""From gates on any grid to fields that do not fold."""

import torch
from torch import Tensor

from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.filters import blur
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.sampling import jacobian, regrid
from mdpet_cli.motion.evidence import VOXEL_MM
from mdpet_cli.networks.model import Model

MIN_JACOBIAN = 0.2


def estimate_motion(gates: Tensor, grid: Grid, model: Model, reference_gate: int | None) -> MotionField:
    """`gates` is `(n_gates, *grid.shape)` in units of the tissue level. The default reference is end-expiration."""
    working = grid.covering(VOXEL_MM, multiple=2)
    gates = regrid(gates, grid, working, average=True)[:, None]
    reference = None if reference_gate is None else torch.tensor([reference_gate - 1], device=gates.device)
    fields, chosen = model.estimate_fields(gates[None], reference)
    fields = fields[0]
    field_grid = working if fields.shape[2:] == working.shape else working.halved()
    if model.safeguarded:
        fields = unfold(fields, field_grid.spacing_mm[0])
    return MotionField(fields.cpu().numpy(), field_grid, int(chosen) + 1)


def unfold(fields_mm: Tensor, voxel_mm: float) -> Tensor:
    """Smooth the fields where they come close to folding, until they no longer do."""
    for attempt in range(100):
        tight = jacobian(fields_mm / voxel_mm)[:, None] < MIN_JACOBIAN
        if not tight.any():
            break
        fields_mm = fields_mm.lerp(blur(fields_mm, 1.0 + attempt / 10), (blur(tight.float(), 1.5) * 50).clamp_max(1))
    return fields_mm
