"""Users' own models, functions and optimisers: how a config names them, and what they contain."""

from jaxaug.usercode.fingerprints import Fingerprint, agree, fingerprint
from jaxaug.usercode.references import (
    Pinned,
    find,
    is_code,
    is_reference,
    name_of,
    needs_import,
    plain,
)

__all__ = [
    "Fingerprint",
    "Pinned",
    "agree",
    "find",
    "fingerprint",
    "is_code",
    "is_reference",
    "name_of",
    "needs_import",
    "plain",
]
