"""Scenes that are too large to cache, and are therefore processed in blocks of the real `BLOCK_ROWS`.

The quick tests compare streamed results with in-memory results, on a scene just above `MAX_CACHED_ROWS`. The slow tests
measure peak memory, which needs a scene many times larger than the cache.
"""

import os
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pytest

import pysplatio as sio
from pysplatio.converters.spz.container import MAX_SPOOL_MEMORY_BYTES
from pysplatio.io.saving import SceneWriter, build_write_options
from pysplatio.runtime.errors import ErrorCode
from pysplatio.scene import SceneSource, Splats
from pysplatio.scene.source import BLOCK_ROWS, MAX_CACHED_ROWS
from pysplatio.store import splats as stored_splats
from pysplatio.store.coded.decoder import CODED_CHUNK_ROWS, EncodedSplats
from pysplatio.store.datasets import DATASET_CHUNK_ROWS
from tests.support.coded_splats import write_coded_file
from tests.support.scenes import assert_same_splats, make_random_scene, make_random_splats, make_splats_at_points

# Both counts leave a partial last block.
LARGE_ROW_COUNT = MAX_CACHED_ROWS + BLOCK_ROWS // 2 + 77
HUGE_ROW_COUNT = 30 * BLOCK_ROWS + 77
NAN_ROWS = [5, 3 * BLOCK_ROWS]
OUTLIER_ROW = 2 * BLOCK_ROWS
# These edits keep about 93% of the rows, which is more than `MAX_CACHED_ROWS`.
EDITS = {"repair": True, "crop": (-0.97, -2, -2, 2, 2, 0.95), "min_opacity": 0.01, "mirror": "x"}

# These buffers do not grow with the scene. Filters cache their first rows, which have 56 bytes each at SH degree 0.
ROW_CACHE_BYTES = 56 * MAX_CACHED_ROWS
# The SPZ writer spools the start of each stream in memory. A scene of SH degree 0 has five streams.
SPZ_SPOOL_BYTES = 5 * MAX_SPOOL_MEMORY_BYTES


def make_splats_with_defects(row_count, sh_degree):
    """Return random Gaussians with NaN means in two blocks, and a distant outlier in a third."""
    splats = make_random_splats(row_count, sh_degree, log_scale=-5)
    splats.means[NAN_ROWS] = np.nan
    splats.means[OUTLIER_ROW] = (3e6, 0, 0)
    return splats


@pytest.fixture(scope="module")
def large_scene():
    return sio.Scene(make_splats_with_defects(LARGE_ROW_COUNT, sh_degree=1))


@pytest.fixture(scope="module")
def large_ply(large_scene, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "large.ply"
    sio.save(large_scene, path)
    return path


@pytest.fixture(scope="module")
def spatially_ordered_file(large_ply):
    path = large_ply.with_name("ordered.splatio")
    sio.convert(large_ply, path, spatial_order=True)
    return path


@pytest.fixture(scope="module")
def huge_ply(tmp_path_factory):
    path = tmp_path_factory.mktemp("huge") / "huge.ply"
    sio.save(sio.Scene(make_splats_with_defects(HUGE_ROW_COUNT, sh_degree=0)), path)
    yield path
    path.unlink()


def create_writer(path, **write_keywords):
    return SceneWriter(path, build_write_options(path, **write_keywords))


def measure_peak_bytes(function):
    """Call `function`, and return the peak size of the memory that Python and NumPy allocated during the call."""
    tracemalloc.start()
    try:
        function()
        _, peak_bytes = tracemalloc.get_traced_memory()
        return peak_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("file_name", "write_keywords"),
    [
        ("a.splatio", {}),
        ("a.ply", {}),
        ("a.ply", {"engine": "three"}),
        ("a.splat", {}),
        ("a.glb", {}),
        ("a.spz", {}),
        ("a.spz", {"version": 4}),
    ],
)
def test_streamed_write_equals_in_memory_write(large_scene, tmp_path, caplog, file_name, write_keywords):
    # `write_transformed_scene` does not convert the axes, which would turn the in-memory source into a streamed one.
    in_memory_source = SceneSource.from_scene(large_scene)
    expected_path = tmp_path / f"expected-{file_name}"
    create_writer(expected_path, **write_keywords).write_transformed_scene(in_memory_source)
    expected_warnings = list(caplog.messages)
    caplog.clear()

    read_row_counts = []

    def read_rows(rows):
        read_row_counts.append(rows.stop - rows.start)
        return large_scene.splats[rows]

    streamed_source = replace(in_memory_source, read_rows=read_rows, is_in_memory=False)
    create_writer(tmp_path / file_name, **write_keywords).write_transformed_scene(streamed_source)

    assert max(read_row_counts) <= BLOCK_ROWS
    assert caplog.messages == expected_warnings
    assert_same_splats(sio.load(tmp_path / file_name).splats, sio.load(expected_path).splats)


@pytest.mark.parametrize("file_name", ["a.splatio", pytest.param("a.glb", marks=pytest.mark.slow)])
def test_streamed_edits_equal_in_memory_edits(large_scene, large_ply, tmp_path, caplog, file_name):
    sio.convert(large_ply, tmp_path / file_name, **EDITS)
    warnings = "\n".join(caplog.messages)

    expected = sio.repair(large_scene)
    expected = sio.crop(expected, box=EDITS["crop"])
    expected = sio.select(expected, min_opacity=EDITS["min_opacity"])
    expected = sio.mirror(expected, EDITS["mirror"])
    assert len(expected.splats) > MAX_CACHED_ROWS
    expected_path = tmp_path / f"expected-{file_name}"
    sio.save(expected, expected_path)

    assert_same_splats(sio.load(tmp_path / file_name).splats, sio.load(expected_path).splats)
    # Blocks that are read twice must be counted once.
    assert f"dropped {len(NAN_ROWS)} Gaussians with NaN" in warnings
    assert f"{len(expected.splats):,} of {LARGE_ROW_COUNT:,}" in warnings


@pytest.mark.parametrize("suffix", [".splatio", ".splat", ".glb", ".compressed.ply"])
def test_validate_finds_the_same_defects_in_large_and_small_scenes(large_scene, tmp_path, suffix):
    def list_problems(splats, stem):
        path = tmp_path / f"{stem}{suffix}"
        sio.save(sio.Scene(splats), path)
        return [finding.problem for finding in sio.validate(path)]

    small_rows = np.array([*NAN_ROWS, OUTLIER_ROW, *range(10_000, 20_000)])
    expected_problems = list_problems(large_scene.splats[small_rows], "small")
    assert expected_problems
    assert list_problems(large_scene.splats, "large") == expected_problems


def test_streamed_merge_equals_in_memory_merge(large_scene, large_ply, tmp_path):
    small_scene = make_random_scene(100, degree=2)
    small_scene.splats.extras["label"] = np.arange(100, dtype=np.uint8)
    small_scene.origin = (1, 2, 3)
    small_path = tmp_path / "small.splatio"
    sio.save(small_scene, small_path)

    sio.convert(large_ply, tmp_path / "merged.splatio", merge=[small_path, large_ply])

    expected = sio.merge([large_scene, small_scene, large_scene])
    assert_same_splats(sio.load(tmp_path / "merged.splatio").splats, expected.splats)


def test_load_chunks_yields_all_rows_in_order(large_scene, large_ply):
    chunks = list(sio.load_chunks(large_ply, 200_000))
    assert [len(chunk.splats) for chunk in chunks] == [200_000, 200_000, LARGE_ROW_COUNT - 400_000]
    assert_same_splats(sio.merge(chunks).splats, large_scene.splats)


@pytest.mark.parametrize("seed", range(4))
def test_box_query_reads_only_overlapping_chunks(large_ply, spatially_ordered_file, monkeypatch, seed):
    corner = np.random.default_rng(seed).uniform(-1, 0.8, 3)
    box = [*corner + 0.2, *corner]
    expected = sio.crop(sio.load(spatially_ordered_file), box=box).splats
    assert len(expected) > 100
    assert len(sio.load(large_ply, box=box).splats) == len(expected)

    read_row_counts = []
    read_rows = stored_splats.read_rows

    def record_read_rows(datasets, rows):
        read_row_counts.append(rows.stop - rows.start)
        return read_rows(datasets, rows)

    monkeypatch.setattr(stored_splats, "read_rows", record_read_rows)
    assert_same_splats(sio.load(spatially_ordered_file, box=box).splats, expected)
    assert sum(read_row_counts) <= 10 * DATASET_CHUNK_ROWS


def test_box_query_outside_the_scene_is_empty(spatially_ordered_file):
    assert len(sio.load(spatially_ordered_file, box=(5, 5, 5, 6, 6, 6)).splats) == 0


def test_spatial_index_sets_encoding_version_1_1(spatially_ordered_file):
    with h5py.File(spatially_ordered_file) as file:
        assert file["objects/0"].attrs["encoding-version"] == b"1.1"


def test_box_query_decodes_only_overlapping_chunks_of_a_compressed_file(tmp_path, monkeypatch):
    chunk_count = stored_splats.MAX_UNINDEXED_CHUNK_COUNT + 1
    points = np.random.default_rng(0).uniform(-1, 1, (chunk_count * CODED_CHUNK_ROWS, 3)) * (1, 0.01, 1)
    path = write_coded_file(tmp_path / "a.splatio", make_splats_at_points(points, 0.004))
    scene = sio.load(path)

    decoded_chunk_indices = []
    decode_chunk = EncodedSplats._decode_chunk

    def record_decode_chunk(self, chunk_index, *arguments):
        decoded_chunk_indices.append(chunk_index)
        return decode_chunk(self, chunk_index, *arguments)

    monkeypatch.setattr(EncodedSplats, "_decode_chunk", record_decode_chunk)
    # A box whose faces pass exactly through the outermost Gaussians must still contain them.
    box = [*scene.splats.means.min(axis=0), -0.7, 1, -0.7]
    assert_same_splats(sio.load(path, box=box).splats, sio.crop(scene, box=box).splats)
    assert 0 < len(decoded_chunk_indices) <= chunk_count / 2


def test_reads_last_rows_of_a_ply_larger_than_4_gib(tmp_path):
    scene = make_random_scene(3, degree=3)
    path = tmp_path / "a.ply"
    sio.save(scene, path)
    header, _, row_data = path.read_bytes().partition(b"end_header\n")
    row_bytes = len(row_data) // 3
    # The file is sparse: only the first 150 and the last 3 of its 20,000,003 rows occupy disk space.
    with path.open("wb") as file:
        file.write(header.replace(b"vertex 3", b"vertex 20000003") + b"end_header\n")
        file.write(row_data * 50)
        file.seek((20_000_000 - 150) * row_bytes, os.SEEK_CUR)
        file.write(row_data)
    assert path.stat().st_size > 2**32
    assert_same_splats(sio.load(path, slice(-3, None)).splats, scene.splats)


@pytest.mark.parametrize(
    ("file_name", "write_keywords", "limit"), [("a.usdz", {}, "4 GB"), ("a.ply", {"engine": "unity"}, "8,600,000")]
)
def test_size_limit_is_checked_before_any_row_is_read(tmp_path, file_name, write_keywords, limit):
    unreadable_source = SceneSource(sio.Scene(Splats.create_empty(3, 16)), row_count=20_000_000, read_rows=None)
    with pytest.raises(sio.FileError, match=limit) as error:
        create_writer(tmp_path / file_name, **write_keywords).write_scene(unreadable_source)
    assert error.value.code == ErrorCode.UNREPRESENTABLE
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_name", "keywords", "fixed_buffer_bytes"),
    [
        ("a.splatio", {}, 0),
        ("a.splatio", EDITS, ROW_CACHE_BYTES),
        ("a.ply", {}, 0),
        ("a.ply", {"engine": "three"}, ROW_CACHE_BYTES),
        ("a.splat", {}, 0),
        ("a.glb", {}, 0),
        ("a.glb", EDITS, ROW_CACHE_BYTES),
        ("a.spz", {}, SPZ_SPOOL_BYTES),
        ("a.spz", {"version": 4}, SPZ_SPOOL_BYTES),
    ],
)
def test_convert_needs_a_fraction_of_the_scene_in_memory(huge_ply, tmp_path, file_name, keywords, fixed_buffer_bytes):
    path = tmp_path / file_name
    peak_bytes = measure_peak_bytes(lambda: sio.convert(huge_ply, path, **keywords))
    path.unlink()
    assert peak_bytes < huge_ply.stat().st_size / 3 + fixed_buffer_bytes


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".splatio", ".splat", ".glb", ".compressed.ply"])
def test_validate_needs_a_fraction_of_the_scene_in_memory(huge_ply, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    sio.convert(huge_ply, path)
    peak_bytes = measure_peak_bytes(lambda: sio.validate(path))
    path.unlink()
    assert peak_bytes < huge_ply.stat().st_size / 4


@pytest.mark.slow
def test_merge_needs_a_fraction_of_the_scene_in_memory(huge_ply, tmp_path):
    # The other scene's higher SH degree makes each merged block a padded copy.
    small_path = tmp_path / "small.splatio"
    sio.save(make_random_scene(100, degree=1), small_path)
    path = tmp_path / "merged.splatio"
    peak_bytes = measure_peak_bytes(lambda: sio.convert(huge_ply, path, merge=[small_path, huge_ply]))
    path.unlink()
    assert peak_bytes < huge_ply.stat().st_size / 2
