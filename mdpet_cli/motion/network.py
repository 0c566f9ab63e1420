"""The default motion network: a TSP-Net that refines its own answer and reads the gates through breathing modes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mdpet_cli.devices import mixed_precision
from mdpet_cli.imaging.filters import blur, halve, resize
from mdpet_cli.imaging.sampling import pull
from mdpet_cli.motion.evidence import N_MODES, VOXEL_MM, Evidence, Scatter, breathing_modes, local_flow, mix
from mdpet_cli.motion.regression import N_CONTROLS, refit
from mdpet_cli.networks.blocks import BiConvLSTM, Head, UNet, channels_last, conv, squashed, to_channels, to_space

_MEMORY = 16


@dataclass(frozen=True)
class Pass:
    """The state after one pass."""

    fields: Tensor
    """`(batch, gates, 3, k/2, j/2, i/2)`, LPS mm, from the reference into each gate."""
    template: Tensor
    """The denoised mean of the gates as they were aligned before this pass, `(batch, 1, k, j, i)`."""
    reference: Tensor
    """`(batch,)`, from 0."""
    strength: Tensor
    """The signal-to-noise ratio of each breathing mode, `(batch, 3)`. Noise alone gives about 1."""


class MotionNet(nn.Module):
    """Each pass aligns the gates by the fields so far, denoises their mean, and measures what motion is left.

    One gate alone is too noisy to register, but breathing has few degrees of freedom. So the large pyramid sees the
    evidence of all gates summed into three modes, at a cost that does not grow with their number. It also steers the
    local fits of `refit`. After the last pass, a small pyramid shared by the gates and a BiConvLSTM over them add what
    the modes cannot express.
    """

    def __init__(self, widths: Sequence[int] = (48, 64, 96, 128), passes: int = 3) -> None:
        super().__init__()
        self.passes = passes
        self.cleaner, self.clean_head = UNet(16, (24, 32), deep=False), Head(24, 16, 1, 0.5)
        self.pyramid = UNet(14 * N_MODES + 14 + 24 + _MEMORY, widths)
        self.mode_head, self.remember = Head(widths[0], 4 * N_MODES + 4), conv(widths[0], _MEMORY, size=1)
        self.steer = nn.Sequential(conv(widths[0], widths[0], size=1), Head(widths[0], N_CONTROLS, 1, gain=2))
        self.gate_pyramid = UNet(16 + _MEMORY, (16, 32), deep=False)
        self.lstm, self.gate_head = BiConvLSTM(16, 8), Head(32, 3)

    def forward(self, gates: Tensor, reference: Tensor | None = None) -> list[Pass]:
        """`gates` is `(batch, gates, 1, k, j, i)`: axial, 4 mm, even sizes, in units of the tissue level.

        Without a `reference`, end-expiration is taken.
        """
        batch, n_gates = gates.shape[:2]
        cells = [n // 2 for n in gates.shape[3:]]
        aligned = gates = blur(gates, 0.5)
        fields, memory = gates.new_zeros(batch, n_gates, 3, *cells), gates.new_zeros(batch, _MEMORY, *cells)
        passes: list[Pass] = []
        for number in range(1, self.passes + 1):
            fields = fields.detach()
            if passes:
                aligned = pull(gates.flatten(0, 1), fields.flatten(0, 1) / VOXEL_MM).view_as(gates)
            scatter = Scatter.of(aligned)
            template, anatomy = self._clean(scatter, n_gates)
            evidence = Evidence.of(scatter, template.detach()[:, None])
            before = fields - fields.mean(1, keepdim=True)
            basis, strength = breathing_modes(evidence, before)
            modes = mix(basis.mT / n_gates, before)
            summed = Evidence(mix(basis.mT, evidence.push), evidence.stiffness * n_gates, evidence.coupling)
            x = _mode_features(scatter, summed, basis, strength, modes, number)
            with mixed_precision(gates.device):
                x = self.pyramid(_joined([x, anatomy, memory], anatomy.dtype))
                update, controls, memory = self.mode_head(x), self.steer(x), self.remember(x)
            update = update[:, : 4 * N_MODES].float().contiguous().unflatten(1, (N_MODES, 4))
            # The factor lets still tissue be exactly still.
            updated = (modes + 2 * update[:, :, :3]) * torch.sigmoid(4 * update[:, :, 3:] + 3)
            left = torch.addcmul(summed.push, summed.stiffness, modes - updated)
            fields = mix(basis, refit(updated, left, summed.stiffness, controls.float().contiguous()))
            if number == self.passes:
                fields = fields + self._per_gate(evidence, before, fields.detach(), memory)
            chosen = end_expiration(fields) if reference is None else reference
            fields = fields - fields[torch.arange(batch, device=gates.device), chosen][:, None]
            passes.append(Pass(fields, template, chosen, strength))
        return passes

    def _clean(self, scatter: Scatter, n_gates: int) -> tuple[Tensor, Tensor]:
        """Denoise the template, whose gradient is the matched filter for motion. Also gives features of the anatomy."""
        template, noise = scatter.template[:, 0], (scatter.variance[:, 0] / n_gates).sqrt()
        near = blur(template, 1.0)
        detail, local = to_channels(template - near), halve(near)
        brightness = local.clamp_min(0) + 0.05
        slopes = torch.cat(torch.gradient(local, dim=(2, 3, 4)), 1)
        x = [detail / noise, slopes / noise / 2, (local - blur(local, 1.0)) / noise, brightness.log() * 2]
        x += [(noise / brightness).log() + 2, scatter.graininess[:, 0], torch.ones_like(noise)]
        with mixed_precision(template.device):
            anatomy = self.cleaner(squashed(torch.cat(x, 1)))
            keep, add = self.clean_head(anatomy).float().contiguous().chunk(2, 1)
        return near + to_space(detail * (keep + 0.3) + noise * add), anatomy

    def _per_gate(self, evidence: Evidence, before: Tensor, fields: Tensor, memory: Tensor) -> Tensor:
        """Each gate's departure from the modes, found on a 16 mm grid."""
        batch, n_gates = fields.shape[:2]
        push, stiffness = halve(evidence.push + evidence.stiffness * (before - fields)), halve(evidence.stiffness)
        x = [local_flow(push, stiffness, 0.7), 2 * local_flow(push, stiffness, 1.8)]
        x += [halve(before - fields), halve(fields) / 4]
        shared = torch.cat([torch.log1p(stiffness * 300) / 2, torch.ones_like(stiffness[:, :, :1])], 2)
        shared = torch.cat([shared, halve(memory.float())[:, None]], 2).expand(-1, n_gates, -1, -1, -1, -1)
        with mixed_precision(fields.device):
            own = self.gate_pyramid(torch.cat([squashed(torch.cat(x, 2)), shared], 2).flatten(0, 1))
            both = torch.cat([own, self.lstm(own.unflatten(0, (batch, n_gates))).flatten(0, 1)], 1)
            change = self.gate_head(channels_last(both))
        return resize(change.float().contiguous(), fields.shape[3:]).view_as(fields)


def _mode_features(
    scatter: Scatter, summed: Evidence, basis: Tensor, strength: Tensor, modes: Tensor, number: int
) -> Tensor:
    """`summed` is the evidence on the modes."""
    n_gates, push, stiffness = basis.shape[1], summed.push, summed.stiffness
    per_mode = [
        push / (stiffness + 0.01).sqrt(),
        local_flow(push, stiffness, 1.0) / 2,
        local_flow(push, stiffness, 2.5),
        mix(basis.mT, halve(scatter.residual)) / (scatter.variance * n_gates).sqrt(),
        modes / 2,
        (strength.log1p() - 1)[..., None, None, None, None].expand_as(modes[:, :, :1]),
    ]
    brightness = halve(scatter.template).clamp_min(0) + 0.05
    constants = [torch.full_like(brightness, c) for c in (1, 2 / number - 1, math.log(min(n_gates, 12) / 6))]
    shared = [
        torch.log1p(stiffness * 100) / 2,
        summed.coupling,
        brightness.log(),
        blur(brightness, 1.5).log() * 2,
        blur(brightness, 4.0).log() * 2,
        (scatter.variance / n_gates / brightness).log() / 2 + 2,
        scatter.graininess,
        *constants,
    ]
    return torch.cat([squashed(torch.cat(per_mode, 2).flatten(1, 2)), torch.cat(shared, 2)[:, 0]], 1)


def _joined(parts: list[Tensor], dtype: torch.dtype) -> Tensor:
    return torch.cat([part.to(dtype, memory_format=torch.channels_last_3d) for part in parts], 1)


def end_expiration(fields: Tensor) -> Tensor:
    """The gate in which the tissue that moves most lies highest. `fields` is `(batch, gates, 3, k, j, i)`, LPS."""
    upward = fields[:, :, 2].flatten(2)
    upward = upward - upward.mean(1, keepdim=True)
    # Squared once more, so that a weak side of the diaphragm that moves out of step does not outvote the sound one.
    return (upward * upward.square().mean(1, keepdim=True).square()).sum(2).argmax(1)
