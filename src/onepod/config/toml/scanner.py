"""TOML's smallest parts: blanks, keys, strings and numbers."""

from __future__ import annotations

import re

from onepod.model.errors import UsageError

_BARE = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-")
_WORD = _BARE | frozenset("+.:")
_BLANKS = frozenset(" \t\u00a0\ufeff")  # the last two come with text pasted or joined together
_CURLY = frozenset("\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb")
_ESCAPES = dict(zip('btnfre"\\', '\b\t\n\f\r\x1b"\\', strict=True))
_HEX_WIDTHS = {"x": 2, "u": 4, "U": 8}
_STRAIGHTEN = 'Replace the curly quotes with straight ones (").'
_DIGITS = "[0-9](_?[0-9])*"
_NUMBER = rf"[+-]?(inf|nan|(0|[1-9](_?[0-9])*)(\.{_DIGITS})?([eE][+-]?{_DIGITS})?)"
_BASED = "0x[0-9a-fA-F](_?[0-9a-fA-F])*|0o[0-7](_?[0-7])*|0b[01](_?[01])*"
_TIME = r"[0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]+)?)?"
_DATE = rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}([Tt ]{_TIME}([Zz]|[+-][0-9]{{2}}:[0-9]{{2}})?)?|{_TIME}"


class Scanner:
    """A position in a text whose lines end in \\n."""

    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self.at = 0
        self.line = 1

    def error(self, message: str, *hints: str, line: int = 0) -> UsageError:
        return UsageError(f"{self.name}:{line or self.line}: {message}", *hints)

    def expected(self, what: str, hint: str = "") -> UsageError:
        found = self.peek()
        if found in _CURLY:
            hint = _STRAIGHTEN
        elif self.text.startswith("```", self.at):
            hint = "This is a Markdown code fence. Remove the lines that start with ```."
        shown = {"": "the end of the file", "\n": "the end of the line"}.get(found, repr(found))
        return self.error(f"expected {what}, found {shown}", hint)

    def peek(self) -> str:
        return self.text[self.at : self.at + 1]

    def take(self, word: str) -> bool:
        if not self.text.startswith(word, self.at):
            return False
        self.at += len(word)
        self.line += word == "\n"
        return True

    def run_of(self, characters: frozenset[str]) -> str:
        text, start, at = self.text, self.at, self.at
        while text[at : at + 1] in characters:
            at += 1
        self.at = at
        return text[start:at]

    def skip_blanks(self) -> None:
        """Moves past spaces and a comment, but not past the line's end."""
        self.run_of(_BLANKS)
        if self.peek() == "#":
            end = self.text.find("\n", self.at)
            self.at = len(self.text) if end < 0 else end

    def skip_lines(self) -> None:
        self.skip_blanks()
        while self.take("\n"):
            self.skip_blanks()

    def key(self) -> list[str]:
        """The parts of a dotted key."""
        parts = []
        while True:
            self.skip_blanks()
            if self.peek() in ('"', "'"):
                parts.append(self.string())
            elif word := self.run_of(_BARE):
                parts.append(word)
            else:
                raise self.expected("a key", "A line is key = value, a [table] or a # comment.")
            self.skip_blanks()
            if not self.take("."):
                return parts

    def string(self) -> str:
        quote, start, line = self.peek(), self.at, self.line
        long = self.take(quote * 3)
        self.take("\n" if long else quote)
        out: list[str] = []
        while (char := self.peek()) and (long or char != "\n"):
            if char == quote:
                if not long:
                    self.at += 1
                    return "".join(out)
                quotes = self.run_of(frozenset(quote))
                if len(quotes) >= 3:
                    return "".join(out) + quotes[3:]
                out.append(quotes)
                continue
            self.at += 1
            self.line += char == "\n"
            out.append(self._escape() if char == "\\" and quote == '"' else char)
        curly = not _CURLY.isdisjoint(self.text[start : self.at])
        hint = _STRAIGHTEN if curly else f"End it with {quote * (3 if long else 1)}."
        raise self.error("this string is not closed", hint, line=line)

    def _escape(self) -> str:
        char = self.peek()
        if char in _ESCAPES:
            self.at += 1
            return _ESCAPES[char]
        if width := _HEX_WIDTHS.get(char):
            digits = self.text[self.at + 1 : self.at + 1 + width]
            if len(digits) == width and not digits.strip("0123456789abcdefABCDEF"):
                code = int(digits, 16)
                if code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF:
                    self.at += 1 + width
                    return chr(code)
        self.run_of(_BLANKS)
        if self.peek() != "\n":
            raise self.error(
                f"\\{char} is not an escape",
                "For a backslash, write \\\\ or put the string in single quotes.",
            )
        while self.take("\n"):
            self.run_of(_BLANKS)
        return ""

    def word(self) -> tuple[bool | int | float | str, str]:
        """An unquoted value and how it was written. A date or a time stays text."""
        start = self.at
        word = self.run_of(_WORD)
        if word.lower() in ("true", "false"):
            return word.lower() == "true", word.lower()
        if word.isdigit() and len(word) < 100 and (word == "0" or word[0] != "0"):
            return int(word), word
        if not word:
            raise self.expected("a value", "Text goes in quotes.")
        if len(word) < 100 and re.fullmatch(_NUMBER, word):
            return (
                int(word) if word.lstrip("+-").replace("_", "").isdigit() else float(word)
            ), word
        if re.fullmatch(_BASED, word):
            return int(word, 0), word
        if date := re.compile(_DATE).match(self.text, start):
            self.at = date.end()
            return date[0], date[0]
        # The word is not shown: it may be a token that someone pasted under [env].
        raise self.error(
            "this value needs quotes", 'Write text as "text", and yes or no as true or false.'
        )
