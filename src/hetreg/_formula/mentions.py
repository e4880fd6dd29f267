"""What a formula, a condition or a key mentions. Text that does not parse is no error here."""

import itertools
from collections.abc import Iterator, Sequence

from hetreg._formula.tokens import tokens


def names_in(text: str) -> Iterator[str]:
    """Give the words that may name columns: all names but those of functions."""
    words = list(tokens(text))
    for i, (token, following) in enumerate(itertools.pairwise(words)):
        in_q = token.kind == "string" and [w.text for w in words[i - 2 : i]] == ["Q", "("]
        if in_q or (token.may_be_name and following.text != "("):
            yield token.content


def has_dot(text: str) -> bool:
    """Tell whether a formula has the dot that stands for all other columns."""
    return "." in text and any(token.kind == "dot" for token in tokens(text))


def mentioned(names: Sequence[str], mentions: Sequence[str]) -> list[str]:
    """Pick the columns that formulas, conditions or keys such as "a:b" need; all, for a dot."""
    wanted = set(names).intersection(mentions)
    for text in set(mentions) - wanted:
        if has_dot(text):
            return list(names)
        wanted.update(names_in(text), map(str.strip, text.split(":")))
    return [name for name in names if name in wanted] or list(names[:1])


def made_categorical(names: Sequence[str], formula: str) -> list[str]:
    """Pick the columns that a formula puts in C(...)."""
    words, inside = list(tokens(formula)), set()
    for i, (token, following) in enumerate(itertools.pairwise(words)):
        opening = ["C", "(", "Q", "("] if token.kind == "string" else ["C", "("]
        if (
            following.text in (",", ")")
            and [w.text for w in words[i - len(opening) : i]] == opening
        ):
            inside.add(token.content)
    return [name for name in names if name in inside]


def response_text(formula: str | None) -> str:
    """Give a formula's left side; nothing for a fit to arrays."""
    text, depth = formula or "", 0
    for token in tokens(text):
        depth += (token.text in ("(", "{")) - (token.text in (")", "}"))
        if token.text == "~" and depth == 0:
            return text[: token.start].strip()
    return text.strip()
