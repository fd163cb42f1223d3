"""What a source is told about how to read its images."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from jaxaug import files
from jaxaug.data.decode import Framing
from jaxaug.data.tone import Tone
from jaxaug.devices import host
from jaxaug.errors import InputError

OFF = "none"
"""As `split_column` or `group_column`, this stops splits or groups from being looked for."""
COLUMN_FIELDS = ("path_column", "label_column", "split_column", "group_column")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The fields of `config.data` that bear on reading, and the limits of the device.

    Attributes:
        largest_side: Caps the size that is chosen for image files when `image_size` is not set.
        memory: The bytes of decoded images that may be held. A larger data set streams.
        size: The height and width that a stored run chose for image files, to use again.
        earlier_rules: Read as version 0.2.0 did, so that a run that it stored can resume.
    """

    dir: files.PathLike | None = None
    image_size: int | None = None
    resized_crop: bool | None = None
    split_seed: int = 0
    largest_side: int = 64
    memory: int = dataclasses.field(default_factory=lambda: host.memory() // 4)
    progress: bool = False
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    size: tuple[int, int] | None = None
    earlier_rules: bool = False

    def is_off(self, field: str) -> bool:
        return str(getattr(self, field) or "").lower() == OFF

    def refuse(self, fields: Iterable[str], why: str) -> None:
        """Raises if one of these fields is set, since it would have no effect."""
        for field in fields:
            if getattr(self, field) is not None:
                raise InputError(f"data.{field} is set, but {why}; leave it unset.")

    def folder(self, name: str) -> Path:
        """Where a named data set's files are, or are downloaded to."""
        return Path(self.dir).expanduser() if self.dir else files.cache_dir() / "data" / name

    def framing(self, height: int, width: int, channels: int = 3, crops: bool = False) -> Framing:
        """The framing that was asked for, where the arguments are what is usual for the data."""
        crops = crops if self.resized_crop is None else self.resized_crop
        tone = Tone(per_file=self.earlier_rules)
        return Framing(self.image_size or height, self.image_size or width, channels, crops, tone)
