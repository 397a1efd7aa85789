"""A document's translation is that of each sentence alone, in the document's layout."""

import re

import pytest
from command_line import T5

FLAGS = ["--max-tokens", 8, "--ignore-eos", "--prompt-prefix", "say: ", "--threads", 1]
SENTENCE = re.compile(r"<([^>]*)>")
# The sentences are in angle brackets.
DOCUMENTS = {
    "paragraphs": "<Good morning.> <The shop opens at nine.> <Bring your bag.>\n\n<Thank you.> <See you soon.>",
    "abbreviations": "<Dr. Smith met Mrs. Jones of the U.S. Navy, e.g. at 3.30.> <J. R. Lee works at NASA.> <No.>",
    "quotes": '<"Is it open?"> <She said no.> <It is shut!>',
    "wraps": "<The shop opens\nat nine.>\n<Our neighbour of many years, whom all of us know as\nMary, has the key.>",
    "heading": "<Opening hours>\n<The shop opens at nine on every day of the week but one.>",
    "lists": "# <Shopping>\n\n1. <Buy milk.> <Pay.>\n  - <eggs>\n---\n\n\n<milk>\n<bread>\n\n42",
    "lower case": "<hello there.> <we sell tea, e.g. green.> <come back.>\n\n<It is new.> <iPhones cost approx. ten.>",
    "ends in an abbreviation": "<So am I.> <We live in the U.S.> <The Dr. Lee whom you know does not.>",
    "words that lists take for abbreviations": "<OK.> <Call Joe.> <Go.> <Wait here.>",
    "lettered list": "a) <Buy milk.>\nb) <Pay.>\n(1) <Open it>\n(2) <Shut it>",
    "addresses": "<See https://example.com/a?B=1 for more.>\nhttps://example.com/page",
    "indented wrap": "- <This item is long enough to fill all of its line.>\n  <It goes on.>",
    "russian": "<\u042f \u0434\u043e\u043c\u0430.> <\u0422\u044b \u0442\u0443\u0442?>",
}


def translation(unspool, document: str, *flags) -> str:
    requests = [{"prompt": sentence.replace("\n", " ")} for sentence in SENTENCE.findall(document)]
    texts = (result["choices"][0]["text"] for result in unspool.results(T5, requests, *FLAGS, *flags))
    return SENTENCE.sub(lambda _: re.sub("[\r\n]", " ", next(texts)).strip(" "), document) + "\n"


def source(document: str) -> str:
    return SENTENCE.sub(r"\1", document)


@pytest.mark.parametrize("name", DOCUMENTS)
def test_each_sentence_is_translated_in_its_place(unspool, name):
    out, log = unspool.run("translate", T5, *FLAGS, "--", source(DOCUMENTS[name]))
    assert out == translation(unspool, DOCUMENTS[name])
    assert f"\n{DOCUMENTS[name].count('<')} done, 0 failed" in log


def test_every_way_of_saving_a_document_gives_the_same(unspool):
    document = DOCUMENTS["paragraphs"] + "\n\n" + DOCUMENTS["abbreviations"]
    expected = translation(unspool, document, "--num-beams", 2)
    text = source(document) + "\n"
    words = ["translate", T5, *FLAGS, "--num-beams", 2]
    assert unspool.run(*words, "-", feed=text.encode())[0] == expected
    for content in (
        text.replace("\n", "\r\n").encode("utf-16"),
        text.replace("\n", " \r").encode("utf-8-sig"),
        (text.replace(" ", "\u00a0") + "\n\n").encode(),
    ):
        unspool.run(*words, "--input", unspool.file("in.md", content), "--output", "out")
        assert (unspool.folder / "out").read_bytes().decode() == expected


def test_sentences_need_no_space_between_them(unspool):
    assert "\n2 done" in unspool.run("translate", T5, "\u4e0b\u96e8\u3002\u56de\u5bb6\u3002", *FLAGS)[1]


@pytest.mark.parametrize(
    ("lines", "whole"),
    [
        (["> It is in the large room of", "> the main building."], "> It is in the large room of the main building."),
        (["\u4e0b\u96e8" * 15, "\u56de\u5bb6\u3002"], "\u4e0b\u96e8" * 15 + "\u56de\u5bb6\u3002"),
    ],
    ids=["quotation", "chinese"],
)
def test_a_wrapped_sentence_is_the_same_sentence(unspool, lines, whole):
    def run(text):
        out, log = unspool.run("translate", T5, text, *FLAGS)
        return out, re.search(r"\d+ done, 0 failed; \d+ prompt tokens", log)[0]

    assert run("\n".join(lines)) == run(whole)


def test_the_source_language_adds_its_abbreviations(unspool):
    words = ["translate", T5, "Wir essen ggf. Brot. Ja.", *FLAGS]
    assert "\n3 done" in unspool.run(*words)[1]
    assert "\n2 done" in unspool.run(*words, "--source-language", "de-AT")[1]
    assert "--source-language" in unspool.error(*words, "--source-language", "german")


def test_a_long_document_keeps_its_order(unspool):
    document = "\n".join(f"<Line {i} is here.>" for i in range(1100))
    out = unspool.run("translate", T5, "-", *FLAGS, "--max-tokens", 3, feed=source(document).encode())[0]
    texts = unspool.results(T5, [{"prompt": text} for text in SENTENCE.findall(document)], *FLAGS, "--max-tokens", 3)
    for line, result, sentence in zip(out.split("\n")[:-1], texts, SENTENCE.findall(document), strict=True):
        assert line == (re.sub("[\r\n]", " ", result["choices"][0]["text"]).strip(" ") or sentence)


def test_a_sentence_that_fails_stays_and_is_named(unspool):
    long = "X" + "x" * 99 + "."
    out, log = unspool.run("translate", T5, f"Hi.\n\n{long}", *FLAGS, "--context", 32, status=2)
    assert out == translation(unspool, f"<Hi.>\n\n{long}")
    assert "line 3: " in log
    output = unspool.file("out", b"earlier")
    unspool.run("translate", T5, long, "--context", 32, "--output", output, status=2)
    unspool.run("translate", T5, "", "--output", output)
    assert output.read_bytes() == b"earlier"


def test_what_is_no_document_is_refused(unspool):
    assert "generate" in unspool.error("translate", T5, "--input", unspool.file("q.csv", b"text\na\n"))
    path = unspool.file("in.txt", b"Hi.")
    assert "same file" in unspool.error("translate", T5, "--input", path, "--output", path)
    assert "UTF-8" in unspool.error("translate", T5, b"caf\xe9")
