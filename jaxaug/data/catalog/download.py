"""Finds a publisher's file on disk, or downloads it with a checksum."""

from pathlib import Path
from typing import NamedTuple

from jaxaug.errors import InputError


class Remote(NamedTuple):
    url: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(remote: Remote, folder: Path) -> Path:
    """The file in `folder`. One that is there already is used as it is; its reader checks it."""
    path = folder / remote.name
    if path.exists():
        return path
    import pooch

    try:
        pooch.retrieve(remote.url, f"sha256:{remote.sha256}", remote.name, folder, progressbar=True)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise InputError(
            f"{path} is missing and could not be downloaded ({cause}). Fetch {remote.url} and put "
            f"it in {folder}, or set data.dir to the folder that has it."
        ) from error
    return path
