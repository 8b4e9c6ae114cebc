"""Reading the glTF features that our writer does not use, and rejecting malformed glTF files."""

import base64
import json
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.scenes import make_random_scene

SPLAT_EXTENSION = "KHR_gaussian_splatting"
COMPONENT_TYPE_SHORT = 5122
COMPONENT_TYPE_UNSIGNED_INT = 5125
SPLAT_COUNT = 20


@pytest.fixture
def scene():
    return make_random_scene(SPLAT_COUNT, degree=2)


@pytest.fixture
def document(scene, tmp_path):
    """The JSON of `scene` as a .gltf file, without a change of axes."""
    path = tmp_path / "original.gltf"
    sio.save(scene, path, axes_out="RDF")
    return json.loads(path.read_text())


def load_document(document, directory):
    """Write `document` to a .gltf file in `directory`, and load it without a change of axes."""
    path = directory / "edited.gltf"
    path.write_text(json.dumps(document))
    return sio.load(path, axes_in="RDF")


def get_primitive(document):
    return document["meshes"][0]["primitives"][0]


def test_node_transforms_apply_to_each_instance_of_a_primitive(scene, document, tmp_path):
    parent_rotation = Rotation.from_euler("xyz", (20, 50, -70), degrees=True)
    parent_translation = [1, 0, 0]
    child_matrix = np.diag([1.0, 2, -3, 1])
    child_matrix[:3, 3] = (4, 5, 6)
    document["nodes"] = [
        {
            "children": [1, 2],
            "rotation": parent_rotation.as_quat().tolist(),
            "scale": [2, 2, 2],
            "translation": parent_translation,
        },
        {"mesh": 0},
        {"mesh": 0, "matrix": child_matrix.T.ravel().tolist()},
        # This node is not part of the scene.
        {"mesh": 0},
    ]

    loaded = load_document(document, tmp_path).splats

    assert len(loaded) == 2 * SPLAT_COUNT
    parent_linear = 2 * parent_rotation.as_matrix()
    for instance, local_matrix in ((loaded[:SPLAT_COUNT], np.eye(4)), (loaded[SPLAT_COUNT:], child_matrix)):
        linear = parent_linear @ local_matrix[:3, :3]
        translation = parent_linear @ local_matrix[:3, 3] + parent_translation
        np.testing.assert_allclose(instance.means, scene.splats.means @ linear.T + translation, atol=1e-4)
        np.testing.assert_allclose(instance.covariances, linear @ scene.splats.covariances @ linear.T, atol=1e-4)


def test_reads_interleaved_and_sparse_accessors_from_an_external_buffer(scene, document, tmp_path):
    # The scales are negative, so the reader must also detect that they are logarithms.
    rows = np.column_stack([scene.splats.means + 1, scene.splats.log_scales]).astype("<f4")
    sparse_row = 4
    sparse_position = (7, 8, 9)
    sparse_data = struct.pack("<I3f", sparse_row, *sparse_position)
    (tmp_path / "my rows.bin").write_bytes(rows.tobytes() + sparse_data)

    interleaved_view = len(document["bufferViews"])
    sparse_view = interleaved_view + 1
    document["buffers"].append({"uri": "my%20rows.bin", "byteLength": rows.nbytes + len(sparse_data)})
    document["bufferViews"] += [
        {"buffer": 1, "byteLength": rows.nbytes, "byteStride": rows.strides[0]},
        {"buffer": 1, "byteOffset": rows.nbytes, "byteLength": len(sparse_data)},
    ]
    sparse = {
        "count": 1,
        "indices": {"bufferView": sparse_view, "componentType": COMPONENT_TYPE_UNSIGNED_INT},
        "values": {"bufferView": sparse_view, "byteOffset": 4},
    }
    attributes = get_primitive(document)["attributes"]
    document["accessors"][attributes["POSITION"]].update(bufferView=interleaved_view, sparse=sparse)
    document["accessors"][attributes[f"{SPLAT_EXTENSION}:SCALE"]].update(bufferView=interleaved_view, byteOffset=12)

    loaded = load_document(document, tmp_path).splats

    rows[sparse_row, :3] = sparse_position
    np.testing.assert_array_equal(loaded.means, rows[:, :3])
    np.testing.assert_array_equal(loaded.log_scales, rows[:, 3:])


@pytest.mark.parametrize("sparse_row", [-1, SPLAT_COUNT])
def test_rejects_sparse_index_out_of_range(document, tmp_path, sparse_row):
    sparse_data = struct.pack("<h2x3f", sparse_row, 7, 8, 9)
    (tmp_path / "sparse.bin").write_bytes(sparse_data)
    sparse_view = len(document["bufferViews"])
    document["buffers"].append({"uri": "sparse.bin", "byteLength": len(sparse_data)})
    document["bufferViews"].append({"buffer": 1, "byteLength": len(sparse_data)})
    document["accessors"][get_primitive(document)["attributes"]["POSITION"]]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": sparse_view, "componentType": COMPONENT_TYPE_SHORT},
        "values": {"bufferView": sparse_view, "byteOffset": 4},
    }
    with pytest.raises(sio.FileError, match=f"sparse index .* got {sparse_row}") as raised:
        load_document(document, tmp_path)
    assert raised.value.code == sio.ErrorCode.INVALID_CONTENT


def test_preliminary_extension_takes_color_and_opacity_from_color_0(scene, document, tmp_path):
    primitive = get_primitive(document)
    primitive["attributes"] = {
        name.replace(f"{SPLAT_EXTENSION}:", "_"): accessor_index
        for name, accessor_index in primitive["attributes"].items()
        if "OPACITY" not in name and "DEGREE_0" not in name
    }

    loaded = load_document(document, tmp_path).splats

    np.testing.assert_allclose(loaded.colors, scene.splats.colors.clip(0, 1), atol=0.002)
    np.testing.assert_allclose(loaded.opacities, scene.splats.opacities, atol=0.002)
    np.testing.assert_array_equal(loaded.sh[:, 1:], scene.splats.sh[:, 1:])


@pytest.mark.parametrize("uri", ["../secret.bin", "http://localhost/a.bin"])
def test_rejects_buffer_in_another_directory_or_at_a_url(document, tmp_path, uri):
    document["buffers"][0]["uri"] = uri
    with pytest.raises(sio.FileError) as error:
        load_document(document, tmp_path)
    assert uri in error.value.cause
    assert "outside" in error.value.cause


def test_rejects_buffer_shorter_than_its_views(document, tmp_path):
    document["buffers"][0]["uri"] = "data:," + base64.b64encode(b"short").decode()
    with pytest.raises(sio.FileError, match=r"buffer view \d+ exceeds") as error:
        load_document(document, tmp_path)
    assert error.value.code == ErrorCode.INVALID_CONTENT


def test_rejects_more_gaussians_than_the_file_size_allows(document, tmp_path):
    for accessor in document["accessors"]:
        accessor["count"] = 10**9
        # An accessor without a buffer view is all zeros, and needs no data.
        del accessor["bufferView"]
    with pytest.raises(sio.FileError, match=r"1,000,000,000 Gaussians.*limit"):
        load_document(document, tmp_path)


def test_rejects_cycle_of_nodes(document, tmp_path):
    document["nodes"][0]["children"] = [0]
    with pytest.raises(sio.FileError, match="node 0 has several parents") as error:
        load_document(document, tmp_path)
    assert error.value.code == ErrorCode.INVALID_CONTENT


def test_rejects_unsupported_required_extension(document, tmp_path):
    document["extensionsRequired"] = ["EXT_meshopt_compression"]
    with pytest.raises(sio.FileError, match="EXT_meshopt_compression") as error:
        load_document(document, tmp_path)
    assert error.value.code == ErrorCode.UNSUPPORTED_CONTENT


def test_rejects_mesh_without_gaussians(document, tmp_path):
    del document["extensionsUsed"]
    del get_primitive(document)["extensions"]
    with pytest.raises(sio.FileError, match="glTF mesh") as error:
        load_document(document, tmp_path)
    assert error.value.code == ErrorCode.NOT_A_SCENE
