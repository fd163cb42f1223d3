"""The `jaxaug` command. JAX is imported only once the arguments have been read."""

import argparse
import ast
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import jaxaug
from jaxaug.errors import InputError, JaxaugError

_OVERRIDES = """\
Any config field can be set as --config.FIELD=VALUE, such as --config.seed=1,
--config.train.epochs=15 or --config.search.eta_theta=0.1. Run the same command again to resume."""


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
    run.add_argument("--workdir", help="the run's directory")
    run.add_argument("--dry-run", action="store_true", help="print the cost, and train nothing")
    run.add_argument("--config", help="a Python file with get_config()")
    run.add_argument(
        "--data", help="a folder, .npz, .csv, tfds:NAME or a named set (default: digits)"
    )
    run.add_argument("--model", help="small, resnet18 or wrn-DEPTH-WIDTH")
    run.add_argument(
        "--search",
        help="ohl (the default), autoaugment, fast_autoaugment, pba, randaugment or none",
    )
    run.add_argument("--policy", help="train with a fixed policy: its name, or a policy.json")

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
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments, rest = _parser().parse_known_args(argv)
        arguments.action(arguments, _overrides(rest))
    except JaxaugError as error:
        print(f"jaxaug: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\njaxaug: Stopped. The same command resumes a run.", file=sys.stderr)
        return 130
    return 0


def _overrides(words: list[str]) -> dict[str, Any]:
    """Values stay text, for the config's own types to read, unless they are None or a list."""
    overrides = {}
    while words:
        flag, has_value, text = words.pop(0).partition("=")
        if not flag.startswith("--config."):
            raise InputError(f"Unknown argument {flag}; config fields are --config.FIELD=VALUE.")
        if not has_value:
            text = words.pop(0) if words and not words[0].startswith("--") else "true"
        try:
            value = ast.literal_eval(text) if text == "None" or text[:1] in "([" else text
        except (ValueError, SyntaxError):
            value = text
        overrides[flag.removeprefix("--config.")] = value
    return overrides


def _overridden(config: Any, overrides: dict[str, Any]) -> Any:
    from jaxaug.config import fields

    for path in sorted(overrides, key=lambda path: path != "search.name"):
        fields.override(config, path, overrides[path])
    return config


def _run(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    if not (arguments.workdir or arguments.dry_run):
        raise InputError("The argument --workdir is required; see jaxaug run --help.")
    from jaxaug.config import fields

    config = fields.from_file(arguments.config) if arguments.config else fields.make_config()
    fields.choose(config, arguments.data, arguments.model, arguments.search, arguments.policy)
    _overridden(config, overrides)
    if arguments.dry_run:
        return print(jaxaug.dry_run(config))
    result = jaxaug.run(config, arguments.workdir)
    print(
        f"Test accuracy {result.test_accuracy:.2%} after {result.images_trained:,} images in "
        f"{result.seconds:,.0f} s. The policy and the weights are in {arguments.workdir}."
    )


def _preview(arguments: argparse.Namespace, overrides: dict[str, Any]) -> None:
    from jaxaug import preview

    config = jaxaug.make_config(data=arguments.data, policy=arguments.policy or "none")
    space = arguments.space or (None if arguments.policy else "ohl")
    shape = (arguments.rows, arguments.columns)
    preview.write(_overridden(config, overrides), space, shape, arguments.seed, arguments.out)
    print(f"Wrote {arguments.out}.")
