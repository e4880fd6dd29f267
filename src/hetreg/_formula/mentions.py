"""What a formula's text mentions, found without parsing it."""

import re
from collections.abc import Sequence

QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""


def has_dot(text: str) -> bool:
    """Tell whether a formula has the dot that stands for all other columns."""
    return "." in text and bool(re.search(r"(?<![\w.])\.(?![\w.])", re.sub(QUOTED, "", text)))


def mentioned(names: Sequence[str], mentions: Sequence[str]) -> list[str]:
    """Pick the columns whose names occur in formulas or arguments; all, if a dot does."""
    if any(map(has_dot, mentions)):
        return list(names)
    text = " ".join(mentions)
    found = [name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]
    return found or list(names[:1])


def made_categorical(names: Sequence[str], formula: str) -> list[str]:
    """Pick the columns that a formula puts in C(...)."""
    inside = re.findall(r"(?<!\w)C\(\s*(?:`([^`]*)`|([\w.]+))\s*[,)]", formula)
    return [quoted or bare for quoted, bare in inside if (quoted or bare) in names]


def response_text(formula: str | None) -> str:
    """Give a formula's left side; nothing for a fit to arrays."""
    return (formula or "").partition("~")[0].strip()
