"""Matrix formulas that are written in MATLAB and spreadsheet syntax, and evaluated on one row."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastelm.kernels.runtime.buffers import Floats

INFINITY = 1e300  # a workbook has no infinite numbers
SUM, PRODUCT, POWER, ATOM = range(4)  # precedence levels
OPERATORS = {  # spreadsheet symbol: MATLAB symbol, precedence, function
    "+": ("+", SUM, operator.add),
    "-": ("-", SUM, operator.sub),
    "*": (".*", PRODUCT, operator.mul),
    "/": ("./", PRODUCT, operator.truediv),
    "^": (".^", POWER, operator.pow),
}


@dataclass(frozen=True)
class Expression:
    """A matrix expression. `value` is its result for the example row."""

    matlab: str
    spreadsheet: str
    value: Floats
    precedence: int = ATOM

    @classmethod
    def convert(cls, operand: Expression | float) -> Expression:
        if isinstance(operand, Expression):
            return operand
        return cls(
            repr(operand), repr(operand), np.full((1, 1), float(operand)), ATOM * (operand >= 0)
        )

    def parenthesize(self, min_precedence: int) -> Expression:
        if self.precedence >= min_precedence:
            return self
        return Expression(f"({self.matlab})", f"({self.spreadsheet})", self.value)

    def combine(self, symbol: str, other: Expression | float) -> Expression:
        matlab_symbol, level, function = OPERATORS[symbol]
        left, right = self.parenthesize(level), self.convert(other).parenthesize(level + 1)
        matlab = f"{left.matlab} {matlab_symbol} {right.matlab}"
        spreadsheet = f"{left.spreadsheet}{symbol}{right.spreadsheet}"
        return Expression(matlab, spreadsheet, function(left.value, right.value), level)

    def __add__(self, other: Expression | float) -> Expression:
        return self.combine("+", other)

    def __sub__(self, other: Expression | float) -> Expression:
        return self.combine("-", other)

    def __mul__(self, other: Expression | float) -> Expression:
        return self.combine("*", other)

    def __truediv__(self, other: Expression | float) -> Expression:
        return self.combine("/", other)

    def __pow__(self, other: Expression | float) -> Expression:
        return self.combine("^", other)

    def __matmul__(self, other: Expression) -> Expression:
        matlab = f"{self.parenthesize(PRODUCT).matlab} * {other.parenthesize(POWER).matlab}"
        spreadsheet = f"MMULT({self.spreadsheet},{other.spreadsheet})"
        return Expression(matlab, spreadsheet, self.value @ other.value, PRODUCT)

    def apply(self, name: str) -> Expression:
        """Apply an elementwise function that has the same name in NumPy and both notations."""
        value = getattr(np, name)(self.value)
        return Expression(f"{name}({self.matlab})", f"{name.upper()}({self.spreadsheet})", value)

    def reduce(self, name: str) -> Expression:
        """Return each row's "sum" or "max"."""
        matlab = f"{name}({self.matlab}, {'[], ' * (name == 'max')}2)"
        value = getattr(np, name)(self.value, axis=1, keepdims=True)
        return Expression(matlab, f"{name.upper()}({self.spreadsheet})", value)

    def clip(self, lower: Expression | float, upper: Expression | float) -> Expression:
        low, high = self.convert(lower), self.convert(upper)
        x, a, b = (item.spreadsheet for item in (self, low, high))
        matlab = f"min(max({self.matlab}, {low.matlab}), {high.matlab})"
        value = self.value.clip(low.value, high.value)
        return Expression(matlab, f"IF({x}<{a},{a},IF({x}>{b},{b},{x}))", value)


@dataclass
class Formula:
    """Named arrays, and the named steps that compute a prediction from them and from ``inputs``."""

    example_row: Floats
    arrays: dict[str, Floats] = field(default_factory=dict)
    steps: dict[str, Expression] = field(default_factory=dict)

    @property
    def inputs(self) -> Expression:
        return Expression("inputs", "inputs", self.example_row[np.newaxis])

    def add_array(self, name: str, values: ArrayLike) -> Expression:
        """Store a matrix, or a vector as one row."""
        self.arrays[name] = np.array(values, np.float64, ndmin=2).clip(-INFINITY, INFINITY)
        return Expression(name, name, self.arrays[name])

    def add_weights(self, name: str, weights: Any) -> Expression:
        """Store weights, given with one row for each output, with one column for each output."""
        return self.add_array(name, np.atleast_2d(weights).T)

    def add_step(self, name: str, expression: Expression) -> Expression:
        self.steps[name] = expression
        return Expression(name, name, expression.value)

    def format_matlab(self) -> str:
        return "".join(f"{name} = {step.matlab};\n" for name, step in self.steps.items())
