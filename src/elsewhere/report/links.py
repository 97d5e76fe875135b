"""What was held out with a domain, in words."""

from elsewhere.core.errors import listing
from elsewhere.core.types import Json


def sentences(summary: Json) -> list[str]:
    """Return a sentence for the groups or copies that were held out, and one for the time."""
    links = summary.get("links", {})
    return [*_of_groups(links), *_of_time(links)]


def _of_groups(links: Json) -> list[str]:
    if not links.get("shares_groups"):
        return []
    kinds = [f"share their {links['group']}"] * bool(links["group"]) + ["are copies"] * links.get("copies", 0)
    rows = f"Rows that {' or '.join(kinds)}"
    if (blocks := links.get("blocks", links["passes"])) == 1:
        return [f"{rows} across domains were held out with each of their domains."]
    return [
        f"{rows} are mostly in several domains, so they were dealt into {blocks} blocks. A held-out domain "
        "was scored one block at a time, by models that had seen that block in no domain."
    ]


def _of_time(links: Json) -> list[str]:
    if not links.get("time"):
        return []
    if len(starts := links.get("stretches", [links["cutoff"]])) == 1:
        return [
            f"Models were trained on the other domains' rows before {links['time']} {starts[0]}, and scored "
            "on the held-out domain's rows from then on."
        ]
    return [
        f"A held-out domain was scored on {len(starts)} stretches of time, which begin at {listing(starts)} "
        f"(by {links['time']}). For each, models were trained on the other domains' earlier rows only."
    ]
