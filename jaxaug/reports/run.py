"""The report of one run."""

import contextlib
from typing import Any

import numpy as np
from PIL import Image

from jaxaug.errors import InputError
from jaxaug.pillow import Transform
from jaxaug.reports import mistakes, run_figures, searches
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
_MOST_LISTED = 200
_CAUTION = "One run cannot say whether the search helped. A sweep runs it beside its controls."
_SECTIONS = ("data", "model", "train", "search", "policy")


def write(directory: RunDirectory, export: bool, spec: PolicySpec | None) -> None:
    config, lines, history = (
        directory.read_config(),
        directory.metrics.read(),
        directory.history.read(),
    )
    facts = read_json(directory.data) if directory.data.exists() else {}
    result = Result.read(directory.result) if directory.result.exists() else None
    own, start = searches.module_of(config), None
    spec = spec or _policy(directory, config, history)
    if (
        spec
        and history
        and history[0]["from"] == 0
        and len(history[0]["weights"]) == len(spec.stages[0].choices)
    ):
        start = spec.reweighted([history[0]["weights"]], [1.0]).op_shares()

    page = Page(f"Run {directory.path.resolve().name}", _summary(config, result, len(lines)))
    page.caveats, page.findings = _caveats(result, facts), [*(result.findings if result else ())]
    if result and directory.scorecard.exists():
        mistakes.add_to(page, Scorecard.read(directory.scorecard))
    with styled():
        page.parts += run_figures.of_log(lines)
        if own:
            own.add_to(page, config, lines, spec, start)
        if spec:
            page.parts += filter(
                None, [_shares(spec.op_shares(), start), _samples(directory, spec)]
            )
            page.findings += [_CAUTION] * config["report"]["learns"]
        page.details += [*(_data(facts) if facts else []), _fields(config)]
        page.write(directory.report)
        if export:
            page.export(directory.path, {".": lines})


def _policy(directory: RunDirectory, config: Any, history: list) -> PolicySpec | None:
    """The final policy, or the last that an unfinished search trained under."""
    if history and not directory.result.exists() and (choices := searches.choices(config)):
        return choices.reweighted([history[-1]["weights"]], [1.0])
    return policy_file.load(directory.policy) if directory.policy.exists() else None


def _summary(config: Any, result: Result | None, rounds: int) -> list[str]:
    search, policy = config["search"], config["policy"]["name"]
    method = f"the search {search['name']}" + (
        f" ({search['estimator']})" if "estimator" in search else ""
    )
    if not config["report"]["learns"]:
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
    return list(dict.fromkeys([*own, *facts.get("notes", ())]))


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
                rows[-1].append(
                    Sample(thumbnail(np.asarray(transform.apply(image, plan))), caption)
                )
        note = (
            "Training images under the policy, without any crop, flip or Cutout that the config "
            "sets. A schedule runs from left to right."
        )
        return Gallery("Augmented samples", rows, note)
    return None
