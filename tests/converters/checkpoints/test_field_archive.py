import numpy as np

import pysplatio as sio
from spec import reader
from tests.support.fields import make_box_field, make_field_scene


def test_independent_readers_find_the_same_weights_in_archives_and_native_file(tmp_path):
    from safetensors.numpy import load_file

    scene = make_field_scene(make_box_field())
    for file_name in ("a.safetensors", "a.npz", "a.splatio"):
        sio.save(scene, tmp_path / file_name)

    (native_object,) = reader.read_scene(tmp_path / "a.splatio")["objects"]
    array_name = native_object["description"]["network"]["layers"][0]["weight"]
    first_layer = next(iter(scene.field.network.layers.values()))
    for arrays in (load_file(tmp_path / "a.safetensors"), np.load(tmp_path / "a.npz"), native_object["arrays"]):
        assert np.array_equal(arrays[array_name], first_layer.weight)
