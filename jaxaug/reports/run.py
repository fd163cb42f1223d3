"""The report of one run."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from jaxaug import spaces
from jaxaug.errors import InputError
from jaxaug.pillow import Transform
from jaxaug.reports import mistakes, run_figures
from jaxaug.reports.cells import value_text
from jaxaug.reports.page import Gallery, Page, Sample, styled
from jaxaug.reports.tables import Column, Table
from jaxaug.rundir import headline
from jaxaug.rundir.directory import RunDirectory, read_json
from jaxaug.rundir.result import Result
from jaxaug.rundir.scorecard import Scorecard, thumbnail
from jaxaug.spec import policy_file, units
from jaxaug.spec.policy import PolicySpec

DRAWS = 7
FAVOURED, AVOIDED = 1.25, 0.5
"""The ratios of an op's final share to its first at which the page names it."""
_MOST_LISTED = 200
_SECTIONS = ("data", "model", "train", "search", "policy")


def write(directory: RunDirectory, export: bool, spec: PolicySpec | None) -> None:
    directory.stored_config()  # Refuses what is not a run, or is of a newer format.
    config, lines = read_json(directory.config), directory.metrics.read()
    facts = read_json(directory.data) if directory.data.exists() else {}
    result = Result.read(directory.result) if directory.result.exists() else None
    history = directory.history.read()
    spec = spec or _policy(directory, config["search"], history)
    page = Page(f"Run {directory.path.resolve().name}", _summary(config, result, len(lines)))
    page.caveats = _caveats(result, facts)
    if result and directory.scorecard.exists():
        mistakes.add_to(page, Scorecard.read(directory.scorecard))
    with styled():
        retraining = [line for line in lines if "stage" in line]
        first = run_figures.curves(lines[: len(lines) - len(retraining)], bool(retraining))
        final = run_figures.curves(retraining, of_children=False)
        page.parts += filter(None, [_grid(lines), first, run_figures.rewards(lines), final])
        start = None
        if spec and lines and config["search"]["name"] == "ohl":
            count, choices = len(lines[0]["marginals"]), spec.stages[0].choices
            ops = [choice.steps[1].op for choice in choices[:count]]
            weights = np.reshape([choice.weight for choice in choices], (count, count))
            page.parts += [run_figures.heat_map(ops, weights), run_figures.marginals(ops, lines)]
        if spec and history and history[0]["from"] == 0:
            start = spec.reweighted([history[0]["weights"]], [1.0]).op_shares()
        if spec:
            page.parts.append(_shares(spec.op_shares(), start))
            page.findings = _findings(config["search"], spec.op_shares(), start)
            page.parts += filter(None, [_samples(directory, spec)])
        page.details += [*(_data(facts) if facts else []), _fields(config)]
        page.write(directory.report)
        if export:
            page.export(directory.path, {".": lines})


def _policy(directory: RunDirectory, search: Mapping[str, Any], history: list) -> PolicySpec | None:
    """The final policy, or the last that OHL trained under, if its space is known here."""
    if directory.policy.exists():
        return policy_file.load(directory.policy)
    if history and search["name"] == "ohl" and search["space"] in spaces.names():
        space = spaces.get(search["space"]).without(search["exclude"])
        pairs = space.ordered_pairs(search.get("strength", 1.0))
        return pairs.reweighted([history[-1]["weights"]], [1.0])
    return None


def _summary(config: Any, result: Result | None, rounds: int) -> list[str]:
    search, policy = config["search"], config["policy"]["name"]
    method = f"the search {search['name']}" + (
        f" ({search['estimator']})" if "estimator" in search else ""
    )
    if search["name"] == "none":
        method = "no policy" if policy == "none" else f"the fixed policy {policy}"
    model, source = config["model"]["name"], config["data"]["source"]
    what = f"The model {model} on {source}, with {method} and seed {config['seed']}."
    if config.get("published"):
        what += f" Published for this recipe: {config['published']}."
    if result is None:
        return [
            what,
            f"Unfinished: {rounds} rounds are logged, and the test split is not scored yet.",
        ]
    return [what, result.headline]


def _caveats(result: Result | None, facts: Any) -> list[str]:
    if not facts:
        lost = "data.json is missing, so this page does not describe the data."
        return [*(result.caveats if result else []), lost]
    own = result.caveats if result and result.test_images else headline.of_data(facts)
    return [*own, *facts.get("notes", ())]


def _findings(search: Any, shares: dict[str, float], start: dict[str, float] | None) -> list[str]:
    if search["name"] == "none":
        return []
    caution = "One run cannot say whether the search helped. A sweep runs it beside its controls."
    if (
        not start
        or search.get("estimator") != "per_image"
        or not search["eta_theta"]
        or search["shuffle_rewards"]
    ):
        return [caution]
    ratios = {op: shares[op] / share for op, share in start.items() if op != "identity"}
    ranked = sorted(ratios, key=ratios.__getitem__)
    harm = ", ".join(op for op in ranked if ratios[op] < AVOIDED)
    help_ = ", ".join(op for op in ranked[::-1] if ratios[op] > FAVOURED)
    return [
        f"These ops seem to help most on this data: {help_}."
        if help_
        else "No op stood out as helpful.",
        f"These ops seem to harm or help least, and the search turned away from them: {harm}."
        if harm
        else "No op stood out as harmful.",
        caution,
    ]


def _grid(lines: list[dict[str, Any]]) -> Table | None:
    fields = ("num_ops", "magnitudes", "rewards")
    own = (map(line.get, fields) for line in lines if "magnitudes" in line)
    cells = [cell for columns in own for cell in zip(*columns, strict=True)]
    cells.sort(key=lambda cell: math.inf if cell[2] is None else -cell[2])
    columns = [Column("Ops, N", "d"), Column("Magnitude, M", "g"), Column("Reward", ".4f")]
    note = "From the best cell, which is kept, to the worst. Of equals, the mildest is first."
    return Table("grid", "RandAugment's grid", columns, cells, note) if cells else None


def _shares(shares: dict[str, float], start: dict[str, float] | None) -> Table:
    columns = [Column("Op"), Column("Share", ".1%"), Column("At the start", ".1%")]
    rows = [
        [op, shares[op], start and start[op]] for op in sorted(shares, key=lambda op: -shares[op])
    ]
    width = 3 if start else 2
    note = "Each op's share of the policy's draws. A step that is skipped counts as identity."
    return Table("ops", "The policy's ops", columns[:width], [row[:width] for row in rows], note)


def _data(facts: Any) -> list[Table]:
    columns = [Column("Class"), *(Column(split, ",") for split in facts["counts"])]
    rows = list(zip(facts["class_names"], *facts["counts"].values(), strict=True))
    tables = [Table("classes", "Images of each class", columns, rows)]
    left_out = [*facts["skipped"].items()]
    for pair in facts.get("copies_left_out", ()):
        [twin] = (name for split, name in pair.items() if split != "train")
        left_out.append((pair["train"], f"a copy of {twin}"))
    if left_out:
        note = f"The first {_MOST_LISTED}; data.json has all." * (len(left_out) > _MOST_LISTED)
        columns = [Column("File"), Column("Why")]
        tables.append(Table("left_out", "Left out", columns, left_out[:_MOST_LISTED], note))
    return tables


def _fields(config: Any) -> Table:
    rows = [
        (f"{s}.{name}", value_text(x))
        for s in _SECTIONS
        for name, x in config[s].items()
        if x is not None
    ]
    return Table(
        "config",
        "Config",
        [Column("Field"), Column("Value")],
        [row for row in rows if row[0] != "data.dir"],
    )


def _samples(directory: RunDirectory, spec: PolicySpec) -> Gallery | None:
    # A user's op may have no Pillow form, and the images may have been deleted to share the run.
    with contextlib.suppress(InputError, OSError, EOFError, ValueError):
        transform, rows = Transform(spec, seed=0), []
        for pixels in np.load(directory.examples):
            image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            rows.append([Sample(thumbnail(pixels), "original")])
            for column in range(DRAWS):
                transform.set_progress((column + 0.5) / DRAWS)
                plan = transform.draw(image.height, image.width)
                caption = "\n".join(units.caption(*step) for step in plan) or "identity"
                rows[-1].append(Sample(thumbnail(transform.apply(image, plan)), caption))
        note = (
            "Training images under the policy, without the run's crop, flip and Cutout. A schedule "
            "runs from left to right."
        )
        return Gallery("Augmented samples", rows, note)
    return None
