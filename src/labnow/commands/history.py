"""`history`, apart from the other commands since it needs none of their numerical libraries."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from flows.registry.comparison import VersionComparison, compare_with_live
from flows.registry.store import Registry
from flows.workspace.paths import open_workspace, select_sensors


def run_history(options: Namespace) -> None:
    workspace = open_workspace(options.workspace)
    registries = [Registry(workspace, name) for name in select_sensors(workspace.list_known_sensors(), options.sensor)]
    if options.json:
        list_items = _list_decisions if options.decisions else _list_versions
        print(json.dumps([item for registry in registries for item in list_items(registry)], indent=1))
    for registry in [] if options.json else registries:
        state, comparisons = registry.state, compare_with_live(registry)
        print(registry.sensor if state.versions else f"{registry.sensor}: no version yet")
        for version, record in state.versions.items():
            scores = f"RMSE {record.rmse:.4g} (last lab value: {record.rmse_last_lab:.4g})"
            marks = "  simulated" * record.simulated + "  <- live" * (version == state.live)
            print(f"  {version:5} {_format_minute(record.created)}  {scores}{marks}")
            if state.live and version != state.live:
                print(f"        {_describe_comparison(comparisons.get(version), state.live)}")
        if shown := state.decisions if options.decisions else state.decisions[-10:]:
            print("  Decisions:" if shown == state.decisions else "  Latest decisions (--decisions shows all):")
        for decision in shown:
            reason = " ".join([*decision.reason.split(), *(decision.evidence.warnings or [])])
            user = f" ({decision.user})" if decision.user else ""
            print(f"  {_format_minute(decision.time)}  {decision.outcome}{user}: {reason}")


def _list_decisions(registry: Registry) -> list[dict[str, Any]]:
    return [decision.model_dump(mode="json") for decision in registry.state.decisions]


def _list_versions(registry: Registry) -> list[dict[str, Any]]:
    decisions, comparisons = _list_decisions(registry), compare_with_live(registry)
    return [
        {"sensor": registry.sensor, "version": version, **record.model_dump(exclude={"made_from"})}
        | {
            "current": version == registry.state.live,
            "comparison": asdict(comparisons[version]) if version in comparisons else None,
            "decisions": [each for each in decisions if each["version"] == version],
        }
        for version, record in registry.state.versions.items()
    ]


def _describe_comparison(comparison: VersionComparison | None, live: str) -> str:
    if comparison is None:
        return f"Its RMSE cannot be compared with that of {live}: their tests share too few results."
    return f"On the same {comparison.results:,} results: {comparison.rmse:.4g}, and {live} {comparison.rmse_live:.4g}."


def _format_minute(time: str) -> str:
    return time[:16].replace("T", " ")
