"""The arguments of the commands that serve a plant."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.recipes import RECIPES

PRESETS = ("default", "paper", "quick")


def add_serving_commands(add_command: Callable[..., Any], common: argparse.ArgumentParser) -> None:
    add_command(
        "serve.up",
        "serve the API and the pages, and run Prefect with the nightly schedule",
        common,
        _build_serving_parser(),
    )

    add = add_command(
        "start.demo", "simulate a plant, train a sensor for it and write its report", _build_serving_parser()
    )
    add("--live", action="store_true", help="then serve the pages, and play the plant into them")
    add("--opcua", action="store_true", help="as --live, but play the plant through a local OPC UA server")
    add("--opcua-port", type=int, default=4840, help="of that server (default: 4840)")
    add(
        "plant",
        nargs="?",
        choices=RECIPES,
        help="default: granulation if its extra is installed, else auto",
    )
    add("--dir", type=Path, default=Path("labnow-demo"), help="the workspace to make (default: labnow-demo)")
    add("--preset", choices=PRESETS, help="default: quick for granulation, otherwise default")
    add("--noise", choices=("steady", "varied", "low-noise"), help="for pellets (default: varied)")
    add("--drift", choices=("ore", "fouling", "offset"), help="for pellets: what changes in the last fifth")

    add = add_command("opcua.opcua", "browse an OPC UA server, or check the configured nodes; it writes none", common)
    add(
        "action",
        choices=("browse", "check", "certificates"),
        help="list nodes; check each configured node; or show the server's certificate and labnow's own",
    )
    add("node", nargs="?", metavar="NODE", help="for browse: where to start (default: the Objects folder)")
    add("--depth", type=int, default=3, metavar="N", help="for browse: how many levels to list (default: 3)")
    add("--url", help="for browse and certificates: a server that params.yaml does not name yet")
    add("--security", choices=("sign-and-encrypt", "sign", "none"), help="with --url (default: sign-and-encrypt)")
    add("--server-certificate", metavar="PIN", help="with --url: its SHA-256 fingerprint, or its file")
    add("--user", help="with --url")
    add("--password-from", metavar="VARIABLE", help="with --user: the environment variable that holds the password")


def _build_serving_parser() -> argparse.ArgumentParser:
    parent = argparse.ArgumentParser(add_help=False)
    add = parent.add_argument_group("where to listen").add_argument
    add("--port", type=int, default=8000, help="of the API and the pages (default: 8000)")
    add("--host", default="127.0.0.1", help="default: this machine only")
    add("--tls-cert", type=Path, metavar="FILE", help="serve HTTPS with this certificate chain, in PEM format")
    add("--tls-key", type=Path, metavar="FILE", help="its private key")
    add("--prefect-port", type=int, help="default: 4200, or any that is free")
    add("--prefect-host", default="127.0.0.1", choices=("127.0.0.1", "0.0.0.0"), help="its password lets one run code")
    return parent
