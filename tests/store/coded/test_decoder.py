from pathlib import Path

import h5py
import numpy as np
import pytest

import pysplatio as sio
from pysplatio.store.coded.decoder import CODED_CHUNK_ROWS
from pysplatio.store.datasets import read_array, write_array
from spec import reader as reference_reader
from tests.support.coded_splats import compute_render_mse, write_coded_file
from tests.support.scenes import make_random_splats, make_splats_at_points, sample_sphere_points

SAMPLE_PATH = Path(reference_reader.__file__).with_name("samples") / "v1-coded.splatio"


def assert_matches_reference_reader(path):
    actual = sio.load(path).splats
    (arrays,) = reference_reader.read_scene(path)["objects"]
    expected = sio.Splats(*(arrays[name] for name in actual.get_attributes()))
    for name in ("means", "scales", "quats", "opacities", "sh"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=2e-4, atol=2e-5)


@pytest.mark.parametrize(
    ("count", "sh_degree"), [(1, 0), (2, 1), (150, 4), pytest.param(CODED_CHUNK_ROWS + 3, 0, marks=pytest.mark.slow)]
)
def test_decoder_matches_reference_reader(tmp_path, count, sh_degree):
    splats = make_random_splats(count, sh_degree)
    splats.means[::50] *= 1000  # These positions are in the logarithmic part of the grid.
    assert_matches_reference_reader(write_coded_file(tmp_path / "coded", splats))


def test_released_sample_decodes_to_its_source_scene():
    assert_matches_reference_reader(SAMPLE_PATH)
    source = make_random_splats(200, 2)
    source.sh[::5, 1:] = 0
    assert compute_render_mse(sio.load(SAMPLE_PATH).splats, source) < 10**-4.2


def test_row_range_decodes_to_same_values_as_full_file(tmp_path):
    splats = make_splats_at_points(sample_sphere_points(2 * CODED_CHUNK_ROWS + 9), 0.01)
    path = write_coded_file(tmp_path / "coded", splats)
    expected = sio.load(path).splats
    for rows in (
        slice(0, 0),
        slice(5, 9),
        slice(CODED_CHUNK_ROWS - 1, CODED_CHUNK_ROWS + 1),
        slice(2 * CODED_CHUNK_ROWS, None),
    ):
        assert np.array_equal(sio.load(path, rows).splats.sh, expected.sh[rows])
        assert np.array_equal(sio.load_column(path, "means", rows), expected.means[rows])


@pytest.mark.parametrize("dataset_name", ["data", "tallies", "model", "ends"])
def test_corrupt_dataset_is_rejected_or_decoded_within_bounds(tmp_path, dataset_name):
    """The dataset is rewritten with valid checksums, so only the decoder can detect the corruption."""
    path = tmp_path / "corrupt"
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(25):
        path.write_bytes(SAMPLE_PATH.read_bytes())
        with h5py.File(path, "r+") as file:
            group = file["objects/0"]
            array = read_array(group, dataset_name, 2**20)
            array.ravel()[rng.integers(array.size, size=array.size // 20 + 1)] = rng.integers(0, 256)
            del group[dataset_name]
            write_array(group, dataset_name, array)
        try:
            assert len(sio.load(path).splats) == 200
        except sio.FileError:
            rejected_count += 1
    assert rejected_count > 20
