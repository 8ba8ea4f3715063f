"""The primitives that work on each number alone. A rule takes the builder and values, and returns a tensor's name."""

from collections.abc import Callable

import numpy as np
import onnx

from jaxagents.export.traced.values import Builder, UnsupportedUse, Value

Rule = Callable[..., str]


def _operator(name: str) -> Rule:
    return lambda build, *values, **_: build.graph.node(name, *map(build.name, values))


def _scaled(build: Builder, x: str, factor: float, offset: float = 0) -> str:
    product = x if factor == 1 else build.graph.node("Mul", x, build.graph.scalar(factor))
    return build.graph.node("Add", product, build.graph.scalar(offset)) if offset else product


def _subtract(build: Builder, x: Value, y: Value) -> str:
    if x.constant is None:
        return build.graph.node("Sub", build.name(x), build.name(y))
    # Old engines are said to fail on a constant minus a tensor.
    return build.graph.node("Add", _scaled(build, build.name(y), -1), build.name(x))


def _extreme(operator: str, neutral: float) -> Rule:
    def rule(build: Builder, x: Value, y: Value) -> str:
        x, y = (y, x) if x.constant is not None else (x, y)
        if y.number == neutral:
            return build.name(x)
        if y.number == 0 and operator == "Max":
            return build.graph.node("Relu", build.name(x))
        return build.graph.node(operator, build.name(x), build.name(y))

    return rule


def _reciprocal(build: Builder, x: str) -> str:
    return build.graph.node("Div", build.graph.scalar(1), x)


def _integer_power(build: Builder, x: Value, *, y: int) -> str:
    """It multiplies, since a shader's Pow is not defined for a negative base."""
    base = build.name(x)
    power = base if y else _scaled(build, base, 0, 1)
    for _ in range(abs(y) - 1):
        power = build.graph.node("Mul", power, base)
    return _reciprocal(build, power) if y < 0 else power


def _less(build: Builder, x: Value, y: Value) -> str:
    return build.graph.node("Cast", build.graph.node("Less", build.name(x), build.name(y)), to=onnx.TensorProto.FLOAT)


def _unequal(build: Builder, x: Value, y: Value) -> str:
    return build.graph.node("Add", _less(build, x, y), _less(build, y, x))


def _negated(rule: Rule) -> Rule:
    return lambda build, *values: _scaled(build, rule(build, *values), -1, 1)


def _select(build: Builder, which: Value, *cases: Value) -> str:
    if len(cases) != 2:
        raise UnsupportedUse("with more than two cases")
    is_true = build.graph.node("Less", build.graph.scalar(0.5), build.name(which))
    return build.graph.node("Where", is_true, build.name(cases[1]), build.name(cases[0]))


_ONE_OPERATOR = {
    "abs": "Abs",
    "add": "Add",
    "add_any": "Add",
    "and": "Mul",
    "div": "Div",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "log": "Log",
    "logistic": "Sigmoid",
    "mul": "Mul",
    "or": "Max",
    "pow": "Pow",
    "sign": "Sign",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}
RULES: dict[str, Rule] = {
    **{primitive: _operator(name) for primitive, name in _ONE_OPERATOR.items()},
    "sub": _subtract,
    "neg": lambda build, x: _scaled(build, build.name(x), -1),
    "max": _extreme("Max", -np.inf),
    "min": _extreme("Min", np.inf),
    "square": lambda build, x: _integer_power(build, x, y=2),
    "integer_pow": _integer_power,
    "rsqrt": lambda build, x, **_: _reciprocal(build, build.graph.node("Sqrt", build.name(x))),
    "expm1": lambda build, x, **_: _scaled(build, build.graph.node("Exp", build.name(x)), 1, -1),
    "log1p": lambda build, x, **_: build.graph.node("Log", _scaled(build, build.name(x), 1, 1)),
    "erfc": lambda build, x: _scaled(build, build.graph.node("Erf", build.name(x)), -1, 1),
    "lt": _less,
    "gt": lambda build, x, y: _less(build, y, x),
    "ge": _negated(_less),
    "le": _negated(lambda build, x, y: _less(build, y, x)),
    "ne": _unequal,
    "eq": _negated(_unequal),
    "not": _negated(Builder.name),
    "select_n": _select,
    "convert_element_type": lambda build, x, **_: build.name(x),
}
