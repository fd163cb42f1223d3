"""Images that are decoded only when they are needed."""

import dataclasses
import io
import os
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

from jaxaug.data import decode
from jaxaug.data.flatten import Traits
from jaxaug.devices import host
from jaxaug.errors import InputError


class Store(Protocol):
    """Numbered images, wherever they are kept."""

    def __len__(self) -> int: ...

    def name(self, number: int) -> str: ...

    def open(self, number: int) -> Image.Image: ...


@dataclasses.dataclass(frozen=True)
class Files:
    paths: Sequence[str]

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, number: int) -> str:
        return self.paths[number]

    def open(self, number: int) -> Image.Image:
        path = self.paths[number]
        with open(path, "rb", buffering=0) as file:  # One read beats the decoder's many small ones.
            whole = (
                io.BytesIO(file.readall()) if os.fstat(file.fileno()).st_size < 1 << 20 else path
            )
        return decode.opened(whole, path)


@dataclasses.dataclass(frozen=True)
class Spans:
    """Images that lie whole inside one large file, as the members of a plain tar archive do."""

    path: Path
    spans: Int[np.ndarray, "N 2"]
    """The offset and the length of each."""

    def __len__(self) -> int:
        return len(self.spans)

    def name(self, number: int) -> str:
        return f"{self.path} at byte {self.spans[number, 0]}"

    def open(self, number: int) -> Image.Image:
        with self.path.open("rb") as file:
            file.seek(self.spans[number, 0])
            return decode.opened(io.BytesIO(file.read(self.spans[number, 1])), self.name(number))


@dataclasses.dataclass(frozen=True)
class InMemory:
    images: Sequence[np.ndarray] | np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def name(self, number: int) -> str:
        return f"image {number}"

    def open(self, number: int) -> Image.Image:
        image = self.images[number]
        return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)


@dataclasses.dataclass(frozen=True)
class Chained:
    first: Store
    second: Store

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def name(self, number: int) -> str:
        store, number = self._find(number)
        return store.name(number)

    def open(self, number: int) -> Image.Image:
        store, number = self._find(number)
        return store.open(number)

    def _find(self, number: int) -> tuple[Store, int]:
        later = number - len(self.first)
        return (self.first, number) if later < 0 else (self.second, later)


@dataclasses.dataclass(frozen=True)
class Pictures:
    """Stands in for a uint8[N, H, W, C] array: index it with rows, or `np.asarray` it to decode."""

    store: Store
    numbers: Int[np.ndarray, " N"]
    framing: decode.Framing

    @classmethod
    def of(cls, store: Store, framing: decode.Framing) -> "Pictures":
        return cls(store, np.arange(len(store)), framing)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.framing.height, self.framing.width, self.framing.channels

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> "Pictures":
        return dataclasses.replace(self, numbers=self.numbers[rows])

    def read(
        self, row: int, rng: random.Random | None = None, traits: Traits | None = None
    ) -> UInt8[np.ndarray, "H W C"]:
        number = int(self.numbers[row])
        try:
            with self.store.open(number) as image:
                return self.framing.pixels(image, rng, traits)
        except InputError:
            raise
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise InputError(f"Cannot read {self.store.name(number)}: {error}.") from error

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        pixels = np.empty(self.shape, np.uint8)

        def fill(rows: np.ndarray) -> None:
            for row in rows:
                pixels[row] = self.read(row)

        with ThreadPoolExecutor(host.cores()) as pool:
            list(pool.map(fill, np.array_split(np.arange(len(self)), 4 * host.cores())))
        return pixels


def concatenate(first: np.ndarray | Pictures, second: np.ndarray | Pictures) -> Any:
    """Joins two splits' images, without decoding any."""
    if not isinstance(first, Pictures):
        return np.concatenate([first, second])
    if not isinstance(second, Pictures):
        second = Pictures.of(InMemory(second), first.framing)
    numbers = np.concatenate([first.numbers, len(first.store) + second.numbers])
    return Pictures(Chained(first.store, second.store), numbers, first.framing)
