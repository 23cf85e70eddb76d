"""The reports' HTML templates. This module loads no plotting library, so that `promote` stays quick."""

import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from pipeline.report.verdict import format_amount

ENVIRONMENT = jinja2.Environment(loader=jinja2.PackageLoader("pipeline.report", ""), autoescape=True)


def mark_code(text: str) -> Markup:
    """Escape `text`, and turn each span in backticks into a `code` element."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def render_template(template: str, **content: Any) -> str:
    return ENVIRONMENT.get_template(template).render(format_amount=format_amount, mark_code=mark_code, **content)
