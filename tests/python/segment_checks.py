"""test_segments.py runs these in a pool of each backend. They compute nothing on a GPU."""

import array
import copy
import gc
import json
import os
import pickle
import pwd

import numpy as np
import pytest
import torch
from pools import BIN, TORCH, execute

import vrampool
from vrampool import Segment, Status
from vrampool.torch import shared, shared_state_dict

ON_GPU = vrampool.client().backend == "cuda"
gpu_only = pytest.mark.skipif(not ON_GPU, reason="it needs the cuda backend")
host_only = pytest.mark.skipif(ON_GPU, reason="it needs the host backend")
TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)
DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 bfloat16
complex64 complex128 float8_e4m3fn float8_e5m2"""


def exists(name):
    try:
        Segment(name, wait=0).close()
    except vrampool.Error as failure:
        assert "There is no segment" in str(failure)
        return False
    return True


def make(**options):
    segment = Segment("table", create=True, **options)
    assert segment.filling
    segment.allocate(TABLE.dtype, TABLE.shape)
    segment.write(TABLE)
    segment.publish()
    return segment


def written(data, dtype="float32", shape=TABLE.shape, offset=0):
    with Segment("table", create=True) as segment:
        segment.allocate(dtype, shape)
        segment.write(data, offset)
        return segment.read(offset)


def same(tensor, original):
    def content(each):
        return each.dtype, each.shape, each.cpu().flatten().view(torch.uint8).tolist()

    return content(tensor) == content(original)


@pytest.fixture(autouse=True)
def nothing_stays_open():
    yield
    if exists("table"):
        gc.collect()
    assert not exists("table")


@pytest.mark.parametrize("name", DTYPES.split())
def test_a_tensor_keeps_its_dtype_and_shape(name):
    original = torch.arange(24).view(2, 3, 4).to(getattr(torch, name))
    first = shared("table", lambda: original)
    second = shared("table", pytest.fail, dtype=original.dtype, shape=original.shape)
    assert first.device.type == second.device.type == ("cuda" if ON_GPU else "cpu")
    assert same(first, original) and same(second, original)


@pytest.mark.parametrize(
    "original",
    [torch.tensor(3.0), torch.empty(0, 5), torch.eye(3, requires_grad=True)[:2]],
    ids=["scalar", "empty", "with a gradient"],
)
def test_an_unusual_tensor_comes_back_as_it_was(original):
    assert same(shared("table", lambda: original), original.detach())


@pytest.mark.filterwarnings("error")
def test_a_loader_may_return_a_mapped_file(tmp_path):
    np.save(tmp_path / "table.npy", TABLE)
    table = shared("table", lambda: np.load(tmp_path / "table.npy", mmap_mode="r"))
    assert same(table, torch.from_numpy(TABLE))


UNUSUAL_TABLES = {
    "big-endian": TABLE.astype(">f4"),
    "Fortran order": np.asfortranarray(TABLE),
    "backwards": TABLE[::-1].copy()[::-1],
    "a field": np.rec.fromarrays([TABLE, TABLE], dtype="f4,i1").f0,
    "transposed tensor": torch.from_numpy(TABLE.T.copy()).requires_grad_().T,
}


@pytest.mark.parametrize("kind", UNUSUAL_TABLES)
def test_layout_and_byte_order_change_no_value(kind):
    table = UNUSUAL_TABLES[kind]
    assert written(table, table.dtype) == TABLE.tobytes()
    assert same(shared("table", lambda: table), torch.from_numpy(TABLE))
    assert same(shared_state_dict("table", lambda: {"t": table})["t"], torch.from_numpy(TABLE))


def test_what_is_written_in_several_pieces_is_whole():
    large = np.arange(1030 * 1024, dtype=np.complex128).reshape(1030, 1024) * (1 + 2j)
    for data in (large.astype(">c16").T, torch.from_numpy(large.conj()).conj().T):
        # A failure would else print all of it.
        assert bool(written(data, "complex128", (1024, 1030)) == large.T.tobytes())


@pytest.mark.parametrize(
    ("data", "offset", "cause"),
    [
        (np.array([1, 2, 3, 4], np.int32), 0, r"float32 \[3, 4\], and the data is int32 \[4\]"),
        (np.ones(4), 0, "float64"),
        (np.ones(4, np.uint8), 0, "uint8"),
        (array.array("i", [1]), 0, "int32"),
        (torch.ones(4, dtype=torch.bfloat16), 0, "bfloat16"),
        (TABLE.T.copy(), 0, "rows differ"),
        (TABLE[0], 1, "not a multiple of 4"),
        (TABLE[:1], 4, "not a multiple of 16"),
        (torch.ones(4, device="meta"), 0, "no dense memory"),
        (torch.ones(4).to_sparse(), 0, "no dense memory"),
        (torch.masked.masked_tensor(torch.ones(4), torch.ones(4, dtype=bool)), 0, "no dense"),
        ([1.0, 2.0], 0, "Convert the list"),
        (np.array([None]), 0, "Python objects"),
    ],
)
def test_a_write_that_would_read_back_as_something_else_is_refused(data, offset, cause):
    with pytest.raises((vrampool.Error, TypeError), match=cause):
        written(data, offset=offset)


def test_a_row_that_is_longer_than_a_piece_is_cut_too():
    edges = torch.arange(2 * (3 << 20)).view(-1, 2).t()
    pieces = list(vrampool._arrays.source_of(edges).pieces())
    assert max(map(len, pieces)) <= vrampool._arrays._PIECE
    assert bool(b"".join(pieces) == edges.contiguous().numpy().tobytes())


def test_bytes_and_rows_that_line_up_are_copied_as_they_are():
    content = TABLE.tobytes()
    for data in (content, bytearray(content), TABLE.data.cast("B"), TABLE.reshape(3, 2, 2)):
        assert written(data) == content
    assert written(TABLE[1:], offset=16) == content[16:]
    assert written(TABLE[:0], offset=48) == b""
    assert written(TABLE, "uint8", 48) == content
    assert written(TABLE.view(np.uint16), "bfloat16", (3, 8)) == content
    assert written(torch.tensor(2.0), shape=()) == np.float32(2).tobytes()


@pytest.mark.parametrize(
    ("modes", "meant"),
    [
        ((440, 0o440, "440", "0o440", np.int64(0o440)), "0440"),
        ((400, 0o400), "0400"),
        ((444, 0o444), "0444"),
        ((644, 0o644, "0644"), "0644"),
        ((770, 0o770), "0770"),
    ],
)
def test_a_mode_is_written_as_for_chmod_or_in_octal(modes, meant):
    for mode in modes:
        with make(mode=mode):
            listed = execute([BIN / "vrampool", "segment", "ls", "--json"], None).stdout
        assert [each["mode"] for each in json.loads(listed)["segments"]] == [meant], mode


def test_an_owner_is_a_name_or_a_number():
    table = shared("table", lambda: TABLE, owner=os.geteuid())
    assert same(shared("table", owner=pwd.getpwuid(os.geteuid()).pw_name), table)
    with pytest.raises(vrampool.Error, match="no segment 'table' of user 61001"):
        shared("table", pytest.fail, owner=61001)
    with pytest.raises(vrampool.Error, match="no segment 'table' of user 61001"):
        Segment.remove("table", owner=61001)
    Segment.remove("table", owner=os.geteuid())


@gpu_only
def test_publishing_waits_for_the_current_stream(monkeypatch):
    streams = []
    monkeypatch.setattr(vrampool._segment, "_publish", lambda _, stream: streams.append(stream))
    with torch.cuda.stream(side := torch.cuda.Stream()):
        make().close()
    assert streams == [side.cuda_stream]


def test_a_view_keeps_the_mapping_alive_even_once_the_name_is_removed():
    row = shared("table", lambda: TABLE)[2]
    gc.collect()
    assert exists("table")
    Segment.remove("table")
    assert row.cpu().tolist() == [8, 9, 10, 11]


def test_a_shared_tensor_can_be_saved_and_copied(tmp_path):
    table = shared("table", lambda: TABLE)
    torch.save(table, tmp_path / "table.pt")
    assert same(torch.load(tmp_path / "table.pt"), table)
    assert same(copy.deepcopy(table), table)


@gpu_only
def test_a_shared_tensor_can_be_used_on_another_stream_and_dropped_during_a_capture():
    table = shared("table", lambda: TABLE)
    table.record_stream(torch.cuda.Stream())
    other = torch.empty(4, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        other.clone()
        del table


@pytest.mark.parametrize(
    ("loader", "cause"),
    [
        (lambda: 1 // 0, "by zero"),
        (lambda: [1, 2], "is a list"),
        (lambda: torch.eye(2).to_sparse(), "not a dense tensor"),
        (lambda: torch.empty(2, dtype=torch.float8_e5m2fnuz), "float8_e5m2fnuz"),
        (lambda: torch.empty(1).expand(1 << 30), "Out of memory"),
    ],
)
def test_a_filler_that_fails_frees_the_name_though_its_traceback_lives(loader, cause):
    with pytest.raises(Exception, match=cause) as _kept:
        shared("table", loader)
    assert not exists("table")


def test_another_dtype_shape_or_kind_of_device_is_refused():
    with make():
        with pytest.raises(vrampool.Error, match=r"is float32 \[3, 4\], and int64 \[3, 4\]"):
            shared("table", dtype=np.int64)
        with pytest.raises(vrampool.Error, match=r"and float32 \[4, 3\]"):
            shared("table", pytest.fail, shape=(4, 3))
        with pytest.raises(vrampool.Error, match="cannot be on"):
            shared("table", device="cpu" if ON_GPU else "cuda:0")
        with pytest.raises(vrampool.Error, match="holds no state_dict"):
            shared_state_dict("table")


def test_misuse_is_refused_with_the_cause():
    with pytest.raises(vrampool.Error, match="NUL"):
        Segment("table\0other", create=True)
    with pytest.raises(vrampool.Error, match="no such option"):
        Segment("table", size=4)
    with make(mode=0o640) as segment:
        with pytest.raises(vrampool.Error, match="read-only") as failure:
            segment.write(b"x")
        assert failure.value.status == Status.DENIED
        with pytest.raises(vrampool.Error, match="do not fit"):
            segment.read(-1, 1)
        with pytest.raises(TypeError, match="Pass its name"):
            pickle.dumps(segment)
    with pytest.raises(vrampool.Error, match="is closed"):
        segment.read()


def test_a_reader_picks_up_growth_and_its_old_tensor_stays_good():
    with make(access="write", max_size="8m") as owner, Segment("table") as reader:
        before = torch.from_dlpack(reader)
        owner.grow(300_000)
        owner.write(TABLE[2], owner.nbytes - 16)
        owner.publish()
        assert reader.shape == (3, 4)
        reader.refresh()
        after = torch.from_dlpack(reader)
    assert (after.shape, after.data_ptr()) == ((300_000, 4), before.data_ptr())
    assert after[-1].cpu().tolist() == before[-1].cpu().tolist() == [8, 9, 10, 11]


def test_both_forms_of_dlpack_work_and_an_unused_capsule_leaks_nothing():
    with make() as segment:
        capsules = [segment.__dlpack__(), segment.__dlpack__(max_version=(1, 0))]
        segment.__dlpack__()
        segment.__dlpack__(max_version=(1, 0))
        with pytest.raises(BufferError):
            segment.__dlpack__(copy=True)
    # Older releases read only the first form.
    readable = capsules if TORCH >= (2, 9) else capsules[:1]
    assert all(same(torch.from_dlpack(each), torch.from_numpy(TABLE)) for each in readable)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_an_unused_capsule_keeps_its_segment_until_it_goes_and_lets_an_exception_pass(version):
    with make() as segment:
        capsules = [segment.__dlpack__(max_version=version)]
    assert exists("table")
    with pytest.raises(ZeroDivisionError):
        print(capsules.pop(), 1 / 0)
    assert not exists("table")


def test_a_state_dict_is_one_segment_and_loads_with_no_copy():
    def new_model():
        model = torch.nn.Sequential(
            torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3).bfloat16()
        )
        model.register_parameter("tied", model[0].weight)
        model.register_buffer("empty", torch.empty(0, 2))
        return model

    original = new_model().state_dict()
    first = shared_state_dict("table", lambda: original)
    state = shared_state_dict("table", pytest.fail)
    assert list(first) == list(state) == list(original)
    assert all(same(state[key], original[key]) for key in original)
    assert state["tied"].data_ptr() == state["0.weight"].data_ptr()
    assert state._metadata == original._metadata

    with torch.device("meta"):
        model = new_model()
    model.load_state_dict(state, assign=True)
    assert model[2].weight.data_ptr() == state["2.weight"].data_ptr()


def test_a_state_dict_with_something_else_in_it_is_refused_by_key():
    with pytest.raises(vrampool.Error, match="'epoch' is a int"):
        shared_state_dict("table", lambda: {"weight": torch.ones(2), "epoch": 3})


@host_only
def test_numpy_and_memoryview_see_the_same_read_only_bytes_and_keep_them():
    with make() as segment:
        address = segment.address
        arrays = [np.asarray(segment), np.from_dlpack(segment), np.asarray(segment.buffer())]
        assert np.array(segment).flags.writeable
        assert not hasattr(segment, "__cuda_array_interface__")
    for each in arrays:
        np.testing.assert_array_equal(each, TABLE, strict=True)
        assert (each.ctypes.data, each.flags.writeable) == (address, False)


@host_only
def test_a_filler_writes_through_the_buffer_and_a_forked_child_reads():
    with Segment("table", create=True) as segment:
        segment.allocate("int32", 2)
        segment.buffer()[1] = 7
        segment.publish()
        table = torch.from_dlpack(segment)
    if (child := os.fork()) == 0:
        found = int(table[1])
        del table
        os._exit(found)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert exists("table")


@gpu_only
def test_the_cuda_array_interface_gives_the_segment_itself_and_keeps_it():
    with make(access="write") as segment:
        tensor = torch.as_tensor(segment, device="cuda")
        assert tensor.data_ptr() == segment.address
        with pytest.raises(BufferError, match="on a GPU"):
            segment.buffer()
    assert same(tensor, torch.from_numpy(TABLE))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_as_tensor_gives_a_read_only_segment_itself_on_its_own_device(dtype):
    original = torch.from_numpy(TABLE).to(dtype)
    last = torch.cuda.device_count() - 1 if ON_GPU else None
    first = shared("table", lambda: original, device=last)
    with Segment("table") as segment:
        tensor = torch.as_tensor(segment)
        assert (tensor.data_ptr(), tensor.device) == (segment.address, first.device)
    assert same(tensor, original)


@gpu_only
@pytest.mark.parametrize(
    "options", [{}, {"placement": "replicated"}, {"host_after": "4m"}], ids=str
)
def test_each_gpu_gets_a_tensor_of_its_own_device(options):
    original = torch.arange(3 << 19)
    tensors = [shared("table", lambda: original, devices="all", **options)]
    for index in range(1, torch.cuda.device_count()):
        with torch.cuda.device(index):
            tensors.append(shared("table"))
    for index, tensor in enumerate(tensors):
        assert tensor.device == torch.device("cuda", index)
        assert torch.equal(tensor.cpu(), original)
