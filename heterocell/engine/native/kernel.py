"""Expressions compiled to straight-line vector code."""

import ctypes
import struct
from collections.abc import Sequence

import llvmlite.binding as llvm

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas.expression import LIBM, TRUTH_VALUED, Expr, walk
from heterocell.engine.native.elementary import expand
from heterocell.engine.native.machine import FEATURES, WIDTH, lane_array

_REAL, _MASK = f"<{WIDTH} x double>", f"<{WIDTH} x i1>"
_BITS, _SMALL = f"<{WIDTH} x i64>", f"<{WIDTH} x i32>"
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq"}
_INTRINSICS = {"sqrt": "sqrt", "abs": "fabs", "floor": "floor", "ceil": "ceil"}
_DECLARATIONS = [
    *(f"declare {_REAL} @llvm.{name}.v{WIDTH}f64({_REAL})" for name in _INTRINSICS.values()),
    *(f"declare double @{name}(double)" for name in LIBM),
]
_ARRAYS = ("%first", "%second", "%result")
# The most nodes in one LLVM function.
_PIECE = 300
_Signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


class Kernel:
    """A function of two arrays of lanes that fills a third, which overlaps neither.

    Row i of an array holds the value of its i-th expression. The code lives as long as this object.
    """

    def __init__(
        self, first: Sequence[Expr], second: Sequence[Expr], outputs: Sequence[Expr]
    ) -> None:
        self.n_outputs = len(outputs)
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=FEATURES.flatten(), opt=1, jit=True
        )
        module = llvm.parse_assembly(_Writer(first, second).module(expand(outputs)))
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("kernel")

    def __call__(self, first: Floats, second: Floats) -> Floats:
        result = lane_array(self.n_outputs)
        _Signature(self.address)(first.ctypes.data, second.ctypes.data, result.ctypes.data)
        return result


def _bits_of(value: float) -> int:
    return int(struct.unpack("Q", struct.pack("d", value))[0])


def _splat(value: float) -> str:
    return f"splat (double 0x{_bits_of(value):016X})"


class _Writer:
    """Writes LLVM IR as text, many times faster than llvmlite's builder. No name enters it."""

    def __init__(self, first: Sequence[Expr], second: Sequence[Expr]) -> None:
        self.places = {node: ("%first", row) for row, node in enumerate(first)}
        self.places |= {node: ("%second", row) for row, node in enumerate(second)}
        self.lines: list[str] = []
        self.reals: dict[Expr, str] = {}
        self.masks: dict[Expr, str] = {}

    def module(self, outputs: Sequence[Expr]) -> str:
        """Return the IR, cut into pieces: LLVM's time grows faster than a function's length."""
        rows: dict[Expr, list[int]] = {}
        for row, output in enumerate(outputs):
            rows.setdefault(output, []).append(row)
        nodes = [node for node in walk(outputs) if node.args or node in rows]
        pieces = [nodes[start : start + _PIECE] for start in range(0, len(nodes), _PIECE)]
        last_use = {arg: i for i, piece in enumerate(pieces) for n in piece for arg in n.args}
        # Rows that spill values for later pieces: the free ones, and those by last use.
        free: list[int] = []
        taken: dict[int, list[int]] = {}
        n_spilled = 0
        calls = []
        for number, piece in enumerate(pieces):
            name = "kernel" if len(pieces) == 1 else f"piece{number}"
            self._open(name, _ARRAYS if len(pieces) == 1 else [*_ARRAYS, "%spilled"])
            for node in piece:
                if node.op in TRUTH_VALUED:
                    self.masks[node] = self._truth(node)
                elif node.args:
                    self.reals[node] = self._value(node)
                for row in rows.get(node, ()):
                    self._store(node, "%result", row)
                if last_use.get(node, 0) > number and node.args and node not in rows:
                    row, n_spilled = (free.pop(), n_spilled) if free else (n_spilled, n_spilled + 1)
                    taken.setdefault(last_use[node], []).append(row)
                    self._store(node, "%spilled", row)
            self.lines.append("ret void }")
            free += taken.pop(number, [])
            calls.append(f"call void @{name}(ptr %first, ptr %second, ptr %result, ptr %spilled)")
        if len(pieces) != 1:
            self._open("kernel", _ARRAYS)
            self.lines += [f"%spilled = alloca {_REAL}, i64 {n_spilled}", *calls, "ret void }"]
        return "\n".join([*_DECLARATIONS, *self.lines])

    def _open(self, name: str, arrays: Sequence[str]) -> None:
        parameters = ", ".join(f"ptr noalias {array}" for array in arrays)
        self.lines.append(f"define void @{name}({parameters}) nounwind {{")
        self.reals, self.masks = {}, {}

    def _store(self, node: Expr, array: str, row: int) -> None:
        value = self._real(node)
        place = self._address(array, row)
        self.lines.append(f"store {_REAL} {value}, ptr {place}, align 8")
        self.places.setdefault(node, (array, row))

    def _emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def _address(self, array: str, row: int) -> str:
        return self._emit(f"getelementptr inbounds double, ptr {array}, i64 {row * WIDTH}")

    def _real(self, node: Expr) -> str:
        if node.op == "constant":
            return _splat(node.value)
        if node not in self.reals:
            self.reals[node] = self._emit(
                f"load {_REAL}, ptr {self._address(*self.places[node])}, align 8"
                if node in self.places
                else f"select {_MASK} {self.masks[node]}, {_REAL} {_splat(1)}, {_REAL} {_splat(0)}"
            )
        return self.reals[node]

    def _mask(self, node: Expr) -> str:
        if node not in self.masks:
            self.masks[node] = self._emit(f"fcmp une {_REAL} {self._real(node)}, {_splat(0)}")
        return self.masks[node]

    def _truth(self, node: Expr) -> str:
        if node.op in _COMPARISONS:
            left, right = map(self._real, node.args)
            return self._emit(f"fcmp {_COMPARISONS[node.op]} {_REAL} {left}, {right}")
        if node.op == "not":
            return self._emit(f"xor {_MASK} {self._mask(node.args[0])}, splat (i1 true)")
        left, right = map(self._mask, node.args)
        return self._emit(f"{node.op} {_MASK} {left}, {right}")

    def _value(self, node: Expr) -> str:
        if node.op == "select":
            condition, yes, no = self._mask(node.args[0]), *map(self._real, node.args[1:])
            return self._emit(f"select {_MASK} {condition}, {_REAL} {yes}, {_REAL} {no}")
        x, *others = map(self._real, node.args)
        if node.op in _ARITHMETIC:
            return self._emit(f"{_ARITHMETIC[node.op]} contract {_REAL} {x}, {others[0]}")
        if node.op == "neg":
            return self._emit(f"fneg {_REAL} {x}")
        if node.op in _INTRINSICS:
            return self._emit(f"call {_REAL} @llvm.{_INTRINSICS[node.op]}.v{WIDTH}f64({_REAL} {x})")
        return self._lane_by_lane(node.op, x) if node.op in LIBM else self._on_bits(node.op, x)

    def _lane_by_lane(self, function: str, x: str) -> str:
        result = "poison"
        for lane in range(WIDTH):
            argument = self._emit(f"extractelement {_REAL} {x}, i32 {lane}")
            value = self._emit(f"call double @{function}(double {argument})")
            result = self._emit(f"insertelement {_REAL} {result}, double {value}, i32 {lane}")
        return result

    def _on_bits(self, op: str, x: str) -> str:
        """Emit 2^x for a whole x, or a part of x = mantissa * 2^exponent, the mantissa near 1."""
        if op == "two_to":
            biased = self._emit(f"fadd {_REAL} {x}, {_splat(2.0**52 + 1023)}")
            bits = self._emit(f"bitcast {_REAL} {biased} to {_BITS}")
            power = self._emit(f"shl {_BITS} {bits}, splat (i64 52)")
            return self._emit(f"bitcast {_BITS} {power} to {_REAL}")
        bits = self._emit(f"bitcast {_REAL} {x} to {_BITS}")
        shifted = self._emit(f"sub {_BITS} {bits}, splat (i64 {_bits_of(0.5**0.5)})")
        if op == "exponent":
            exponent = self._emit(f"ashr {_BITS} {shifted}, splat (i64 52)")
            small = self._emit(f"trunc {_BITS} {exponent} to {_SMALL}")
            return self._emit(f"sitofp {_SMALL} {small} to {_REAL}")
        exponent = self._emit(f"and {_BITS} {shifted}, splat (i64 {-(1 << 52)})")
        mantissa = self._emit(f"sub {_BITS} {bits}, {exponent}")
        return self._emit(f"bitcast {_BITS} {mantissa} to {_REAL}")
