"""`vrampool segment put`, on the files that NumPy writes of arrays in another layout."""

import numpy as np
import pytest

INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]


def assert_arrives(pool, folder, array):
    np.save(folder / "in.npy", array)
    pool.command("segment", "put", "array", folder / "in.npy")
    pool.command("segment", "get", "array", folder / "out.npy")
    pool.command("segment", "rm", "array")
    got = np.load(folder / "out.npy")
    assert got.flags.c_contiguous
    np.testing.assert_array_equal(got, array.astype(array.dtype.newbyteorder("<")), strict=True)


@pytest.mark.parametrize("dtype", ["b1", *INTEGERS, "f2", "f4", "f8", "c8", "c16"])
def test_a_transposed_or_big_endian_array_keeps_its_values(host_pool, tmp_path, dtype):
    real, imaginary = np.random.default_rng(0).integers(0, 120, (2, 3, 1, 7, 5))
    values = real + 1j * imaginary if dtype[0] == "c" else real % 2 if dtype == "b1" else real
    big = values.astype(f">{dtype}")
    for array in (values.astype(dtype).T, big, big.T):
        assert_arrives(host_pool, tmp_path, array)


def test_an_array_of_several_tiles_keeps_its_values(host_pool, tmp_path):
    assert_arrives(host_pool, tmp_path, np.arange(2100 * 2300, dtype=">i4").reshape(2100, -1).T)


def test_a_shape_as_python_2_wrote_it_is_read(host_pool, tmp_path):
    np.save(tmp_path / "in.npy", np.zeros((3, 2), "f4"))
    old = (tmp_path / "in.npy").read_bytes().replace(b"(3, 2), }  ", b"(3L, 2L), }")
    assert b"3L" in old
    (tmp_path / "in.npy").write_bytes(old)
    done = host_pool.command("segment", "put", "old", tmp_path / "in.npy")
    assert "float32 [3, 2]" in done.stdout
