"""Kinds of fault that real text showed, each with the words that a listener should hear.

The expected readings are model-labelled. Case and punctuation are not compared.
"""

import re

import pytest

import sonant
from tests.text.listening import in_fragments, rows

KINDS = {
    "capitals": r"""
en MRS. HALLOWAY shut the gate. => missus halloway shut the gate
en The ferry to ST. KILDA was late. => the ferry to saint kilda was late
en CAPT. HOOK of PATERSON & CO. LTD. => captain hook of paterson and company limited
en She has MS. The end. => she has m s the end
en TOM: Where did you put it? => tom where did you put it
en "RUN, AMY, RUN!" she yelled. => run amy run she yelled
en DEV: Ask the CEO. => dev ask the c e o
en We saw MT. HOOD, LT. DAN and MS. MARVEL. => we saw mount hood lieutenant dan and miz marvel
en HE LIVES IN MT. THE END. => he lives in m t the end
en I'M DR. WEST, MR. O'NEIL. => i'm doctor west mister o'neil
de DR. Meier kam. => doktor meier kam
""",
    "plurals and old money": r"""
en Two Boeing 747s were parked there. => two boeing seven forty sevens were parked there
en Fashion of the 1970s-80s is back. => fashion of the nineteen seventies to eighties is back
en He rolled two 6s, so wait 30s. => he rolled two sixes so wait thirty seconds
en The room cost 3s. 6d. a night. => the room cost three shillings six pence a night
en It was £3 4s. in all. => it was three pounds four shillings in all
en Two A320s carried MP3s. => two a three twenties carried m p threes
fr Des B-29s volaient. => des b vingt neuf volaient
""",
    "fractions": r"""
de Nimm einen 1/2 Liter Milch. => nimm einen halben liter milch
de 1/2 kg, 2/3 und 1 1/2 => ein halbes kilogramm zwei drittel und eineinhalb
es Añade 1/2 litro de leche. => añade medio litro de leche
es 1/2 taza y 3/4 kg => media taza y tres cuartos de kilo
pt Junte 1/3 do leite. => junte um terço do leite
fr 2/3 des gens et 1 1/2 => deux tiers des gens et un et demi
it ½ litro e 3/4 => mezzo litro e tre quarti
nl een 1/2 liter of 3/4 => een halve liter of drie kwart
sv 2/3 och 1/8 => två tredjedelar och en åttondel
da 3/4 => tre fjerdedele
ru 2/3 => две третьих
pl 5/8 => pięć ósmych
fi 1/2 l => puoli litraa
el 2/3 => δύο τρίτα
tr 1 1/2 => bir buçuk
hi 1/2 लीटर और 2/3 => आधा लीटर और दो बटा तीन
ta 1/2 => அரை
""",
    "abbreviations": r"""
fr Le puits fut creusé en 300 av. J.-C. par des bergers. => le puits fut creusé en trois cents
    avant jésus christ par des bergers
de Der Brunnen stammt von 44 v. Chr. und ist tief. => der brunnen stammt von vierundvierzig vor
    christus und ist tief
es En 30 a. C. y el Gral. Paz => en treinta antes de cristo y el general paz
it Nel 44 a.C. => nel quarantaquattro avanti cristo
ru В 44 г. до н. э. => в сорок четвёртом году до нашей эры
en Lieut. Marsh saluted. => lieutenant marsh saluted
en Brig. Gen. Lee met Insp. Fox. => brigadier general lee met inspector fox
en She said no. 3 people heard her. => she said no three people heard her
en I love art. 5 friends see no. 3 of it. => i love art five friends see number three of it
en She sang Ave Maria at the wedding. => she sang ave maria at the wedding
en The Sun 5 billion years ago => the sun five billion years ago
en I met Amartya Sen. The talk ended. => i met amartya sen the talk ended
""",
    "Roman numerals": r"""
en Queen Isabella II signed it. => queen isabella the second signed it
en King Zog II saw Rocky IV twice. => king zog the second saw rocky four twice
en ADVENTURE IV. THE LOST KEY => adventure four the lost key
en It comes in Act II, Scene iii. => it comes in act two scene three
en Vol. II, p. xii, MCMLXXXIV => volume two page twelve nineteen eighty four
en i. Mix⏎ii. Bake⏎iv. Cool⏎v. Eat => one mix two bake four cool five eat
en It is Roe v. Wade. => it is roe versus wade
fr Louis XIV aimait les jardins. => louis quatorze aimait les jardins
fr François Ier et la Ve République => françois premier et la cinquième république
de Friedrich II. liebte Hunde. => friedrich der zweite liebte hunde
de Im II. Weltkrieg => im zweiten weltkrieg
pt A ponte é do século XIX. => a ponte é do século dezenove
es Isabel II y la II Guerra Mundial => isabel segunda y la segunda guerra mundial
it Luigi XIV e il libro I promessi sposi => luigi quattordicesimo e il libro i promessi sposi
nl Willem III => willem de derde
sv Karl XII => karl den tolfte
ru При Петре I в XVIII веке => при петре первом в восемнадцатом веке
pl Jan Paweł II w XX wieku => jan paweł drugi w dwudziestym wieku
tr II. Mehmet => ikinci mehmet
zh 伊丽莎白II世 => 伊丽莎白二世
""",
    "times, scores and verses": r"""
de Um 14:05:30 Uhr ging es los. => um vierzehn uhr fünf und dreißig sekunden ging es los
de Um 6.30 stand es 3:1. => um sechs uhr dreißig stand es drei zu eins
fr Le signal arrive à 14:05:30. => le signal arrive à quatorze heures cinq et trente secondes
es Nos vemos a las 6.30 en la plaza. => nos vemos a las seis y treinta en la plaza
it Alle 6.30 => alle sei e trenta
ja 3:1 => 三対一
de Es stand 2-1, Seite 3-5, von 9-5 Uhr. => es stand zwei zu eins seite drei bis fünf von neun bis
    fünf uhr
nl Het werd 2-2. => het werd twee tegen twee
zh 比分是3-1 => 比分是三比一
en The bus leaves at 7.45 every morning. => the bus leaves at seven forty five every morning
en It is priced at 7.45. => it is priced at seven point four five
en She read Psalm 23:4 aloud. => she read psalm twenty three four aloud
en 1 Cor. 13:4-7 => first corinthians thirteen four to seven
de Psalm 23:4 => psalm dreiundzwanzig vier
""",
    "angles and signs": r"""
en The wreck lies at 41° 12′ N. => the wreck lies at forty one degrees twelve minutes north
de 48°8′5″N => achtundvierzig grad acht minuten fünf sekunden nord
zh 39°54′N => 北纬三十九度五十四分
en The fee was ￡40. => the fee was forty pounds
ja 会期は4月1日〜5日です。 => 会期は四月一日から五日です
en It is 20 ㎡. => it is twenty square meters
zh 1日~5日 => 一日到五日
en "Sh*t," he said. => sht he said
en Take width*height. => take width times height
en He drew a .45 from his coat. => he drew a forty five from his coat
en It has a .45 chance. => it has a point four five chance
""",
    "groups of digits": r"""
en Call 1-800-FLOWERS today. => call one eight hundred flowers today
pt Ligue para 3333-4444 agora. => ligue para três três três três quatro quatro quatro quatro agora
es 1000-2000 => mil a dos mil
en It was signed on 6/15/00. => it was signed on june fifteenth two thousand
en Paid 01-Feb-02. => paid the first of february oh two
en The class of '00 => the class of two thousand
en About 12 500 people came. => about twelve thousand five hundred people came
en About 4 000 people came. => about four thousand people came
en He ran 3 100-meter races. => he ran three one hundred meter races
de 1 000 000 000 Leute => eine milliarde leute
ja 12 500円 => 一万二千五百円
en Your balance is $-20.50. => your balance is minus twenty dollars and fifty cents
en Expect -5–-2°C. => expect minus five to minus two degrees celsius
de €-20 bei -5–-2 °C => minus zwanzig euro bei minus fünf bis minus zwei grad celsius
""",
    "suffixes and gender": r"""
de In den 1980ern zog sie um. => in den neunzehnhundertachtzigern zog sie um
de 3fach und 20-jährig => dreifach und zwanzigjährig
es Vive en el 2do piso. => vive en el segundo piso
es La 1ra vez en el 3er año => la primera vez en el tercer año
es Vinieron 21 mil personas. => vinieron veintiún mil personas
es Hay 1.500 personas. => hay mil quinientas personas
pt São 2.200 pessoas. => são duas mil e duzentas pessoas
en The 2ⁿᵈ and the 21ˢᵗ => the second and the twenty first
pt 2 mil pessoas => duas mil pessoas
sv På 1980-talet => på nittonhundraåttiotalet
tr 1980'lerde => bin dokuz yüz seksenlerde
en We left on the 3d of May. => we left on the third of may
en The 2d Regiment has a 3d printer. => the second regiment has a three d printer
""",
    "markup": r"""
en She wrote <I miss you> on the glass. => she wrote i miss you on the glass
en <Skill: Fireball> is yours. => skill fireball is yours
en <Mark the door> was all the note said. => mark the door was all the note said
en 1. Open the lid.⏎2. Press the switch.⏎⏎If step 2 fails, stop. => one open the lid two press the
    switch if step two fails stop
en 1. Go.⏎   1. Run.⏎1. Sit.⏎   1. Lie. => one go one run two sit one lie
en [![CI][ci-badge]][ci-link] [Docs]( https://a.org/b) go<noise/>on => docs go on
en She shut the door.⏎⏎~~~⏎⏎Morning came at last.⏎⏎The road was empty. => she shut the door
    morning came at last the road was empty
en Here you go:⏎```sh⏎ls -l```⏎That lists the files. => here you go that lists the files
en <think>The user wants the time. I should be brief.</think>It is noon. => it is noon
en <tool_call>{"name": "lights", "on": true}</tool_call>Done. => done
en Say <<w|ˈ|ɪ|n>> slowly. => say slowly
en Ants march in lines [4, 5]. => ants march in lines
en Press [1] to go on (see [7]). => press one to go on see seven
en She left.⏎~~~⏎He had $5 and/or a coat.⏎~~~⏎Noon. => she left he had five dollars and or a coat
    noon
en She left.⏎~~~⏎<I can hear you,> it said.⏎~~~⏎Noon. => she left i can hear you it said noon
zh 她走了。⏎~~~⏎他(笑)了。⏎~~~⏎好。 => 她走了 他，笑，了 好
en The fee is due【4:0†source】. => the fee is due
""",
    "LaTeX": r"""
en Let $n$ be 5, so $2n + 1$ is odd. => let n be five so two n plus one is odd
en Half is $\frac{1}{2}$. => half is one half
en So \(\sqrt{x} \leq \pi r^2\). => so the square root of x less than or equal to pi r squared
en Then⏎$$⏎a - b = 10^{-3}⏎$$ => then a minus b equals ten to the power of minus three
en Pay $5 or $10. => pay five dollars or ten dollars
de Also $x^2 < 3$. => also x hoch zwei kleiner als drei
""",
    "SSML": r"""
en <sub alias="doctor">Dr</sub> Vane met <sub alias="World Health Organization">WHO</sub> staff.
    => doctor vane met world health organization staff
en <speak>Quote <say-as interpret-as="characters">AB12</say-as>.</speak> => quote a b one two
en <say-as interpret-as="cardinal">1999</say-as> => one thousand nine hundred ninety nine
en <say-as interpret-as="ordinal">3</say-as> => third
fr <say-as interpret-as="ordinal">3</say-as> => troisième
ko <say-as interpret-as="ordinal">3</say-as> => 3
en <say-as interpret-as="digits">2024</say-as> => two zero two four
en <say-as interpret-as="date" format="dmy">3/4/2020</say-as> => april third twenty twenty
en Go <prosody⏎  rate="slow"⏎  pitch="low">on</prosody>. => go on
""",
}
EXAMPLES = [
    (written[:2], written[3:].replace("⏎", "\n"), heard)
    for table in KINDS.values()
    for written, heard in rows(table)
]


def _words(text):
    return re.sub(r"[-.,:;!?\"。।]", " ", text.lower()).split()


@pytest.mark.parametrize(("language", "written", "heard"), EXAMPLES)
def test_what_is_heard(language, written, heard):
    assert _words(sonant.spoken_text(written, language)) == heard.split()
    live = " ".join(piece.text for piece in in_fragments(written, language))
    assert _words(live) == heard.split()


def test_spoken_text_takes_a_languages_name_and_pronunciations_and_keeps_paragraphs():
    spoken = sonant.spoken_text("# SQL\n\nEs sind 3.", "German", pronunciations={"SQL": "Sequel"})
    assert spoken == "Sequel.\n\nEs sind drei."


@pytest.mark.parametrize(("text", "language"), [(b"Hi", None), ("Hi", "Klingon")])
def test_spoken_text_refuses_bad_arguments(text, language):
    with pytest.raises(sonant.InputError):
        sonant.spoken_text(text, language)


def test_a_live_cut_changes_no_word():
    for start in "Here is your order number:", "and so on " * 29 + "at code":
        live = " ".join(piece.text for piece in in_fragments(f"{start} 4417 " + "and on " * 9))
        assert "four four one seven" in live
