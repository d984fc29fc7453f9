"""The faults that users report most, each with the exact words that a listener should hear."""

import pytest

from tests.support.whisper import transcribe_together, word_error_rate
from tests.text.listening import CASES, pieces, said, sentences

# In the order of cases.jsonl. A bar is the end of a sentence. None means "as it is written".
SPOKEN = [
    None,
    "B.",
    None,
    "三个。",
    "",
    "",
    None,
    "Before you lock up, please feed the cats.",
    None,
    CASES[9]["text"] + ".",
    "The plan, her third, and her best, needed no money.",
    "No, no, no, no, no.|Not that one.",
    "Hmmm, maybe.",
    "Results.|All passed.",
    None,
    None,
    "The town has one million two hundred four thousand three hundred fifty trees.",
    "The gap is zero point zero seven five wide.|Check it.",
    "She came twenty-second, using three quarters of a tank.",
    "Read pages twelve to eighteen.",
    "Die Strecke ist eintausendzweihundertfünfzig Komma fünf Kilometer lang.",
    "Abbiamo venduto due milioni trecentomila copie.",
    "В зале триста сорок два места.",
    "கூடையில் இருபத்தைந்து பழங்கள் உள்ளன.",
    "That comes to one thousand forty-nine dollars and five cents.",
    "They raised two point four million pounds and spent one dollar.",
    "Le billet coûte soixante et onze euros quatre-vingts.",
    "कुल रकम दो लाख पचास हज़ार रुपये है।",
    "入場料は千五百円です。",
    "Come at nine oh five A M on February third, twenty twenty-seven.",
    "Built in nineteen oh six, it closed in the nineteen eighties.",
    "Wir öffnen am dritten Mai um vierzehn Uhr dreißig.",
    "La cita es el doce de octubre de dos mil veintisiete.",
    "列车于二零二七年四月二日八点十五分出发。",
    "Call two zero two, five five five, zero one four seven.",
    "Your code is zero zero four four one seven.",
    "Update to version three point ten point two now.",
    "It is minus four degrees Celsius, humidity eighty-five percent, "
    "wind twenty kilometers per hour.",
    "The dryer used one point five kilowatt hours and one liter of water.",
    "Doctor Amin lives on Cedar Drive near Saint Anne's.",
    "Bring fruit, for example pears, and ask for J T Marsh.",
    "Do not unplug the U S B hub from Nasa.",
    "Chapter fourteen.|I met Henry the Eighth in a dream.",
    "Write to help at example dot com or see example dot org slash F A Q.",
    "Steps.|One: Rinse the rice.|Two: Add cold water.|See the guide.",
    "Run this:|Then wait.",
    "Room, Lights.|Hall, on.",
    "So six times seven equals forty-two, and three less than five in C sharp.",
    "Dinner is ready come down!",
    "\"I won't go,\" she said...|It's fine.",
    "An extraordinary day indeed.",
    "Breathe in.|Breathe out.|Rest.",
    "Shopping.|Leeks.|Butter.|Rice.",
    "The lighthouse keeper climbed the stairs and trimmed the lantern before dark.",
    "The treaty held.|Trade resumed.|Winter came.",
    "Let me check.|Your parcel left today.",
    '"Is it far?" asked Mina.|"Not very."',
    "雨停了。|我们出发吧！|你带伞了吗？",
    "दुकान खुल गई है।|आप अभी आ सकते हैं।",
    "What is the capital of Peru?|Answer in one word.",
    "The log ended with im end and then more text.",
]
EXPECTED = [
    (case, case["text"] if spoken is None else spoken)
    for case, spoken in zip(CASES, SPOKEN, strict=True)
]


def _text(kind, index=0):
    return [case["text"] for case in CASES if case["kind"] == kind][index]


@pytest.mark.parametrize(("case", "spoken"), EXPECTED, ids=[case["kind"] for case in CASES])
def test_spoken_form(case, spoken):
    assert "|".join(sentences(case["text"], case["lang"])) == spoken
    joint = "" if case["lang"] == "zh" else " "
    assert said(case["text"], case["lang"]) == spoken.replace("|", joint)


def test_pauses_have_the_length_asked_for():
    assert [piece.pause_s for piece in pieces(_text("pause"))] == [1.5, 2.0, None]


def test_a_scene_break_is_a_long_pause():
    assert [piece.pause_s for piece in pieces(_text("book_layout", 1))] == [1.5, None]


@pytest.mark.parametrize(
    ("text", "count"),
    [(_text("pause", 1), 4), (_text("markdown"), 4), (_text("markdown", 2), 2)],
)
def test_lines_headings_items_and_rows_each_end_a_piece(text, count):
    assert len(pieces(text)) == count


def test_an_unpunctuated_sentence_is_cut_at_phrase_edges():
    cut = pieces(_text("skipped_words", 1), limit=120)
    assert len(cut) == 3
    assert {piece.words[0].spoken for piece in cut[1:]} <= {"and", "until", "before"}


@pytest.mark.accept
def test_the_english_cases_are_heard_as_meant(tiny):
    english = [
        (case["text"], spoken.replace("|", " "))
        for case, spoken in EXPECTED
        if case["lang"] == "en" and spoken and case["kind"] != "mixed_script"
    ]
    clips = [tiny.generate(text, seed=1).audio for text, _ in english]
    # Whisper writes figures where it hears number words, so its text is spelled out in turn.
    heard = said(transcribe_together(clips))
    rate = word_error_rate(heard, " ".join(spoken for _, spoken in english))
    print(f"{len(english)} cases, word error rate {rate:.1f}%: {heard}")
    assert rate < 15
