"""Local least-squares fits, steered by the network, that pool weak evidence over whole organs.

Convolutions are slow to learn to average over decimetres, so on their own they give blotchy fields and miss motion that
is faint but wide. Tensors are `(batch, modes, 3, k, j, i)` on the 8 mm grid; `stiffness` has one entry for all modes.
"""

import torch
from torch import Tensor

from mdpet_cli.imaging.filters import blur

WINDOWS = ((1.5, 1.2, 1.2), (4.0, 2.5, 2.5), (9.0, 6.0, 6.0))
"""Standard deviations in cells. Breathing changes least along the body."""
N_CONTROLS = 3 * (4 + 4 * len(WINDOWS))


def refit(modes: Tensor, push: Tensor, stiffness: Tensor, controls: Tensor) -> Tensor:
    """Move `modes` toward fits of the form `envelope * constant` in each window, to themselves and to the `push` left.

    `controls` is `(batch, N_CONTROLS, k, j, i)`. In each cell it sets the envelope, which keeps the edge of a moving
    organ sharp, the trust in the modes and in the evidence, and how much to take of each fit and of the result.
    """
    shape, own, measured, moving, *shares = controls.unflatten(1, (-1, 3)).split(1, 1)
    reach = blur(modes.detach().square().sum((1, 2), keepdim=True), 0.6).add(0.01).sqrt()
    envelope = torch.sigmoid(2 * shape) * (2 * reach / (reach + 2)) + 0.01
    trust = (4 * torch.tanh(measured / 2)).exp() / (1 + stiffness / 0.3)  # no hot spot may outvote its surroundings
    weight = envelope * torch.addcmul(0.003 * (4 * torch.tanh(own / 2)).exp(), trust, stiffness)
    sums = torch.cat([weight * envelope, weight * modes, envelope * trust * push], 1)
    fitted = modes
    for number, window in enumerate(WINDOWS):
        total, values, pushes = blur(sums, window).split([1, modes.shape[1], modes.shape[1]], 1)
        scale = envelope / (total + 1e-6)
        smooth_axis, smooth_mode, follow_axis, follow_mode = shares[4 * number : 4 * number + 4]
        fitted = fitted.addcmul(smooth_axis + smooth_mode.transpose(1, 2), scale * values - modes)
        fitted = fitted.addcmul(follow_axis + follow_mode.transpose(1, 2), scale * pushes)
    return fitted * torch.sigmoid(2 * moving.transpose(1, 2) + 4)
