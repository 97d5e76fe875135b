"""MkDocs calls this, to make the reference pages."""

import inspect
import re
import subprocess
import sys

import griffe

import elsewhere
from elsewhere.core.settings import Settings
from elsewhere.neural.recipe import TableRecipe
from elsewhere.study.search.plan import built_in


class FencedExamples(griffe.Extension):
    """Shows a docstring's doctest as code. Markdown would take its prompts for quotations."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        """Rewrite the docstring of an object that the reference shows."""
        if obj.docstring and obj.path in ("elsewhere.api.compare", "elsewhere.api.fit"):
            # Their options are described once, and are added to their docstrings on import.
            obj.docstring.value = inspect.getdoc(getattr(elsewhere, obj.name)) or ""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value)


def commands() -> str:
    """Return the help of every command, as Markdown."""
    typer = [sys.executable, "-X", "utf8", "-m", "typer", "elsewhere.cli"]
    page = subprocess.check_output([*typer, "utils", "docs", "--name", "elsewhere"], encoding="utf-8")
    return page.partition("\n")[2]  # the page has its own title


def settings() -> str:
    """Return a section for the recipe and for each method, with a table of its settings."""
    sections = [f"## The recipe\n\nEvery neural method has these.\n\n{table(TableRecipe)}"]
    sections += [f"## `{name}`\n\n{kind.purpose()}\n\n{table(kind)}" for name, kind in built_in().items()]
    return "\n\n".join(sections)


def table(kind: type[Settings]) -> str:
    """Return a Markdown table of a class's settings."""
    rows = [
        (f"`{name}`", spec.about, f"`{spec.default}`", ", ".join(spec.choices), str(spec.search or ""))
        for name, spec in kind.declared().items()
    ]
    head = [("Setting", "Meaning", "Default", "Choices", "Searched"), ["---"] * 5] if rows else []
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in head + rows
    )


def on_page_markdown(markdown: str, **_: object) -> str:
    """Fill in each mark such as `<!-- generated: commands -->` on a page."""
    makers = {"commands": commands, "settings": settings}
    return re.sub(r"<!-- generated: (\w+) -->", lambda mark: makers[mark[1]](), markdown)
