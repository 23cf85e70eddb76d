"""`audit`."""

import json
import sys
from argparse import Namespace

from flows.adapters.console import log_progress
from flows.adapters.files import write_atomically
from flows.registry.trail import format_trail, read_trail
from flows.workspace.applied import load_applied_params
from flows.workspace.audit import DAMAGED
from flows.workspace.paths import open_workspace, select_sensors
from flows.workspace.settings_audit import record_applied_settings
from labnow.commands import refuse_overwriting
from pipeline.errors import InputError, describe_error


def run_audit(options: Namespace) -> None:
    workspace = open_workspace(options.workspace)
    select_sensors(workspace.list_known_sensors(), options.sensor)
    try:
        record_applied_settings(workspace, load_applied_params(workspace))
    except (InputError, OSError) as error:
        log_progress(f"The latest edits of params.yaml may be missing from the trail: {describe_error(error)}")
    entries = read_trail(workspace, options.start, options.end, options.sensor)
    text = format_trail(entries)
    if options.json:
        text = json.dumps([entry.model_dump(mode="json") for entry in entries], indent=1) + "\n"
    if options.output:
        refuse_overwriting(options.output, workspace.params_file, *workspace.audit_directory.glob("*"))
        # Excel needs the byte order mark to read UTF-8.
        write_atomically(options.output, text.encode("utf-8" if options.json else "utf-8-sig", "replace"))
        log_progress(f"Wrote {len(entries):,} entries to {options.output}.")
    else:
        sys.stdout.write(text.replace("\r\n", "\n"))
    if damaged := [entry.subject for entry in entries if entry.action == DAMAGED]:
        log_progress(f"Lines that cannot be read are listed with the action `{DAMAGED}`: {'; '.join(damaged)}.")
