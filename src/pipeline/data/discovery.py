"""Infer settings from a plant's first files, so that later files are read the same way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pipeline.data.assembly import AssembledData, assemble_dataset, prepare_for_training, read_files
from pipeline.data.cleaning import Cleaner, select_running_results
from pipeline.data.clock import format_timestamp
from pipeline.data.dataset import Dataset, align_results
from pipeline.data.grades import find_grade_column
from pipeline.data.lab import is_collinear, is_held, read_lab
from pipeline.data.layouts import (
    assign_settings,
    read_exports,
    require_selected_rows,
    resolve_lab_layout,
    resolve_layout,
)
from pipeline.data.leaks import find_lab_tags
from pipeline.data.process import require_columns
from pipeline.data.readers.column_names import normalize_name
from pipeline.data.readers.export import Export, Source, format_names
from pipeline.durations import format_duration
from pipeline.errors import InputError
from pipeline.settings import FileLayout, PrepareSettings

# All of these are heuristics.
MIN_RESULTS = 30  # fewer leave too little to both train and test on
MAX_RAMP = 9  # a column that spans more in steps of 1 is a row number; a real tag may do so briefly
MIN_HELD_SHARE = 0.5  # of a lab file's rows; fewer repeated values may be rounding
MIN_HELD_VALUES = 10  # distinct ones; with fewer, the repeats come from rounding
MIN_COLLINEAR_SHARE = 0.3  # of the results; above it they are interpolated, whatever the rate of chance alignments
MIN_COLLINEAR_SHARE_IN_PROCESS = 0.002  # the floor for a process column, which historians often interpolate


def discover_settings(
    process: Sequence[Source],
    lab: Sequence[Source],
    overrides: dict[str, Any],
    layout: FileLayout,
    ignore: Sequence[str],
) -> tuple[PrepareSettings, AssembledData]:
    """Infer the tags, time zone and file layouts, and return the settings with the data that they read.

    Parameters:
        lab: The lab files. If there are none, the target is a column of the process files.
        overrides: The keys of `PrepareSettings` that the user gave.
        layout: The user's layout settings, for both process and lab files.
        ignore: Columns that must not become tags.
    """
    PrepareSettings(**overrides, tags=[""])  # Reject invalid flags before any file is read.
    reported = {"reported": overrides["reported"]} if overrides.get("reported") and not lab else {}
    layout, lab_layout = assign_settings(layout, process, lab)
    zone = overrides.get("timezone")
    exports = read_exports(process, layout, zone, overrides.get("batch"), reported, overrides.get("grade"))
    require_selected_rows(exports)
    _check_ignored_names(exports, ignore)
    columns = list({normalize_name(name): name for export in reversed(exports) for name in export.numbers}.values())
    columns = list(dict.fromkeys([*exports[0].numbers, *columns]))
    if not lab:
        target = overrides["target"] if overrides["target"] in columns else _match_name(overrides["target"], columns)
        file_names = format_names([export.name for export in exports])
        require_columns(file_names, columns, [target], "Correct --target, or give --lab.")
        overrides = overrides | {"target": target}
    excluded = {normalize_name(name) for name in (*ignore, overrides["target"], overrides.get("grade", ""))}
    tags = [name for name in columns if normalize_name(name) not in excluded and not is_row_number(exports, name)]
    if not tags:
        raise InputError(f"{exports[0].name} has no column of numbers left to predict from.")
    detected: dict[str, Any] = {"tags": tags, "lab_in_process": not lab, "process_files": resolve_layout(exports)}
    settings = PrepareSettings(**overrides | detected, lab_files=lab_layout)
    notes = _describe_unused_columns(exports, [name for name in columns if name not in tags], excluded, settings.target)
    for export in exports:  # Only the text columns are needed from here on.
        export.numbers = export.numbers[:0].copy()
    if not zone:
        settings.timezone = find_time_zone(exports, lab, settings)
    lab_exports = resolve_lab_layout(lab, settings)
    files = read_files(process, lab, settings)
    assembled = assemble_dataset(*files, settings, is_lazy=True)
    _check_sampling_hour(files[1], assembled, settings)
    detect_filled_results(assembled.results, settings, len(assembled.dataset.rows))
    if settings.held or settings.interpolated:
        assembled = assemble_dataset(*files, settings, is_lazy=True)
    require_results(assembled.dataset, settings)
    if not settings.grade and "time" in exports[0].keys:
        ignored = [name for name in exports[0].texts if normalize_name(name) in excluded]
        settings.grade = find_grade_column(exports, assembled.dataset.results.drop_superseded(), ignored)
        if settings.grade:
            del files, assembled  # before the second copy is read
            assembled = assemble_dataset(*read_files(process, lab, settings), settings, is_lazy=True)
    notes += _describe_unused_columns(lab_exports, [], set(), settings.target)
    assembled.notes += _group_by_reason([note for note in notes if note[0] != settings.grade])
    _delay_lab_tags(assembled, settings)
    return settings, assembled


def find_time_zone(process: Sequence[Export], lab: Sequence[Source], settings: PrepareSettings) -> str | None:
    """Return UTC if all times have offsets, and None if none has. Raise if only the plant's zone can pair them."""
    exports = [*process, *read_lab(lab, settings, check_zone=False)]
    kinds: dict[str, str] = {}
    for export in exports:
        if "time" in export.keys and not export.layout.interval:
            kind = "offset" if export.keys["time"].dt.tz else "epoch" if export.has_epoch_times else "local"
            kinds.setdefault(kind, export.name)
    if "local" in kinds and len(kinds) > 1:
        finding = "times with an offset from UTC" if "offset" in kinds else "epoch times, which are UTC"
        raise InputError(
            f"{kinds.get('offset') or kinds['epoch']} has {finding}, and {kinds['local']} has local times. "
            "Give the plant's zone with --timezone, such as Europe/Berlin or UTC."
        )
    return "UTC" if "offset" in kinds else None


def _describe_unused_columns(
    exports: Sequence[Export], dropped_tags: Sequence[str], excluded: set[str], target: str
) -> list[tuple[str, str]]:
    """Return each column or tag that the sensor does not use, with the reason."""
    reasons = {
        name: "as --ignore says" if normalize_name(name) in excluded else "a row number" for name in dropped_tags
    }
    reasons.pop(target, None)
    for export in exports:
        reasons |= {name: column.reason for name, column in export.columns.items() if column.role == "ignore"}
    return list(reasons.items())


def _group_by_reason(columns: Sequence[tuple[str, str]]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, reason in dict.fromkeys(columns):
        groups.setdefault(reason, []).append(name)
    return [f"Left out ({reason}): {format_names(names, len(names))}" for reason, names in groups.items()]


def require_results(dataset: Dataset, settings: PrepareSettings) -> int:
    """Return the number of usable lab results, or raise `InputError` if they cannot train a model."""
    rows, results, zone = dataset.rows, dataset.results.drop_superseded(), settings.timezone
    if not len(results):
        raise InputError(f"There is no value of {settings.target!r} with a time or a known batch. Check the lab file.")
    if len(rows) < MIN_RESULTS:
        raise InputError(f"There are only {len(rows)} process rows; at least {MIN_RESULTS} are needed.")
    count = len(select_running_results(dataset))
    if not count and (align_results(rows, results, Cleaner.compute_max_gap(rows) / 2) < 0).all():
        process, lab = (_format_period(part.time, zone) for part in (rows, results))
        raise InputError(
            f"Lab and process times do not overlap: the process rows run from {process}, and the lab results from "
            f"{lab}. Export the same period, and check the date order, the time zone and the batch numbers."
        )
    if count < MIN_RESULTS:
        raise InputError(
            f"Too few lab results: {count} of the {len(results)} for {settings.target!r} fall on rows of a running "
            f"plant, and at least {MIN_RESULTS} are needed. Export a longer period."
        )
    if np.ptp(results.value) == 0:
        raise InputError(f"Every value of {settings.target!r} is {results.value[0]:g}, so there is nothing to learn.")
    return count


def _format_period(time: np.ndarray, zone: str | None) -> str:
    return f"{format_timestamp(time.min(), zone)} to {format_timestamp(time.max(), zone)}"


def _match_name(name: str, columns: list[str]) -> str:
    return next((column for column in columns if normalize_name(column) == normalize_name(name)), name)


def _check_ignored_names(exports: Sequence[Export], ignore: Sequence[str]) -> None:
    """Reject unknown column names, because a mistyped --ignore would leave a leaking tag in the model."""
    known = list(dict.fromkeys(name for export in exports for name in (*export.numbers, *export.columns)))
    if unknown := [name for name in ignore if _match_name(name, known) not in known]:
        raise InputError(f"{exports[0].name} has no column {format_names(unknown)}. It has {format_names(known, 30)}.")


def is_row_number(exports: Sequence[Export], name: str) -> bool:
    """Whether the column is a row number, which is no process signal and restarts in the next export."""
    columns = [export.numbers[name].to_numpy() for export in exports if name in export.numbers]
    return all(len(column) and (np.abs(np.diff(column)) == 1).all() and np.ptp(column) > MAX_RAMP for column in columns)


def _check_sampling_hour(lab: Sequence[Export], assembled: AssembledData, settings: PrepareSettings) -> None:
    for export in lab if settings.sampling_hour is None and assembled.dataset.rows.step < 86400 else []:
        if "time" in export.keys and len(dates := export.keys["time"][export.keys["time is a date"]]):
            raise InputError(
                f"{export.name}, line {dates.index[0]}: {dates.iloc[0]:%Y-%m-%d} is a date without a time of day. "
                "Say when such samples are taken, for instance --sampling-hour 6."
            )


def _delay_lab_tags(assembled: AssembledData, settings: PrepareSettings) -> None:
    """Give each tag that is another lab result the lab's delay or, if that is unknown, leave it out."""
    results = prepare_for_training(assembled.dataset, settings).results
    delay = format_duration(float(np.quantile(results.reported - results.time, 0.95)))
    for tag in find_lab_tags(assembled.dataset):
        finding = f"{tag!r} changes only with the lab results, so it is taken for one"
        if settings.feedback:
            settings.lab_tags = settings.lab_tags | {tag: delay}
            assembled.notes.append(f"{finding}, known {delay} late. If it is not, remove it from `lab_tags`.")
        elif len(settings.tags) > 1:
            settings.tags = [name for name in settings.tags if name != tag]
            assembled.notes.append(f"{finding} and left out. If it is not, add it to `tags`.")


def detect_filled_results(results: pd.DataFrame, settings: PrepareSettings, row_count: int) -> None:
    """Set `settings.held` and `settings.interpolated`. A target that fills a column of the process files is held."""
    ordered = results.sort_values("time")
    # Real results repeat at a detection limit, and where they are coarsely rounded.
    is_common = ordered["value"].isin(ordered["value"].mode()[:1])
    repeats = is_held(ordered)[~is_common].mean() > MIN_HELD_SHARE and ordered["value"].nunique() >= MIN_HELD_VALUES
    settings.held = bool(repeats or (settings.lab_in_process and 2 * len(ordered) > row_count))
    collinear = is_collinear(ordered)
    # Rounded values line up now and then by chance, but hardly ever five in a row.
    run_share = collinear.rolling(3).sum().eq(3).mean()
    above_chance = run_share > max(MIN_COLLINEAR_SHARE_IN_PROCESS, 5 * collinear.mean() ** 3)
    settings.interpolated = bool(run_share > MIN_COLLINEAR_SHARE or (settings.lab_in_process and above_chance))
