"""Resolves what the weights of a NeRF do not record: NDC, near and far, the intrinsics and the background.

Each setting comes from the user's `ReadOptions`, else from the run's config and dataset, else from a default. The
defaults that were used are logged, and are listed in the scene's provenance under "assumed". Saved files therefore
contain the wording of the assumptions.
"""

import dataclasses
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pysplatio.converters.cameras.llff import LLFF_POSES_FILE_NAME, LlffDataset, read_llff
from pysplatio.converters.checkpoints.configs import RunConfig
from pysplatio.converters.checkpoints.run_directories import find_first_file, load_optional_cameras
from pysplatio.converters.options import ReadOptions
from pysplatio.fields import Field, Frequencies, Network, Sampling
from pysplatio.geometry.vectors import normalize_vectors
from pysplatio.runtime.errors import ContentError, UsageError, add_path_to_errors
from pysplatio.runtime.log import log_warning
from pysplatio.scene import Scene, SceneSource
from pysplatio.scene.camera import Y_UP, Z_UP

# The width, height and focal length, in pixels, of the camera that defines NDC.
NdcIntrinsics = tuple[float, float, float]


class NearFar(NamedTuple):
    """The range in which a ray is sampled, in the model's units."""

    near: float
    far: float


SYNTHETIC_NEAR_FAR = NearFar(2.0, 6.0)
NDC_NEAR_FAR = NearFar(0.0, 1.0)
# LLFF scenes are scaled so that their nearest point is at a depth of 4/3.
LLFF_NEAR_FAR = NearFar(1.2, 32 / 3)
# The authors' code starts sampling at this fraction of the nearest point's depth.
LLFF_NEAR_FRACTION = 0.9
# The phone camera of the authors' forward-facing example.
DEFAULT_LLFF_INTRINSICS: NdcIntrinsics = (4032.0, 3024.0, 3260.526)
# An LLFF dataset whose cameras surround the scene.
SPHERIFIED_LLFF_DATASET = "llff with spherify"
NDC_BOUNDS = np.array([[-2.0, -2, -1], [2, 2, 1]])
# Coarse and fine samples per ray.
PAPER_SAMPLE_COUNTS = (64, 128)

# The probe that recognizes a forward-facing scene from its network.
PROBE_RAY_COUNT = 32
PROBE_SAMPLES_PER_RAY = 128
PROBE_OVERHEAD_POINT_COUNT = 512
PROBE_OVERHEAD_RADIUS = 1.8
PROBE_DENSITY_THRESHOLD = 1
MIN_BLOCKED_RAY_FRACTION = 0.9
MIN_DENSE_OVERHEAD_FRACTION = 0.05


@dataclass(frozen=True)
class NerfRunSettings:
    """The settings of a training run, in the same terms for every trainer. None means that the config does not say.

    Attributes:
        config: The config that the settings were read from.
        dataset_type: "blender", "llff", `SPHERIFIED_LLFF_DATASET`, another name from the config, or "" if unknown.
        ndc: Whether rays were sampled in normalized device coordinates.
        white_background: Whether the training images were composited on white, instead of black.
        sample_counts: The coarse and fine samples per ray.
        inverse_depth_sampling: Whether the coarse samples were uniform in inverse depth.
        data_directory_key: The key of the dataset directory in `config`.
        near_far: The sampling range.
        normalized_ray_directions: Whether the trainer normalized ray directions, so that near and far are distances
            instead of depths. Such a trainer also passes directions to the network in NDC.
    """

    config: RunConfig = dataclasses.field(default_factory=RunConfig)
    dataset_type: str = ""
    ndc: bool | None = None
    white_background: bool | None = None
    sample_counts: tuple[int, int] = PAPER_SAMPLE_COUNTS
    inverse_depth_sampling: bool = False
    data_directory_key: str = ""
    near_far: NearFar | None = None
    normalized_ray_directions: bool = False


def build_nerf_source(
    family: str, networks: list[Network], settings: NerfRunSettings, path: Path, options: ReadOptions
) -> SceneSource:
    """Build the scene of a NeRF, with the dataset's cameras if they can be found.

    Args:
        family: The trainer's name, for the provenance.
        networks: The coarse network, if there is one, and then the fine network.
        settings: What the run's config states.
        path: The checkpoint file.
        options: What the user states.
    """
    *proposals, network = networks
    dataset_directories = [path.parent, *settings.config.iter_candidate_paths(settings.data_directory_key, path.parent)]
    poses_path = find_first_file(directory / LLFF_POSES_FILE_NAME for directory in dataset_directories)
    assumptions = []

    ndc = _resolve_ndc(options, settings.ndc)
    if ndc is None:
        ndc = poses_path is not None or _is_forward_facing(network)
        assumptions.append("a forward-facing scene, in NDC" if ndc else "an object seen from all round")
    is_forward_facing = ndc or settings.dataset_type == "llff"

    intrinsics = options.lens
    llff_dataset = None
    cameras = []
    if not is_forward_facing:
        transforms_path = find_first_file(directory / "transforms_train.json" for directory in dataset_directories)
        cameras = load_optional_cameras(transforms_path)
    elif poses_path:
        with add_path_to_errors(poses_path):
            llff_dataset = read_llff(poses_path)
        cameras = llff_dataset.cameras
        intrinsics = intrinsics or (cameras[0].width, cameras[0].height, cameras[0].fx)
    if ndc and not intrinsics:
        assumptions.append(f"the lens of a phone, as its {LLFF_POSES_FILE_NAME} is not beside it")

    near_far = _find_run_near_far(settings, ndc, llff_dataset)
    if near_far is None:
        near_far = LLFF_NEAR_FAR if is_forward_facing else SYNTHETIC_NEAR_FAR
        if options.near is None or options.far is None:
            _check_default_near_far_applies(settings.dataset_type)
            assumptions.append(f"near {near_far.near:.3g} and far {near_far.far:.3g}")

    white_background = settings.white_background
    if white_background is None:
        white_background = not is_forward_facing
        if options.background is None:
            assumptions.append(f"a {'white' if white_background else 'black'} background")

    field = Field(
        network,
        # A placeholder, which `_derive_field_bounds` replaces.
        bounds=NDC_BOUNDS,
        sampling=_build_sampling(settings, near_far, options),
        warped_directions=settings.normalized_ray_directions,
        unbounded=not ndc and settings.dataset_type.startswith("llff"),
        background=(1, 1, 1) if white_background else (0, 0, 0),
        proposals=proposals,
    )
    provenance = build_checkpoint_provenance(family, path, settings.config, assumptions)
    field = _derive_field_bounds(field, ndc, intrinsics or DEFAULT_LLFF_INTRINSICS)
    up = Y_UP if is_forward_facing else Z_UP
    return SceneSource.from_scene(Scene(field=field, up=up, cameras=cameras, provenance=provenance))


def build_checkpoint_provenance(family: str, path: Path, config: RunConfig, assumptions: list[str]) -> dict[str, Any]:
    """Return the provenance of the checkpoint at `path`, and log a warning if there are `assumptions`."""
    if assumptions:
        log_warning(f"assumed {'; '.join(assumptions)}", path=path)
    provenance = {"family": family, "config": config.name, "assumed": assumptions}
    return {key: value for key, value in provenance.items() if value}


def apply_field_overrides(scene: Scene, options: ReadOptions) -> Scene:
    """Return the scene with the `near`, `far`, `ndc`, `lens` and `background` of `options` applied to its field.

    The field may come from any format. Its occupancy grid is dropped if the overrides invalidate it.

    Raises:
        UsageError: If `options` asks for NDC and the field has a hash grid.
    """
    field = scene.field
    assert field
    was_ndc = field.warp == "ndc"
    ndc = bool(_resolve_ndc(options, was_ndc))
    if ndc == was_ndc:
        near = field.sampling.near
        far = field.sampling.far
        up = scene.up
    else:
        near, far = NDC_NEAR_FAR if ndc else SYNTHETIC_NEAR_FAR
        up = Y_UP if ndc else Z_UP
    sampling = replace(field.sampling, near=near if options.near is None else options.near, far=options.far or far)

    if not isinstance(field.network.position, Frequencies):
        if ndc:
            raise UsageError("ndc and lens do not apply to a field with a hash grid, which is never in NDC")
        # The bounds of a hash grid do not depend on near and far, so its occupancy grid stays valid.
        field = replace(field, sampling=sampling).set_occupancy_grid(field.occupancy)
    elif sampling != field.sampling or options.lens or ndc != was_ndc:
        default_intrinsics = None if was_ndc else DEFAULT_LLFF_INTRINSICS
        field = _derive_field_bounds(replace(field, sampling=sampling), ndc, options.lens or default_intrinsics)

    if options.background is not None and options.background != field.background:
        # The occupancy grid of an object-centric field depends on the background color.
        occupancy = None if field.is_object_centric else field.occupancy
        field = replace(field, background=options.background).set_occupancy_grid(occupancy)
    return replace(scene, field=field, up=up)


def _resolve_ndc(options: ReadOptions, recorded_ndc: bool | None) -> bool | None:
    """Return whether the field is in NDC, or None if unknown. The `lens` option implies NDC."""
    if options.ndc is not None:
        return options.ndc
    return True if options.lens else recorded_ndc


def _find_run_near_far(settings: NerfRunSettings, ndc: bool, llff_dataset: LlffDataset | None) -> NearFar | None:
    """Return the sampling range that follows from the config or the dataset, or None if neither determines it."""
    # The config's range is in the wrong units if the user has overridden `ndc`.
    if settings.near_far is not None and ndc == settings.ndc:
        return settings.near_far
    if ndc:
        return NDC_NEAR_FAR
    if llff_dataset is not None:
        if settings.normalized_ray_directions:
            return NearFar(llff_dataset.nearest_depth, min(llff_dataset.farthest_depth, LLFF_NEAR_FAR.far))
        return NearFar(LLFF_NEAR_FRACTION * llff_dataset.nearest_depth, llff_dataset.farthest_depth)
    if settings.dataset_type == "blender":
        return SYNTHETIC_NEAR_FAR
    return None


def _check_default_near_far_applies(dataset_type: str) -> None:
    if dataset_type not in ("", "llff"):
        raise ContentError(
            f"near and far have no default for the dataset type {dataset_type[:40]!r}",
            hint="use --near and --far (in Python, near= and far=)",
        )


def _build_sampling(settings: NerfRunSettings, near_far: NearFar, options: ReadOptions) -> Sampling:
    """Return the run's sampling, in which the `near` and `far` of `options` take precedence over `near_far`."""
    near = near_far.near if options.near is None else options.near
    far = near_far.far if options.far is None else options.far
    return Sampling(
        near,
        far,
        # Ports reduce the sample counts to train faster, so never use fewer than the paper does.
        counts=list(map(max, settings.sample_counts, PAPER_SAMPLE_COUNTS)),
        spacing="inverse" if settings.inverse_depth_sampling and near != 0 else "linear",
        by_depth=not settings.normalized_ray_directions,
    )


def _derive_field_bounds(field: Field, ndc: bool, intrinsics: NdcIntrinsics | None) -> Field:
    """Return the field with the warp and the bounds that follow from `ndc` and from its near and far.

    With `ndc` and no `intrinsics`, the field keeps its NDC projection.
    """
    if ndc:
        ndc_scales = field.ndc
        if intrinsics:
            width, height, focal_length = intrinsics
            ndc_scales = (2 * focal_length / width, 2 * focal_length / height)
        return replace(field, bounds=NDC_BOUNDS, warp="ndc", ndc=ndc_scales, backdrop=True, unbounded=False)
    far = field.sampling.far or 0
    half_extent = far if field.unbounded else (far - field.sampling.near) / 2
    return replace(field, bounds=np.outer([-1, 1], [half_extent] * 3), warp="none", backdrop=field.unbounded)


def _is_forward_facing(network: Network) -> bool:
    """Infer from the density whether the network was trained on a forward-facing scene in NDC.

    Such a scene blocks almost every ray through the NDC cube. It also has density overhead (toward +Z, outside the
    cube), where an object-centric scene is empty.
    """
    field = Field(network, NDC_BOUNDS)
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-1, 1, (2, PROBE_RAY_COUNT, 1))
    z = np.linspace(-1, 1, PROBE_SAMPLES_PER_RAY)
    ray_points = np.dstack(np.broadcast_arrays(x, y, z))
    is_ray_blocked = field.density(ray_points).max(axis=1) > PROBE_DENSITY_THRESHOLD
    if is_ray_blocked.mean() <= MIN_BLOCKED_RAY_FRACTION:
        return False
    overhead_directions = normalize_vectors(rng.uniform((-1, -1, 0.5), 1, (PROBE_OVERHEAD_POINT_COUNT, 3)))
    is_point_dense = field.density(PROBE_OVERHEAD_RADIUS * overhead_directions) > PROBE_DENSITY_THRESHOLD
    return bool(is_point_dense.mean() > MIN_DENSE_OVERHEAD_FRACTION)
