"""`predict`."""

from argparse import Namespace

from flows.adapters.console import log_progress
from flows.adapters.files import write_atomically
from flows.workspace.applied import describe_unapplied_edits
from labnow.commands import refuse_overwriting
from labnow.csv_output import format_csv
from labnow.sensor import SoftSensor


def run_predict(options: Namespace) -> None:
    refuse_overwriting(options.output, options.file, options.lab)
    sensor = SoftSensor(options.workspace, options.sensor, options.version)
    table = sensor.predict(options.file, options.lab)
    if sensor.unapplied_edits:
        log_progress(describe_unapplied_edits(sensor.unapplied_edits))
    for note in table.attrs["notes"][-20:]:
        log_progress(note)
    if rejected := table.attrs["set_aside"]:
        log_progress(
            f"{len(rejected):,} lab results looked wrong and were set aside; the latest: {', '.join(rejected[-3:])}."
        )
    if options.lab and not sensor.settings.feedback:
        log_progress(
            "The lab file was not used, since this sensor's lab delay is unknown. Set `lab_delay`, and train again."
        )
    if not options.lab and sensor.settings.feedback and not sensor.settings.lab_in_process:
        log_progress("Without --lab, no new lab result corrects the predictions, and the status becomes `unchecked`.")
    if (count := int(table["in_training"].sum())) > 0:
        log_progress(f"{count:,} rows lie in the training period (`in_training`); their fit is no test of the sensor.")
    table.attrs = {}
    write_atomically(options.output, format_csv(table))
    counts = ", ".join(f"{count:,} {status}" for status, count in table["status"].value_counts().items())
    simulated = ", simulated" * sensor.settings.simulated
    print(f"Wrote {len(table):,} rows to {options.output} ({sensor.name} {sensor.version}{simulated}): {counts}.")
