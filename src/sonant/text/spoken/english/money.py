"""Amounts of money."""

from sonant.text.spoken.context import after, before, figure, saying
from sonant.text.spoken.english.numerals import NUMBER, cardinal, number
from sonant.text.spoken.english.units import is_adjective
from sonant.text.traced import Match, compiled, one_of, table

# One and many of each currency, then of its hundredth.
_CURRENCIES = table("""
    $ dollar/dollars/cent/cents; US$|USD U S dollar/U S dollars/cent/cents;
    A$|AU$|AUD Australian dollar/Australian dollars/cent/cents;
    C$|CA$|CAD Canadian dollar/Canadian dollars/cent/cents;
    NZ$|NZD New Zealand dollar/New Zealand dollars/cent/cents;
    HK$|HKD Hong Kong dollar/Hong Kong dollars/cent/cents;
    S$|SGD Singapore dollar/Singapore dollars/cent/cents;
    €|EUR euro/euros/cent/cents; £|GBP pound/pounds/penny/pence;
    ₹|INR|Rs|Rs. rupee/rupees/paisa/paise; ¥|JPY yen/yen; CNY|RMB yuan/yuan; ₩|KRW won/won;
    ₽|RUB ruble/rubles; ₺ lira/lira; ₪ shekel/shekels; ₦ naira/naira; ₱|MXN peso/pesos;
    R$|BRL real/reais; CHF Swiss franc/Swiss francs; ₿|BTC bitcoin/bitcoin; ¢ cent/cents
""")
_SCALES = table("""
    k|thousand thousand; m|mn|mm|mil|million million; b|bn|billion billion; t|tn|trillion trillion;
    l|lakh|lakhs|lac lakh; cr|crore|crores crore
""")
_BEFORE_OLD_MONEY = r"(?i)\b(?:pounds?|guineas?|paid|pay|price|fare|wages?|rent|sum of) $"
_CURRENCY = f"(?P<currency>{one_of(_CURRENCIES)})"
_LONG_SCALES = one_of(scale for scale in _SCALES if len(scale) > 1)
_SCALE = rf"(?i:(?P<scale>[kmbtl]|[ -]?{_LONG_SCALES})\b)?"
_AMOUNTS = rf"(?P<amount>{NUMBER})(?: to (?P<last>{NUMBER})(?![%\w]{{3}}| ?%))?"


def _money(match: Match) -> str:
    one, many, *hundredths = _CURRENCIES[match["currency"]].split("/")
    amount, indian = match["amount"], one == "rupee"
    name = one if is_adjective(match) else many
    scale = f" {_SCALES[match['scale'].strip(' -').lower()]}" if match["scale"] else ""
    if match["last"]:
        last = number(match["last"], indian)
        return f"{number(amount, indian)} to {last}{scale} {name}"
    whole, _, decimals = amount.partition(".")
    if scale or len(decimals) > 2 or (decimals and not hundredths):
        return f"{number(amount, indian)}{scale} {name}"
    main = f"{number(whole or '0', indian)} {one if whole == '1' else name}"
    cents = int(decimals.ljust(2, "0"))
    if not cents:
        return main
    change = f"{cardinal(cents)} {hundredths[cents != 1 and name == many]}"
    return f"{main} and {change}" if whole.strip("0") else change


def _old_money(match: Match) -> str | None:
    """Pounds, shillings and pence. Alone, "5s" or "5d" needs its full stop inside a sentence."""
    amounts = match.group("pounds", "shillings", "pence")
    if not any(amounts[1:]):
        return None
    is_cued = compiled(_BEFORE_OLD_MONEY).search(before(match))
    goes_on = match[0][-1] == "." and compiled(r"[,;]| [a-z]").match(after(match))
    if sum(map(bool, amounts)) < 2 and not (is_cued or goes_on):
        return None
    names = zip(amounts, ("pound/pounds", "shilling/shillings", "penny/pence"), strict=True)
    return " ".join(f"{number(n)} {name.split('/')[n != '1']}" for n, name in names if n)


OLD_MONEY = saying(
    "sd",
    rf"(?<![\w.,])(?:£ ?(?P<pounds>{NUMBER}),? )?(?=\d\d?(?:s|(?: 1/2)?d)\b)"
    r"(?:(?P<shillings>\d\d?)s\b\.?(?:,? ?(?=\d\d?(?: \d/\d)?d\b))?)?"
    r"(?:(?P<pence>(?:1[01]|\d)(?: \d/\d)?)d\b\.?)?",
    _old_money,
)
RULES = (
    figure(rf"(?<![A-Za-z])(?<![A-Z]/){_CURRENCY} ?{_AMOUNTS}{_SCALE}(?:/-)?", _money),
    figure(rf"(?<![\w.,]){_AMOUNTS}{_SCALE} ?{_CURRENCY}(?!\w)", _money),
    figure(r"(?<![\w.,])([1-9]\d)p\b", lambda match: f"{cardinal(int(match[1]))} pence"),
)
