"""Write src/tokenizer/regex/unicode_sets.inc by asking the `tokenizers` package about every code point.

That package takes its Unicode data from four libraries of three Unicode versions, and the system's PCRE2 and utf8proc
bring two more. Only sets measured from the package give its ids on every machine.
"""

import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path

import tokenizers
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

OUTPUT = Path(__file__).resolve().parents[1] / "src/tokenizer/regex/unicode_sets.inc"
CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
SUBCATEGORIES = {"L": "ultmo", "M": "nce", "N": "dlo", "P": "cdseifo", "S": "mcko", "Z": "slp", "C": "cfo"}


def matching(pattern: str) -> set[str]:
    """The characters that a class of the pattern language holds."""
    return set(normalizers.Replace(Regex(f"[^{pattern}]+"), "").normalize_str("".join(CHARACTERS)))


def numeric(candidates: list[str]) -> set[str]:
    """The characters that the Digits pre-tokenizer isolates."""
    words = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str("aa".join(candidates))
    return {word for word, _ in words if len(word) == 1}


def punctuation(candidates: list[str]) -> set[str]:
    """The characters that the Punctuation pre-tokenizer isolates."""
    words = pre_tokenizers.Punctuation().pre_tokenize_str("aa".join(candidates))
    return {word for word, _ in words if len(word) == 1}


def word(candidates: list[str]) -> set[str]:
    """The characters that keep a neighbouring `single_word` token from matching."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.add_tokens([AddedToken("<>", single_word=True)])
    found = tokenizer.encode("".join(f"{character}<> " for character in candidates)).offsets
    return set(candidates) - {candidates[begin // 4] for begin, _ in found}


def normalizing(candidates: list[str]) -> set[str]:
    """The characters that decompose, are part of a decomposition, or have a combining class."""
    nfd, nfkd = normalizers.NFD().normalize_str, normalizers.NFKD().normalize_str
    result: set[str] = set()
    for character in candidates:
        # The marks of the highest and the lowest class change places unless a character of class 0 parts them.
        probe = f"\u0345{character}\u0334"
        if nfkd(character) != character or nfd(probe) != probe:
            result.update(character, nfkd(character))
    return result


def changed_by_bert(candidates: list[str], step: str, change: Callable[[str, str], bool]) -> set[str]:
    """The characters for which one step of BertNormalizer makes such a change."""
    steps = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
    normalize = normalizers.BertNormalizer(**steps | {step: True}).normalize_str
    return {character for character in candidates if change(character, normalize(character))}


def entry(name: str, characters: Iterable[str]) -> str:
    ranges: list[list[int]] = []
    for code in sorted(map(ord, characters)):
        if ranges and ranges[-1][1] == code - 1:
            ranges[-1][1] = code
        else:
            ranges.append([code, code])
    text = " ".join(f"{first:X}" if first == last else f"{first:X}-{last:X}" for first, last in ranges)
    lines = "\n".join(f' "{line} "' for line in textwrap.wrap(text, 114, break_on_hyphens=False))
    return f'{{"{name}",\n{lines}}},\n'


def main() -> None:
    # Unicode assigns nothing but private use outside these planes.
    candidates = [character for character in CHARACTERS if ord(character) >> 16 in (0, 1, 2, 3, 14)]
    categories = [major + minor for major, minors in SUBCATEGORIES.items() for minor in minors]
    sets = {name: matching(rf"\p{{{name}}}") for name in categories}
    sets["space"] = matching(r"\s")
    sets["numeric"] = numeric(candidates)
    sets["punctuation"] = punctuation(candidates)
    sets["word"] = word(candidates)
    sets["normalizing"] = normalizing(candidates)
    sets["control"] = changed_by_bert(CHARACTERS, "clean_text", lambda _, result: not result)
    sets["accent"] = changed_by_bert(candidates, "strip_accents", lambda _, result: not result)
    sets["chinese"] = changed_by_bert(candidates, "handle_chinese_chars", lambda own, result: own != result)
    header = f"// Written by scripts/make_unicode_sets.py from tokenizers {tokenizers.__version__}. Do not edit.\n"
    OUTPUT.write_text(header + "".join(entry(name, characters) for name, characters in sets.items()))


if __name__ == "__main__":
    main()
