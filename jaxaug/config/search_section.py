"""`config.search`, whose fields depend on its `name`."""

from collections.abc import Mapping
from typing import Any

import msgspec
from ml_collections import ConfigDict

from jaxaug import search as searches


class SearchSection(ConfigDict):
    """Setting `name`, in any way, brings in that search's fields with their defaults.

    Values that were set before are kept, so that one which the new search lacks is refused and not
    dropped in silence. A search that learns nothing has no use for any of them.
    """

    @classmethod
    def of(cls, name: str | None) -> "SearchSection":
        return cls({"name": name, **defaults(name)}, type_safe=False)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "name" and key in self and value != self[key]:
            usual, new = defaults(self[key]), defaults(value)
            named = searches.get(name_of(self)).when_named
            kept = {
                field: own
                for field, own in self.items()
                if field != key
                and (value is None or searches.get(value).learns)
                and own != usual.get(field)
                if field in new or own != named.get(field)
            }
            with self.unlocked():
                for field in set(self.keys()) - {key}:
                    del self[field]
                for field, own in (new | kept).items():
                    super().__setitem__(field, own)
        super().__setitem__(key, value)


def name_of(section: Mapping[str, Any] | ConfigDict) -> str:
    """The search that a section names or, if it names none, the one that its fields are of."""
    if (name := section.get("name")) is not None:
        return name
    given = {field for field, value in section.items() if value is not None}
    return max(searches.UNNAMED, key=lambda name: len(given & defaults(name).keys()))


def defaults(name: str | None) -> dict[str, Any]:
    if name is None:
        return {field: None for own in searches.UNNAMED for field in defaults(own)}
    return msgspec.to_builtins(searches.get(name).Options())
