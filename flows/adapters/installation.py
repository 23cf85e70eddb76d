"""The installed versions of labnow and its libraries. Through installed.txt, every stage depends on them."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

import pipeline
from flows.adapters.files import write_atomically

LIBRARIES = "labnow numpy scipy pandas numba scikit-learn lightgbm treelite keras torch xgboost-cpu xgboost shap optuna"


@cache
def list_versions() -> dict[str, str]:
    """As of the first call, which is when this process loaded them."""
    digest = hashlib.sha256()
    for package in (Path(pipeline.__path__[0]), Path(__file__).parents[1]):
        for file in sorted(package.rglob("*"), key=Path.as_posix):
            if file.suffix in {".py", ".html"}:
                digest.update(file.read_bytes())
    versions = {name: each.version for name in LIBRARIES.split() for each in metadata.distributions(name=name)}
    return versions | {"source": digest.hexdigest()[:16]}


def matches_installation(file: Path) -> bool:
    return file.exists() and file.read_text() == _format_versions()


def record_installation(file: Path) -> None:
    if not matches_installation(file):
        write_atomically(file, _format_versions())


def _format_versions() -> str:
    return "".join(f"{name} {version}\n" for name, version in list_versions().items())
