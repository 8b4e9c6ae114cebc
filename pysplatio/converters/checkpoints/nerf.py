"""Reads the NeRF of Mildenhall et al. (2020), as saved by its authors' Keras code and by three PyTorch ports."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pysplatio.converters.checkpoints.configs import RunConfig, read_run_config
from pysplatio.converters.checkpoints.containers import open_checkpoint
from pysplatio.converters.checkpoints.layers import LinearParameters, MlpBuilder, read_linear_layer, read_linear_layers
from pysplatio.converters.checkpoints.nerf_defaults import (
    SPHERIFIED_LLFF_DATASET,
    NearFar,
    NerfRunSettings,
    build_nerf_source,
)
from pysplatio.converters.checkpoints.tensors import Checkpoint
from pysplatio.converters.options import ReadOptions
from pysplatio.fields import Frequencies, Network
from pysplatio.fields.network import COLOR_LAYER, DENSITY_LAYER, DIRECTION_INPUT, Activation
from pysplatio.runtime.errors import ContentError, add_path_to_errors
from pysplatio.runtime.log import log_warning
from pysplatio.scene import SceneSource

# The authors save the coarse network as model_STEP.npy and the fine one as model_fine_STEP.npy.
KERAS_MODEL_FILE_PATTERN = re.compile(r"(?P<prefix>.*model_)(?P<fine>fine_)?(?P<suffix>\d+\.npy)")
# A network with view directions ends in the density layer (1 output), and one without in the RGB and density layer.
KERAS_OUTPUT_LAYER_COUNT_BY_WIDTH = {1: 4, 4: 1}
MAX_FREQUENCY_COUNT = 32
# The provenance records this in place of a config file's name.
NERF_PL_CONFIG_NAME = "its hyperparameters"


def read_original_nerf(checkpoint: Checkpoint, path: Path, options: ReadOptions) -> SceneSource | None:
    """Read the authors' Keras weights, or return None if the checkpoint has another layout.

    `path` may be the coarse or the fine network. The other is read from the same directory if it exists.
    """
    network = _read_keras_network(checkpoint)
    if network is None:
        return None
    networks = _pair_keras_networks(network, path)
    return build_nerf_source("nerf", networks, _read_original_settings(path), path, options)


def read_nerf_pytorch(checkpoint: Checkpoint, path: Path, options: ReadOptions) -> SceneSource | None:
    """Read a checkpoint of yenchenlin/nerf-pytorch, or return None if it has another layout."""
    detected_prefix = checkpoint.find_prefix("pts_linears.0.weight")
    if detected_prefix is None:
        return None

    def read_network(prefix: str) -> Network:
        if f"{prefix}output_linear.weight" in checkpoint:
            output_names = ["output_linear"]
        else:
            output_names = ["feature_linear", "views_linears.0", "rgb_linear", "alpha_linear"]
        builder = _build_trunk(read_linear_layers(checkpoint, prefix + "pts_linears.{}"))
        network = _build_network(builder, [read_linear_layer(checkpoint, prefix + name) for name in output_names])
        # The view layer is saved even if the network does not use view directions.
        checkpoint.check_all_tensors_read(prefix, "nerf-pytorch", ignored_pattern=r"views_linears\.0\.")
        return network

    networks = _read_networks(checkpoint, ("network_fn_state_dict.", "network_fine_state_dict."), read_network)
    networks = networks or [read_network(detected_prefix)]
    return build_nerf_source("nerf-pytorch", networks, _read_original_settings(path), path, options)


def read_nerf_pl(checkpoint: Checkpoint, path: Path, options: ReadOptions) -> SceneSource | None:
    """Read a checkpoint of nerf_pl, or return None if it has another layout."""
    detected_prefix = checkpoint.find_prefix("xyz_encoding_1.0.weight")
    if detected_prefix is None:
        return None

    def read_network(prefix: str) -> Network:
        builder = _build_trunk(read_linear_layers(checkpoint, prefix + "xyz_encoding_{}.0", first_index=1))
        output_names = [prefix + name for name in ("xyz_encoding_final", "dir_encoding.0", "rgb.0", "sigma")]
        missing_names = [name for name in output_names if f"{name}.weight" not in checkpoint]
        output_layers = [read_linear_layer(checkpoint, name) for name in output_names if name not in missing_names]
        # Check this first, so that a variant with renamed layers is reported as a variant.
        checkpoint.check_all_tensors_read(prefix, "nerf_pl")
        if missing_names and len(output_layers) != 1:
            raise ContentError(f"the checkpoint has no tensor {missing_names[0][:200]}.weight")
        return _build_network(builder, output_layers)

    root = re.sub(r"nerf_(coarse|fine)\.$", "", detected_prefix)
    networks = _read_networks(checkpoint, (f"{root}nerf_coarse.", f"{root}nerf_fine."), read_network)
    networks = networks or [read_network(detected_prefix)]

    hyperparameters = {
        re.sub(r"^(hparams\.|hyper_parameters\.)+", "", name): value for name, value in checkpoint.entries.items()
    }
    config = RunConfig(hyperparameters, NERF_PL_CONFIG_NAME, label="the saved hyperparameters")
    settings = _parse_nerf_pl_settings(config)
    is_dev_branch = bool(config.get_string("N_emb_xyz"))
    if settings.ndc and is_dev_branch:
        # The dev branch measures density per unit of the ray parameter, whose range is half that of NDC depth.
        networks = [replace(network, density_scale=0.5) for network in networks]
    return build_nerf_source("nerf_pl", networks, settings, path, options)


def read_krrish94_nerf(checkpoint: Checkpoint, path: Path, options: ReadOptions) -> SceneSource | None:
    """Read a checkpoint of krrish94/nerf-pytorch, or return None if it has another layout."""
    if "model_coarse_state_dict.layer1.weight" not in checkpoint:
        return None
    config = read_run_config(path.with_name("config.yml"))

    def read_network(prefix: str) -> Network:
        builder = MlpBuilder(position_last=True)
        builder.add_layer("entry", read_linear_layer(checkpoint, f"{prefix}layer1"), "none")
        builder.add_layers("trunk", read_linear_layers(checkpoint, prefix + "layers_xyz.{}"))
        if f"{prefix}fc_out.weight" in checkpoint:
            output_names = ["fc_out"]
        else:
            output_names = ["fc_feat", "layers_dir.0", "fc_rgb", "fc_alpha"]
        output_layers = [read_linear_layer(checkpoint, prefix + name) for name in output_names]
        checkpoint.check_all_tensors_read(prefix, "krrish94/nerf-pytorch")
        return _build_network(
            builder,
            output_layers,
            feature_activation="relu",
            # The trainer applies the coarse model's encoding settings to both networks.
            log_spaced_position=config.get_boolean("models.coarse.log_sampling_xyz", True),
            log_spaced_direction=config.get_boolean("models.coarse.log_sampling_dir", True),
        )

    networks = _read_networks(checkpoint, ("model_coarse_state_dict.", "model_fine_state_dict."), read_network)
    return build_nerf_source("krrish94 nerf-pytorch", networks, _parse_krrish94_settings(config), path, options)


def _read_networks(
    checkpoint: Checkpoint, prefixes: tuple[str, str], read_network: Callable[[str], Network]
) -> list[Network]:
    """Read the networks under the coarse and the fine prefix, in that order, skipping a prefix with no tensors."""
    return [read_network(prefix) for prefix in prefixes if checkpoint.has_tensors(prefix)]


def _read_keras_network(checkpoint: Checkpoint) -> Network | None:
    """Read the list of `Model.get_weights()`, in which kernels (inputs, outputs) alternate with biases."""
    names = [str(index) for index in range(len(checkpoint.entries))]
    if len(names) < 4 or len(names) % 2 != 0 or not all(name in checkpoint for name in names):
        return None
    name_pairs = list(zip(names[::2], names[1::2], strict=True))
    for kernel_name, bias_name in name_pairs:
        kernel_shape = checkpoint.get_shape(kernel_name)
        if len(kernel_shape) != 2 or kernel_shape[1:] != checkpoint.get_shape(bias_name):
            return None
    layers = [
        LinearParameters(checkpoint[kernel_name].T, checkpoint[bias_name]) for kernel_name, bias_name in name_pairs
    ]
    (output_width,) = checkpoint.get_shape(names[-1])
    output_layer_count = KERAS_OUTPUT_LAYER_COUNT_BY_WIDTH.get(output_width)
    if output_layer_count is None or output_layer_count >= len(layers):
        return None
    return _build_network(_build_trunk(layers[:-output_layer_count]), layers[-output_layer_count:])


def _pair_keras_networks(network: Network, path: Path) -> list[Network]:
    """Return the coarse and the fine network, one of which is `network`, or only `network` if it has no sibling."""
    match = KERAS_MODEL_FILE_PATTERN.fullmatch(path.name)
    if not match:
        return [network]
    is_fine = bool(match["fine"])
    sibling_path = path.with_name(match["prefix"] + ("" if is_fine else "fine_") + match["suffix"])
    if not sibling_path.is_file():
        if not is_fine:
            log_warning(
                f"the fine network {sibling_path.name} is missing, so only the coarse network is read", path=path
            )
        return [network]
    with add_path_to_errors(sibling_path):
        sibling = _read_keras_network(open_checkpoint(sibling_path))
        if sibling is None:
            raise ContentError(f"the counterpart of {path.name} does not contain a NeRF network")
    return [sibling, network] if is_fine else [network, sibling]


def _build_trunk(layers: list[LinearParameters]) -> MlpBuilder:
    builder = MlpBuilder()
    builder.add_layers("trunk", layers)
    return builder


def _build_network(
    builder: MlpBuilder,
    output_layers: list[LinearParameters],
    *,
    feature_activation: Activation = "none",
    log_spaced_position: bool = True,
    log_spaced_direction: bool = True,
) -> Network:
    """Complete the network whose trunk is in `builder`.

    `output_layers` are the feature, view, color and density layers. Without view directions, there is only one layer,
    whose outputs are RGB and density.
    """
    first_layer = next(iter(builder.layers.values()))
    position_encoding = _infer_positional_encoding(first_layer.weight.shape[1], log_spaced_position)
    if len(output_layers) == 1:
        (output_layer,) = output_layers
        builder.add_branch_layer(COLOR_LAYER, output_layer.select_outputs(slice(3)), "sigmoid")
        builder.add_branch_layer(DENSITY_LAYER, output_layer.select_outputs(slice(3, 4)), "relu")
        return Network(position_encoding, None, builder.layers)
    feature_layer, view_layer, color_layer, density_layer = output_layers
    builder.add_branch_layer(DENSITY_LAYER, density_layer, "relu")
    builder.add_layer("feature", feature_layer, feature_activation)
    builder.add_layer("view", view_layer, inputs=("feature", DIRECTION_INPUT))
    builder.add_layer(COLOR_LAYER, color_layer, "sigmoid")
    direction_width = view_layer.weight.shape[1] - len(feature_layer.weight)
    direction_encoding = _infer_positional_encoding(direction_width, log_spaced_direction)
    return Network(position_encoding, direction_encoding, builder.layers)


def _infer_positional_encoding(width: int, log_spaced: bool) -> Frequencies:
    """Return the encoding with `width` outputs: the vector, and three sines and three cosines for each frequency."""
    frequency_count, remainder = divmod(width - 3, 6)
    if remainder != 0 or not 0 <= frequency_count <= MAX_FREQUENCY_COUNT:
        raise ValueError(
            f"the width of a positional encoding must be 3 + 6 * n with n in [0, {MAX_FREQUENCY_COUNT}], got {width}"
        )
    if log_spaced:
        return Frequencies.from_octaves(frequency_count)
    return Frequencies(np.linspace(1, 2.0 ** (frequency_count - 1), frequency_count).tolist())


def _read_original_settings(checkpoint_path: Path) -> NerfRunSettings:
    """Read the args.txt or config.txt beside the checkpoint, which the authors' code and nerf-pytorch both write."""
    config = read_run_config(checkpoint_path.with_name("args.txt"), checkpoint_path.with_name("config.txt"))
    is_nerf_config = any(config.get_string(key) for key in ("dataset_type", "datadir", "expname"))
    if not is_nerf_config:
        return NerfRunSettings()
    dataset_type = config.get_lowercase_string("dataset_type", "llff")
    is_llff = dataset_type == "llff"
    return NerfRunSettings(
        config,
        dataset_type=SPHERIFIED_LLFF_DATASET if is_llff and config.get_boolean("spherify") else dataset_type,
        ndc=is_llff and not config.get_boolean("no_ndc"),
        white_background=config.get_boolean("white_bkgd"),
        sample_counts=(config.get_integer("N_samples", 64), config.get_integer("N_importance", 128)),
        inverse_depth_sampling=config.get_boolean("lindisp"),
        data_directory_key="datadir",
    )


def _parse_nerf_pl_settings(config: RunConfig) -> NerfRunSettings:
    dataset_type = config.get_lowercase_string("dataset_name")
    has_spheric_poses = config.get_boolean("spheric_poses")
    settings = NerfRunSettings(
        sample_counts=(config.get_integer("N_samples", 64), config.get_integer("N_importance", 128)),
        inverse_depth_sampling=config.get_boolean("use_disp"),
        data_directory_key="root_dir",
        normalized_ray_directions=True,
    )
    if not dataset_type:
        return settings
    return replace(
        settings,
        config=config,
        dataset_type=dataset_type,
        ndc=dataset_type == "llff" and not has_spheric_poses,
        white_background=dataset_type == "blender",
    )


def _parse_krrish94_settings(config: RunConfig) -> NerfRunSettings:
    dataset_type = config.get_lowercase_string("dataset.type")
    if not dataset_type:
        return NerfRunSettings()
    render_config = config["nerf.validation"]
    near = config.get_float("dataset.near", 0)
    far = config.get_float("dataset.far", 0)
    return NerfRunSettings(
        config,
        dataset_type=dataset_type,
        ndc=not config.get_boolean("dataset.no_ndc", default=dataset_type != "llff"),
        white_background=render_config.get_boolean("white_background"),
        sample_counts=(render_config.get_integer("num_coarse", 64), render_config.get_integer("num_fine", 64)),
        inverse_depth_sampling=render_config.get_boolean("lindisp"),
        data_directory_key="dataset.basedir",
        near_far=NearFar(near, far) if far else None,
    )
