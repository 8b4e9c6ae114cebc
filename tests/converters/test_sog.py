"""Tests of bundled, unbundled and streamed SOG. test_round_trip.py covers what all formats share."""

import io
import json
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

import pysplatio as sio
from pysplatio.runtime.errors import ErrorCode
from tests.support.lod_trees import make_level_quantization, save_with_small_tree
from tests.support.scenes import assert_same_splats, make_random_scene


@pytest.fixture
def meta_path(tmp_path):
    """The meta.json of an unbundled SOG with 300 Gaussians of SH degree 1."""
    path = tmp_path / "scene" / "meta.json"
    sio.save(make_random_scene(), path)
    return path


@contextmanager
def edit_json(path):
    """Yield the parsed content of a JSON file, and write it back after the block."""
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


def zip_directory(directory, member_prefix=""):
    """Compress the files of a directory into a ZIP archive beside it, and return the archive's path."""
    archive_path = directory.with_suffix(".zip")
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in directory.iterdir():
            archive.write(file, member_prefix + file.name)
    return archive_path


def assert_load_fails(path, expected_code, expected_text):
    with pytest.raises(sio.FileError, match=expected_text) as raised:
        sio.load(path)
    assert raised.value.code == expected_code


def test_sh_degree_is_inferred_from_palette_width_if_bands_is_zero(meta_path):
    with edit_json(meta_path) as meta:
        meta["shN"]["bands"] = 0
    assert sio.load(meta_path).splats.sh_degree == 1


def test_zip_of_the_directory_loads_like_the_directory(meta_path):
    directory = meta_path.parent
    archive_path = zip_directory(directory, member_prefix="scene/")
    assert_same_splats(sio.load(archive_path).splats, sio.load(directory).splats)


@pytest.mark.parametrize("is_bundled", [False, True])
@pytest.mark.parametrize(
    "name_template", ["../quats.webp", "{absolute_path}", "..\\quats.webp", "C:\\quats.webp", "a/../../quats.webp"]
)
def test_texture_name_outside_the_directory_is_rejected(meta_path, tmp_path, name_template, is_bundled):
    outside_path = tmp_path / "quats.webp"
    outside_path.write_bytes(meta_path.with_name("quats.webp").read_bytes())
    with edit_json(meta_path) as meta:
        meta["quats"]["files"] = [name_template.format(absolute_path=outside_path)]
    with pytest.raises(sio.FileError) as raised:
        sio.load(zip_directory(meta_path.parent) if is_bundled else meta_path)
    assert " outside " in raised.value.cause


def test_texture_link_to_outside_the_directory_is_rejected(meta_path, tmp_path):
    texture_path = meta_path.with_name("quats.webp")
    outside_path = texture_path.rename(tmp_path / "quats.webp")
    texture_path.symlink_to(outside_path)
    with pytest.raises(sio.FileError, match=r"links? to outside"):
        sio.load(meta_path)


@pytest.mark.parametrize(
    ("changed_entries", "expected_code", "expected_text"),
    [
        ({"count": 10**9}, ErrorCode.LIMIT_EXCEEDED, "1,000,000,000 Gaussians"),
        ({"count": 5000}, ErrorCode.INVALID_CONTENT, "pixels, .* 5,000 Gaussians"),
        ({"version": 4}, ErrorCode.UNSUPPORTED_CONTENT, "SOG version 4"),
        ({"version": 3, "format": "sog-xt"}, ErrorCode.UNSUPPORTED_CONTENT, "sog-xt"),
        ({"scales": {"files": ["scales.webp"], "codebook": [None] * 256}}, ErrorCode.INVALID_CONTENT, "codebook"),
        ({"quats": {"files": ["absent.webp"]}}, ErrorCode.MISSING_PART, r"absent\.webp"),
    ],
    ids=["count beyond limit", "count beyond textures", "future version", "sog-xt", "null codebook", "missing texture"],
)
def test_invalid_meta_json_is_rejected(meta_path, changed_entries, expected_code, expected_text):
    with edit_json(meta_path) as meta:
        meta.update(changed_entries)
    assert_load_fails(meta_path, expected_code, expected_text)


@pytest.mark.parametrize("entry_name", ["scales", "sh0"])
def test_scalar_range_for_several_channels_is_rejected(meta_path, entry_name):
    with edit_json(meta_path) as meta:
        meta[entry_name] = {"files": meta[entry_name]["files"], "mins": -2, "maxs": 2}
    assert_load_fails(meta_path, ErrorCode.INVALID_CONTENT, f"{entry_name} entry .* mins must be 3 numbers, got -2")


def test_scalar_range_is_accepted_for_the_sh_palette(meta_path):
    with edit_json(meta_path) as meta:
        meta["shN"] = {"files": meta["shN"]["files"], "mins": 2, "maxs": 2}
    assert (sio.load(meta_path).splats.sh[:, 1:] == 2).all()


def test_texture_missing_from_zip_is_reported(meta_path):
    meta_path.with_name("quats.webp").unlink()
    assert_load_fails(zip_directory(meta_path.parent), ErrorCode.MISSING_PART, r"quats\.webp")


def test_texture_with_too_many_pixels_is_rejected(meta_path):
    Image.new("RGB", (1000, 900)).save(meta_path.with_name("quats.webp"), lossless=True, method=0)
    assert_load_fails(meta_path, ErrorCode.LIMIT_EXCEEDED, r"quats\.webp has 1000 x 900 pixels")


def test_zip_member_that_expands_too_far_is_rejected(meta_path):
    meta_path.with_name("quats.webp").write_bytes(bytes(10**7))
    assert_load_fails(zip_directory(meta_path.parent), ErrorCode.LIMIT_EXCEEDED, r"quats\.webp is larger than")


def test_version_3_preserves_opacity_above_one_and_color_at_zero_opacity(tmp_path):
    scene = make_random_scene(2, degree=0)
    scene.splats.extras["opacity_linear"] = np.float32([0, 1.4])
    scene.splats.opacity_logits[:] = (-np.inf, np.inf)
    sio.save(scene, tmp_path / "scene.sog", version=3)

    loaded = sio.load(tmp_path / "scene.sog").splats
    loaded = loaded[np.argsort(loaded.opacities)]
    assert loaded.opacities == pytest.approx([0, 1.4], abs=0.01)
    np.testing.assert_array_equal(loaded.sh, scene.splats.sh)


def test_version_3_blind_fields_become_extra_columns(tmp_path):
    path = tmp_path / "scene" / "meta.json"
    sio.save(make_random_scene(2, degree=0), path, version=3)
    pixels = np.array([(7, 1.5, 0), (200, -2, 255)], [("label", "u1"), ("heat", "<f2"), ("wetness", "u1")])
    Image.frombytes("RGBA", (2, 1), pixels.tobytes()).save(path.with_name("blind.webp"), lossless=True, exact=True)
    fields = [
        {"name": "label", "type": "u8"},
        {"name": "heat", "type": "f16"},
        {"name": "wetness", "type": "unorm8", "range": [-2, 2]},
    ]
    with edit_json(path) as meta:
        meta["blind"] = [{"files": ["blind.webp"], "fields": fields}]

    columns = {name: column.tolist() for name, column in sio.load(path).splats.extras.items()}
    assert columns == {"label": [7, 200], "heat": [1.5, -2], "wetness": [-2, 2]}


def test_textures_are_lossless_webp_with_aligned_width(tmp_path):
    sio.save(make_random_scene(), tmp_path / "scene.sog")
    with zipfile.ZipFile(tmp_path / "scene.sog") as archive:
        webp_files = [archive.read(name) for name in archive.namelist() if name != "meta.json"]
    assert len(webp_files) == 7
    for data in webp_files:
        assert data[12:16] == b"VP8L"
        assert Image.open(io.BytesIO(data)).width % 4 == 0


@pytest.fixture
def lod_meta_path(tmp_path):
    """The lod-meta.json of a streamed SOG with two levels, two leaves that are not in row order, and an environment."""
    sio.save(make_random_scene(90), tmp_path / "fine" / "meta.json")
    sio.save(make_random_scene(20, degree=0), tmp_path / "coarse" / "meta.json")
    sio.save(make_random_scene(7), tmp_path / "sky" / "meta.json")
    leaves = [
        {"lods": {"0": {"file": 0, "offset": 45, "count": 45}, "1": {"file": 1, "offset": 5, "count": 5}}},
        {"lods": {"0": {"file": 0, "offset": 0, "count": 45}, "1": {"file": 1, "offset": 0, "count": 5}}},
    ]
    lod_meta = {
        "lodLevels": 2,
        "filenames": ["fine/meta.json", "coarse/meta.json"],
        "environment": "sky/meta.json",
        "tree": {"children": leaves},
    }
    path = tmp_path / "lod-meta.json"
    path.write_text(json.dumps(lod_meta))
    return path


def test_streamed_sog_loads_the_requested_level_and_the_environment(lod_meta_path):
    directory = lod_meta_path.parent
    expected_finest = sio.merge([sio.load(directory / "fine"), sio.load(directory / "sky")])
    assert_same_splats(sio.load(directory).splats, expected_finest.splats)
    coarse_means = sio.load(directory / "coarse").splats.means
    np.testing.assert_array_equal(sio.load(directory, level=1).splats.means[:10], coarse_means[:10])


def test_streamed_sog_rejects_level_out_of_range(lod_meta_path):
    with pytest.raises(sio.UsageError, match=r"level must be in \[0, 1\].* got 2"):
        sio.load(lod_meta_path, level=2)


def test_streamed_sog_rejects_overlapping_runs(lod_meta_path):
    with edit_json(lod_meta_path) as lod_meta:
        lod_meta["tree"]["children"] *= 2
    assert_load_fails(lod_meta_path, ErrorCode.INVALID_CONTENT, "overlap")


def iter_tree_nodes(node):
    yield node
    for child in node.get("children", ()):
        yield from iter_tree_nodes(child)


def assert_points_in_bound(points, bound):
    assert (np.asarray(points) >= bound["min"]).all()
    assert (np.asarray(points) <= bound["max"]).all()


def test_tree_is_binary_and_respects_leaf_and_part_sizes(tmp_path):
    lod_meta = save_with_small_tree(make_random_scene(600, degree=0), tmp_path)

    leaf_sizes = []
    for node in iter_tree_nodes(lod_meta["tree"]):
        if "lods" in node:
            leaf_sizes.append(node["lods"]["0"]["count"])
            continue
        assert len(node["children"]) == 2
        for child in node["children"]:
            assert_points_in_bound([child["bound"]["min"], child["bound"]["max"]], node["bound"])
    # 600 Gaussians are halved three times, and three leaves fit in a part.
    assert leaf_sizes == [75] * 8
    assert lod_meta["filenames"] == ["0_0/meta.json", "0_1/meta.json", "0_2/meta.json"]
    assert [sio.info(tmp_path / name)["count"] for name in lod_meta["filenames"]] == [225, 225, 150]


def test_runs_of_every_level_tile_the_parts_and_stay_inside_their_leaves(tmp_path):
    # The coarsest level has fewer Gaussians than there are leaves, so some of its runs are empty.
    splat_counts = [600, 300, 3]
    scenes = [make_random_scene(splat_count, degree=0, seed=splat_count) for splat_count in splat_counts]
    lod_meta = save_with_small_tree(scenes[0], tmp_path, make_level_quantization(scenes[0], scenes[1:]))
    assert lod_meta["counts"] == splat_counts
    assert sum("lods" in node for node in iter_tree_nodes(lod_meta["tree"])) == 8
    assert {"0_2/meta.json", "1_1/meta.json", "2_0/meta.json"} <= set(lod_meta["filenames"])

    part_means = [sio.load(tmp_path / name).splats.means for name in lod_meta["filenames"]]
    next_offsets = [0] * len(part_means)
    for node in iter_tree_nodes(lod_meta["tree"]):
        for child in node.get("children", ()):
            assert_points_in_bound([child["bound"]["min"], child["bound"]["max"]], node["bound"])
        for run in node.get("lods", {}).values():
            assert run["count"] > 0
            assert run["offset"] == next_offsets[run["file"]]
            next_offsets[run["file"]] += run["count"]
            assert_points_in_bound(part_means[run["file"]][run["offset"] :][: run["count"]], node["bound"])
    assert next_offsets == [len(means) for means in part_means]

    for level, scene in enumerate(scenes):
        loaded_means = sio.load(tmp_path, level=level).splats.means
        np.testing.assert_allclose(np.sort(loaded_means, axis=0), np.sort(scene.splats.means, axis=0), atol=1e-3)


def test_each_gaussian_keeps_its_position_step_in_its_part(tmp_path):
    scene = make_random_scene(600, degree=0)
    quantization = make_level_quantization(scene)
    quantization.position_steps[1::2] = 0.1
    save_with_small_tree(scene, tmp_path, quantization)

    loaded_means = sio.load(tmp_path).splats.means
    position_errors = np.abs(scene.splats.means[:, None] - loaded_means).max(axis=2).min(axis=1)
    assert position_errors[::2].max() < 1e-3
    assert np.median(position_errors[1::2]) > 1e-2


def test_coincident_gaussians_stay_in_one_oversized_leaf(tmp_path):
    scene = make_random_scene(300, degree=0)
    scene.splats.means[:] = (1, 2, 3)
    lod_meta = save_with_small_tree(scene, tmp_path)
    assert lod_meta["tree"]["lods"] == {"0": {"file": 0, "offset": 0, "count": 300}}
