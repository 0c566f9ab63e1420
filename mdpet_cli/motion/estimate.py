"""From gates on any grid to fields that do not fold."""

import torch
from torch import Tensor

from mdpet_cli.imaging.field import MotionField
from mdpet_cli.imaging.filters import blur, halve, resize
from mdpet_cli.imaging.grid import Grid
from mdpet_cli.imaging.sampling import jacobian, regrid, sample
from mdpet_cli.motion.evidence import VOXEL_MM
from mdpet_cli.networks.model import Model

MIN_JACOBIAN = 0.2
MIN_SUPPORT = 0.03


def estimate_motion(gates: Tensor, grid: Grid, model: Model, reference_gate: int | None) -> MotionField:
    """`gates` is `(n_gates, *grid.shape)` in units of the tissue level. The default reference is end-expiration."""
    working = grid.covering(VOXEL_MM, multiple=2)
    gates = regrid(gates, grid, working, average=True)[:, None]
    reference = None if reference_gate is None else torch.tensor([reference_gate - 1], device=gates.device)
    fields, chosen = model.estimate_fields(gates[None], reference)
    fields = fields[0]
    field_grid = working if fields.shape[2:] == working.shape else working.halved()
    if model.safeguarded:
        is_real = support(gates, fields) > MIN_SUPPORT
        fields = unfold(fields, field_grid.spacing_mm[0]) if is_real else torch.zeros_like(fields)
    return MotionField(fields.cpu().numpy(), field_grid, int(chosen) + 1)


def support(gates: Tensor, fields_mm: Tensor) -> float:
    """By what share the gates `(n_gates, 1, ...)` of 4 mm disagree more under the opposite motion than under this one.

    Gates that were not moved at all would be an unfair rival, because any interpolation smooths away some noise.
    """
    cells = halve(blur(gates, 1.0))
    shifts = resize(fields_mm - fields_mm.mean(0), cells.shape[2:]) / (2 * VOXEL_MM)
    forward, backward = (sample(cells, sign * shifts).var(0) for sign in (1, -1))
    noise = blur(forward, 3.0) + 1e-4
    # The opposite of a true motion doubles each offset. Any more than that was made by the fields themselves.
    gain = torch.minimum(((backward - forward) / noise).sum(), (4 * cells.var(0) / noise).sum())
    return float(gain / ((forward / noise).sum() + 1))


def unfold(fields_mm: Tensor, voxel_mm: float) -> Tensor:
    """Smooth the fields where they come close to folding, until they no longer do."""
    for attempt in range(100):
        tight = jacobian(fields_mm / voxel_mm)[:, None] < MIN_JACOBIAN
        if not tight.any():
            break
        fields_mm = fields_mm.lerp(blur(fields_mm, 1.0 + attempt / 10), (blur(tight.float(), 1.5) * 50).clamp_max(1))
    return fields_mm
