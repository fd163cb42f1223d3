"""The `jaxaug` command. JAX is imported only once the arguments have been read."""

import argparse
import ast
import gc
import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import jaxaug
from jaxaug.errors import InputError, JaxaugError, RunError, Terminated, suggest
from jaxaug.text import printable

_OVERRIDES = """\
Any config field can be set as --config.FIELD=VALUE, such as --config.seed=1,
--config.train.epochs=15 or --config.search.eta_theta=0.1. Run the same command again to resume."""

_SWITCHES = {
    "shuffled_rewards": "add the control whose rewards go to the wrong draws",
    "equal_compute": "add the control that trains on as many images as the search",
    "with_validation": "let the controls that search nothing train on the validation images",
}
_READING = ("data.dir", "data.path_column", "data.label_column", "data.split_column")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see {self.prog} --help.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxaug", description="Learned and fixed image augmentation in JAX.")
    parser.add_argument("--version", action="version", version=jaxaug.__version__)
    commands = parser.add_subparsers(dest="command", required=True, parser_class=_Parser)

    run = commands.add_parser("run", help="train a model and learn a policy", epilog=_OVERRIDES)
    run.set_defaults(action=_run)
    sweep = commands.add_parser("sweep", help="run a grid with its controls", epilog=_OVERRIDES)
    sweep.set_defaults(action=_sweep)
    for command in (run, sweep):
        add = command.add_argument
        add("--workdir", help="where the results go")
        add("--dry-run", action="store_true", help="print the cost, and train nothing")
        add("--config", help="a Python file with get_config()")
        add("--data", help="a folder, .npz, .csv, tfds:NAME or a named set (default: digits)")
        add("--model", help="a name such as fast, resnet18 or wrn-28-10, or file.py:Class")
        add(
            "--search", help="factors, ohl, autoaugment, fast_autoaugment, pba, randaugment or none"
        )
        add("--policy", help="train with a fixed policy: its name, or a policy.json")
    run.add_argument("--minutes", help="choose the model's width and the epochs to fit this time")
    add = run.add_argument_group("several hosts, each of which runs the same command").add_argument
    add("--distributed", action="store_true", help="find them, on a TPU pod or under Slurm or MPI")
    add("--coordinator", metavar="HOST:PORT", help="elsewhere: the first host, and a free port")
    add("--processes", type=int, help="with --coordinator: how many there are")
    add("--process-id", type=int, help="with --coordinator: this one's number, from 0")
    add = sweep.add_argument
    add("--grid", action="append", default=[], metavar="FIELD=A,B", help="an axis; may be repeated")
    add("--seeds", help="how many (default: 3), or a list such as 0,1,2")
    add("--controls", help="some of eta_zero,uniform,none,trivial_augment, or off (default: all)")
    for flag, text in _SWITCHES.items():
        add(f"--{flag.replace('_', '-')}", action="store_true", help=text)

    predict = commands.add_parser("predict", help="label images with a run's model")
    predict.set_defaults(action=_predict)
    evaluate = commands.add_parser("evaluate", help="score a run's model on labelled images")
    evaluate.set_defaults(action=_evaluate)
    for command in (predict, evaluate):
        command.add_argument("run", help="the directory of a finished run, or its weights.npz")
        command.add_argument("--out", help="a CSV file, with a row for each image")
        command.add_argument("--model", help="for a model of your own: file.py:Class")
        command.add_argument("--tta", choices=("flip", "shift", "both"), help="average over views")
    predict.add_argument("images", nargs="+", help="files or folders")
    add = evaluate.add_argument
    add("--data", required=True, help="a folder, .npz, .csv, tfds:NAME or a named set")
    add("--split", choices=("train", "val", "test"), help="default: test, or val, or all there is")
    add("--report", help="an HTML file, with the confusion matrix and the worst mistakes")
    evaluate.epilog = f"It also takes {', '.join(f'--config.{path}' for path in _READING)}."

    export = commands.add_parser("export", help="write a run's ResNet as a folder that timm loads")
    export.set_defaults(action=_export)
    export.add_argument("run", help="the directory of a finished run, or its weights.npz")
    export.add_argument("--out", required=True, help="the folder to write")

    report = commands.add_parser("report", help="build report.html of a run or a sweep again")
    report.set_defaults(action=_report)
    report.add_argument("workdir")

    preview = commands.add_parser("preview", help="draw a contact sheet of a policy or a space")
    preview.set_defaults(action=_preview)
    preview.add_argument("--data", default="digits", help="a data set, or any folder of images")
    what = preview.add_mutually_exclusive_group()
    what.add_argument("--policy", help="a policy's name, or a policy.json")
    what.add_argument("--space", help="show each op of this space from weak to strong")
    preview.add_argument("--out", default="preview.png", help="default: %(default)s")
    preview.add_argument("--rows", type=int, default=6, help="images to show (default: 6)")
    preview.add_argument("--columns", type=int, default=7, help="draws of each (default: 7)")
    preview.add_argument("--seed", type=int, default=0)

    check = commands.add_parser("check", help="test this device and time it, in about a minute")
    check.set_defaults(action=_check)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(20_000)  # Importing and tracing make many objects, and little garbage.
    try:
        arguments, rest = _parser().parse_known_args(argv)
        arguments.action(arguments, _overrides(rest))
    except JaxaugError as error:
        print(f"jaxaug: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\njaxaug: Stopped. The same command resumes a run.", file=sys.stderr)
        return 130
    except Terminated:
        print("\njaxaug: Terminated. The same command resumes a run.", file=sys.stderr)
        return 143
    except BrokenPipeError:  # Such as into `head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _overrides(words: list[str]) -> dict[str, Any]:
    overrides = {}
    while words:
        flag, has_value, text = words.pop(0).partition("=")
        if not flag.startswith("--config."):
            raise InputError(f"Unknown argument {flag}; config fields are --config.FIELD=VALUE.")
        if not has_value:
            text = words.pop(0) if words and not words[0].startswith("--") else "true"
        overrides[flag.removeprefix("--config.")] = _value(text)
    return overrides


def _value(text: str) -> Any:
    """Values stay text, for the config's own types to read, unless they are None or a list."""
    try:
        return ast.literal_eval(text) if text == "None" or text[:1] in "([" else text
    except (ValueError, SyntaxError):
        return text


def _config(arguments: argparse.Namespace, overrides: dict[str, Any]) -> Any:
    if not (arguments.workdir or arguments.dry_run):
        raise InputError(
            f"The argument --workdir is required; see jaxaug {arguments.command} --help."
        )
    from jaxaug.config import fields

    jaxaug.setup(compilation_cache=False)  # Before a config file can make JAX compute.
    config = fields.from_file(arguments.config) if arguments.config else fields.make_config()
    fields.choose(config, arguments.data, arguments.model, arguments.search, arguments.policy)
    config = fields.overridden(config, overrides)
    jaxaug.setup(compilation_cache=fields.parse(config).runtime.compilation_cache)
    return config


def _run(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    if arguments.distributed or arguments.coordinator:
        from jaxaug.devices import cluster

        jaxaug.setup(compilation_cache=False)
        cluster.join(arguments.coordinator, arguments.processes, arguments.process_id)
    timed = {"train.minutes": arguments.minutes, "train.epochs": None} if arguments.minutes else {}
    config = _config(arguments, timed | overrides)
    if config.published:
        print(f"Published for this recipe: {config.published}.")
    if arguments.dry_run:
        return print(jaxaug.dry_run(config))
    result = jaxaug.run(config, arguments.workdir)
    print(f"The policy, the weights and the report are in {arguments.workdir}.")
    print(result)


def _sweep(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    config = _config(arguments, overrides)
    from jaxaug.config import fields

    options = fields.sweep_from_file(arguments.config) if arguments.config else {}
    known = inspect.signature(jaxaug.sweep).parameters.keys() - {"config", "workdir", "dry_run"}
    for name in options.keys() - known:
        raise InputError(f"get_sweep() returns {name!r}; {suggest(name, known)}")
    # A field that a flag sets is no longer an axis.
    grid = {axis: x for axis, x in options.get("grid", {}).items() if axis not in overrides}
    for axis in arguments.grid:
        path, has_values, text = axis.partition("=")
        if not has_values:
            raise InputError(
                f"--grid takes FIELD=A,B, such as search.eta_theta=0.05,0.1; got {axis}."
            )
        listed = _value(text)
        grid[path] = listed if isinstance(listed, list | tuple) else [*map(_value, text.split(","))]
    options |= {"grid": grid} | {name: True for name in _SWITCHES if getattr(arguments, name)}
    if seeds := arguments.seeds:
        options["seeds"] = int(seeds) if seeds.isdecimal() else seeds.strip(",").split(",")
    if arguments.controls:
        options["controls"] = arguments.controls != "off" and arguments.controls.split(",")
    outcome = jaxaug.sweep(config, arguments.workdir, **options, dry_run=arguments.dry_run)
    print(outcome)
    if not arguments.dry_run:
        print(f"report.html and results.csv are in {arguments.workdir}.")
        if outcome.failed:
            raise RunError(
                "Some runs failed, as results.csv says. The same command tries them again."
            )


def _predict(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    if overrides:
        raise InputError("predict reads images as the run did, and takes no config fields.")
    from jaxaug.reports.tables import csv_line
    from jaxaug.training import prediction

    jaxaug.setup(cpu_devices=False)
    rows = prediction.predictions(
        arguments.run, arguments.images, arguments.out, arguments.model, arguments.tta
    )
    total = unread = 0
    for row in rows:
        if not arguments.out:
            for cells in [row] if total else [row._fields, row]:
                shown = [printable(x) if isinstance(x, str) else x for x in cells]
                print(csv_line(shown).rstrip("\r\n"))
        total, unread = total + 1, unread + bool(row.problem)
    where = f" into {arguments.out}" if arguments.out else ""
    where += f", with test-time augmentation ({arguments.tta})" if arguments.tta else ""
    skipped = f" {unread:,} could not be read; the column `problem` says why." if unread else ""
    print(f"Labelled {total - unread:,} image(s){where}.{skipped}", file=sys.stderr)


def _evaluate(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    for path in overrides.keys() - set(_READING):
        raise InputError(f"evaluate does not take the field {path!r}; {suggest(path, _READING)}")
    jaxaug.setup(cpu_devices=False)
    reading = {path.removeprefix("data."): value for path, value in overrides.items()}
    options = {
        name: getattr(arguments, name) for name in ("out", "report", "split", "model", "tta")
    }
    print(jaxaug.evaluate(arguments.run, arguments.data, **options, **reading))


def _export(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    if overrides:
        raise InputError("export writes the weights as they are, and takes no config fields.")
    print(f"Wrote {jaxaug.export(arguments.run, arguments.out)}.")


def _report(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    if overrides:
        raise InputError("A report is built from the directory alone, and takes no config fields.")
    print(f"Wrote {jaxaug.report(arguments.workdir)}.")


def _check(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    if overrides:
        raise InputError("check tests the defaults, and takes no config fields.")
    jaxaug.setup()
    if not jaxaug.check():
        raise RunError("The check failed. Please paste all of its output into a bug report.")


def _preview(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    from jaxaug import preview
    from jaxaug.config import fields

    jaxaug.setup(cpu_devices=False)
    config = jaxaug.make_config(data=arguments.data, policy=arguments.policy or "none")
    space = arguments.space or (None if arguments.policy else "ohl")
    shape = (arguments.rows, arguments.columns)
    preview.write(fields.overridden(config, overrides), space, shape, arguments.seed, arguments.out)
    print(f"Wrote {arguments.out}.")
