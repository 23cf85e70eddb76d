"""`init` and `demo`."""

import json
import tempfile
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from flows.adapters.console import log_progress
from flows.ingest.tracking import start_archive
from flows.workspace.creation import check_destination, create_sensors, list_input_files
from flows.workspace.paths import Workspace
from flows.workspace.planning import derive_name, plan_sensor, select_lab_files
from flows.workspace.settings import load_params
from labnow.commands import format_command, get_setting_flags
from labnow.commands.train import run_train
from pipeline.data.assembly import AssembledData
from pipeline.data.clock import format_timestamp
from pipeline.data.discovery import require_results
from pipeline.data.readers.export import format_names
from pipeline.data.stops import propose_running_setting
from pipeline.durations import format_duration
from pipeline.errors import InputError
from pipeline.features.grades import list_grades
from pipeline.recipes import get_recipe
from pipeline.settings import FileLayout, PrepareSettings
from pipeline.simulate.examples import EXAMPLES


def run_init(options: Namespace) -> None:
    targets, names, units = options.target, options.name, options.units
    for flag, values in (("--name", names), ("--units", units)):
        if values and len(values) != len(targets):
            raise InputError(f"Give {flag} once for each --target, in the same order, or not at all.")
    names = names or list(map(derive_name, targets))
    check_destination(Workspace(options.directory.resolve()), names)
    log_progress("Reading the files.")
    files = {"process": list_input_files(options.process), "lab": list_input_files(options.lab)}
    blocks = {"recipe": options.recipe, "preset": options.preset, "select": {"roles": dict(options.role)}}
    plans, layout, flags = [], get_setting_flags(options, FileLayout), get_setting_flags(options, PrepareSettings)
    for index, target in enumerate(targets):
        stated = flags | {"target": target} | ({"units": units[index]} if units else {})
        others = [other for other in targets if other != target]
        # Another analyte is no input, since it is known as late as this one.
        ignored = [*options.ignore, *([] if options.lab else others)]
        lab = select_lab_files(files["lab"], target, layout) if others else files["lab"]
        plans.append(plan_sensor(names[index], files["process"], lab, stated, layout, blocks, ignored))
    create_sensors(options.directory, plans, files, start_archive)
    for plan in plans:
        print(f"Added the sensor {plan.name} to {options.directory}.")
        _print_summary(plan.settings.prepare, plan.assembled)
        if missing := get_recipe(plan.settings.recipe).advisor(plan.settings).describe_missing_settings():
            print(f"  {missing}")
    if len(plans) > 1:
        print(f"They share the inboxes in {options.directory / 'data' / names[0]}.")
    command = format_command(options.directory, "train")
    print(f"Next: check the tags in {options.directory / 'params.yaml'}, then run `{command}`.")


def _print_summary(settings: PrepareSettings, assembled: AssembledData) -> None:
    rows, zone = assembled.dataset.rows, settings.timezone
    span = f"from {format_timestamp(rows.time[0], zone)} to {format_timestamp(rows.time[-1], zone)}"
    print(f"  {len(rows):,} process rows of {len(settings.tags)} tags, every {format_duration(rows.step)}, {span}")
    usable = require_results(assembled.dataset, settings)
    count = len(assembled.dataset.results.drop_superseded())
    print(f"  {count:,} lab results of {settings.target!r}, {usable:,} with process rows")
    for note in assembled.notes:
        print(f"  {note}")
    if codes := settings.process_files.missing:
        print(f"  Taken as missing-value codes: {', '.join(f'{code:.10g}' for code in codes)}")
    if settings.grade:
        print(f"  Grades from the column {settings.grade!r}: {format_names(list_grades(assembled.dataset), 8)}")
    if proposal := propose_running_setting(assembled.dataset):
        running = json.dumps({"tag": proposal[0], "above": proposal[1]}, ensure_ascii=False)
        print(f"  The plant stops at times, which labnow recognises. To state the rule, set `running: {running}`.")
    if not settings.feedback:
        print("  The lab delay is unknown, so lab values are no input to predictions. Give --lab-delay or --reported,")
        print("  or set `lab_delay` in params.yaml, to have them correct the sensor.")


def run_demo(options: Namespace) -> int:
    if options.plant is None:
        options.plant = "granulation" if all(map(find_spec, get_recipe("granulation").libraries)) else "auto"
    log_progress(f"Simulating a plant for the {options.plant} recipe.")
    variant = {key: value for key in ("noise", "drift") if (value := getattr(options, key))}
    if variant and options.plant != "pellets":
        raise InputError("--noise and --drift are for `labnow demo pellets`.")
    example, workspace = EXAMPLES[options.plant](**variant), Workspace(options.dir.resolve())
    preset = options.preset or example.preset
    existing = load_params(workspace).sensors.get(example.name) if workspace.exists else None
    if existing and (variant or existing.preset != preset or not existing.prepare.simulated):
        raise InputError(f"{options.dir} already has another sensor called {example.name}. Choose another --dir.")
    if not existing:
        with tempfile.TemporaryDirectory() as scratch:
            process, lab = Path(scratch, "simulated-process.csv"), Path(scratch, "simulated-lab.csv")
            example.process.to_csv(process, index=False)
            example.lab.to_csv(lab, index=False)
            blocks = example.blocks | {"preset": preset}
            plan = plan_sensor(example.name, [process], [lab], example.prepare, {}, blocks)
            create_sensors(options.dir, [plan], {"process": [process], "lab": [lab]}, start_archive)
    options.workspace, options.sensor, options.json, options.reason = options.dir, example.name, False, ""
    status = run_train(options)
    if (options.live or options.opcua) and not status:
        from labnow.commands.serve import run_up
        from labnow.live.player import play_example
        from labnow.opcua.demo import connect_demo_server, set_opcua_block

        log_progress("Simulating the plant's next weeks.")
        continuation = example.align_continuation(EXAMPLES[options.plant](seed=1, **variant))
        if options.opcua:
            with connect_demo_server(workspace, continuation, options.opcua_port) as play:
                print(f"To list its OPC UA nodes meanwhile: `{format_command(options.dir, 'opcua browse')}`")
                run_up(options, play)
        else:
            set_opcua_block(workspace, example.name, None)  # A killed demo may have left one.
            run_up(options, lambda service, stop: play_example(service, continuation, stop))
    return status
