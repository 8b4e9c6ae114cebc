from dataclasses import replace

import numpy as np

import pysplatio as sio
from pysplatio.compression.config import ViewCounts
from spec import reader
from tests.support import fields
from tests.support.compression import SMALL_CONFIG, compress_quickly
from tests.support.metrics import compute_psnr


def test_field_meets_the_psnr_target_with_quantized_weights(tmp_path):
    network = fields.make_random_network(0, 48, fields.make_random_hash_grid(), sio.Harmonics(2), "exp")
    scene = fields.make_field_scene(sio.Field(network, fields.CUBE_BOUNDS / 4, proposals=[network]))
    path = tmp_path / "a.splatio"

    config = replace(SMALL_CONFIG, orbit_views=ViewCounts(sensitivity=0, validation=4))
    report = compress_quickly(scene, path, psnr=50, config=config)

    assert 50 <= report["psnr"] < 53
    assert report["attributes"]["layers"] < network.parameter_count
    loaded = sio.load(path)
    expected_rgb = sio.render(scene, size=(48, 48), supersample=1).rgb
    assert compute_psnr(expected_rgb, sio.render(loaded, size=(48, 48), supersample=1).rgb) > 45
    table = reader.read_scene(path)["objects"][0]["arrays"]["network.table"]
    assert np.array_equal(table, loaded.field.network.position.table)
    assert len(np.unique(table)) < table.size / 4
