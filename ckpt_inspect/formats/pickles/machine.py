"""Run a pickle's opcodes into inert records.

Python's own unpickler, even with an allow-list, loads every array into memory and lets a few bytes
ask for gigabytes or crash the interpreter. Here long bytes stay in the file, keys become text, and
a call is recorded but never made.
"""

from __future__ import annotations

import codecs
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...errors import CheckpointError
from ...storage import damaged
from .. import limits
from ..containers.cursor import Cursor
from ..regions import Region

_LONG_TEXT = 1 << 16
_LONGEST_INTEGER = 256
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_TENSOR_RECORDS = (
    *("._rebuild_tensor_v2", "._rebuild_tensor_v3", "._rebuild_tensor", "._rebuild_from_type_v2"),
    *("._reconstruct", "._frombuffer", ".ChunkStorageMetadata", ".BytesStorageMetadata"),
)
_HOSTILE = (
    *("os.system", "posix.system", "nt.system", "os.popen", "posix.exec", "os.exec", "os.spawn"),
    *("posix.posix_spawn", "subprocess.", "builtins.exec", "builtins.__import__", "runpy.", "pty."),
)


@dataclass(frozen=True)
class Global:
    path: str


@dataclass(frozen=True, eq=False)
class Persistent:
    id: Any


@dataclass(frozen=True)
class LongText:
    """UTF-8 that was left in the file. Protocol 2 stores arrays this way."""

    region: Region


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """An object that the pickle would have built, and what it would then have put in it."""

    callee: Any
    args: Any
    state: Any = None
    items: list[Any] = field(default_factory=list)
    entries: dict[str, Any] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return self.callee.path if isinstance(self.callee, Global) else "object"


def key_text(key: Any, position: int) -> str:
    """A dict key as a part of a name. A key that is no plain value is named by its position."""
    parts = key if type(key) is tuple and 0 < len(key) <= limits.RANK.most else (key,)
    if all(isinstance(part, str | int | float | None) for part in parts):
        return ".".join(str(part)[: limits.NAME.most] for part in parts)
    return f"#{position}"


def load(
    cursor: Cursor,
    resolve: Callable[[Any], Any] = Persistent,
    key_text: Callable[[Any, int], str] = key_text,
) -> Any:
    """The pickle at the cursor, which is left after its end. `resolve` takes persistent ids."""
    cursor.spend(16)
    return _Machine(cursor, resolve, key_text).run()


class _Machine:
    def __init__(
        self, cursor: Cursor, resolve: Callable[[Any], Any], key_text: Callable[[Any, int], str]
    ) -> None:
        self.key_text = key_text
        self.cursor = cursor
        self.resolve = resolve
        self.whole = Region.of(cursor.source)
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        read, stack, memo, steps = self.cursor.stream.read, self.stack, self.memo, 0
        while (opcode := read(1)) != pickle.STOP:
            if opcode == pickle.MEMOIZE:
                memo[len(memo)] = stack[-1]
            elif opcode in _PUTS:
                memo[int.from_bytes(read(_PUTS[opcode]), "little")] = stack[-1]
            elif opcode in _GETS:
                stack.append(memo[int.from_bytes(read(_GETS[opcode]), "little")])
            elif push := _PUSHES.get(opcode):
                stack.append(push(self))
            elif act := _ACTIONS.get(opcode):
                act(self)
            else:
                cause = "holds an unknown instruction" if opcode else "is cut short"
                raise damaged(self.cursor.label, f"its pickle {cause}")
            steps += 1
            if not steps & 0xFFF:
                self.cursor.spend(0x1000)
        self.cursor.spend(steps & 0xFFF)
        return self.stack.pop()

    def count(self, width: int, signed: bool = False) -> int:
        # A short read needs no check: the next opcode is then missing.
        return int.from_bytes(self.cursor.stream.read(width), "little", signed=signed)

    def line(self) -> bytes:
        length = len(line := self.cursor.stream.readline(limits.HEADER.most))
        self.cursor.spend(length // 32)
        if not line.endswith(b"\n"):
            raise damaged(self.cursor.label, "its pickle is cut short")
        return line[:-1]

    def pop(self, count: int) -> list[Any]:
        items = self.stack[-count:] if count else []
        if len(items) != count:
            raise damaged(self.cursor.label, "its pickle uses a value that it never gave")
        del self.stack[len(self.stack) - count :]
        return items

    def marked(self) -> list[Any]:
        return self.pop(len(self.stack) - self.marks.pop())

    def region(self, width: int) -> Region:
        size = self.count(width)
        self.cursor.spend(4)
        return self.whole.part(self.cursor.skip(size), size)

    def text(self, width: int) -> str | LongText:
        size = self.count(width)
        if size > _LONG_TEXT:
            return LongText(self.whole.part(self.cursor.skip(size), size))
        return self.cursor.take(size).decode("utf-8", "replace")

    def old_text(self, width: int) -> str | Region:
        """Python 2 had one type for text and bytes."""
        size = self.count(width)
        self.cursor.spend(1)
        if size <= limits.NAME.most:
            try:
                return self.cursor.take(size).decode()
            except UnicodeDecodeError:
                return self.whole.part(self.cursor.position - size, size)
        return self.whole.part(self.cursor.skip(size), size)

    def quoted_text(self) -> str | bytes:
        data: Any = codecs.escape_decode(self.line()[1:-1])[0]
        return data.decode() if data.isascii() else data

    def long(self, width: int) -> int | str:
        data = self.cursor.take(self.count(width))
        if len(data) > _LONGEST_INTEGER:
            return "<a very large integer>"
        return int.from_bytes(data, "little", signed=True)

    def decimal(self) -> int:
        line = self.line()
        return line == b"01" if line in (b"00", b"01") else int(line.rstrip(b"L"))

    def name(self, module: str, name: str) -> Global:
        limits.NAME.check(len(module) + len(name), self.cursor.label)
        self.cursor.spend(4)
        return Global(f"{_RENAMED.get(module, module)}.{name}".replace("._core.", ".core."))

    def named_in_lines(self) -> Global:
        return self.name(self.line().decode(), self.line().decode())

    def call(self, callee: Any, args: Any, *_keywords: Any) -> Call:
        self.cursor.spend(4)
        call = Call(callee, args)
        if (path := call.path).endswith(_TENSOR_RECORDS):
            self.cursor.allow()
        # Paddle writes eval("data", {"data": array}), which is matched and never evaluated.
        if path.startswith(_HOSTILE) or (path == "builtins.eval" and args[0] != "data"):
            raise CheckpointError(
                f"{self.cursor.label} asks to run {call.path}, which no checkpoint needs. Nothing "
                "was run. Do not load this file with another tool; get it from a source you trust."
            )
        return call

    def call_marked(self) -> Call:
        callee, *args = self.marked()
        return self.call(callee, args)

    def persistent(self, id: Any) -> Any:
        self.cursor.spend(2)
        return self.resolve(id)

    def build(self) -> None:
        state = self.stack.pop()
        if not isinstance(self.stack[-1], Call):
            raise damaged(self.cursor.label, "its pickle sets the state of a plain value")
        self.stack[-1].state = state

    def extend(self, items: list[Any]) -> None:
        target = self.stack[-1]
        (target.items if isinstance(target, Call) else target).extend(items)

    def update(self, pairs: list[Any]) -> None:
        target = self.stack[-1]
        self.fill(target.entries if isinstance(target, Call) else target, pairs)

    def fill(self, entries: dict[str, Any], pairs: list[Any]) -> dict[str, Any]:
        for key, value in zip(pairs[::2], pairs[1::2], strict=True):
            if type(key) is not str:
                key = self.key_text(key, len(entries))
                self.cursor.spend(2 + len(key) // 32)
            if entries.setdefault(key, value) is not value:
                raise damaged(self.cursor.label, f"it holds two entries named {key!r} in one dict")
        return entries

    def remember(self, index: int) -> None:
        self.memo[index] = self.stack[-1]


# The commonest opcodes by far, with the width of their index.
_PUTS = {pickle.BINPUT: 1, pickle.LONG_BINPUT: 4}
_GETS = {pickle.BINGET: 1, pickle.LONG_BINGET: 4}
_PUSHES: dict[bytes, Callable[[_Machine], Any]] = {
    pickle.NONE: lambda m: None,
    pickle.NEWTRUE: lambda m: True,
    pickle.NEWFALSE: lambda m: False,
    pickle.INT: _Machine.decimal,
    pickle.LONG: _Machine.decimal,
    pickle.BININT: lambda m: m.count(4, signed=True),
    pickle.BININT1: lambda m: m.count(1),
    pickle.BININT2: lambda m: m.count(2),
    pickle.LONG1: lambda m: m.long(1),
    pickle.LONG4: lambda m: m.long(4),
    pickle.FLOAT: lambda m: float(m.line()),
    pickle.BINFLOAT: lambda m: m.cursor.number(">d"),
    pickle.STRING: _Machine.quoted_text,
    pickle.SHORT_BINSTRING: lambda m: m.old_text(1),
    pickle.BINSTRING: lambda m: m.old_text(4),
    pickle.UNICODE: lambda m: m.line().decode("raw-unicode-escape"),
    pickle.SHORT_BINUNICODE: lambda m: m.text(1),
    pickle.BINUNICODE: lambda m: m.text(4),
    pickle.BINUNICODE8: lambda m: m.text(8),
    pickle.SHORT_BINBYTES: lambda m: m.region(1),
    pickle.BINBYTES: lambda m: m.region(4),
    pickle.BINBYTES8: lambda m: m.region(8),
    pickle.BYTEARRAY8: lambda m: m.region(8),
    pickle.EMPTY_TUPLE: lambda m: (),
    pickle.TUPLE1: lambda m: tuple(m.pop(1)),
    pickle.TUPLE2: lambda m: tuple(m.pop(2)),
    pickle.TUPLE3: lambda m: tuple(m.pop(3)),
    pickle.TUPLE: lambda m: tuple(m.marked()),
    pickle.EMPTY_LIST: lambda m: [],
    pickle.LIST: _Machine.marked,
    pickle.EMPTY_SET: lambda m: [],
    pickle.FROZENSET: _Machine.marked,
    pickle.EMPTY_DICT: lambda m: {},
    pickle.DICT: lambda m: m.fill({}, m.marked()),
    pickle.DUP: lambda m: m.stack[-1],
    pickle.GET: lambda m: m.memo[int(m.line())],
    pickle.GLOBAL: _Machine.named_in_lines,
    pickle.STACK_GLOBAL: lambda m: m.name(*map(str.strip, m.pop(2))),
    pickle.REDUCE: lambda m: m.call(*m.pop(2)),
    pickle.NEWOBJ: lambda m: m.call(*m.pop(2)),
    pickle.NEWOBJ_EX: lambda m: m.call(*m.pop(3)),
    pickle.INST: lambda m: m.call(m.named_in_lines(), m.marked()),
    pickle.OBJ: _Machine.call_marked,
    pickle.BINPERSID: lambda m: m.persistent(m.stack.pop()),
    pickle.PERSID: lambda m: m.persistent(m.line().decode()),
}
_ACTIONS: dict[bytes, Callable[[_Machine], Any]] = {
    pickle.PROTO: lambda m: m.count(1),
    pickle.FRAME: lambda m: m.count(8),  # only a hint for buffering
    pickle.READONLY_BUFFER: lambda m: None,
    pickle.MARK: lambda m: m.marks.append(len(m.stack)),
    pickle.POP: lambda m: m.marks.pop() if m.marks[-1:] == [len(m.stack)] else m.stack.pop(),
    pickle.POP_MARK: _Machine.marked,
    pickle.PUT: lambda m: m.remember(int(m.line()[:10])),
    pickle.APPEND: lambda m: m.extend(m.pop(1)),
    pickle.APPENDS: lambda m: m.extend(m.marked()),
    pickle.ADDITEMS: lambda m: m.extend(m.marked()),
    pickle.SETITEM: lambda m: m.update(m.pop(2)),
    pickle.SETITEMS: lambda m: m.update(m.marked()),
    pickle.BUILD: _Machine.build,
}
