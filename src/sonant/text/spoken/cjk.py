"""Chinese and Japanese, which count in ten thousands and take no spaces."""

from collections.abc import Callable, Iterable

from sonant.text.characters import AS_CARDINAL, AS_ORDINAL, DIGITS
from sonant.text.spoken.addresses import address_rules
from sonant.text.spoken.context import (
    ANGLE,
    DASHED_SCORE,
    DROP_SYMBOLS,
    PLAIN_FIGURES,
    SPACED_THOUSANDS,
    after,
    before,
    is_range,
)
from sonant.text.spoken.roman import NOT_NUMERALS, ROMAN, roman_value
from sonant.text.traced import Match, Replacement, Rule, Traced, apply, compiled, one_of, table

_NUMBER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d++)(?:\.\d++)?"
_PHONE = r"(?<![\d.])(?:\+\d{1,3}[ -])?(?:0\d{1,3}|\d{3,4})(?:-\d{3,4})?-\d{4,8}(?![\d-])"
_COUNTERS = "年月日号時时点分秒度円元歳岁人名個个回倍間曜万千"
_MOST_DIGITS = 16
_NUMERALS = "零一二三四五六七八九"


def _figure(pattern: str, replacement: Replacement) -> Rule:
    return Rule(DIGITS, pattern, replacement)


class _Han:
    """Tables are in the form that `table` reads. In a unit, `#` stands for the number."""

    signs = ""
    marks = ""
    units = ""
    currencies = ""
    code_cues = ""
    compass = ""
    fraction = ""
    hour = ""
    drawn_out = ""  # For a wave dash that is no range.

    def __init__(self) -> None:
        signs, units, currencies = table(self.signs), table(self.units), table(self.currencies)
        self._rules = (
            *PLAIN_FIGURES,
            _figure(rf"(?<!\d)(\d++){AS_CARDINAL}", lambda m: self.number(m[1])),
            _figure(rf"(?<!\d)(\d++){AS_ORDINAL}", lambda m: "第" + self.number(m[1])),
            Rule("IVX", rf"(?<![A-Za-z\d ])(?=[IVX]{{2}}|.世){ROMAN}(?![A-Za-z\d])", self._roman),
            SPACED_THOUSANDS,
            _figure(ANGLE.replace("\\b", "(?![A-Za-z])"), self._angle),
            *address_rules(table(self.marks), self.digits),
            _figure(r"(?<!\d)([12]\d{3})([-/.])(\d\d?)\2(\d\d?)(?!\d)", _date),
            _figure(_PHONE, self._phone),
            _figure(
                rf"(?:{self.code_cues})\D{{0,4}}(?P<it>\d{{3,}})", lambda m: self.code(m["it"])
            ),
            DASHED_SCORE,
            # A range may have a unit before its dash: "1日〜5日".
            _figure(
                rf"\d(?:[%°]C?|[{_COUNTERS}]{{1,2}}(?:[(（].[)）])?)?(?P<it>[-–]"
                rf"| ?[~～〜] ?)(?=[-−¥$€£]?\d|[\u4e00-\u9fff]{{2}}\d)",
                signs["–"],
            ),
            Rule("~～〜", r"(?<=[\u4e00-\u9fff])[~～〜](?=[\u4e00-\u9fff\d])", signs["–"]),
            Rule("-−", r"(?<![\dA-Za-z%])[-−](?=[¥$€£√]?\d|百分之)", signs["−"]),
            Rule("−", " ?− ?", signs["-"]),
            _figure(
                r"(?<![\d:])([01]?\d|2[0-4])[:：]([0-5]\d)(?:[:：]([0-5]\d))?(?!\d)", self._time
            ),
            _figure(r"(?<![\d/])(\d{1,3})/(\d{1,3})(?![\d/])", self._fraction),
            _figure(
                rf"({one_of(currencies)}) ?({_NUMBER})([万亿億]?)",
                lambda m: self.number(_without_zeros(m[2])) + m[3] + currencies[m[1]],
            ),
            _figure(
                rf"(?<!\d)({_NUMBER}) ?({one_of(units)})(?![A-Za-z])",
                lambda m: units[m[2]].replace("#", self.number(m[1])),
            ),
            _figure(
                r"(?<![\d.])\d++(?:\.\d++){2,}",
                lambda m: "点".join(map(self.number, m[0].split("."))),
            ),
            *self.own_rules(),
            _figure(_NUMBER, self._bare),
            Rule("+=×÷±≈√", "[+=×÷±≈√]", lambda match: signs[match[0]]),
            Rule("～〜", "[～〜]", self.drawn_out),
            DROP_SYMBOLS,
        )

    def say(self, text: Traced) -> Traced:
        return apply(self._rules, text)

    def cardinal(self, n: int) -> str:
        raise NotImplementedError

    def own_rules(self) -> Iterable[Rule]:
        return ()

    def digits(self, figures: str) -> str:
        return "".join(_NUMERALS[int(char)] for char in figures)

    def code(self, figures: str) -> str:
        return self.digits(figures)

    def number(self, written: str) -> str:
        whole, _, decimals = written.replace(",", "").partition(".")
        said = self.digits(whole) if len(whole) > _MOST_DIGITS else self.cardinal(int(whole))
        return f"{said}点{self.digits(decimals)}" if decimals else said

    def _phone(self, match: Match) -> str | None:
        groups = compiled(r"\d+").findall(match[0])
        return None if len(groups) == 2 and is_range(*groups) else "、".join(map(self.code, groups))

    def _roman(self, match: Match) -> str | None:
        return None if match[0] in NOT_NUMERALS else self.cardinal(roman_value(match[0]))

    def _angle(self, match: Match) -> str:
        parts = zip(match.group("degrees", "minutes", "seconds"), "度分秒", strict=True)
        said = "".join(self.number(amount) + unit for amount, unit in parts if amount)
        return table(self.compass).get(match["compass"], "") + said

    def _bare(self, match: Match) -> str:
        written = match[0]
        is_code = len(written) > 8 or (written[0] == "0" and len(written) > 2)
        if written.isdecimal() and is_code and not written.endswith("0000"):
            return self.code(written)
        return self.number(written)

    def _time(self, match: Match) -> str:
        hour, minute, second = (int(part or 0) for part in match.groups())
        said = f"{hour}{self.hour}" + (self.minutes(minute) if minute or second else "")
        return said + (f"{second}秒" if second else "")

    def minutes(self, n: int) -> str:
        return f"{n}分"

    def _fraction(self, match: Match) -> str:
        return f"{self.number(match[2])}{self.fraction}{self.number(match[1])}"


class Chinese(_Han):
    signs = "− 负; – 到; + 加; = 等于; × 乘; ÷ 除以; - 减; ± 正负; ≈ 约; √ 根号"
    marks = ". 点; / 斜杠; @ at; - 杠"
    units = """
        %|％ 百分之#; °C #摄氏度; ° #度; km #公里; km/h 每小时#公里; m #米; cm #厘米; mm #毫米;
        m² #平方米; kg #千克; g #克; mg #毫克; ms #毫秒; L #升; ml|mL #毫升; kWh #千瓦时
    """
    currencies = "¥|￥ 元; $ 美元; € 欧元; £ 英镑; ₩ 韩元; ₹ 卢比"
    code_cues = "验证码|驗證碼|密码|电话|電話|号码|编号|邮编|拨打|尾号"
    compass = "N 北纬; S 南纬; E 东经; W 西经"
    fraction = "分之"
    hour = "点"

    def cardinal(self, n: int) -> str:
        said = self._in_full(n) or "零"
        said = compiled("^二(?=[千万亿])").sub("两", said)
        return said[1:] if said.startswith("一十") else said

    def _in_full(self, n: int) -> str:
        for size, name in (10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十"):
            if n >= size:
                gap = "零" if 0 < n % size < size // 10 else ""
                return self._in_full(n // size) + name + gap + self._in_full(n % size)
        return _NUMERALS[n] if n else ""

    def code(self, figures: str) -> str:
        return self.digits(figures).replace("一", "幺")

    def minutes(self, n: int) -> str:
        return f"{'零' * (0 < n < 10)}{n}分"

    def own_rules(self) -> Iterable[Rule]:
        yield _figure(r"(?<![\d.,])[12]\d{3}(?= ?年|到\d{4}年)", lambda m: self.digits(m[0]))
        yield _figure(r"(?<![\d.,])2(?![\d.,])", _two)
        yield _figure(r"(?<=\d)[:：](?=\d)", "比")


class Japanese(_Han):
    signs = """
        − マイナス; – から; + プラス; = イコール; × かける; ÷ わる; - ひく; ± プラスマイナス;
        ≈ 約; √ ルート
    """
    marks = ". ドット; / スラッシュ; @ アット; - ハイフン"
    units = """
        %|％ #パーセント; °C|° #度; km #キロメートル; km/h 時速#キロメートル; m #メートル;
        cm #センチメートル; mm #ミリメートル; m² #平方メートル; kg #キログラム; g #グラム;
        L #リットル; ml|mL #ミリリットル; GB #ギガバイト
    """
    currencies = "¥|￥ 円; $ ドル; € ユーロ; £ ポンド; ₩ ウォン; ₹ ルピー"
    code_cues = "番号|コード|電話|〒"
    compass = "N 北緯; S 南緯; E 東経; W 西経"
    fraction = "分の"
    hour = "時"
    drawn_out = "ー"

    def cardinal(self, n: int) -> str:
        return self._in_full(n) or "零"

    def _in_full(self, n: int) -> str:
        for size, name in (10**12, "兆"), (10**8, "億"), (10**4, "万"):
            if n >= size:
                count = self._in_full(n // size)
                return ("一千" if count == "千" else count) + name + self._in_full(n % size)
        for size, name in (1000, "千"), (100, "百"), (10, "十"):
            if n >= size:
                return self._in_full(n // size).replace("一", "") + name + self._in_full(n % size)
        return _NUMERALS[n] if n else ""

    def code(self, figures: str) -> str:
        return self.digits(figures).replace("零", "ゼロ")

    def own_rules(self) -> Iterable[Rule]:
        yield _figure(r"(?<=\d)[:：](?=\d)", "対")


def _date(match: Match) -> str | None:
    month, day = int(match[3]), int(match[4])
    return f"{match[1]}年{month}月{day}日" if 1 <= month <= 12 and 1 <= day <= 31 else None


def _without_zeros(amount: str) -> str:
    return amount.rstrip("0").rstrip(".") if "." in amount else amount


def _two(match: Match) -> str | None:
    """Two of something is 两. The second, February and the number itself are 二."""
    counter = compiled(
        r" ?(?:小时|分钟|公[里斤]|年(?!级)|[个個位只本张条件次天周岁点种名家台辆杯块元倍人万亿千])"
    )
    return "两" if counter.match(after(match)) and not before(match).endswith("第") else None


def speaker(language: str) -> Callable[[Traced], Traced]:
    return (Chinese() if language == "zh" else Japanese()).say
