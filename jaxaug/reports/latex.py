"""Any text as LaTeX that pdfLaTeX sets with no package, and in which nothing is a command."""

import re
import unicodedata

_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc", strict=True)
)


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    return rf"$\{name.title() if letter.isupper() else name}$"


_SPELLED = {
    **{c: "\\" + c for c in "&%$#_{}"},
    # Braces keep these from being an argument of the line break before them, or a ligature.
    **{c: f"{{{c}}}" for c in "[*`"},
    **{letter: _greek(letter) for letter in _GREEK},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "η_θ": r"$\eta_\theta$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "–": "--",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_SPECIAL = re.compile(r"η_θ|-(?=-)|(?<![^\s(])-(?=\.?\d)|[^-]", re.DOTALL)


def escaped(text: str) -> str:
    """A character that has no such form, as in Chinese, becomes its code point: (U+732B)."""
    return _SPECIAL.sub(_spelled, unicodedata.normalize("NFC", text))


def _spelled(match: re.Match[str]) -> str:
    if (text := match[0]) == "-":
        return "-{}" if match.string[match.end()] == "-" else "$-$"
    if text in _SPELLED or " " <= text <= "~":
        return _SPELLED.get(text, text)
    letter, *marks = list(unicodedata.normalize("NFD", text))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(text):04X})"
