"""What a source is told about how to read its images."""

import dataclasses
from pathlib import Path

from jaxaug import files, host
from jaxaug.data.decode import Framing


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The fields of `config.data` that bear on reading, and the limits of the device.

    Attributes:
        largest_side: Caps the size that is chosen for image files when `image_size` is not set.
        memory: The bytes of decoded images that may be held. A larger data set streams.
    """

    dir: files.PathLike | None = None
    image_size: int | None = None
    resized_crop: bool | None = None
    split_seed: int = 0
    largest_side: int = 64
    memory: int = dataclasses.field(default_factory=lambda: host.memory() // 4)
    progress: bool = False

    def folder(self, name: str) -> Path:
        """Where a named data set's files are, or are downloaded to."""
        return Path(self.dir).expanduser() if self.dir else files.cache_dir() / "data" / name

    def framing(self, height: int, width: int, channels: int = 3, crops: bool = False) -> Framing:
        """The framing that was asked for, where the arguments are what is usual for the data."""
        crops = crops if self.resized_crop is None else self.resized_crop
        return Framing(self.image_size or height, self.image_size or width, channels, crops)
