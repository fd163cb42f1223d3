"""Contact sheets: what a policy, or each op of a space, does to a user's own images."""

import itertools
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from jaxaug import files, policies, spaces
from jaxaug.config import fields, fixed_policy
from jaxaug.config.task import load_data
from jaxaug.data import sources, walking
from jaxaug.data.glimpse import glimpse
from jaxaug.data.options import COLUMN_FIELDS, ReadOptions
from jaxaug.errors import InputError
from jaxaug.ops.executor import Plan, execute
from jaxaug.spec import units

__all__ = ["contact_sheet"]

MOST = 40
_TILE, _GAP, _LINE = 160, 8, 15


class Tile(NamedTuple):
    pixels: np.ndarray
    caption: list[str]


def write(
    config: ConfigDict, space: str | None, shape: tuple[int, int], seed: int, out: str
) -> None:
    """Saves the sheet of `space`, or else of the config's policy, on the config's data."""
    rows, columns = shape
    if not (1 <= rows <= MOST and 1 <= columns <= MOST):
        raise InputError(f"A sheet has 1 to {MOST} rows and columns, got {rows} and {columns}.")
    file_format = Image.registered_extensions().get(Path(out).suffix.lower())
    if file_format not in ("PNG", "JPEG", "WEBP"):
        raise InputError(f"{out} must end in .png, .jpg or .webp.")
    settings = fields.check(config)
    subject = spaces.get(space) if space else fixed_policy.build(settings.policy)
    sheet = contact_sheet(_examples(settings, rows, seed), subject, columns, seed)
    mark = PngImagePlugin.PngInfo()  # By which a sheet among the data is known not to be data.
    mark.add_text(*walking.SHEET_MARK)
    try:
        with files.atomic_write(out) as file:
            sheet.save(file, file_format, pnginfo=mark)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}.") from None


def contact_sheet(
    images: np.ndarray,
    subject: policies.Policy | policies.Schedule | spaces.Space,
    columns: int = 7,
    seed: int = 0,
) -> Image.Image:
    """A labelled sheet of uint8[N, H, W, C] images, with the original first in each row.

    For a policy, a row is one image under `columns` draws; a schedule runs from left to right. For
    a space, a row is one op at up to `columns` of its levels.

    Example:
        >>> sheet = jaxaug.preview.contact_sheet(images, jaxaug.policies.rand_augment(), columns=3)
        >>> sheet.save("sheet.png")
    """
    keys = iter(jax.random.split(jax.random.key(seed), columns))
    if not isinstance(subject, spaces.Space):
        stages = [subject.at((column + 0.5) / columns) for column in range(columns)]
        drawn = [_tiles(images, p.sample(next(keys), *images.shape[:3])[0]) for p in stages]
        return _draw(
            [[Tile(image, ["original"]), *row] for image, *row in zip(images, *drawn, strict=True)]
        )

    shown = []
    for scale in subject.scales:
        steps = scale.elements()
        levels = np.linspace(len(steps) - 1, 0, min(columns, len(steps))).round().astype(int)
        shown.append([steps[level] for level in levels[::-1]])
    originals = [image for image, _ in zip(itertools.cycle(images), shown, strict=False)]
    batch = np.repeat(originals, list(map(len, shown)), axis=0)
    look: Any = {"fill": subject.fill, "sampling": subject.sampling}
    policy = policies.from_choices([[step] for row in shown for step in row], **look)
    plan = policy.plan_for(next(keys), np.arange(len(batch))[:, None], *images.shape[1:3])
    tiles = iter(_tiles(batch, plan))
    return _draw(
        [
            [Tile(o, ["original"]), *itertools.islice(tiles, len(row))]
            for o, row in zip(originals, shown, strict=True)
        ]
    )


def _examples(settings: Any, count: int, seed: int) -> np.ndarray:
    """A few training images. A folder needs no classes, and only a few files are read."""
    source, rng = settings.data.source, np.random.default_rng(seed)
    if sources.kind_of(source) in ("folder", "table", "file"):
        asked = {
            name: getattr(settings.data, name) for name in ("dir", "image_size", *COLUMN_FIELDS)
        }
        return glimpse(source, count, rng, ReadOptions(**asked, largest_side=_TILE))
    train = load_data(settings).train
    return np.asarray(train.images[rng.permutation(len(train))[:count]])


def _tiles(images: np.ndarray, plan: Plan) -> list[Tile]:
    results, plan = jax.device_get((jax.jit(execute)(images, plan), plan))
    captions = ([units.caption(*step) for step in plan.of_image(i)] for i in range(len(images)))
    return [Tile(x, own or ["identity"]) for x, own in zip(results, captions, strict=True)]


def _draw(rows: list[list[Tile]]) -> Image.Image:
    height, width, _ = rows[0][0].pixels.shape
    zoom = _TILE // max(height, width) or _TILE / max(height, width)
    size = (max(1, round(width * zoom)), max(1, round(height * zoom)))
    resample = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.LANCZOS
    lines = max(len(tile.caption) for row in rows for tile in row)
    across, down = _TILE + _GAP, size[1] + lines * _LINE + _GAP + 2
    sheet = Image.new(
        "RGB", (max(map(len, rows)) * across + _GAP, len(rows) * down + _GAP), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for y, row in enumerate(rows):
        for x, (pixels, caption) in enumerate(row):
            left, top = _GAP + x * across, _GAP + y * down
            picture = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            sheet.paste(picture.resize(size, resample), (left, top))
            for line, text in enumerate(caption):
                pen.text((left, top + size[1] + 1 + line * _LINE), text, "black", font)
    return sheet
