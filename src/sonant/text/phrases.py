"""Small words that show where a phrase begins, in the languages that have spaces."""

from sonant.text.traced import word_set

CONJUNCTIONS = word_set("""
    and but or so because although though while whereas unless until if when where which who that
    before after since then et mais ou donc car parce puisque lorsque quand qui que und aber oder
    denn weil dass wenn während y pero porque aunque cuando mientras e ma perché mentre quando che
    mas enquanto maar omdat terwijl и но а или что если когда और लेकिन या कि क्योंकि
""")
PREPOSITIONS = word_set("""
    in on at to for from with without by into onto over under near toward towards through past as
    about between during against dans sur pour avec sans chez mit für von auf nach bei en con para
    por sin per com em met voor naar в на с для
""")
# A phrase or a line does not end on one of these.
LEADING_WORDS = (
    CONJUNCTIONS
    | PREPOSITIONS
    | word_set("""
    the a an of my your his its our their is are was were be has have had will would very than
    le la les un une de du des der die das ein eine el los las una del il di o os um uma het een
    """)
) - {"then", "though", "before", "after", "past", "over", "so", "on", "through"}
# The languages that write "third" as "3.".
DOTTED_ORDINALS = word_set("de da fi no pl cs sk hu tr hr sl et lv")
