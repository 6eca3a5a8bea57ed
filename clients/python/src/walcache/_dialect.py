"""Translates the URL parameters of other clients. docs/url-vectors.json has examples.

Only listed names are translated or dropped. Any other is left for the parser to refuse, so that a misspelt
parameter cannot turn TLS off. No message shows a value, since it could be a password.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from ._errors import ConfigError


class Dialect(NamedTuple):
    ignored: str
    """Names, with spaces between them, that only tune another client."""
    renamed: Mapping[str, str]
    phrases: Mapping[str, Mapping[str, str]]
    """For a parameter's values, with spaces between them, the `name=value` that they stand for, or nothing."""
    strictness: Sequence[str] = ()
    """Values of one parameter from lax to strict. Where two spellings give it, the stricter wins."""

    def translate(self, given: Iterable[tuple[str, str]]) -> dict[str, str]:
        pairs = [(name, value) for name, value in given if name not in self.ignored.split()]
        own = {name: value for name, value in pairs if name not in self.renamed and name not in self.phrases}
        for spelling, text in pairs:
            name, value = self._meaning(spelling, text)
            if name is None or own.setdefault(name, value) == value:
                continue
            if value not in self.strictness or own[name] not in self.strictness:
                raise ConfigError(f"{spelling} in the URL disagrees with another spelling of {name}: keep one")
            own[name] = max(value, own[name], key=self.strictness.index)
        return own

    def _meaning(self, name: str, value: str) -> tuple[str | None, str]:
        if name not in self.phrases:
            return self.renamed.get(name), value
        for words, meaning in self.phrases[name].items():
            if value.lower() in words.split():
                ours, _, value = meaning.partition("=")
                return ours or None, value
        raise ConfigError(f"{name} in the URL must be one of: {' '.join(self.phrases[name])}")


def split_query(query: str) -> list[tuple[str, str]]:
    """Unlike in a form, `+` is not a space here."""
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    if not all(equals for _, equals, _ in pairs):
        raise ConfigError("a parameter in the URL has no value: percent-encode any ? or & in a password")
    return [(unquote(name), unquote(value)) for name, _, value in pairs]
