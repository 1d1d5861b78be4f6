"""Split text into words, also in scripts that have vowel marks or no spaces."""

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
# This is about the length of a word in Chinese, and keeps a person's name under three words.
LETTERS_PER_WORD = 1.5


@functools.cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    r"""Return the patterns of a spaced word, of a run of unspaced letters, and of one such letter.

    Each includes the letters' vowel marks. `re` leaves those out of `\w` and has no class for them,
    so they are listed, which is too slow to do on import.
    """
    marks = "".join(c for c in map(chr, range(2**16)) if unicodedata.category(c).startswith("M"))
    spaced, unspaced = rf"[^\W{_UNSPACED}]", f"{_UNSPACED_LETTER.pattern}[{marks}]*"
    word = f"{spaced}(?:{spaced}|[{marks}])+"
    return re.compile(word), re.compile(f"(?:{unspaced})+"), re.compile(unspaced)


def plain_words(text: str) -> list[str]:
    """Return the runs of two or more letters and digits, in lower case."""
    return re.findall(r"\w\w+", text.lower())


def split_words(text: str) -> list[str]:
    """Return the words in lower case.

    In a script without spaces, the words are taken to be each letter and each pair of neighbours.
    """
    if text.isascii():
        return plain_words(text)
    word, run, letter = _patterns()
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).lower()
    words = word.findall(text)
    for letters in map(letter.findall, run.findall(text)):
        words += [*letters, *map("".join, pairwise(letters))]
    return words


def count_words(text: str) -> float:
    """Return how many words a reader would see, as an estimate if the script has no spaces."""
    return max(len(text.split()), len(_UNSPACED_LETTER.findall(text)) / LETTERS_PER_WORD)
