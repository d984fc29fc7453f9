import pytest

import sonant
from sonant.errors import InputError
from sonant.text import (
    guess_language,
    identify_language,
    language_code,
    language_name,
    speaking_seconds,
)
from tests.text.listening import rows, said

SPOKEN = """
de => Am 1. Januar 1984 kostete es 1 €. => Am ersten Januar neunzehnhundertvierundachtzig kostete
    es ein Euro.
de => Der 3. Platz, z. B. um 1 Uhr. => Der dritte Platz, zum Beispiel um ein Uhr.
de => Es sind 2,5 Mio. € bei -3 °C. => Es sind zwei Komma fünf Millionen Euro bei minus drei Grad
    Celsius.
de => 3. Mai war gut. => Dritter Mai war gut.
fr => M. Roy vient le 1er mai à 21h30. => Monsieur Roy vient le premier mai à vingt et une heures
    trente.
fr => Soit 21 personnes et 3 M€. => Soit vingt et une personnes et trois millions d'euros.
fr => Au XIXe siècle, 1 250 km. => Au dix-neuvième siècle, mille deux cent cinquante kilomètres.
es => Hay 200 casas y 21 libros. => Hay doscientas casas y veintiún libros.
es => Son 21,50 € o $1,250.00. => Son veintiún euros con cincuenta céntimos o mil doscientos
    cincuenta dólares.
it => Il 1° maggio, 20% su 1 pizza. => Il primo maggio, venti per cento su una pizza.
pt => São R$ 2,50 para 2 pessoas. => São dois reais e cinquenta centavos para duas pessoas.
nl => De 3e keer, om 14.30 uur. => De derde keer, om veertien uur dertig.
sv => Den 6 juni, t.ex. 25 kr. => Den sjätte juni, till exempel tjugofem kronor.
da => Den 5. juni, 3 %. => Den femte juni, tre procent.
fi => 6. joulukuuta 3 €. => Kuudes joulukuuta kolme euroa.
el => Είναι 2000 km. => Είναι δύο χιλιάδες χιλιόμετρα.
tr => Bu 3. kat, %25. => Bu üçüncü kat, yüzde yirmi beş.
ru => В 1984 году было 21 руб. и 2,5 кг. => В тысяча девятьсот восемьдесят четвёртом году было
    двадцать один рубль и две целых пять десятых килограмма.
ru => Это 2 книги и 12%, 3-й раз. => Это две книги и двенадцать процентов, третий раз.
pl => Od 3 maja 22 zł i 5 kg. => Od trzeciego maja dwadzieścia dwa złote i pięć kilogramów.
hi => डॉ. राव १५/०८/१९४७ को आए। => डॉक्टर राव पंद्रह अगस्त उन्नीस सौ सैंतालीस को आए।
hi => ₹1.50, 25% और ₹5 लाख। => एक रुपया पचास पैसे, पच्चीस प्रतिशत और पाँच लाख रुपये।
hi => OTP 4829 है, 3.5 km। => OTP चार आठ दो नौ है, तीन दशमलव पाँच किलोमीटर।
hi => कुल 2,00,00,00,000 लोग। => कुल दो सौ करोड़ लोग।
mr => एकूण ₹२,००० आहे. => एकूण दोन हजार रुपये आहे.
bn => দাম ₹৩,০০,০০০। => দাম তিন লাখ টাকা।
as => দাম ₹৩,০০,০০০। => দাম তিনি লাখ টকা।
gu => કુલ ₹૨,૦૦,૦૦૦ છે. => કુલ બે લાખ રૂપિયા છે.
pa => ਕੁੱਲ ₹੨,੦੦,੦੦੦ ਹੈ। => ਕੁੱਲ ਦੋ ਲੱਖ ਰੁਪਏ ਹੈ।
or => ମୋଟ ₹୨,୦୦,୦୦୦। => ମୋଟ ଦୁଇ ଲକ୍ଷ ଟଙ୍କା।
ta => விலை ₹1,00,000. => விலை ஒரு லட்சம் ரூபாய்.
te => ధర ₹౫. => ధర ఐదు రూపాయలు.
kn => ಬೆಲೆ ₹2,50,000. => ಬೆಲೆ ಎರಡು ಲಕ್ಷದ ಐವತ್ತು ಸಾವಿರ ರೂಪಾಯಿ.
ml => വില ₹2,00,000. => വില രണ്ട് ലക്ഷം രൂപ.
zh => 2个人，第2名，涨了5%。 => 两个人，第二名，涨了百分之五。
zh => 10005人花了¥12.50，3-5天。 => 一万零五人花了十二点五元，三到五天。
ja => 8:15に10000円と5%。 => 八時十五分に一万円と五パーセント。
"""


@pytest.mark.parametrize(("language", "written", "spoken"), rows(SPOKEN))
def test_spoken_form(language, written, spoken):
    assert said(written, language) == spoken


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("ko", "가격은 1,500원 (5%) 입니다."),
        ("vi", "Giá là 25 km, $5 & USB."),
        (None, "Abbiamo venduto 25 copie."),
        (None, "Das kostet 25 Euro."),
        (None, "Ціна їх 25 гривень."),
        (None, "ราคา 25 บาท"),
    ],
)
def test_a_language_without_rules_is_never_read_as_english(language, text):
    assert said(text, language) == text


@pytest.mark.parametrize(
    ("text", "spoken"),
    [
        ("She sold 25 copies.", "She sold twenty-five copies."),
        ("25", "Twenty-five."),
        ("Total: 25", "Total: twenty-five."),
        ("В зале 3 места.", "В зале три места."),
        ("これは安い。1000円。", "これは安い。千円。"),
        ("Il est là pour vous. 25.", "Il est là pour vous. 25."),
    ],
)
def test_with_no_language_named_it_is_guessed(text, spoken):
    assert said(text, None) == spoken


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Hello", None),
        ("Déjà vu", None),
        ("123", None),
        ("आपका order कल deliver होगा।", "hi"),
        ("অসমৰ মানুহ", "as"),
        ("我用 iPhone 拍照", "zh"),
        ("東京都の天気", "ja"),
        ("안녕하세요", "ko"),
        ("The sign said 欢迎 above the door.", None),
    ],
)
def test_guess_language(text, language):
    assert guess_language(text) == language


@pytest.mark.parametrize(
    ("name", "code"),
    rows(
        "English => en\nen-US => en\nBritish English => en\npt_BR => pt\nhin => hi\n"
        "Deutsch => de\nfrancais => fr\nzh-Hans-CN => zh\nOriya => or\n"
        "en_GB.UTF-8 => en\n日本語 => ja"
    ),
)
def test_language_code(name, code):
    assert language_code(name) == code


@pytest.mark.parametrize("name", ["", "Klingon", "xx-US"])
def test_an_unknown_language_is_refused(name):
    with pytest.raises(InputError, match="unknown language"):
        language_code(name)


def test_language_name():
    assert [language_name(code) for code in ("en", "or", "zh")] == ["English", "Odia", "Chinese"]


@pytest.mark.parametrize(
    ("text", "syllables"),
    [
        ("The keeper climbed the stairs before it was dark", 11),
        ("今天天气很好我们出去玩吧", 12),
        ("きょうはとてもいいてんきですね", 14),
        ("วันนี้อากาศดีมากเราไปเที่ยวกันเถอะ", 11),
        ("दुकान खुल गई है आप अभी आ सकते हैं", 13),
        ("இன்று வானிலை நன்றாக இருக்கிறது", 13),
        ("오늘 날씨가 정말 좋네요", 10),
        ("4829131", 8),
    ],
)
def test_speaking_seconds_gives_a_human_rate_in_every_script(text, syllables):
    assert 2.8 < syllables / speaking_seconds(text) < 8


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Guten Morgen, wie geht es Ihnen?", "de"),
        ("Je n’ai pas vu l’eau.", "fr"),
        ("Hola, ¿cómo está usted?", "es"),
        ("Você não está em casa.", "pt"),
        ("Ik heb het niet gezien.", "nl"),
        ("Schöne Grüße aus München.", "de"),
        ("Bugün hava çok güzel.", "tr"),
        ("Hyvää huomenta, mitä kuuluu?", "fi"),
        ("Kuba lubi żółte jabłka.", "pl"),
        ("Il pleut beaucoup aujourd'hui.", "fr"),
        ("Buenas noches, amigo.", "es"),
        ("こんにちは", "ja"),
        ("Zoë met José in São Paulo.", None),
        ("A beautiful bureau.", None),
        ("Send your résumé to the café in Łódź.", None),
        ("They flew to Rio de Janeiro and La Paz.", None),
        ("Die hard.", None),
    ],
)
def test_latin_text_is_identified_only_by_clear_evidence(text, language):
    assert identify_language(text) == language


def test_a_units_sign_does_not_make_a_sentence_foreign():
    spoken = sonant.spoken_text("Here is the size of it. 90 µm, 96 m².")
    assert spoken.endswith("Ninety micrometers, ninety-six square meters.")
