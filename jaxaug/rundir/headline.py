"""An accuracy in words, with whatever qualifies it. The terminal and the reports say the same."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxaug.rundir.scorecard import Scorecard, wilson

UNBALANCED = 1.5
"""From this ratio of the largest class to the smallest, the balanced accuracy leads too."""
WEAK = 0.2
"""A class is named if its recall is this far below the accuracy, and not just by chance."""


def imbalance(counts: Sequence[int]) -> float:
    """The size of the largest class over that of the smallest that has any images."""
    return float(max(counts) / min(count for count in counts if count))


def figures(
    accuracy: float,
    interval: Sequence[float] | None,
    images: int | None,
    balanced: float | None = None,
    top5: float | None = None,
) -> str:
    """Such as "accuracy 91.67% (95% interval 64.6% to 98.5%, on 12 images)"."""
    text = f"accuracy {accuracy:.2%}"
    if interval and images:
        text += f" (95% interval {interval[0]:.1%} to {interval[1]:.1%}, on {images:,} images)"
    text += "" if balanced is None else f", balanced accuracy {balanced:.2%}"
    return text + ("" if top5 is None else f", top-5 accuracy {top5:.2%}")


def of_classes(card: Scorecard, training: Sequence[int] = ()) -> Iterator[str]:
    """What the accuracy hides about the classes. `training` is their sizes in that split."""
    seen, names, recalls = card.seen.tolist(), card.class_names, card.recalls
    where, counts = "training", training
    if not training or imbalance(seen) >= UNBALANCED:
        where, counts = "scored", seen
    if imbalance(counts) >= UNBALANCED:
        least, most = min(filter(None, counts)), max(counts)
        yield (
            f"The classes are unbalanced, with {least:,} to {most:,} {where} images each. The "
            "balanced accuracy counts every class alike, and always answering "
            f"'{names[seen.index(max(seen))]}' would have an accuracy of "
            f"{max(seen) / card.images:.1%}."
        )
    if absent := [name for name, count in zip(names, seen, strict=True) if not count]:
        yield f"{len(absent):,} of the classes, such as '{absent[0]}', had no image to score."
    right = card.right.tolist()
    at_best = {label: wilson(right[label], seen[label])[1] for label in recalls}
    weak = [c for c in recalls if recalls[c] <= card.accuracy - WEAK and at_best[c] < card.accuracy]
    if weak:
        worst = min(weak, key=at_best.__getitem__)
        yield (
            f"The class '{names[worst]}' has a recall of only {recalls[worst]:.0%} "
            f"({right[worst]:,} of {seen[worst]:,})."
        )


def of_data(facts: Mapping[str, Any]) -> Iterator[str]:
    """What was left out of the data, or is in it twice. `facts` is the content of `data.json`."""
    if count := copies_left_out(facts):
        yield f"{count:,} copies of test or validation images were left out of training."
    if count := test_copies(facts):
        yield f"{count:,} test image(s) are also in another split, which flatters the accuracy."
    if count := len(facts["skipped"]):
        yield f"{count:,} file(s) or row(s) were skipped; data.json lists them."
    yield from (note for note in facts.get("notes", ()) if "flatter" in note)  # On shared groups.


def copies_left_out(facts: Mapping[str, Any]) -> int:
    return len(facts.get("copies_left_out", ()))


def test_copies(facts: Mapping[str, Any]) -> int:
    """The test images that were trained on, or that the search chose on."""
    return len({pair["test"] for pair in facts["in_two_splits"] if "test" in pair})
