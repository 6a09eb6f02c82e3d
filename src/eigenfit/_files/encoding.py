"""The character encoding of a text file."""

import codecs
import re

#: The codecs that are recognised, and the names that messages give them.
_NAMES = {
    "utf-8": "UTF-8",
    "cp1252": "Windows-1252",
    "cp1250": "Windows-1250",
    "cp1251": "Windows-1251",
    "cp932": "CP932",  # Shift-JIS, as Windows writes it
}
_WORD = re.compile(rb"[@-\xff]{2,}")
#: Signs that stand next to letters in any language.
_SIGNS = "€…‘’“”•–—™\xa0©®°±²µ".encode("cp1252")


def detect_encoding(sample: bytes, is_whole: bool) -> str:
    """The encoding of a file that starts with `sample`, by a name that Python knows.

    The detector's statistics are those of prose, so it is shown only the words that have letters
    beyond ASCII. Among digits and delimiters, it would take the sign in "£12" for a Polish letter.
    """
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "UTF-16"
    if sample.isascii():
        return "UTF-8"
    import chardet

    words = _WORD.findall(sample if is_whole else sample.rpartition(b"\n")[0])
    text = b"".join(
        word + b"\n" for word in dict.fromkeys(words) if not word.translate(None, _SIGNS).isascii()
    )
    guess = chardet.detect(text, include_encodings=_NAMES, empty_input_encoding="cp1252")
    return _NAMES[codecs.lookup(guess["encoding"] or "cp1252").name]
