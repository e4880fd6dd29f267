"""One spelling for the name of a term or a coefficient, however it was typed."""

import re

from hetreg._base.errors import DataError
from hetreg._formula.functions import ROWWISE
from hetreg._formula.syntax import CONSTANTS, read_call
from hetreg._formula.tokens import MAX_CHARACTERS, Scanner, tokens
from hetreg._formula.transforms import STATEFUL

_FUNCTIONS = {"C", "Q", *ROWWISE, *STATEFUL}
# Up to the next colon. What is in square brackets is a level, which may hold anything.
_REST_OF_FACTOR = re.compile(r"[^:\[]*+(?:\[.*?(?:\]\s*+(?=:|\Z)|\Z))?", re.DOTALL)


def canonical(name: str) -> str:
    """Spell a term's or a coefficient's name as a fit does: "I(x^2) : g" is "I(x ** 2):g".

    Text that is no such name comes back much as it is. A fit's own names keep any needless
    backticks of its formula, as in "log(`x`)", so apply this to both sides of a comparison.
    """
    factors, position = [], 0
    while position <= len(name) <= MAX_CHARACTERS:
        try:
            head, position = _head(name, position)
        except DataError:
            break
        rest = _REST_OF_FACTOR.match(name, position)
        assert rest
        factors.append(head + rest[0].strip())
        position = rest.end() + 1
    return ":".join(factors) if position > len(name) else name.strip()


def _head(name: str, start: int) -> tuple[str, int]:
    """Spell a call or a backticked name, if one starts here, and tell where it ends."""
    scanner = Scanner(name, "the name", start)
    if scanner.current.kind == "backticked":
        return scanner.advance().content, scanner.current.start
    if scanner.current.text in _FUNCTIONS and scanner.following.text == "(":
        return _without_needless_backticks(read_call(scanner).text), scanner.current.start
    return "", start


def _without_needless_backticks(text: str) -> str:
    parts, end = [], 0
    for token in tokens(text):
        if token.kind == "backticked" and token.content not in CONSTANTS:
            bare = next(tokens(token.content))
            if bare.kind == "name" and bare.text == token.content:
                parts += [text[end : token.start], bare.text]
                end = token.start + len(token.text)
    return "".join(parts) + text[end:]
