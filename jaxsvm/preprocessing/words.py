"""Text as its words, in scripts that have vowel marks or no spaces too."""

import functools
import re
import unicodedata
from itertools import pairwise

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han put no spaces between words. Hangul has spaces,
# but joins its particles to their words.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
    "\U00020000-\U000323af"
)
_UNSPACED_LETTER = re.compile(rf"(?=\w)[{_UNSPACED}]")
_INVISIBLE = re.compile("[\N{SOFT HYPHEN}\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}]")
_PLAIN_WORD = re.compile(r"\w\w+")
# About the length of a word in Chinese. A person's name stays under three words.
LETTERS_PER_WORD = 1.5


@functools.cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    r"""A spaced word, a run of unspaced letters, and one such letter, each with its marks.

    To `re`, a vowel mark is no part of `\w`, and there is no class for it.
    """
    marks = "".join(c for c in map(chr, range(2**16)) if unicodedata.category(c).startswith("M"))
    spaced, unspaced = rf"[^\W{_UNSPACED}]", f"{_UNSPACED_LETTER.pattern}[{marks}]*"
    word = f"{spaced}(?:{spaced}|[{marks}])+"
    return re.compile(word), re.compile(f"(?:{unspaced})+"), re.compile(unspaced)


def plain_words(text: str) -> list[str]:
    """The runs of two or more letters and digits, in lower case."""
    return _PLAIN_WORD.findall(text.lower())


def split_words(text: str) -> list[str]:
    """The words in lower case. Where a script has no spaces, they are letters and pairs of them."""
    if text.isascii():
        return plain_words(text)
    word, run, letter = _patterns()
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).lower()
    words = word.findall(text)
    for letters in map(letter.findall, run.findall(text)):
        words += [*letters, *map("".join, pairwise(letters))]
    return words


def count_words(text: str) -> float:
    """How many words a reader would see. It is an estimate where a script has no spaces."""
    return max(len(text.split()), len(_UNSPACED_LETTER.findall(text)) / LETTERS_PER_WORD)
