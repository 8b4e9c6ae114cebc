"""Scans a pickle without executing it, for opcode sequences that Python's unpickler cannot load safely.

That unpickler allocates its memo up to any index that the pickle states. When it hashes a tuple, it overflows the C
stack if the tuple is deeply nested, and takes exponential time if the tuple's levels share items, as in t = (t, t).
"""

import pickletools
from typing import Any, BinaryIO, NamedTuple

from pysplatio.runtime.limits import MAX_CHECKPOINT_ENTRIES

MAX_OPCODE_COUNT = 8 * MAX_CHECKPOINT_ENTRIES
MAX_TUPLE_DEPTH = 200
# The limit on the sum of the expanded sizes of all repeated references. Most references are to strings, of size 1.
MAX_SHARED_OBJECT_COUNT = 4 * MAX_OPCODE_COUNT
# INST and OBJ build the tuple of a call's arguments.
TUPLE_BUILDING_OPCODES = frozenset({"EMPTY_TUPLE", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "INST", "OBJ"})
MEMO_PUT_OPCODES = frozenset({"PUT", "BINPUT", "LONG_BINPUT"})
MEMO_GET_OPCODES = frozenset({"GET", "BINGET", "LONG_BINGET"})
# The opcode and the uint64 length of the frame.
FRAME_HEADER_BYTES = 9


def check_pickle_opcodes(file: BinaryIO, file_size: int) -> None:
    """Scan one pickle from the current position of `file`, and leave the position at the end of that pickle.

    Raises:
        ValueError: If the pickle is malformed, or is not safe to load.
    """
    reader: Any = _BoundedReader(file, file_size)
    tuple_tracker = _TupleTracker()
    frame_end = None
    for opcode_index, (opcode, argument, offset) in enumerate(pickletools.genops(reader)):
        assert offset is not None
        if opcode.name.startswith("EXT"):
            raise ValueError("the extension registry is not allowed")
        if opcode_index > MAX_OPCODE_COUNT:
            raise ValueError(f"there are more than {MAX_OPCODE_COUNT:,} opcodes")
        if opcode.name in MEMO_PUT_OPCODES and int(argument or 0) > opcode_index:
            raise ValueError("a memo index exceeds the count of preceding opcodes")

        # The unpickler skips the rest of a frame that is too short for a read, so its opcodes would differ from these.
        if offset == frame_end:
            frame_end = None
        if frame_end is not None and (offset > frame_end or opcode.name == "FRAME"):
            raise ValueError("a frame does not end at an opcode boundary, or contains another frame")
        if opcode.name == "FRAME":
            frame_end = offset + FRAME_HEADER_BYTES + int(argument or 0)

        tuple_tracker.apply_opcode(opcode, argument)


class _BoundedReader:
    """Limits each read to the size of the file, so that a false length in a pickle is never allocated."""

    def __init__(self, file: BinaryIO, file_size: int) -> None:
        self.read = lambda byte_count: file.read(min(byte_count, file_size))
        self.readline = file.readline
        self.tell = file.tell


class _TupleBounds(NamedTuple):
    """Upper bounds on the tuple structure of an object.

    Attributes:
        depth: The number of nested tuple levels.
        expanded_size: The number of objects that hashing visits, which counts a shared object once per reference.
    """

    depth: int
    expanded_size: int


class _TupleTracker:
    """Simulates the unpickler's stack and memo, with `_TupleBounds` in place of each object.

    The result of every opcode inherits the largest bounds of its operands, because a call can return its argument.
    """

    def __init__(self) -> None:
        # The entries above the topmost mark, and those that each mark hides.
        self._stack: list[_TupleBounds] = []
        self._marked_stacks: list[list[_TupleBounds]] = []
        self._memo: dict[int, _TupleBounds] = {}
        self._shared_object_count = 0

    def apply_opcode(self, opcode: pickletools.OpcodeInfo, argument: Any) -> None:
        """Update the stack and the memo, or raise `ValueError` if the opcode is invalid or exceeds a tuple limit."""
        try:
            if opcode.name == "MARK":
                self._marked_stacks.append(self._stack)
                self._stack = []
            elif opcode.name == "POP" and not self._stack:
                self._stack = self._marked_stacks.pop()
            elif opcode.name == "MEMOIZE":
                self._memo[len(self._memo)] = self._stack[-1]
            elif opcode.name in MEMO_PUT_OPCODES:
                self._memo[argument] = self._stack[-1]
            elif opcode.name in MEMO_GET_OPCODES:
                self._push_reference(self._memo[argument])
            elif opcode.name == "DUP":
                self._push_reference(self._stack[-1])
            else:
                self._replace_operands(opcode)
        except LookupError:
            raise ValueError(f"an operand of {opcode.name} is missing from the stack or the memo") from None

    def _push_reference(self, bounds: _TupleBounds) -> None:
        # The limit is on the sum, because one large tuple can be a key many times and its hash is not cached.
        self._shared_object_count += bounds.expanded_size
        if self._shared_object_count > MAX_SHARED_OBJECT_COUNT:
            raise ValueError(f"shared tuples expand to more than {MAX_SHARED_OBJECT_COUNT:,} objects")
        self._stack.append(bounds)

    def _replace_operands(self, opcode: pickletools.OpcodeInfo) -> None:
        operands = self._pop_operands(opcode)
        depth = 0
        max_operand_size = 1
        for operand in operands:
            depth = max(depth, operand.depth)
            max_operand_size = max(max_operand_size, operand.expanded_size)
        if opcode.name in TUPLE_BUILDING_OPCODES:
            result = _TupleBounds(depth + 1, 1 + sum(operand.expanded_size for operand in operands))
        else:
            result = _TupleBounds(depth, max_operand_size)
        if result.depth > MAX_TUPLE_DEPTH:
            raise ValueError(f"tuples are nested more than {MAX_TUPLE_DEPTH} deep")
        self._stack += [result] * len(opcode.stack_after)

    def _pop_operands(self, opcode: pickletools.OpcodeInfo) -> list[_TupleBounds]:
        operands = []
        operand_count = len(opcode.stack_before)
        if pickletools.markobject in opcode.stack_before:
            operands = self._stack
            self._stack = self._marked_stacks.pop()
            # Only the operands below the mark remain.
            operand_count = opcode.stack_before.index(pickletools.markobject)
        for _ in range(operand_count):
            operands.append(self._stack.pop())
        return operands
