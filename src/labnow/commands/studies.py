"""Commands that study a sensor and change nothing about it."""

import json
import textwrap
from argparse import Namespace
from collections.abc import Callable

from flows.adapters.console import format_current_time, log_progress
from flows.adapters.dvc import is_stage_current
from flows.adapters.files import write_atomically
from flows.ingest.record import read_current_dataset
from flows.stages import load_encoder, run_in_flow
from flows.workspace.paths import Workspace, open_workspace, select_sensor
from flows.workspace.settings import load_cutoffs, load_params
from pipeline.data.dataset import Dataset
from pipeline.durations import parse_duration
from pipeline.errors import InputError
from pipeline.recipes import create_trainer, get_recipe
from pipeline.recipes.base import Trainer
from pipeline.recipes.in_memory import replay_in_memory
from pipeline.report.identity import format_wall_time
from pipeline.report.nights import tabulate_replay
from pipeline.report.tables import Tables, format_section
from pipeline.report.templates import render_template
from pipeline.runner import Runner, require_libraries
from pipeline.settings import PrepareSettings

LINE_WIDTH = 120

Study = Callable[[Workspace, str, Trainer, Dataset], Tables]


def run_compare(options: Namespace) -> None:
    def compare_models(workspace: Workspace, name: str, trainer: Trainer, dataset: Dataset) -> Tables:
        recipe = get_recipe(trainer.settings.recipe)
        if estimate := recipe.advisor(trainer.settings).estimate_duration(dataset):
            log_progress(f"For one training {estimate}; the comparison takes several times that.")
        # The saved encoder serves only if it was made from what params.yaml says now.
        is_current = trainer.uses_encoder and is_stage_current(workspace.root, f"encoder@{name}")
        encoder = load_encoder(workspace, name) if is_current else None
        return recipe.compare(trainer, dataset, load_cutoffs(workspace, name).select, encoder)

    _run_study("compare", options, compare_models, on_cluster=True)


def run_replay(options: Namespace) -> None:
    def replay_policies(workspace: Workspace, name: str, trainer: Trainer, dataset: Dataset) -> Tables:
        # A runner without Prefect: each night has dozens of tasks, which would bury the real nights in its history.
        replay = replay_in_memory(create_trainer(trainer.settings), dataset, interval, trainer.runner.log_progress)
        tables = tabulate_replay(replay, trainer.settings.prepare.timezone, trainer.settings.gate.approval)
        tables.notes.append(f"Nights are {options.every} apart here; `nightly.schedule` sets the real ones.")
        return tables

    if (interval := parse_duration(options.every)) <= 0:
        raise InputError("--every must be longer than zero.")
    _run_study("replay", options, replay_policies, on_cluster=False)


def _run_study(kind: str, options: Namespace, study: Study, on_cluster: bool) -> None:
    params = load_params(workspace := open_workspace(options.workspace))
    settings = params.sensors[name := select_sensor(list(params.sensors), options.sensor)]
    require_libraries(*get_recipe(settings.recipe).libraries)
    dataset = read_current_dataset(workspace, params, name)

    def call_study(runner: Runner) -> Tables:
        return study(workspace, name, create_trainer(settings, runner), dataset)

    tables = run_in_flow(workspace, kind, name, call_study, params.cluster if on_cluster else None)
    subject = (
        f"{settings.prepare.target}, recipe {settings.recipe}, preset {settings.preset}, on "
        f"{format_wall_time(format_current_time())}. These models were trained for this study; none is a saved version."
    )
    tables.notes.append(f"To apply a setting, put it under `sensors.{name}` in params.yaml, and run `labnow train`.")
    content = {"tables": tables, "sections": tables.list_sections(settings.prepare), "terms": tables.list_terms()}
    page = render_template(
        "tables.html", name=f"{name}: {kind}", subject=subject, simulated=settings.prepare.simulated, **content
    )
    write_atomically(file := workspace.get_report_file(f"{name}-{kind}"), page)
    if options.json:
        print(json.dumps(tables.list_records(settings.prepare), indent=1))
    else:
        _print_tables(tables, settings.prepare, subject)
        print(f"Tables and figures: {file}")


def _print_tables(tables: Tables, settings: PrepareSettings, subject: str) -> None:
    print(textwrap.fill(subject, LINE_WIDTH), end="\n\n")
    for section in tables.list_sections(settings):
        print(section.heading + " (simulated)" * settings.simulated, format_section(section), sep="\n", end="\n\n")
    for line in [*(f"{term}: {meaning}" for term, meaning in tables.list_terms().items()), "", *tables.notes]:
        print(textwrap.fill(line, LINE_WIDTH, subsequent_indent="  "))
