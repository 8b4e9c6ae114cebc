"""Builds the JSON-serializable report that `compress` and `compare` return."""

from typing import Any, NamedTuple

import numpy as np

from pysplatio.compression.evaluation import FramePair, PsnrScores, QualityEvaluator, composite_to_srgb
from pysplatio.kernels.dtypes import Floats
from pysplatio.renderer.frame import Frame
from pysplatio.renderer.renderer import Renderer
from pysplatio.runtime.threads import parallel_map
from pysplatio.scene import Scene

# SSIM is slow, so only some of the main views are used.
SSIM_VIEW_STRIDE = 4
SSIM_WINDOW_PIXELS = 11


class StoredScene(NamedTuple):
    """A scene and the size of its file in bytes, which is None for a scene that is only in memory."""

    scene: Scene
    byte_count: int | None


def count_gaussians_by_sh_degree(scene: Scene) -> list[int]:
    """Return, for each SH degree up to the scene's, how many Gaussians have their last nonzero coefficient in it."""
    is_nonzero = np.asarray(scene.splats.sh.any(axis=2))
    # The DC coefficient always counts, so that `argmax` finds it where all are zero.
    is_nonzero[:, 0] = True
    last_indices = is_nonzero.shape[1] - 1 - is_nonzero[:, ::-1].argmax(axis=1)
    degrees = np.sqrt(last_indices).astype(int)
    return np.bincount(degrees, minlength=scene.splats.sh_degree + 1).tolist()


def compute_mean_ssim(evaluator: QualityEvaluator, renderer: Renderer) -> float:
    """Return the mean SSIM on black between the source and the renderer's scene, over some of the main views."""
    from skimage.metrics import structural_similarity

    def compute_ssim(pair: FramePair) -> float:
        ssim = structural_similarity(
            _pad_to_ssim_window(pair.reference),
            _pad_to_ssim_window(pair.evaluated),
            gaussian_weights=True,
            use_sample_covariance=False,
            data_range=1,
            channel_axis=2,
        )
        return float(ssim)

    frame_pairs = evaluator.render_main_frame_pairs(renderer, SSIM_VIEW_STRIDE)
    return float(np.mean(parallel_map(compute_ssim, frame_pairs)))


def _pad_to_ssim_window(frame: Frame) -> Floats:
    paddings = [(0, max(0, SSIM_WINDOW_PIXELS - side)) for side in frame.alpha.shape]
    return np.pad(composite_to_srgb(frame, 0), [*paddings, (0, 0)])


def build_report(
    source: StoredScene, result: StoredScene, evaluator: QualityEvaluator, scores: PsnrScores, renderer: Renderer
) -> dict[str, Any]:
    """Summarize the size and quality of `result` relative to `source`.

    Args:
        source: The original scene.
        result: The scene that is compared with it.
        evaluator: The validation views.
        scores: The scores of `result` on those views.
        renderer: A renderer of `result`.
    """
    view_set_reports = {
        view_set.name: {
            "views": len(psnrs),
            "psnr": round(float(psnrs.mean(axis=0).min()), 2),
            "worst": round(float(psnrs.min()), 2),
        }
        for view_set, psnrs in zip(scores.view_sets, scores.view_psnrs, strict=True)
        if len(psnrs)
    }
    return {
        "source_bytes": source.byte_count,
        "bytes": result.byte_count,
        "ratio": round(source.byte_count / result.byte_count, 2) if source.byte_count and result.byte_count else None,
        "source_count": len(source.scene.splats),
        "count": len(result.scene.splats),
        "sh_degrees": [] if result.scene.field else count_gaussians_by_sh_degree(result.scene),
        "psnr": round(scores.psnr, 2),
        "worst_psnr": round(scores.worst_psnr, 2),
        "ssim": round(compute_mean_ssim(evaluator, renderer), 4),
        "views": view_set_reports,
    }
