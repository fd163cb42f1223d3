"""`config.search`, whose fields depend on its `name`."""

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
            named = kind_of(self[key]).when_named
            kept = {
                field: own
                for field, own in self.items()
                if field != key and kind_of(value).learns and own != usual.get(field)
                if field in new or own != named.get(field)
            }
            with self.unlocked():
                for field in set(self.keys()) - {key}:
                    del self[field]
                for field, own in (new | kept).items():
                    super().__setitem__(field, own)
        super().__setitem__(key, value)


def kind_of(name: str | None) -> type[searches.Search]:
    return searches.get(searches.DEFAULT if name is None else name)


def defaults(name: str | None) -> dict[str, Any]:
    return msgspec.to_builtins(kind_of(name).Options())
