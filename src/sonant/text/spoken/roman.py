"""Roman numerals, and the names that they follow, for every language."""

from sonant.text.traced import word_set

ROMAN = r"(?=[IVXLC])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?<=[IVXLC])"  # Below 400.
ROMAN_YEAR = rf"(?=[MDCLXVI]{{5}})(?:MM|M(?:CM|CD|DC{{0,3}}|C{{1,3}}))(?:{ROMAN})?"
# These are more often abbreviations or sizes than numbers.
NOT_NUMERALS = word_set("CV CC CCC XL CLI CI LV LX XXX XX CL LI XC CX CIV LIV")
QUEENS = word_set("""
    elizabeth elisabeth élisabeth elisabetta isabel isabella isabelle mary maria maría marie anne
    catherine katharina catalina caterina catarina margaret margrethe cleopatra kleopatra cléopâtre
    victoria joanna juana elżbieta katarzyna екатерина елизавета
""")
RULERS = QUEENS | word_set("""
    henry edward george william charles james richard louis philip john paul pius leo benedict
    gregory clement innocent urban alexander nicholas peter frederick ivan wilhelm napoleon
    ferdinand francis ramses ramesses constantine otto felipe carlos darius leopold alfonso joseph
    boniface sixtus julius ptolemy thutmose amenhotep mehmed selim murad gustav gustavus christian
    olaf harald haakon rudolf maximilian albert david robert stephen michael basil xerxes
    abdullah hassan mohammed rama emmanuel umberto pedro manuel casimir sigismund justinian
    friedrich ludwig karl heinrich franz konrad georg eduard philipp johannes johann benedikt gregor
    nikolaus henri françois philippe napoléon jean pie léon benoît grégoire guillaume édouard
    alexandre nicolas pierre frédéric jacques georges fernando enrique luis juan pablo pío león
    benedicto gregorio alejandro sancho jaime francisco jorge joão afonso sebastião filipe henrique
    luís paulo bento leão josé carlo luigi enrico federico filippo giovanni paolo pio leone giulio
    emanuele benedetto clemente alessandro napoleone sisto bonifacio willem lodewijk karel filips
    hendrik paulus gustaf erik oscar adolf frederik valdemar kaarle kustaa jan paweł zygmunt august
    władysław bolesław kazimierz mieszko henryk karol ludwik пётр петр иван николай александр павел
    eduardo edoardo ricardo riccardo ramsés ramsete ramsès ludovico guillermo guglielmo nicolás
    ferdinando francesco giacomo ottone эдуард ричард рамзес филипп георг людовик карл генрих
    фридрих василий
""")

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}


def roman_value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral]
    pairs = zip(values, [*values[1:], 0], strict=True)
    return sum(-value if value < following else value for value, following in pairs)
