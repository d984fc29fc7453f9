import pytest

from sonant.errors import InputError
from sonant.text import Reading, read_pieces
from tests.text.listening import live, pieces, sentences, texts


@pytest.mark.parametrize(
    ("language", "text", "count"),
    [
        ("en", "The U.S. Army left the U.K. They sailed at 5 p.m. Monday.", 2),
        ("en", "Try Plan B. It works. So do I. Ask John F. Kennedy.", 4),
        ("en", '"Not very. I am sure. Go on." He left.', 4),
        ("en", "Wait... what is Node.JS for? No. Take No. 5.", 3),
        ("en", "i think so. ok then", 2),
        ("en", "**Done.** Next.[1] Last.", 3),
        ("de", "Der 3. Platz ging z. B. an ihn. Es war 1999. Dann kam er.", 3),
        ("fr", "M. Roy est là. « Oui ! » dit-il. Bon.", 3),
        ("ru", "Это т. е. дом на ул. Ленина. Да.", 2),
        ("zh", "他说：“走吧！”我们走了。", 2),
        ("ja", "「はい。」と言った。次です。", 2),
        ("ar", "كيف حالك؟ أنا بخير.", 2),
    ],
)
def test_sentence_count(language, text, count):
    assert len(sentences(text, language)) == count


def test_whole_sentences_are_packed_up_to_the_limit_but_not_across_paragraphs():
    read = pieces("One two. Three four. Five six.\n\nEnd.", limit=25)
    assert [(piece.text, piece.ending) for piece in read] == [
        ("One two. Three four.", "sentence"),
        ("Five six.", "paragraph"),
        ("End.", "paragraph"),
    ]


def test_the_limit_holds_when_lengths_do_not_add_up():
    assert texts("Aa bb. Cc dd.", limit=12) == ["Aa bb.", "Cc dd."]


@pytest.mark.parametrize(
    ("text", "first", "ending"),
    [
        ("We left the town at dawn, the road was wet.", "We left the town at dawn,", "clause"),
        ("red green blue pink grey teal plum sand.", "red green blue pink", "word"),
        ("abcdefghij" * 4 + ".", "abcdefghij" * 2, "word"),
    ],
)
def test_a_long_sentence_is_cut_at_a_clause_then_a_word_then_a_letter(text, first, ending):
    piece = pieces(text, limit=30)[0]
    assert (piece.text, piece.ending) == (first, ending)


def test_a_cut_keeps_vowel_signs_with_their_letters():
    assert all(text[0] == "क" for text in texts("कि" * 50, "hi", limit=7))


def test_the_model_is_asked_about_once_a_sentence():
    asked = []
    reading = Reading("en", lambda text: asked.append(text) or len(text), 100)
    list(read_pieces("This is one sentence. " * 100, reading))
    assert len(asked) <= 130


def test_a_limit_of_nothing_is_refused():
    with pytest.raises(InputError, match="at least 1"):
        pieces("Hi.", limit=0)


def test_each_word_points_at_what_the_caller_wrote():
    text = "\ufeff# Hi\r\n\r\nPay **$5** to [Dr. Wu](http://a.b) in the lan-\ntern."
    words = [word for piece in pieces(text) for word in piece.words]
    assert " ".join(text[word.start : word.end] for word in words[:7]) == (
        "\ufeff# Hi Pay **$5** **$5** to [Dr. Wu](http://a.b)"
    )
    assert [(word.spoken, text[slice(*word.bare or word[1:3])]) for word in words] == [
        ("Hi.", "Hi"),
        ("Pay", "Pay"),
        ("five", "$5"),
        ("dollars", "$5"),
        ("to", "to"),
        ("Doctor", "Dr."),
        ("Wu", "Wu"),
        ("in", "in"),
        ("the", "the"),
        ("lantern.", "lan-\ntern."),
    ]


def test_each_chinese_character_is_a_word():
    words = pieces("有25个。", "zh")[0].words
    spans = [("有", 0, 1), ("二", 1, 3), ("十", 1, 3), ("五", 1, 3), ("个。", 3, 5)]
    assert [(word.spoken, word.start, word.end) for word in words] == spans


def _texts(read):
    return [piece.text for piece in read]


def test_live_text_starts_at_the_first_clause_and_goes_on_by_sentences():
    reader = live()
    assert reader.feed("Well, when the rain") == []
    assert _texts(reader.feed(" stopped, we")) == ["Well, when the rain stopped,"]
    assert _texts(reader.feed(" left. ")) == ["we left."]
    assert reader.feed("After a long while, we came") == []
    assert _texts(reader.flush()) == ["After a long while, we came."]
    assert reader.flush() == []


def test_a_flushed_reader_carries_on_counting():
    reader = live()
    reader.feed("One")
    reader.flush()
    (word,) = reader.feed(" Two. ")[0].words
    assert (word.start, word.end) == (4, 8)


@pytest.mark.parametrize(
    "text",
    [
        "It is done.",
        "Is it?",
        '"Go!"',
        "**Done.**",
        "It was 1999.",
        "It is $4.50.",
        "Yes!😀",
        "好。",
        "See https://a.org/b.",
        "- Milk\n",
        "Come in.",
    ],
)
def test_idle_releases_a_finished_sentence(text):
    reader = live()
    assert len(reader.feed(text) + reader.idle()) == 1
    assert reader.flush() == []


@pytest.mark.parametrize(
    ("start", "rest", "spoken"),
    [
        ("Ask Dr.", " Wu.", "Ask Doctor Wu."),
        ("It is 3.", "5 km.", "It is three point five kilometers."),
        ("Pay $1,", "200 now.", "Pay one thousand two hundred dollars now."),
        ("See https://example.", "org now.", "See example dot org now."),
        ("Mail bob@example.", "com now.", "Mail bob at example dot com now."),
        ("See [this page.", "](http://a.b)", "See this page."),
        ('Go <prosody rate="1.', '5">on.', "Go on."),
        ("```\nprint(x).", "\n```\nDone.", "Done."),
        ("And then we", " left.", "And then we left."),
    ],
)
def test_idle_never_cuts_inside_something(start, rest, spoken):
    reader = live()
    assert reader.feed(start) + reader.idle() == []
    assert _texts(reader.feed(rest) + reader.flush()) == [spoken]


def test_an_endless_live_sentence_is_not_held_for_ever():
    assert live().feed("and on it goes " * 30)
