"""From the text of a formula to an expression."""

import math
import re
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, NoReturn

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr, apply
from heterocell.schemas.problems import InvalidInputError, suggestion

MAX_DEPTH = 100

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<operator>\*\*|[<>=!]=|[-+*/^<>=(),\[\]]|(?:and|or|not)(?![\w.]))
      | (?P<name>[^\W\d][\w.]*|`[^`]+`)
      | (?P<text>"[^"]*"|'[^']*')
      | (?P<stray>\S)""",
    re.VERBOSE,
)
_NOT, _COMPARISON, _SIGN, _POWER = 3, 4, 7, 8
_INFIX: dict[str, tuple[int, Callable[[Expr, Expr], Expr]]] = {
    "or": (1, partial(apply, "or")),
    "and": (2, partial(apply, "and")),
    "<": (_COMPARISON, Expr.__lt__),
    "<=": (_COMPARISON, Expr.__le__),
    ">": (_COMPARISON, Expr.__gt__),
    ">=": (_COMPARISON, Expr.__ge__),
    "==": (_COMPARISON, ex.equal),
    "=": (_COMPARISON, ex.equal),
    "!=": (_COMPARISON, lambda left, right: apply("not", ex.equal(left, right))),
    "+": (5, Expr.__add__),
    "-": (5, Expr.__sub__),
    "*": (6, Expr.__mul__),
    "/": (6, Expr.__truediv__),
    "^": (_POWER, Expr.__pow__),
    "**": (_POWER, Expr.__pow__),
}
_OF_ONE: dict[str, Callable[[Expr], Expr]] = {
    **{name: partial(apply, name) for name in ("exp", "log", "sqrt", "asinh", "abs")},
    "log2": lambda argument: ex.log(argument) / math.log(2),
    "log10": lambda argument: ex.log(argument) / math.log(10),
}
_OF_MANY = {"min": ex.minimum, "max": ex.maximum}
_ODD_NAME = "Put backticks around a name with spaces or signs, as in `FL1-H`."
_NO_TEXT = "Only where and derive compare a column with quoted text."
_BY_KIND = {"stray": _ODD_NAME, "name": f"Write * to multiply. {_ODD_NAME}", "text": _NO_TEXT}
_INSTEAD = {
    **dict.fromkeys(("&", "and"), "Write 'and'."),
    **dict.fromkeys(("|", "or"), "Write 'or'."),
    **dict.fromkeys(("!", "~"), "Write 'not'."),
    **dict.fromkeys((">", "<"), "The comparisons are <, <=, >, >=, == and !=."),
    "[": "Write a name without square brackets.",
    "in": "Join comparisons with 'or', or give where as {column: [values]}.",
}


class PerLevel(NamedTuple):
    """The name of the symbol that `name[column]` parses to."""

    name: str
    column: str


class _Token(NamedTuple):
    kind: str | None
    text: str
    position: int


def parse(
    formula: str | float,
    field: str,
    resolve: Callable[[str], Expr] = ex.symbol,
    *,
    texts: bool = False,
    levels: bool = False,
) -> Expr:
    """Return the expression of a formula, or refuse it with a message that names `field`.

    `resolve` gives a name its meaning. `texts` admits 'quoted text', and `levels` name[column].
    """
    if not isinstance(formula, str):
        return ex.constant(formula)
    try:
        return _Parser(formula, resolve, texts, levels).whole()
    except InvalidInputError as error:
        raise InvalidInputError(f"{field}: {error}") from None


class _Parser:
    """Parses by precedence climbing. The next token is the last of `tokens`."""

    def __init__(
        self, formula: str, resolve: Callable[[str], Expr], texts: bool, levels: bool
    ) -> None:
        found = [_Token(m.lastgroup, m.group(), m.start()) for m in _TOKEN.finditer(formula)]
        self.tokens = [_Token("end", "", len(formula)), *reversed(found)]
        self.resolve = resolve
        self.texts, self.levels = texts, levels

    def whole(self) -> Expr:
        result = self._expression(0, 0)
        if self.tokens[-1].kind != "end":
            self._refuse("an operator")
        return result

    def _expression(self, binding: int, depth: int) -> Expr:
        if depth > MAX_DEPTH:
            raise InvalidInputError(f"the formula nests more than {MAX_DEPTH} deep. Flatten it.")
        left = self._operand(depth + 1)
        compared = None
        while self.tokens[-1].text in _INFIX and _INFIX[self.tokens[-1].text][0] > binding:
            strength, build = _INFIX[self.tokens.pop().text]
            right = self._expression(strength - (strength == _POWER), depth + 1)
            if strength == _COMPARISON and compared:
                left = apply("and", left, build(compared, right))  # 1 < x < 5
            else:
                left = build(left, right)
            compared = right if strength == _COMPARISON else None
        return left

    def _operand(self, depth: int) -> Expr:
        if self._take("-"):
            return -self._expression(_SIGN, depth)
        if self._take("+"):
            return self._expression(_SIGN, depth)
        if self._take("not"):
            return apply("not", self._expression(_NOT, depth))
        if self._take("("):
            inner = self._expression(0, depth)
            self._expect(")")
            return inner
        if self.tokens[-1].kind == "number":
            return ex.constant(float(self.tokens.pop().text))
        if self.tokens[-1].kind == "text" and self.texts:
            return ex.text(self.tokens.pop().text[1:-1])
        name = self._name("a number or a name")
        if self._take("("):
            return self._call(name, depth)
        if self.levels and self._take("["):
            column = self._name("a column")
            self._expect("]")
            return ex.symbol(PerLevel(name, column))
        return self.resolve(name)

    def _call(self, name: str, depth: int) -> Expr:
        if name not in _OF_ONE | _OF_MANY:
            hint = suggestion(name, _OF_ONE | _OF_MANY)
            raise InvalidInputError(f"there is no function {name!r}. {hint} {_ODD_NAME}")
        arguments = [self._expression(0, depth)]
        while name in _OF_MANY and self._take(","):
            arguments.append(self._expression(0, depth))
        self._expect(")")
        return reduce(_OF_MANY[name], arguments) if name in _OF_MANY else _OF_ONE[name](*arguments)

    def _name(self, wanted: str) -> str:
        if self.tokens[-1].kind != "name":
            self._refuse(wanted)
        return self.tokens.pop().text.strip("`")

    def _take(self, operator: str) -> bool:
        return self.tokens[-1].text == operator and bool(self.tokens.pop())

    def _expect(self, operator: str) -> None:
        if not self._take(operator):
            self._refuse(repr(operator))

    def _refuse(self, wanted: str) -> NoReturn:
        token = self.tokens[-1]
        found = "the formula ends" if token.kind == "end" else f"found {token.text[:40]!r}"
        hint = _INSTEAD.get(token.text.lower()) or _BY_KIND.get(token.kind or "", "")
        raise InvalidInputError(
            f"expected {wanted} at character {token.position + 1}, but {found}. {hint}".strip()
        )
