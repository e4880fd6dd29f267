"""The words of formulas and conditions. Whatever looks for names in them starts here."""

from __future__ import annotations

import codecs
import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, NoReturn, TypeVar, cast

from hetreg._base.errors import DataError

MAX_CHARACTERS = 500_000
MAX_DEPTH = 64  # far enough below Python's limit on recursion
_LONG_TEXT = 2000

# Beyond ASCII, all but spaces count as letters: accents and vowel signs are not in \w.
_LETTER = r"(?:[\w.]|[^\x00-\x7f\s])"
# No pattern backtracks, and an open quote takes all the rest, so scanning takes linear time.
_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<number>(?>[0-9]{{1,3}}(?:_[0-9]{{3}})+|[0-9]+\.?[0-9]*|\.[0-9]+)
            (?:[eE][-+]?[0-9]++)?+(?!{_LETTER}))
      | (?P<dot>\.(?!{_LETTER}))
      | (?P<name>{_LETTER}++)
      | (?P<backticked>`(?:[^`]|``)*+`)
      | (?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
      | (?P<unclosed>[`"'].*)
      | (?P<symbol>\*\*|//|[<>=!]=|%in%|&&|\|\||<>|.)
      | (?P<end>)
    )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(
    r"""\\(?:[\\'"nrt]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})"""
)
_ADVICE = {
    "=": "to compare, write ==",
    "<>": "write !=",
    "!": "write not",
    "%in%": "write in [...]",
    "[": "a formula cannot pick rows; compute a column first. Only iv takes [d ~ z]",
    "is": "to find missing values, write np.isnan(x)",
    **dict.fromkeys(["&&", "AND"], "write and"),
    **dict.fromkeys(["||", "OR"], "write or"),
}

Kind = Literal["number", "dot", "name", "backticked", "string", "unclosed", "symbol", "end"]
Parser = TypeVar("Parser", bound=Callable[..., object])


class Token(NamedTuple):
    """A word as it was typed, with any quotes, and where it starts."""

    kind: Kind
    text: str
    start: int

    @property
    def content(self) -> str:
        """The name or the string, without its quotes."""
        if self.kind == "backticked":
            return self.text[1:-1].replace("``", "`")
        if self.kind == "string":
            return _ESCAPE.sub(lambda m: codecs.decode(m[0], "unicode_escape"), self.text[1:-1])
        return self.text

    @property
    def may_be_name(self) -> bool:
        """Whether it names a column when it stands as a term, as even 1e3 does."""
        if self.kind == "number":
            return self.text.replace("_", "e").isalnum() and not self.text.isdigit()
        return self.kind in ("name", "backticked")


def tokens(text: str, start: int = 0) -> Iterator[Token]:
    """Split any text into tokens. The last is of the kind "end"."""
    for match in _TOKEN.finditer(text, start):
        kind = cast(Kind, match.lastgroup)
        yield Token(kind, match[kind], match.start(kind))
        if kind == "end":
            return


def backticked(name: str) -> str:
    """Spell any name so that a formula reads it as that column."""
    return "`" + name.replace("`", "``") + "`"


def shortened(text: str) -> str:
    """Cut a text down to what a message can show."""
    return text if len(text) <= 200 else f"{text[:150]} ... {text[-40:]}"


def cached_by_text(parse: Parser) -> Parser:
    """Remember many short texts, but few long ones, whose trees are large."""
    short, long = functools.lru_cache(256)(parse), functools.lru_cache(4)(parse)

    @functools.wraps(parse)
    def cached(text: str, *others: object) -> object:
        return (long if len(text) > _LONG_TEXT else short)(text, *others)

    return cast(Parser, cached)


class Scanner:
    """A parser's place in a text. `title` says what the text is, for messages."""

    def __init__(self, text: str, title: str, start: int = 0) -> None:
        if len(text) > MAX_CHARACTERS:
            raise DataError(
                f"{title} has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}"
            )
        self.text, self._title, self._depth = text, title, 0
        self._tokens = tokens(text, start)
        self.current = next(self._tokens)
        self.following = next(self._tokens, self.current)

    def advance(self) -> Token:
        """Give the current token, and move past it."""
        token, self.current = self.current, self.following
        self.following = next(self._tokens, self.current)
        return token

    def take(self, *symbols: str) -> str | None:
        """Move past the current token if it is one of these."""
        return self.advance().text if self.current.text in symbols else None

    def expect(self, symbol: str) -> None:
        """Move past a token that must come now; "" is the end."""
        if self.take(symbol) is None:
            self.unexpected()

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """Count one more level of recursion."""
        self._depth += 1
        self.check_depth(self._depth)
        yield
        self._depth -= 1

    def check_depth(self, depth: int) -> None:
        """Refuse nesting that could overflow the stack."""
        if depth > MAX_DEPTH:
            self.fail(f"it is nested too deeply; the limit is {MAX_DEPTH} levels")

    def unexpected(self) -> NoReturn:
        """Refuse the current token."""
        token = self.current
        if token.kind == "end":
            self.fail("it ends too early")
        if token.kind == "unclosed":
            self.fail(f"the {token.text[0]} at character {token.start + 1} is never closed")
        advice = _ADVICE.get(token.text, "a name with spaces or symbols goes in `backticks`")
        self.fail(f"unexpected {shortened(token.text)!r} at character {token.start + 1}; {advice}")

    def fail(self, reason: str) -> NoReturn:
        """Refuse the text."""
        raise DataError(f"cannot parse {self._title} {shortened(self.text)!r}: {reason}")
