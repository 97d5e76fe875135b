"""A finding: one problem that `check` or `monitor` reports."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from elsewhere.core.phrasing import printable

FindingKind: TypeAlias = Literal[
    "leak", "identifier", "disguised-missing", "wild-value", "duplicates", "periods", "shared-dates",
    "rare-outcome", "tiny-domain", "tiny-class", "label-shift", "near-constant", "reveals-domain",
    "missing-pattern", "odd-channel", "changing-relation", "other-language", "few-events",
    "short-follow-up", "uneven-weights", "weight-column", "long-table",
    "absent-column", "unreadable-cells", "empty-column", "repeated-value", "other-units", "other-codes",
    "out-of-range", "unlike-training", "prediction-shift",
]  # fmt: skip


@dataclass(frozen=True)
class Finding:
    """A problem that `check` or `monitor` found in the data, such as a column that gives the target away.

    Attributes:
        kind: `leak`, `identifier`, `disguised-missing`, `wild-value`, `duplicates`, `periods`,
            `shared-dates`, `rare-outcome`, `tiny-domain`, `tiny-class`, `label-shift`, `near-constant`,
            `reveals-domain`, `missing-pattern`, `odd-channel`, `changing-relation`, `other-language`,
            `few-events`, `short-follow-up`, `uneven-weights`, `weight-column` or `long-table`.
            From `monitor`, `absent-column`, `unreadable-cells`, `empty-column`, `repeated-value`,
            `other-units`, `other-codes`, `out-of-range`, `unlike-training` or `prediction-shift`.
        columns: the columns that it is about.
        message: what was found, as a sentence.
        fix: what to do about a fault, or else what the finding means for a model. Printing gives both.

    >>> import pandas as pd
    >>> import elsewhere as ew
    >>> rows = pd.DataFrame({"site": list("ab") * 100, "ill": list("nnyy") * 50})
    >>> rows["treated"] = rows["ill"]
    >>> finding = ew.check(rows, target="ill", domain="site")[0]
    >>> finding.kind, finding.columns
    ('leak', ('treated',))
    """

    kind: FindingKind
    columns: tuple[str, ...]
    message: str
    fix: str

    def __str__(self) -> str:
        return printable(f"{self.message} {self.fix}")
