"""Fills the templates, and writes the pages of `monitor` and `evaluate`, which need no study's machinery."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from elsewhere.core.errors import InputError
from elsewhere.core.files import remove_drafts_of, write_text

MARK = '<meta name="generator" content="elsewhere {}">'  # by which a command knows its own pages
TEMPLATES = Environment(
    loader=PackageLoader("elsewhere.report", "templates"), autoescape=True, undefined=StrictUndefined
)


def template(name: str, **values: object) -> str:
    """Return a template, filled with these values."""
    return TEMPLATES.get_template(name).render(values)


def require_replaceable(out: Path, command: str) -> None:
    """Refuse to replace any file but an earlier page of this command, as a scheduled job leaves behind."""
    if out.suffix.lower() not in (".html", ".htm"):
        other = " For JSON, use --json." if command == "monitor" else ""
        raise InputError(f"--out writes a page, so its name must end in .html, unlike {out}.{other}")
    if out.exists() and not (out.is_file() and MARK.format(command).encode() in out.read_bytes()):
        raise InputError(f"--out {out} holds something other than a page of {command}. Name a new file.")


def write_page_of(command: str, out: Path, **values: object) -> None:
    """Write a command's page, from the template of its name."""
    write_text(out, template(f"{command}.html", mark=MARK.format(command), **values))
    remove_drafts_of(out)
