import json

import numpy as np

import pysplatio as sio
from tests.support.scenes import make_random_splats


def test_run_directory_loads_the_latest_step_with_its_cameras(tmp_path):
    for step, splat_count in ((7000, 7), (30000, 30)):
        step_directory = tmp_path / "point_cloud" / f"iteration_{step}"
        step_directory.mkdir(parents=True)
        sio.save(sio.Scene(make_random_splats(splat_count)), step_directory / "point_cloud.ply")
    (tmp_path / "input.ply").write_text("ply\n")
    camera = {"width": 4, "height": 3, "position": [1, 2, 3], "rotation": np.eye(3).tolist(), "fx": 5, "fy": 5}
    (tmp_path / "cameras.json").write_text(json.dumps([camera]))

    scene = sio.load(tmp_path)

    assert len(scene.splats) == 30
    assert scene.cameras[0].position.tolist() == [1, 2, 3]
