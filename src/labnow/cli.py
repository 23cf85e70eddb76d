"""The command line's arguments. Each command's code is imported only when it is called."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from flows.adapters.console import log_progress
from flows.adapters.startup import SAFE_PATH, configure_gc
from labnow.serving_arguments import PRESETS, add_serving_commands
from pipeline.durations import parse_duration
from pipeline.errors import LabnowError, describe_error
from pipeline.recipes import RECIPES


def main(arguments: list[str] | None = None) -> int:
    configure_gc()
    os.environ.update(SAFE_PATH)  # for the processes that libraries start
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # A console may lack a tag name's script.
    options = build_parser().parse_args(arguments, argparse.Namespace(workspace=Path(), sensor=None, json=False))
    module, name = options.command.split(".")
    try:
        return getattr(importlib.import_module(f"labnow.commands.{module}"), f"run_{name}")(options) or 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (LabnowError, OSError) as error:
        log_progress(f"labnow: {describe_error(error)}")
    except KeyboardInterrupt:
        log_progress("labnow: stopped")
    return 1


def check_duration(text: str) -> str:
    try:
        parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def parse_role(text: str) -> tuple[str, str]:
    role, _, tag = text.partition("=")
    if not tag:
        raise argparse.ArgumentTypeError(f"{text!r} is not ROLE=TAG, such as airflow=FI-201")
    return role, tag


class CollectPairs(argparse.Action):
    """Collect a repeated NAME=VALUE flag into a dictionary."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, values: Any, option_string: Any = None
    ) -> None:
        name, separator, value = (part.strip() for part in values.partition("="))
        pairs = getattr(namespace, self.dest) or {}
        if not (name and separator):
            raise argparse.ArgumentError(self, f"{values!r} is not {self.metavar}")
        if pairs.get(name, value) != value:
            raise argparse.ArgumentError(self, f"{name!r} is given twice, as {pairs[name]!r} and {value!r}")
        setattr(namespace, self.dest, pairs | {name: value})


def build_parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("-C", dest="workspace", type=Path, metavar="DIR", help="the workspace (default: here)")
    common.add_argument("--sensor", metavar="NAME", help="which sensor, where the workspace has several")
    common.add_argument("--json", action="store_true", help="print one JSON list and nothing else")
    reason = argparse.ArgumentParser(add_help=False)
    reason.add_argument("--reason", default="", metavar="TEXT", help="why, for the audit trail")
    root = argparse.ArgumentParser("labnow", description="Predict the lab value now.", parents=[common])
    commands = root.add_subparsers(required=True, metavar="COMMAND")

    add_command = partial(_add_command, commands)

    add = add_command(
        "start.init",
        "make a workspace from a plant's files, or add a sensor to one",
        _build_lab_parser(),
        _build_reading_parser(),
    )
    add("directory", type=Path, metavar="DIR")
    files: dict[str, Any] = {"type": Path, "nargs": "+", "action": "extend", "metavar": "FILE"}
    add("--process", required=True, help="historian exports, or directories of them", **files)
    add("--lab", default=[], help="lab results; without them the target is a process column", **files)
    add("--target", required=True, action="append", metavar="COLUMN", help="the lab value; repeat it for a sensor each")
    add("--name", action="append", help="the sensor's, for each target (default: from the target)")
    add("--grade", metavar="COLUMN", help="the process column that names the product (default: found if it is text)")
    add("--units", action="append", help="each target's, for reports")
    add("--ignore", action="append", default=[], metavar="COLUMN", help="no input, such as another lab result")
    add("--recipe", choices=RECIPES, default="auto")
    add("--preset", choices=PRESETS, default="default")
    add(
        "--role",
        action="append",
        type=parse_role,
        default=[],
        metavar="ROLE=TAG",
        help="for granulation: what a tag is",
    )

    add = add_command("inspect.inspect", "show how a file is read", _build_lab_parser(), _build_reading_parser())
    add("--target", metavar="COLUMN", help="read it as a lab file, and show this value as training sees it")
    add("--grade", metavar="COLUMN", help="the column that names the product")
    add("file", type=Path, metavar="FILE", help="or a directory of exports")
    add("-o", "--output", type=Path, metavar="OUT.csv", help="write the table as it was understood")

    add_command("train.train", "run the stages that are out of date, then the promotion gate", common, reason)

    add = add_command("predict.predict", "predict for every row of a process file", common)
    add("file", type=Path, metavar="FILE")
    add("--lab", type=Path, metavar="FILE", help="lab results, which correct the predictions once reported")
    add("--version", metavar="v3", help="a saved version, or `candidate` (default: the live one)")
    add("-o", "--output", type=Path, required=True, metavar="OUT.csv")

    add_command("nightly.nightly", "do one night's work now", common)
    add = add_command("versions.promote", "make a saved version the live one", common, reason)
    add("version", nargs="?", metavar="VERSION", help="default: the one that awaits approval")
    add = add_command("versions.rollback", "go back to an earlier version", common, reason)
    add("version", nargs="?", metavar="VERSION", help="default: the previous one")
    add = add_command("history.history", "list the saved versions and the latest decisions", common)
    add("--decisions", action="store_true", help="every decision, also about versions that are no longer kept")

    _add_user_commands(commands, common, reason)
    add = add_command("audit.audit", "export the audit trail as CSV: who changed what, when and why", common)
    add("--start", metavar="TIME", help="such as 2026-03-01, by this machine's clock")
    add("--end", metavar="TIME", help="a date includes that whole day")
    add("-o", "--output", type=Path, metavar="OUT.csv", help="default: standard output")

    add = add_command("trace.trace", "show the version, settings and inputs behind a served prediction", common)
    add("time", metavar="TIME", help="the prediction's, such as 2026-03-11T22:00:00")
    add("-o", "--output", type=Path, metavar="DIR", help="write all its inputs and settings there")

    add_command("notify.notify", "send a test message to the webhook", common)

    add_command("studies.compare", "the comparison tables of the sensor's recipe", common)

    add = add_command("studies.replay", "walk the past night by night, under each retraining policy", common)
    add("--every", type=check_duration, default="7d", metavar="7d", help="the time between nights")

    add_serving_commands(add_command, common)

    add = add_command("stage.stage", "run one stage; dvc.yaml calls this", common)
    add("name", choices=("prepare", "encoder", "select", "train", "installed", "simulate"))
    return root


def _add_command(commands: Any, target: str, summary: str, *parents: argparse.ArgumentParser) -> Callable[..., Any]:
    """`target` is MODULE.NAME, for the function `run_NAME` in that module of `labnow.commands`."""
    name = target.split(".")[1]
    subparser = commands.add_parser(name, help=summary, description=summary, parents=[*parents], allow_abbrev=False)
    subparser.set_defaults(command=target)
    return subparser.add_argument


def _add_user_commands(commands: Any, common: argparse.ArgumentParser, reason: argparse.ArgumentParser) -> None:
    summary = "add, list or remove the users of the pages and the API"
    group = commands.add_parser("user", help=summary, description=summary, parents=[common])
    add_command = partial(_add_command, group.add_subparsers(required=True, metavar="ACTION"))
    add = add_command("user.add", "add a user, and print the token", common, reason)
    add("name", metavar="NAME")
    add("--role", required=True, choices=("viewer", "operator", "engineer"))
    add_command("user.list", "list the users and their roles", common)
    add_command("user.remove", "remove a user, with immediate effect", common, reason)("name", metavar="NAME")


def _build_lab_parser() -> argparse.ArgumentParser:
    parent = argparse.ArgumentParser(add_help=False)
    group = parent.add_argument_group("about the lab")
    delay = group.add_mutually_exclusive_group()
    delay.add_argument("--reported", metavar="COLUMN", help="the column that tells when a result came out")
    delay.add_argument("--lab-delay", type=check_duration, metavar="4h", help="or a fixed time from sample to result")
    group.add_argument("--sampling-hour", type=float, metavar="H", help="for lab times that are only a date")
    group.add_argument("--sampled-until", metavar="COLUMN", help="for composite samples, the column with their end")
    group.add_argument("--repeats", choices=("mean", "weakest-sixth"), help="how a sample's values combine")
    group.add_argument(
        "--ahead", type=check_duration, metavar="15min", help="predict for a sample taken this much later"
    )
    return parent


def _build_reading_parser() -> argparse.ArgumentParser:
    parent = argparse.ArgumentParser(add_help=False)
    add = parent.add_argument_group("where a file cannot tell").add_argument
    add("--time", metavar="COLUMN", help="the time column")
    add("--batch", metavar="COLUMN", help="the batch number's column")
    add("--timezone", metavar="ZONE", help="the plant's, such as Europe/Berlin")
    pairs: dict[str, Any] = {"action": CollectPairs}
    add("--where", metavar="COLUMN=VALUE", help="read only these rows, such as one sample point", **pairs)
    add("--column", dest="columns", metavar="NAME=ROLE", help="a column's role, such as key or ignore", **pairs)
    add("--date-order", choices=("dmy", "mdy", "ymd"))
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", help="of text files, such as cp1250 (default: detected)")
    add("--sheet", help="the Excel sheet")
    add("--header-line", type=int, metavar="N", help="the line with the column names; 0 for none")
    add("--tag-per-file", action="store_true", default=None, help="name one column of readings after its file or sheet")
    add("--quality-scheme", metavar="NAME", help="whose quality codes these are, such as opc-da")
    add("--below-limit", action="append", metavar="FLAG", help="a qualifier that means under the detection limit")
    add("--unit-factor", dest="unit_factors", metavar="UNIT=FACTOR", help="converts readings in that unit", **pairs)
    add("--good-quality", action="append", metavar="FLAG", help="a quality flag that means good")
    add("--missing", action="append", type=float, metavar="NUMBER", help="a number that stands for no reading")
    add("--interval", type=check_duration, metavar="1min", help="the time between rows that have no clock")
    add("--spacing", type=check_duration, metavar="20s", help="the time between rows that share one time stamp")
    add("--averaged-over", type=check_duration, metavar="1h", help="for averages stamped with their interval's start")
    add("--resample", type=check_duration, metavar="1min", help="keep each tag's last reading in every such interval")
    return parent
