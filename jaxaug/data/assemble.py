"""Makes a data set from a listing: reads its images, chooses their tone and checks the classes."""

import dataclasses
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxaug.data import cache, decode, scan, sizes
from jaxaug.data.dataset import SPLITS, Dataset, Split, digest
from jaxaug.data.flatten import Traits
from jaxaug.data.listing import Listing
from jaxaug.data.options import ReadOptions
from jaxaug.data.pictures import Pictures
from jaxaug.data.samples import samples_of
from jaxaug.data.tone import WHITE, Tone, backdrop_for
from jaxaug.data.walking import named_as_image
from jaxaug.devices import host
from jaxaug.errors import InputError
from jaxaug.spec.policy import luma


def assemble(listing: Listing, options: ReadOptions) -> Dataset:
    """Decodes a listing, less the files that cannot be read."""
    store, training, scored = listing.store, listing.splits == 0, listing.splits > 0
    declared = {listing.class_names[i] for i in np.unique(listing.labels[training])}
    declared |= listing.declared
    # By the listing alone first, so that these mistakes are not found only after a long scan.
    named = np.array([named_as_image(store.name(n)) for n in range(len(store))], bool)
    _check_classes(listing, declared, training, named & scored)
    found, framing, notes = _scanned(listing, options)
    readable = found.problems == b""

    skipped = dict(listing.skipped)
    for number in np.flatnonzero(~readable).tolist():
        name, problem = store.name(number), found.problems[number].decode()
        is_litter = problem == scan.NOT_AN_IMAGE and not named[number]
        if not (listing.has_litter and is_litter):
            skipped[name] = problem
    _check_classes(listing, declared, readable & training, readable & scored, skipped)

    originals = _originals(listing, found, framing)
    channels = 1 if found.grey[readable & training].all() else 3
    framing = dataclasses.replace(framing, channels=channels)
    classes = [number for number, name in enumerate(listing.class_names) if name in declared]
    splits = {}
    for index, name in enumerate(SPLITS):
        if len(rows := np.flatnonzero(readable & (listing.splits == index))):
            images: np.ndarray | Pictures = Pictures(store, rows, framing)
            if found.pixels.size:
                images = found.pixels[rows] if channels == 3 else grey(found.pixels[rows])
            names = np.array([store.name(row) for row in rows.tolist()], object)
            labels = np.searchsorted(classes, listing.labels[rows]).astype(np.int32)
            groups = None if listing.groups is None else listing.groups[rows]
            splits[name] = Split(
                images, labels, found.digests[rows], names, groups, originals[rows]
            )
    return Dataset(
        class_names=tuple(listing.class_names[number] for number in classes),
        skipped=skipped,
        notes=(*listing.notes, *notes),
        grouped_by=listing.grouped_by,
        tone=framing.tone,
        **splits,  # type: ignore[arg-type]
    )


def grey(pixels: np.ndarray) -> np.ndarray:
    """One channel of uint8[N, H, W, 3], as Pillow converts it."""
    planes = (np.split(image.astype(np.int32), 3, axis=2) for image in pixels)
    return np.stack([luma(*rgb).astype(np.uint8) for rgb in planes])


def tone_for(traits: list[Traits]) -> Tone:
    """The tone of a data set whose training images have these traits."""
    faint = any(t.faint_on_white for t in traits), any(t.faint_on_black for t in traits)
    return Tone.fitting([t.span for t in traits if t.span], backdrop_for(*faint))


def _scanned(listing: Listing, options: ReadOptions) -> tuple[scan.Scan, decode.Framing, list[str]]:
    """Reads every image, and reads again those that the tone then chosen would change."""
    store, stamps, source = listing.store, listing.stamps, listing.source
    framing = options.framing(
        *sizes.usual_size(store, np.flatnonzero(listing.splits == 0), options)
    )
    found = scan.scan(store, np.arange(len(store)), stamps, framing, source, options)
    unusual = np.flatnonzero(found.traits.any(axis=1)).tolist()
    traits = {number: Traits.from_row(found.traits[number].tolist()) for number in unusual}
    if options.earlier_rules:
        return found, framing, []
    # Images that a split will later be drawn from count too, as the draw needs their pixels. That
    # is harmless: they can only move the ends of one scale or the backdrop, alike for every class.
    tone = tone_for([t for number, t in traits.items() if listing.splits[number] == 0])
    if tone != framing.tone:
        framing = dataclasses.replace(framing, tone=tone)
        again = [
            n for n, t in traits.items() if t.span or (t.transparent and tone.backdrop != WHITE)
        ]
        part = scan.scan(store, np.array(again), stamps, framing, source, options)
        kind = np.result_type(found.problems, part.problems)
        found = scan.Scan(found.problems.astype(kind), *(field.copy() for field in found[1:]))
        for whole, piece in zip(found, part, strict=True):
            whole[again] = piece
    return found, framing, [*tone.notes(), *_notes(listing, traits, tone)]


def _notes(listing: Listing, traits: dict[int, Traits], tone: Tone) -> Iterator[str]:
    def clipped(t: Traits) -> bool:
        return bool(t.span and t.span.inner_high > 1.25 * tone.scale_for(t.span).white > 0)

    def black(t: Traits) -> bool:
        scale = tone.scale_for(t.span)
        return bool(t.span and 0 < t.span.high - scale.black < (scale.white - scale.black) / 100)

    unscaled = not (tone.integers or tone.floats)
    for applies, text in (
        (lambda t: t.extra_bands, "have a band that was left out: only three, or one, are read"),
        (lambda t: t.extra_pages, "have several pages, of which only the first is read"),
        (black, "are nearly black on that scale; if they are in other units, convert them"),
        (clipped, "are much brighter than the training images, and are clipped"),
        (
            lambda t: t.span and unscaled,
            "are not 8-bit, unlike training's, so each has its own scale",
        ),
    ):
        if numbers := [number for number, one in traits.items() if applies(one)]:
            yield f"{len(numbers)} image(s), such as {listing.store.name(numbers[0])}, {text}."


def _originals(listing: Listing, found: scan.Scan, framing: decode.Framing) -> np.ndarray:
    """The digests, but at full size for images that seem to be in two splits, classes or groups."""
    rows = np.flatnonzero(found.problems == b"")
    places = listing.labels[rows].astype(np.int64) * len(SPLITS) + listing.splits[rows]
    if listing.groups is not None:
        groups = np.unique(listing.groups[rows, -1].astype(str), return_inverse=True)[1]
        places = places * len(rows) + groups
    _, first, copy_of = np.unique(found.digests[rows], return_index=True, return_inverse=True)
    doubtful = rows[np.isin(copy_of, copy_of[places != places[first][copy_of]])]
    originals = found.digests.copy()
    if not len(doubtful):
        return originals

    def at_full_size(number: int) -> int:
        with listing.store.open(number) as image:
            if (
                not framing.tone.per_file
                and (samples := samples_of(image))
                and samples.alpha is None
            ):
                return digest(np.ascontiguousarray(samples.values, np.float64))
            width, height = decode.upright_size(image)
        whole = decode.Framing(height, width, tone=framing.tone)
        return digest(Pictures(listing.store, np.array([number]), whole).read(0))

    key, stamps = (listing.source, "originals", framing), listing.stamps[doubtful]
    if not np.array_equal((cached := cache.load(key)).get("stamps", ()), stamps):
        with ThreadPoolExecutor(host.cores()) as pool:
            cached = {"digests": np.fromiter(pool.map(at_full_size, doubtful.tolist()), np.uint64)}
        cache.save(key, stamps=stamps, **cached)
    originals[doubtful] = cached["digests"]
    return originals


def _check_classes(
    listing: Listing,
    declared: set[str],
    training: np.ndarray,
    scored: np.ndarray,
    skipped: Mapping[str, str] | None = None,
) -> None:
    source, names = listing.source, listing.class_names
    if len(declared) < 2:
        which = f"one class, {min(declared)!r}" if declared else "no classes"
        raise InputError(f"{source} has {which} to train on; at least two are needed.")
    trained = np.unique(listing.labels[training])
    if empty := declared - {names[number] for number in trained}:
        files = np.flatnonzero(listing.labels == names.index(min(empty))).tolist()
        causes = [
            (n, skipped[n]) for n in map(listing.store.name, files) if skipped and n in skipped
        ]
        example = " ({}: {})".format(*causes[0]) if causes else ""
        raise InputError(
            f"{source}: the class {min(empty)!r} is empty: it has no training image that can be "
            f"read{example}. Add some, or remove it."
        )
    if len(strangers := np.flatnonzero(scored & ~np.isin(listing.labels, trained))):
        first = strangers[0]
        raise InputError(
            f"{listing.store.name(first)} is in the {SPLITS[listing.splits[first]]} split with the "
            f"class {names[listing.labels[first]]!r}, which the training split lacks."
        )
