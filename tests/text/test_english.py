import pytest

from tests.text.listening import rows, said

NUMBERS = """
0 => zero
13 and 101 => thirteen and one hundred one
1,000,000,000 => one billion
125000 => one hundred twenty-five thousand
2,50,000 => two lakh fifty thousand
3.14 and .5 => three point one four and point five
-40, +5, ~50 and >100 => minus forty, plus five, about fifty and greater than one hundred
1st, 12th, 40th and 103rd => first, twelfth, fortieth and one hundred third
1 1/2 cups, ⅔ or 2¼ => one and a half cups, two thirds or two and a quarter
8/10, or 4.5/5 stars => eight out of ten, or four point five out of five stars
open 24/7 => open twenty-four seven
2-3 eggs => two to three eggs
between 5-10 people => between five and ten people
5 - 3 = 2 => five minus three equals two
10^6 and x² => ten to the power of six and x squared
6.02e23 => six point zero two times ten to the power of twenty-three
100k users, 2M views => one hundred thousand users, two million views
100s of cats => hundreds of cats
10x faster => ten times faster
16:9 at 1920x1080 => sixteen to nine at nineteen twenty by ten eighty
a 10-year-old => a ten-year-old
५ and ５ => five and five
"""
MONEY = """
$0.99 and $1.01 => ninety-nine cents and one dollar and one cent
$20.00 => twenty dollars
-$0.35 => minus thirty-five cents
£3.50 or 99p => three pounds and fifty pence or ninety-nine pence
20 EUR => twenty euros
¥500 => five hundred yen
$1.2B => one point two billion dollars
$2-3 million => two to three million dollars
EUR/USD 1.08 => E U R U S D one point zero eight
$10/month => ten dollars per month
a $5 bill => a five dollar bill
Rs. 150000 or ₹5 crore => one lakh fifty thousand rupees or five crore rupees
$3.459 => three point four five nine dollars
"""
CALENDAR = """
Dec. 18, 2024 => December eighteenth, twenty twenty-four
5 January 2005 => the fifth of January, two thousand five
the 4th of July => the fourth of July
May 3-5 => May third to fifth
03/04/2027 => March fourth, twenty twenty-seven
25/12/1900 => December twenty-fifth, nineteen hundred
on 12/25 => on December twenty-fifth
1990-95 => nineteen ninety to ninety-five
the '90s, the 1800s, her 20s => the nineties, the eighteen hundreds, her twenties
in 1066, 1984 soldiers => in ten sixty-six, one thousand nine hundred eighty-four soldiers
3pm, 7:00 or 14:30 => three P M, seven o'clock or fourteen thirty
Mon-Fri 9am-5pm => Monday to Friday nine A M to five P M
in 1:02:05 => in one hour two minutes five seconds
"""
UNITS = """
350°F => three hundred fifty degrees Fahrenheit
½ tsp and 2 tbsp. oil => half a teaspoon and two tablespoons oil
1 ft or 3 ft. tall => one foot or three feet tall
5 in. of rain and 2 in the box => five inches of rain and two in the box
a 5 km run => a five kilometer run
50m² => fifty square meters
9.8 m/s² => nine point eight meters per second squared
wait 30s or 1h30m => wait thirty seconds or one hour thirty minutes
16GB at 2.4GHz => sixteen gigabytes at two point four gigahertz
5'10" tall => five feet ten inches tall
3-4% => three to four percent
"""
CODES = """
+44 20 7946 0958 => plus four four, two zero, seven nine four six, zero nine five eight
dial 911 => dial nine one one
your OTP is 482913 => your O T P is four eight two nine one three
order 500 boxes => order five hundred boxes
room 404 => room four oh four
#1 fan => number one fan
Python 3.11 => Python three point eleven
10.0.0.1:8080 => one zero dot zero dot zero dot one port eighty eighty
MP3, H2O and COVID-19 => M P three, H two O and Covid nineteen
350 W. 42nd St., Salem, OR 97301 => three fifty West forty-second Street, Salem, Oregon, nine
    seven three zero one
john.doe@mail.co.uk => john dot doe at mail dot co dot U K
https://example.com/help-me?utm=1 => example dot com slash help dash me
edit /home/notes.txt => edit slash home slash notes dot T X T
Node.js => Node dot J S
call getUserName() on snake_case => call get User Name on snake case
"""
WORDS = """
Mr. and Mrs. Lee vs. Prof. Kim => Mister and Missus Lee versus Professor Kim
ask Dr. Who => ask Doctor Who
Main St. is in St. Louis => Main Street is in Saint Louis
No. 5, pp. 12-15 => number five, pages twelve to fifteen
the U.S. and AT&T => the U S and A T and T
with tea and/or w/o milk => with tea and or without milk
World War II and Part I of it => World War two and Part one of it
the book I read => the book I read
Elizabeth II's reign => Elizabeth the Second's reign
an IV drip for Malcolm X => an I V drip for Malcolm X
THIS IS A TEST, DON'T TOUCH IT => this is a test, don't touch it
the WHO and the IT team in the US => the W H O and the I T team in the U S
two GPUs and OpenAI's iPhone => two G P U's and Open A I's iPhone
C++ & more => C plus plus and more
it was--so they say - late => it was, so they say, late
"""


@pytest.mark.parametrize(
    ("written", "spoken"),
    [row for table in (NUMBERS, MONEY, CALENDAR, UNITS, CODES, WORDS) for row in rows(table)],
)
def test_spoken_form(written, spoken):
    # Case shows which letters are spelled, so only a word's first letter may differ.
    heard = said(f"then {written}, yes.").removeprefix("then ").removesuffix(", yes.")
    assert heard[0].lower() + heard[1:] == spoken[0].lower() + spoken[1:]


def test_a_sentence_that_opens_with_a_figure_opens_with_a_capital():
    assert said("It rained. 12 of us left.") == "It rained. Twelve of us left."


def test_an_abbreviation_does_not_swallow_the_last_stop():
    assert said("Bring pens, ink, etc. Then sit.") == "Bring pens, ink, et cetera. Then sit."
