"""What `correct_study` needs of a model, and the default one."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor, nn

from mdpet_cli.denoising.network import Denoiser
from mdpet_cli.denoising.noise import Hints
from mdpet_cli.motion.network import MotionNet


class Model(nn.Module, ABC):
    """A motion network and a denoiser. Images are axial, have even sizes, and are in units of the tissue level."""

    architecture: ClassVar[str]
    safeguarded: ClassVar[bool]
    """Whether the gates check its motion and its regional uptake is restored. A published method runs as published."""

    def __init__(self, **settings: Any) -> None:
        """`settings` are the subclass's own arguments, which the weights file keeps."""
        super().__init__()
        self.settings = settings

    @abstractmethod
    def estimate_fields(self, gates: Tensor, reference: Tensor | None) -> tuple[Tensor, Tensor]:
        """Fields and reference gates `(batch,)` for gates `(batch, gates, 1, k, j, i)` of 4 mm voxels.

        The fields are `(batch, gates, 3, ...)` in LPS mm, on the gates' grid or its halved grid.
        """

    @abstractmethod
    def denoise(self, image: Tensor, hints: Hints) -> Tensor:
        """`image` is `(batch, 1, k, j, i)`, on its own voxel size."""


class DefaultModel(Model):
    architecture = "default"
    safeguarded = True

    def __init__(self, passes: int = 3, emphasis: float = 1.0) -> None:
        super().__init__(passes=passes, emphasis=emphasis)
        self.motion, self.denoiser = MotionNet(passes=passes), Denoiser(emphasis=emphasis)

    def estimate_fields(self, gates: Tensor, reference: Tensor | None) -> tuple[Tensor, Tensor]:
        last = self.motion(gates, reference)[-1]
        return last.fields, last.reference

    def denoise(self, image: Tensor, hints: Hints) -> Tensor:
        return self.denoiser(image, hints)
