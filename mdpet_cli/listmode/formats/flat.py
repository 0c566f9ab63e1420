"""Files that are a run of records of one size."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from mdpet_cli.errors import InputError
from mdpet_cli.listmode.scan import Sink


def read_records(path: Path, dtype: np.dtype, offset: int, count: int, size: int) -> Iterator[np.ndarray]:
    """`count` records from byte `offset` on, `size` at a time."""
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, count, size):
            records = np.empty(min(size, count - start), dtype)
            if file.readinto(records.view(np.uint8).data) != records.nbytes:
                raise InputError(f"{path} became shorter while it was read. Wait until it has been copied.")
            yield records


class FlatSink(Sink):
    """Appends records to `path`. Then `wrap` gets their number and the new duration, and writes the header."""

    def __init__(self, path: Path, wrap: Callable[[int, float | None], object]) -> None:
        self._file, self._wrap, self._count = path.open("wb", buffering=1 << 16), wrap, 0

    def write(self, records: np.ndarray) -> None:
        self._file.write(records.view(np.uint8).data)
        self._count += len(records)

    def finish(self, new_duration_s: float | None) -> None:
        self._file.close()
        self._wrap(self._count, new_duration_s)

    def close(self) -> None:
        with suppress(OSError):  # the failure that brought us here is already on its way to the user
            self._file.close()
