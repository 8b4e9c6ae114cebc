"""Properties that hold for every interchange format that can be both written and read."""

from dataclasses import replace

import numpy as np
import pytest

import pysplatio as sio
from pysplatio.cli.main import run_cli
from tests.support.formats import FORMAT_VARIANTS
from tests.support.rendering import compute_render_psnr
from tests.support.scenes import (
    SPLAT_CAMERA,
    assert_same_splats,
    concatenate_test_splats,
    make_full_featured_scene,
    make_random_splats,
)

SPLAT_COUNT = 600
# Replacement bytes that often keep a text format parsable, and the extremes of a binary field.
MUTATION_BYTES = b'0179-.e,"[]{} \0\xff'


@pytest.fixture(params=FORMAT_VARIANTS)
def variant_name(request):
    if request.param.startswith("usd"):
        request.getfixturevalue("usd")
    return request.param


@pytest.fixture
def variant(variant_name):
    return FORMAT_VARIANTS[variant_name]


@pytest.fixture
def save_scene(variant, tmp_path):
    """A function that writes a scene in the format under test, and returns the path."""

    def save_scene(scene):
        path = tmp_path / variant.file_name
        sio.save(scene, path, **variant.save_options, force=True)
        return path

    return save_scene


def make_storable_splats(count=SPLAT_COUNT, degree=1, **options):
    """Return random Gaussians whose base colors are in [0, 1], so that no format clips them."""
    splats = make_random_splats(count, degree, **options)
    splats.sh[:, 0] = splats.sh[:, 0].clip(-1.7, 1.7)
    return splats


def get_warning_text(caplog):
    return "\n".join(caplog.messages)


@pytest.mark.parametrize("degree", range(5))
def test_render_is_preserved_up_to_the_max_sh_degree(variant, save_scene, degree, caplog):
    scene = sio.Scene(make_storable_splats(degree=degree))
    path = save_scene(scene)
    loaded = sio.load(path)

    stored_degree = min(degree, variant.max_sh_degree)
    info = sio.info(path)
    assert info["count"] == SPLAT_COUNT
    assert info["sh_degree"] == stored_degree
    assert loaded.up == scene.up
    assert compute_render_psnr(loaded, sio.with_sh_degree(scene, stored_degree)) > variant.min_psnr
    assert ("SH above degree" in get_warning_text(caplog)) == (stored_degree < degree)
    for name, values in loaded.splats.get_attributes().items():
        assert np.isfinite(values).all(), name


# 256 is the size of a codebook, and of a chunk of a compressed PLY.
@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 257])
@pytest.mark.parametrize("are_coincident", [False, True])
def test_small_scene_is_preserved(save_scene, count, are_coincident):
    splats = make_storable_splats(count)
    if are_coincident:
        splats = splats[np.zeros(count, int)]
    loaded = sio.load(save_scene(sio.Scene(splats))).splats

    assert len(loaded) == count
    np.testing.assert_allclose(np.sort(loaded.means, axis=0), np.sort(splats.means, axis=0), atol=2e-3)
    np.testing.assert_allclose(np.sort(loaded.opacities), np.sort(splats.opacities), atol=6e-3)


@pytest.mark.parametrize("inlier_count", [100, 257])
@pytest.mark.parametrize("distance", [3000, 1e6])
def test_distant_outliers_do_not_degrade_the_other_gaussians(
    variant_name, variant, save_scene, inlier_count, distance, caplog
):
    inliers = make_storable_splats(inlier_count, degree=0)
    outliers = make_storable_splats(2, degree=0)
    outliers.means[:] = [(distance, 0, 0), (0, -distance, 5)]
    loaded = sio.load(save_scene(sio.Scene(concatenate_test_splats(inliers, outliers))))

    assert compute_render_psnr(loaded, sio.Scene(inliers)) > min(variant.min_psnr, 45)
    if "omitted 2 outlier Gaussians" in get_warning_text(caplog):
        assert "spz" in variant_name
        assert distance == 1e6
    else:
        assert loaded.splats.means[:, 0].max() == pytest.approx(distance, rel=1e-3)
        assert loaded.splats.means[:, 1].min() == pytest.approx(-distance, rel=1e-3)


@pytest.mark.parametrize(("scale_factor", "log_scale"), [(0.02, -3), (5000, -4.5)])
def test_render_is_preserved_at_extreme_scene_scales(variant, save_scene, scale_factor, log_scale):
    splats = make_storable_splats(degree=0, log_scale=log_scale)
    scene = sio.scale(sio.Scene(splats, cameras=[SPLAT_CAMERA]), scale_factor)
    # SPZ stores log scales up to 5.94.
    scene.splats.log_scales.clip(max=5.9, out=scene.splats.log_scales)
    loaded = sio.load(save_scene(scene))
    assert compute_render_psnr(loaded, scene, scene.cameras[0]) > variant.min_psnr - 4


def test_nan_row_is_dropped_and_infinite_logits_and_log_scales_are_kept(variant, save_scene, caplog):
    splats = make_storable_splats(degree=0)
    splats.means[0, 0] = np.nan
    splats.opacity_logits[1:3] = (np.inf, -np.inf)
    splats.log_scales[3:9, 1] = -np.inf
    loaded = sio.load(save_scene(sio.Scene(splats)))

    assert "dropped 1 Gaussian with NaN" in get_warning_text(caplog)
    assert len(loaded.splats) == SPLAT_COUNT - 1
    assert compute_render_psnr(loaded, sio.Scene(splats)) > variant.min_psnr - 1


def test_scene_with_only_nan_rows_is_rejected(save_scene):
    splats = make_storable_splats(degree=0)
    splats.means[:] = np.nan
    with pytest.raises(sio.FileError, match="no Gaussian"):
        save_scene(sio.Scene(splats))


def test_all_losses_are_reported_in_one_warning(save_scene, caplog):
    scene = replace(make_full_featured_scene(), origin=(0, 0, 0))
    scene.splats.extras["opacity_linear"] = np.full(40, 1.7, np.float32)
    scene.splats.opacity_logits[:] = np.inf
    save_scene(scene)

    (warning,) = caplog.messages
    for expected_loss in ("40 opacity values", "extra columns label", "2 cameras", "1 table"):
        assert expected_loss in warning


def test_distant_origin_is_preserved_or_rejected_with_a_hint_to_recenter(variant_name, save_scene):
    scene = sio.Scene(make_storable_splats(), origin=(5e5, 4e6, 10))
    if variant_name.startswith(("glb", "gltf", "usd")):
        assert sio.load(save_scene(scene)).origin == scene.origin
    else:
        with pytest.raises(sio.FileError, match="--recenter"):
            save_scene(scene)
        recentered = sio.load(save_scene(sio.recenter(scene)))
        assert np.abs(recentered.splats.means).max() < 1.01


def test_nearby_origin_preserves_world_positions(save_scene):
    loaded = sio.load(save_scene(sio.Scene(make_storable_splats(), origin=(3000, 0, 0))))
    assert loaded.splats.means[:, 0].min() + loaded.origin[0] == pytest.approx(2999, abs=0.02)


def test_antialiased_mode_is_preserved_or_reported_as_lost(variant_name, save_scene, caplog):
    loaded = sio.load(save_scene(sio.Scene(make_storable_splats(), sio.DrawingMode("antialiased"))))
    if variant_name.startswith(("splat", "usd")):
        assert loaded.mode.filter != "antialiased"
        assert "antialiased" in get_warning_text(caplog)
    else:
        assert loaded.mode.filter == "antialiased"


def test_loading_a_slice_equals_slicing_the_loaded_scene(save_scene):
    path = save_scene(sio.Scene(make_storable_splats(700)))
    assert_same_splats(sio.load(path, slice(250, 530)).splats, sio.load(path).splats[250:530])


def test_format_is_detected_from_the_content(variant_name, save_scene):
    path = save_scene(sio.Scene(make_storable_splats()))
    expected = sio.load(path)
    renamed_path = path.rename(path.with_name("renamed.bin"))
    if variant_name.startswith("usd"):
        # USD is detected too, but its library needs the right file extension.
        with pytest.raises(sio.FileError, match="is USD"):
            sio.load(renamed_path)
    else:
        assert_same_splats(sio.load(renamed_path).splats, expected.splats)


@pytest.mark.parametrize("kept_fraction", [0.02, 0.51, 0.987])
def test_truncated_file_gives_one_error_line_and_exit_status_1(save_scene, kept_fraction, capfd):
    path = save_scene(sio.Scene(make_storable_splats()))
    # An odd size is never a multiple of the row size of .splat, which has no header that could reveal the truncation.
    kept_bytes = int(kept_fraction * path.stat().st_size) | 1
    path.write_bytes(path.read_bytes()[:kept_bytes])
    output_path = path.with_name("output.ply")
    capfd.readouterr()

    assert run_cli(["convert", str(path), str(output_path)]) == 1
    assert len(capfd.readouterr().err.splitlines()) == 1
    assert not output_path.exists()


def mutate_bytes(data, rng):
    """Return a copy of `data` in which one to three random bytes are replaced."""
    mutated = bytearray(data)
    for offset in rng.integers(0, len(data), rng.integers(1, 4)):
        mutated[offset] = rng.choice([*MUTATION_BYTES, rng.integers(256)])
    return mutated


@pytest.mark.parametrize("mutation_count", [20, pytest.param(150, marks=pytest.mark.slow)])
def test_corrupt_file_loads_or_raises_a_one_line_file_error(variant_name, save_scene, mutation_count):
    if variant_name in ("usdc", "usdz"):
        # Only textual USD is fuzzed, because the binary reader is Pixar's and trusts its input.
        mutation_count = 0
    path = save_scene(sio.Scene(make_storable_splats(9)))
    original_data = path.read_bytes()
    rng = np.random.default_rng(0)
    for _ in range(mutation_count):
        path.write_bytes(mutate_bytes(original_data, rng))
        try:
            assert len(sio.load(path).splats) == sio.info(path)["count"]
        except sio.FileError as error:
            assert "\n" not in str(error)

    path.write_bytes(original_data)
    assert len(sio.load(path).splats) == 9
