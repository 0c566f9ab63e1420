"""Which events thinning keeps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.scan import Chunk

MAX_OUTPUTS = 200
BLOCK = 1 << 20
"""Each run of this many records has a random stream of its own, so that chunks and threads cannot change a draw."""
_SPARSE = 0.2


@dataclass(frozen=True)
class Draw:
    """Every event gets a uniform number u. Realisation r of the share p takes it if r * P <= u < r * P + p.

    P is the largest share. So realisations have no event in common, and within one the smaller shares are subsets.
    """

    keeps: tuple[float, ...]
    realisations: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        if not self.keeps or not all(0 < keep <= 1 for keep in self.keeps) or self.realisations < 1:
            raise InputError("The share to keep must be above 0 and at most 1, with at least one realisation.")
        if len(set(self.keeps)) < len(self.keeps):
            raise InputError("The same share to keep is given twice. For independent sets, pass --realisations.")
        if self.realisations * (largest := max(self.keeps)) > 1 + 1e-9:
            raise InputError(
                f"{self.realisations} realisations of {100 * largest:g}% need more events than there are. "
                f"Ask for at most {int(1 / largest + 1e-9)}, or keep less."
            )
        if self.realisations * len(self.keeps) > MAX_OUTPUTS:
            raise InputError(f"One run writes at most {MAX_OUTPUTS} files. Ask for fewer shares or realisations.")

    @property
    def outputs(self) -> list[tuple[float, int]]:
        """The share and the realisation, from 1, of each output."""
        return [(keep, number) for number in range(1, self.realisations + 1) for keep in self.keeps]

    def generator(self, block: int) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64([self.seed, block]))

    def apply(self, chunk: Chunk) -> Iterator[Chunk]:
        """What is left of `chunk` in each output."""
        start, stop = chunk.first, chunk.first + len(chunk.records)
        parts: list[list[np.ndarray]] = [[] for _ in self.outputs]
        for block in range(start // BLOCK, max(start, stop - 1) // BLOCK + 1):
            shift = block * BLOCK - start
            for part, picks in zip(parts, _block_picks(self, block), strict=True):
                picks = picks[slice(*picks.searchsorted([-shift, len(chunk.records) - shift]))]
                part.append(picks + shift if shift else picks)
        return (chunk.with_events(part[0] if len(part) == 1 else np.concatenate(part)) for part in parts)


@lru_cache(maxsize=1)
def _block_picks(draw: Draw, block: int) -> list[np.ndarray]:
    """For each output, the ascending positions that it takes from one block."""
    rng, largest = draw.generator(block), max(draw.keeps)
    picks = _bernoulli_positions(rng, min(1, draw.realisations * largest))
    groups = [picks]
    if draw.realisations > 1:
        numbers = rng.integers(draw.realisations, size=len(picks), dtype=np.uint8)
        ends = np.cumsum(np.bincount(numbers, minlength=draw.realisations))
        groups = np.split(picks[np.argsort(numbers, kind="stable")], ends[:-1])
    if len(draw.keeps) == 1:
        return groups
    ranks = [rng.random(len(group)) * largest for group in groups]
    return [group[rank < keep] for group, rank in zip(groups, ranks, strict=True) for keep in draw.keeps]


def _bernoulli_positions(rng: np.random.Generator, share: float) -> np.ndarray:
    """A few positions are found faster from the geometric gaps between them than by a draw for every record."""
    if share > _SPARSE:
        return np.flatnonzero(rng.bit_generator.random_raw(BLOCK // 2).view("<u4") < round(share * 2**32))
    positions, last = [], -1
    while last < BLOCK:
        gaps = rng.standard_exponential(int(1.02 * share * (BLOCK - last)) + 64) / -np.log1p(-share)
        positions.append(last + np.cumsum(np.minimum(gaps, BLOCK).astype(np.intp) + 1))
        last = int(positions[-1][-1])
    picks = np.concatenate(positions)
    return picks[: picks.searchsorted(BLOCK)]
