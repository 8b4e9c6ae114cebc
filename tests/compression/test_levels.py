"""`compress` with levels of detail. tests/converters/test_sog.py covers trees with several leaves."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

import pysplatio as sio
from pysplatio.converters.sog import lod_writer
from tests.support.compression import compress_quickly
from tests.support.refitting import SMOOTH_SPHERE_SCENE, measure_smooth_sphere_psnr
from tests.support.rendering import compute_render_psnr


def measure_directory_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*.*"))


def test_each_level_has_half_the_gaussians_and_matches_the_index_and_report(streamed_sog):
    index_path, report = streamed_sog
    index = json.loads(index_path.read_text())
    counts = [len(sio.load(index_path, level=level).splats) for level in range(3)]
    assert counts == index["counts"]
    assert counts == [level["count"] for level in report["levels"]]
    assert sum(counts) == index["count"]
    for finer_count, coarser_count in pairwise(counts):
        assert 0.35 < coarser_count / finer_count <= 0.5
    assert report["bytes"] == measure_directory_bytes(index_path.parent)

    psnrs = [measure_smooth_sphere_psnr(index_path, level=level) for level in range(3)]
    assert psnrs[0] > 35.3
    assert 30 < psnrs[2] < psnrs[0] + 1
    assert psnrs == pytest.approx([level["psnr"] for level in report["levels"]], abs=1.2)


@pytest.mark.slow
def test_size_covers_all_levels_and_force_removes_only_stale_levels(streamed_sog):
    index_path, previous_report = streamed_sog
    unrelated_path = index_path.parent / "0_0" / "unrelated.webp"
    unrelated_path.touch()
    size = previous_report["bytes"] // 2

    report = compress_quickly(SMOOTH_SPHERE_SCENE, index_path, size=size, levels=2, force=True)

    assert 0.85 * size < report["bytes"] <= size
    assert len(report["levels"]) == 2
    assert report["bytes"] == measure_directory_bytes(index_path.parent)
    assert unrelated_path.exists()
    assert not (index_path.parent / "2_0").exists()


def test_unreachable_size_error_names_the_total_and_the_size_of_the_level(tmp_path):
    with pytest.raises(sio.SplatioError, match=r"2 levels .* 900 bytes.* level 0.* 600 bytes") as error_info:
        compress_quickly(SMOOTH_SPHERE_SCENE, tmp_path / "lod-meta.json", size=900, levels=2)
    assert error_info.value.code == sio.ErrorCode.UNREACHABLE_TARGET
    assert not list(tmp_path.iterdir())


def test_size_is_met_if_levels_are_larger_together_than_separately(tmp_path, monkeypatch):
    write_streamed_sog = lod_writer.write_streamed_sog

    def write_with_padding(source, options):
        files = write_streamed_sog(source, options)
        files["lod-meta.json"] += b" " * 3000 * len(options.quantization.coarser_lods)
        return files

    monkeypatch.setattr(lod_writer, "write_streamed_sog", write_with_padding)
    report = compress_quickly(SMOOTH_SPHERE_SCENE, tmp_path / "lod-meta.json", size=50_000, levels=2)
    assert 45_000 < report["bytes"] <= 50_000


def test_save_writes_a_single_level(tmp_path):
    scene = replace(SMOOTH_SPHERE_SCENE, mode=sio.DrawingMode("antialiased"))
    sio.save(scene, tmp_path / "out" / "lod-meta.json")
    loaded = sio.load(tmp_path / "out")
    assert loaded.mode == scene.mode
    assert loaded.provenance["levels"] == 1
    assert compute_render_psnr(loaded, scene) > 40
