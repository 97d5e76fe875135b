"""Write the tables and figures of reproduction.md from the result files in the folder beside it.

To record a new result, copy its JSON file into that folder, mark its place on the page, and run this.
"""

import re
from dataclasses import replace
from pathlib import Path

from elsewhere.core.files import read_json
from elsewhere.core.phrasing import for_markdown
from elsewhere.report import grids
from elsewhere.research import reproduction

PAGE, RESULTS = Path(__file__).with_name("reproduction.md"), Path(__file__).with_name("reproduction")


def section(stem: str) -> str:
    result = read_json(RESULTS / f"{stem}.json")
    tables = reproduction.tables(result)
    is_drawn = [bool(table["axes"]) for table in result["tables"]]
    parts = [
        grids.markdown(replace(t, notes=())) for t, drawn in zip(tables, is_drawn, strict=True) if not drawn
    ]
    if any(is_drawn):
        parts.insert(0, f"![{result['source']}]({RESULTS.name}/{stem}.svg)\n")
    notes = [*dict.fromkeys(note for table in tables for note in table.notes), *reproduction.remarks(result)]
    return "\n".join([*parts, *(f"- {for_markdown(note)}" for note in notes)])


def page() -> str:
    return re.sub(
        r"<!-- ([\w-]+) -->\n.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n{section(match[1])}\n<!-- end -->",
        PAGE.read_text("utf-8"),
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    for result in reproduction.read(RESULTS):
        if picture := reproduction.figure(result, "svg"):
            (RESULTS / f"{reproduction.stem(result)}.svg").write_bytes(picture)
