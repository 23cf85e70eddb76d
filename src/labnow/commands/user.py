"""`user add`, `user list` and `user remove`."""

import json
from argparse import Namespace

from flows.adapters.console import log_progress
from flows.workspace.audit import get_command_actor
from flows.workspace.paths import open_workspace
from flows.workspace.users import Role, add_user, read_users, remove_user


def run_add(options: Namespace) -> None:
    workspace, actor = open_workspace(options.workspace), get_command_actor(options.reason)
    print(add_user(workspace, options.name, Role(options.role), actor), flush=True)
    log_progress(f"Added the {options.role} {options.name}. The token is shown only once.")


def run_list(options: Namespace) -> None:
    users = read_users(open_workspace(options.workspace).users_file)
    if options.json:
        print(json.dumps([user.model_dump(exclude={"token_sha256"}) for user in users], indent=1))
        return
    if not users:
        log_progress("No users yet. Add one with `labnow user add NAME --role ROLE`.")
    width = max((len(user.name) for user in users), default=0)
    for user in users:
        print(f"{user.name:{width}}  {user.role:8}  since {user.created[:10]}")


def run_remove(options: Namespace) -> None:
    remove_user(open_workspace(options.workspace), options.name, get_command_actor(options.reason))
    print(f"Removed {options.name}. The token no longer works.")
