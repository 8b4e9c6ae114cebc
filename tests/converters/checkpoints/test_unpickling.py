import io
import pickle
import zipfile

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.converters.checkpoints.pickle_opcodes import MAX_TUPLE_DEPTH
from pysplatio.converters.checkpoints.unpickling import load_restricted_pickle
from pysplatio.runtime.errors import ErrorCode

PROTOCOL_4_HEADER = pickle.PROTO + b"\x04"
# Returns its first argument.
REBUILD_PARAMETER = pickle.GLOBAL + b"torch._utils\n_rebuild_parameter\n"
# Moves the top of the stack to memo index 0, and pushes it again.
MOVE_TO_MEMO = pickle.BINPUT + b"\0" + pickle.POP
PUSH_FROM_MEMO = pickle.BINGET + b"\0"
# Each sequence leaves the object on top of the stack unchanged.
IDENTITY_OPCODES = {
    "none": b"",
    "append": pickle.EMPTY_LIST + pickle.NONE + pickle.APPEND + pickle.POP,
    "setitem": pickle.EMPTY_DICT + pickle.NONE + pickle.NONE + pickle.SETITEM + pickle.POP,
    "empty-appends": pickle.MARK + pickle.APPENDS,
    "popped-mark": pickle.MARK + pickle.POP,
    "dup": pickle.DUP + pickle.POP,
    "memo": MOVE_TO_MEMO + PUSH_FROM_MEMO,
    "reduce": MOVE_TO_MEMO + REBUILD_PARAMETER + PUSH_FROM_MEMO + pickle.TUPLE1 + pickle.REDUCE,
    "obj": MOVE_TO_MEMO + pickle.MARK + REBUILD_PARAMETER + PUSH_FROM_MEMO + pickle.OBJ,
}


def wrap_pickle(payload, container):
    """Return the bytes of a file of the type `container` whose main pickle is `payload`."""
    stream = io.BytesIO()
    if container == "zip":
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("archive/data.pkl", payload)
        return stream.getvalue()
    if container == "legacy":
        # PyTorch's magic number, protocol version and system information.
        for value in (0x1950A86A20F9469CFC6C, 1001, {}):
            pickle.dump(value, stream, protocol=2)
    elif container == "npy":
        np.lib.format.write_array_header_1_0(stream, {"descr": "|O", "fortran_order": False, "shape": (1,)})
    return stream.getvalue() + payload


def make_call_pickle(global_name, path):
    """Return a pickle that calls the function `global_name` with `path`."""
    module, name = global_name.rsplit(".", 1)
    return f"c{module}\n{name}\n(V{path.as_posix()}\ntR.".encode()


def test_call_pickle_runs_under_the_standard_unpickler(tmp_path):
    """The control for the next test."""
    marker_path = tmp_path / "executed"
    pickle.loads(make_call_pickle("os.mkdir", marker_path))
    assert marker_path.exists()


@pytest.mark.parametrize("container", ["zip", "legacy", "npy", "bare"])
@pytest.mark.parametrize(
    "global_name", ["os.mkdir", "builtins.eval", "torch.load", "numpy.load", "torch.storage._load_from_bytes"]
)
def test_disallowed_global_is_rejected_and_not_called(tmp_path, container, global_name):
    marker_path = tmp_path / "executed"
    path = tmp_path / "model.ckpt"
    path.write_bytes(wrap_pickle(make_call_pickle(global_name, marker_path), container))
    with pytest.raises(sio.FileError, match=rf"model\.ckpt: .*{global_name}") as raised:
        sio.load(path)
    assert raised.value.code == ErrorCode.UNSUPPORTED_CONTENT
    assert not marker_path.exists()


@pytest.mark.parametrize(
    "payload",
    [
        pytest.param(b"\x80\x04Nr\xff\xff\xff\x7f.", id="huge-memo-index"),
        pytest.param(b"\x80\x04\x8e" + b"\x7f" * 8, id="huge-byte-length"),
        pytest.param(b"\x80\x04}N" + b"\x85" * 500_000 + b"Ns.", id="deeply-nested-tuple"),
        pytest.param(b"\x80\x02\x82\x01.", id="extension-registry"),
    ],
)
def test_unsafe_opcodes_are_rejected(tmp_path, payload):
    (tmp_path / "a").write_bytes(payload)
    with pytest.raises(sio.FileError, match="the pickle") as raised:
        sio.load(tmp_path / "a")
    assert raised.value.code == ErrorCode.CORRUPT_FILE


def load_pickle_bytes(payload):
    return load_restricted_pickle(io.BytesIO(payload), len(payload))


def assert_rejected_as_corrupt(tmp_path, payload, pattern):
    path = tmp_path / "model.ckpt"
    path.write_bytes(payload)
    with pytest.raises(sio.FileError, match=pattern) as raised:
        sio.load(path)
    assert raised.value.code == ErrorCode.CORRUPT_FILE


def make_nested_tuple_pickle(depth, identity_opcodes=b""):
    """Return a pickle of None in `depth` tuples, with `identity_opcodes` after each tuple."""
    return PROTOCOL_4_HEADER + pickle.NONE + (pickle.TUPLE1 + identity_opcodes) * depth + pickle.STOP


@pytest.mark.parametrize("identity_opcodes", IDENTITY_OPCODES.values(), ids=IDENTITY_OPCODES)
def test_tuple_depth_is_limited_across_interleaved_opcodes(tmp_path, identity_opcodes):
    assert load_pickle_bytes(make_nested_tuple_pickle(3, identity_opcodes)) == (((None,),),)
    payload = make_nested_tuple_pickle(MAX_TUPLE_DEPTH + 1, identity_opcodes)
    assert_rejected_as_corrupt(tmp_path, payload, f"nested more than {MAX_TUPLE_DEPTH}")


def test_tuple_at_the_depth_limit_is_loaded():
    payload = make_nested_tuple_pickle(MAX_TUPLE_DEPTH)
    assert load_pickle_bytes(payload) == pickle.loads(payload)


def make_shared_tuple_opcodes(depth, duplicating_opcodes=pickle.DUP):
    """Return opcodes that apply t = (t, t) to None `depth` times, and leave the result on the stack."""
    return pickle.NONE + (duplicating_opcodes + pickle.TUPLE2) * depth


@pytest.mark.parametrize("duplicating_opcodes", [pickle.DUP, MOVE_TO_MEMO + 2 * PUSH_FROM_MEMO], ids=["dup", "memo"])
def test_expanded_size_of_a_shared_tuple_is_limited(tmp_path, duplicating_opcodes):
    payload = PROTOCOL_4_HEADER + make_shared_tuple_opcodes(2, duplicating_opcodes) + pickle.STOP
    assert load_pickle_bytes(payload) == ((None, None), (None, None))
    key = make_shared_tuple_opcodes(26, duplicating_opcodes)
    payload = PROTOCOL_4_HEADER + pickle.EMPTY_DICT + key + pickle.NONE + pickle.SETITEM + pickle.STOP
    assert_rejected_as_corrupt(tmp_path, payload, "shared tuples expand")


def test_total_expanded_size_of_a_repeated_key_is_limited(tmp_path):
    prefix = PROTOCOL_4_HEADER + make_shared_tuple_opcodes(18) + MOVE_TO_MEMO + pickle.EMPTY_DICT
    set_item = PUSH_FROM_MEMO + pickle.NONE + pickle.SETITEM
    assert len(load_pickle_bytes(prefix + set_item + pickle.STOP)) == 1
    assert_rejected_as_corrupt(tmp_path, prefix + 100 * set_item + pickle.STOP, "shared tuples expand")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_many_shallow_tuples_are_loaded(protocol):
    shared_tuple = (1, 2, 3, 4)
    # The strings fill several frames, and the last is too long to be in one.
    value = [(index, shared_tuple, str(index) * 100) for index in range(3 * MAX_TUPLE_DEPTH)]
    value.append({(): "x" * 100_000})
    assert load_pickle_bytes(pickle.dumps(value, protocol)) == value


def make_frame(content):
    return pickle.FRAME + len(content).to_bytes(8, "little") + content


@pytest.mark.parametrize(
    ("opcodes", "pattern"),
    [
        pytest.param(make_frame(pickle.BININT + b"\0\0") + b"\0\0", "frame", id="opcode-across-frame-end"),
        pytest.param(make_frame(make_frame(pickle.NONE)), "frame", id="nested-frame"),
        pytest.param(pickle.NONE + pickle.TUPLE2, "TUPLE2", id="stack-underflow"),
        pytest.param(pickle.NONE + pickle.TUPLE, "TUPLE", id="missing-mark"),
        pytest.param(PUSH_FROM_MEMO, "BINGET", id="missing-memo-entry"),
    ],
)
def test_invalid_frames_and_operands_are_rejected(tmp_path, opcodes, pattern):
    assert_rejected_as_corrupt(tmp_path, PROTOCOL_4_HEADER + opcodes + pickle.STOP, f"the pickle .*{pattern}")


@pytest.mark.parametrize(
    "state", [[(-1,), None], {"shape": (-1,)}, (None, {"shape": (-1,)})], ids=["fields", "dict", "slots"]
)
def test_setting_the_state_of_a_tensor_is_rejected(tmp_path, state):
    # With protocol 5, NumPy pickles an array as one call, whose stub returns a `LazyTensor`.
    tensor_pickle = pickle.dumps(np.zeros(3, np.float32), protocol=5)
    assert load_pickle_bytes(tensor_pickle).shape == (3,)
    state_pickle = pickle.dumps(state, protocol=2)
    # The tensor's frame includes its last byte, so STOP is replaced by DUP instead of being removed.
    payload = tensor_pickle[:-1] + pickle.DUP + state_pickle[:-1] + pickle.BUILD + pickle.STOP
    assert_rejected_as_corrupt(tmp_path, payload, "state of a tensor")
