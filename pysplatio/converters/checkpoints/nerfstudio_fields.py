"""Reads nerfstudio's fields: vanilla-nerf, and nerfacto and instant-ngp in their PyTorch and tiny-cuda-nn builds.

Throughout, `model_config` is the `pipeline.model` section of config.yml, and a setting's default is nerfstudio's.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pysplatio.converters.checkpoints.configs import RunConfig
from pysplatio.converters.checkpoints.layers import LinearParameters, MlpBuilder, read_linear_layer, read_linear_layers
from pysplatio.converters.checkpoints.tcnn import TcnnGridConfig, TcnnMlpConfig
from pysplatio.converters.checkpoints.tensors import Checkpoint
from pysplatio.fields import Field, Frequencies, Harmonics, HashGrid, Network, Sampling, SupportGrid
from pysplatio.fields.field import Warp
from pysplatio.fields.network import COLOR_LAYER, DENSITY_LAYER, DIRECTION_INPUT, POSITION_INPUT
from pysplatio.kernels.dtypes import Doubles
from pysplatio.runtime.errors import ContentError, ErrorCode

# Aliases of tensors that are read under another name, and outputs that are not rendered.
IGNORED_FIELD_TENSOR_PATTERN = (
    r"scene_aabb|occupancy_grid\.|field\.(mlp|field_head|embedding)_(pred_normals|semantics|transient)"
    r"|(field|proposal_networks\.\d+)\.(aabb|mlp_base_grid\.|mlp_base_mlp\.|encoding\.)"
)
# Scene contraction maps all of space into this box.
CONTRACTED_AABB = np.array([[-2.0] * 3, [2.0] * 3])
DIRECTION_SH_DEGREE = 3
DIRECTION_ENCODING_WIDTH = (DIRECTION_SH_DEGREE + 1) ** 2
# The outputs of the base MLP, other than density, that the color MLP reads.
GEOMETRY_FEATURE_WIDTH = 15
# The density scale of the nerfacto preset in recent versions.
NERFACTO_AVERAGE_INIT_DENSITY = 0.01
# The hidden widths of the larger nerfacto presets, which are tried if the config does not match the parameter count.
PRESET_HIDDEN_WIDTHS = (128, 256)
MAX_PROPOSAL_ITERATIONS = 8


@dataclass(frozen=True)
class _SceneBox:
    """The dataset's (2, 3) bounding box in the model's coordinates, and whether scene contraction is enabled."""

    aabb: Doubles
    is_contracted: bool

    @property
    def grid_aabb(self) -> Doubles:
        """The box that the hash grids fill, after the warp."""
        return CONTRACTED_AABB if self.is_contracted else self.aabb

    @property
    def warp(self) -> Warp:
        return "contraction" if self.is_contracted else "none"


class _BaseNetwork(NamedTuple):
    """A hash grid and the MLP that reads it. `is_torch` distinguishes the PyTorch build from tiny-cuda-nn's."""

    grid: HashGrid
    layers: list[LinearParameters]
    is_torch: bool


def build_vanilla_nerf_field(checkpoint: Checkpoint, prefix: str, model_config: RunConfig) -> Field:
    """Build the field of the vanilla-nerf model whose tensor names begin with `prefix`."""
    near = model_config.get_float("collider_params.near_plane", 2)
    far = model_config.get_float("collider_params.far_plane", 6)
    coarse_count = model_config.get_integer("num_coarse_samples", 64)
    fine_count = model_config.get_integer("num_importance_samples", 128)
    half_extent = (far - near) / 2
    return Field(
        _read_vanilla_nerf_network(checkpoint, f"{prefix}field_fine."),
        bounds=np.outer([-1, 1], [half_extent] * 3),
        sampling=Sampling(near, far, counts=(coarse_count, fine_count), style="intervals"),
        background=_get_background_color(model_config, default="white"),
        proposals=[_read_vanilla_nerf_network(checkpoint, f"{prefix}field_coarse.")],
    )


def _read_vanilla_nerf_network(checkpoint: Checkpoint, prefix: str) -> Network:
    builder = MlpBuilder()
    builder.add_layers("trunk", read_linear_layers(checkpoint, prefix + "mlp_base.layers.{}"))
    density_layer = read_linear_layer(checkpoint, f"{prefix}field_output_density.net")
    builder.add_branch_layer(DENSITY_LAYER, density_layer, "softplus")
    hidden_color_layers = read_linear_layers(checkpoint, prefix + "mlp_head.layers.{}")
    builder.add_layers("head", hidden_color_layers, inputs=(DIRECTION_INPUT, builder.last_layer_name))
    builder.add_layer(COLOR_LAYER, read_linear_layer(checkpoint, f"{prefix}field_heads.0.net"), "sigmoid")

    encodings = {
        POSITION_INPUT: _build_positional_encoding(frequency_count=10, max_exponent=8),
        DIRECTION_INPUT: _build_positional_encoding(frequency_count=4, max_exponent=4),
    }
    layers = {}
    for name, layer in builder.layers.items():
        # In every layer that reads an encoding, the encoding is the first input.
        if encoding := encodings.get(layer.inputs[0]):
            layer = replace(layer, weight=_reorder_encoding_columns(layer.weight, len(encoding.values)))
        layers[name] = layer
    return Network(encodings[POSITION_INPUT], encodings[DIRECTION_INPUT], layers)


def _build_positional_encoding(frequency_count: int, max_exponent: int) -> Frequencies:
    exponents = np.linspace(0, max_exponent, frequency_count)
    return Frequencies((2 * np.pi * 2**exponents).tolist())


def _reorder_encoding_columns(weight: NDArray[Any], frequency_count: int) -> NDArray[Any]:
    """Reorder the leading columns of `weight` from the order of nerfstudio's encoding to that of `Frequencies`.

    nerfstudio has all the sines, by axis and then by frequency, then all the cosines, and last the vector itself.
    """
    sinusoid_count = 6 * frequency_count
    sinusoid_columns = np.arange(sinusoid_count).reshape(2, 3, frequency_count).transpose(2, 0, 1)
    columns = [*range(sinusoid_count, sinusoid_count + 3), *sinusoid_columns.ravel()]
    return np.hstack([weight[:, columns], weight[:, len(columns) :]])


def build_hash_grid_field(checkpoint: Checkpoint, prefix: str, model_config: RunConfig) -> tuple[str, Field]:
    """Return the method ("nerfacto" or "instant-ngp") and the field of the model whose tensors begin with `prefix`."""
    occupancy_name = f"{prefix}occupancy_grid.binaries"
    is_instant_ngp = occupancy_name in checkpoint
    if not is_instant_ngp and checkpoint.has_tensors(f"{prefix}occupancy_grid."):
        raise ContentError(
            "the checkpoint is instant-ngp from before nerfstudio 0.2, which used another scene contraction",
            code=ErrorCode.UNSUPPORTED_CONTENT,
        )

    # Without a config, a single-level occupancy grid indicates a bounded scene.
    is_single_level = is_instant_ngp and checkpoint.get_shape(occupancy_name)[0] == 1
    is_bounded = model_config.get_boolean("disable_scene_contraction", default=is_single_level and not model_config)
    scene_box = _SceneBox(checkpoint[f"{prefix}field.aabb"].astype(float), is_contracted=not is_bounded)

    is_recent_nerfacto = not is_instant_ngp and checkpoint.has_tensors(f"{prefix}field.mlp_base.model.")
    default_density_scale = NERFACTO_AVERAGE_INIT_DENSITY if is_recent_nerfacto and not model_config else 1
    network = _read_main_network(
        checkpoint,
        f"{prefix}field.",
        model_config,
        scene_box.grid_aabb,
        density_scale=model_config.get_float("average_init_density", default_density_scale),
        use_average_appearance=model_config.get_boolean("use_average_appearance_embedding", not is_instant_ngp),
    )
    if is_instant_ngp:
        return "instant-ngp", _build_instant_ngp_field(checkpoint, prefix, model_config, network, scene_box)
    return "nerfacto", _build_nerfacto_field(checkpoint, prefix, model_config, network, scene_box)


def _build_instant_ngp_field(
    checkpoint: Checkpoint, prefix: str, model_config: RunConfig, network: Network, scene_box: _SceneBox
) -> Field:
    # The box of each level of the occupancy grid, from the innermost to the outermost.
    level_aabbs = checkpoint[f"{prefix}occupancy_grid.aabbs"].reshape(-1, 2, 3).astype(float)
    support = SupportGrid(checkpoint[f"{prefix}occupancy_grid.binaries"], level_aabbs[0])
    near = model_config.get_float("near_plane", 0.05)
    return Field(
        network,
        bounds=level_aabbs[-1] if scene_box.is_contracted else scene_box.aabb,
        sampling=Sampling(near, far=None, counts=(512, 256), style="intervals", spacing="piecewise"),
        warp=scene_box.warp,
        background=_get_background_color(model_config),
        support=support,
    )


def _build_nerfacto_field(
    checkpoint: Checkpoint, prefix: str, model_config: RunConfig, network: Network, scene_box: _SceneBox
) -> Field:
    iteration_count = min(model_config.get_integer("num_proposal_iterations", 2), MAX_PROPOSAL_ITERATIONS)
    sample_counts = [
        model_config.get_integer(f"num_proposal_samples_per_ray.{iteration}", 256 if iteration == 0 else 96)
        for iteration in range(iteration_count)
    ]
    sample_counts.append(model_config.get_integer("num_nerf_samples_per_ray", 48))
    is_uniform = model_config.get_lowercase_string("proposal_initial_sampler") == "uniform"
    far = model_config.get_float("far_plane", 1000)
    sampling = Sampling(
        near=0,
        far=far,
        counts=sample_counts,
        style="intervals",
        spacing="linear" if is_uniform else "piecewise",
        merged=False,
    )
    return Field(
        network,
        bounds=far * CONTRACTED_AABB if scene_box.is_contracted else scene_box.aabb,
        sampling=sampling,
        warp=scene_box.warp,
        backdrop=model_config.get_lowercase_string("background_color", "last_sample") == "last_sample",
        background=_get_background_color(model_config),
        proposals=_read_proposal_networks(checkpoint, prefix, model_config, scene_box.grid_aabb, network.density_scale),
    )


def _get_background_color(model_config: RunConfig, default: str = "black") -> tuple[float, float, float]:
    is_white = model_config.get_lowercase_string("background_color", default) == "white"
    return (1, 1, 1) if is_white else (0, 0, 0)


def _read_main_network(
    checkpoint: Checkpoint,
    prefix: str,
    model_config: RunConfig,
    grid_aabb: Doubles,
    *,
    density_scale: float,
    use_average_appearance: bool,
) -> Network:
    base = _read_base_network(
        checkpoint, prefix, model_config, grid_aabb, default_hidden_width=64, output_width=1 + GEOMETRY_FEATURE_WIDTH
    )
    *hidden_base_layers, base_output_layer = base.layers
    builder = MlpBuilder()
    builder.add_layers("trunk", hidden_base_layers)
    builder.add_branch_layer(DENSITY_LAYER, base_output_layer.select_outputs(slice(1)), "exp")
    builder.add_layer("feature", base_output_layer.select_outputs(slice(1, None)), "none")

    appearance = _read_appearance_embedding(checkpoint, prefix, use_average_appearance)
    *hidden_color_layers, color_layer = _read_color_layers(checkpoint, prefix, model_config, base.is_torch, appearance)
    builder.add_layers("head", hidden_color_layers, inputs=(DIRECTION_INPUT, "feature"))
    builder.add_layer(COLOR_LAYER, color_layer, "sigmoid")

    if base.is_torch:
        # nerfstudio maps directions into [0, 1] for tiny-cuda-nn, and the PyTorch build does not undo that.
        direction_encoding = Harmonics(DIRECTION_SH_DEGREE, scale=0.5, shift=0.5)
    else:
        direction_encoding = Harmonics(DIRECTION_SH_DEGREE)
    return Network(base.grid, direction_encoding, builder.layers, density_scale)


def _read_proposal_networks(
    checkpoint: Checkpoint, prefix: str, model_config: RunConfig, grid_aabb: Doubles, density_scale: float
) -> list[Network]:
    networks: list[Network] = []
    while True:
        index = len(networks)
        network_prefix = f"{prefix}proposal_networks.{index}."
        if not checkpoint.has_tensors(network_prefix):
            return networks
        config = model_config[f"proposal_net_args_list.{index}"]
        base = _read_base_network(
            checkpoint, network_prefix, config, grid_aabb, default_hidden_width=16, output_width=1
        )
        *hidden_layers, density_layer = base.layers
        builder = MlpBuilder()
        builder.add_layers("trunk", hidden_layers)
        builder.add_layer(DENSITY_LAYER, density_layer, "exp")
        networks.append(Network(base.grid, None, builder.layers, density_scale))


def _read_base_network(
    checkpoint: Checkpoint,
    prefix: str,
    config: RunConfig,
    grid_aabb: Doubles,
    *,
    default_hidden_width: int,
    output_width: int,
) -> _BaseNetwork:
    """Read the `mlp_base` under `prefix`. `config` is the section with the settings of that network."""

    def read_setting(name: str, default: int) -> int:
        """Prefer the value that the module saved as a buffer to the one in the config."""
        if prefix + name in checkpoint:
            return int(checkpoint[prefix + name].item())
        return config.get_integer(name, default)

    base_prefix = f"{prefix}mlp_base."
    if checkpoint.has_tensors(f"{base_prefix}model."):
        base_prefix += "model."
    torch_table = checkpoint.read_optional_tensor(f"{base_prefix}0.hash_table")
    features_per_level = config.get_integer("features_per_level", 2) if torch_table is None else torch_table.shape[1]
    level_count = read_setting("num_levels", 16)
    grid_config = TcnnGridConfig.from_resolution_range(
        level_count,
        features_per_level,
        log2_hashmap_size=read_setting("log2_hashmap_size", 19),
        base_resolution=config.get_integer("base_res", 16),
        max_resolution=read_setting("max_res", 2048),
    )
    mlp_config = TcnnMlpConfig(
        input_width=level_count * features_per_level,
        hidden_width=config.get_integer("hidden_dim", default_hidden_width),
        hidden_layer_count=config.get_integer("num_layers", 2) - 1,
        output_width=output_width,
    )

    if torch_table is not None:
        grid = _build_torch_hash_grid(torch_table, grid_config, grid_aabb)
        return _BaseNetwork(grid, read_linear_layers(checkpoint, base_prefix + "1.layers.{}"), is_torch=True)

    if f"{base_prefix}params" in checkpoint:
        # A single tiny-cuda-nn module holds the parameters of the MLP and then those of the grid.
        parameters = checkpoint[f"{base_prefix}params"]
        for candidate in _list_mlp_width_candidates(mlp_config):
            if grid_config.matches_parameter_count(parameters.size - candidate.parameter_count):
                mlp_config = candidate
                break
        mlp_parameters, grid_parameters = np.split(parameters, [mlp_config.parameter_count])
        grid = grid_config.build_hash_grid(grid_parameters, grid_aabb)
        layers = mlp_config.unpack_layers(mlp_parameters)
    else:
        grid = grid_config.build_hash_grid(checkpoint[f"{base_prefix}0.tcnn_encoding.params"], grid_aabb)
        layers = mlp_config.unpack_layers(checkpoint[f"{base_prefix}1.tcnn_encoding.params"], padded_with_ones=True)
    return _BaseNetwork(grid, layers, is_torch=False)


def _list_mlp_width_candidates(mlp_config: TcnnMlpConfig) -> list[TcnnMlpConfig]:
    return [mlp_config, *(replace(mlp_config, hidden_width=width) for width in PRESET_HIDDEN_WIDTHS)]


def _build_torch_hash_grid(table: NDArray[Any], grid_config: TcnnGridConfig, grid_aabb: Doubles) -> HashGrid:
    """Unlike tiny-cuda-nn, the PyTorch build hashes every level, and does not shift positions by half a cell."""
    return HashGrid(
        table,
        grid_aabb,
        scales=compute_torch_level_scales(grid_config),
        sides=[0] * grid_config.level_count,
        sizes=[2**grid_config.log2_hashmap_size] * grid_config.level_count,
        shift=0,
    )


def compute_torch_level_scales(grid_config: TcnnGridConfig) -> list[float]:
    """Return each level's resolution with PyTorch's float32 rounding, which can leave the last too low by 1."""
    per_level_scale = float(np.float32(grid_config.per_level_scale))
    powers = (per_level_scale ** np.arange(grid_config.level_count)).astype(np.float32)
    return np.floor(np.float32(grid_config.base_resolution) * powers).tolist()


def _read_appearance_embedding(checkpoint: Checkpoint, prefix: str, use_average: bool) -> Doubles:
    """Return the embedding that nerfstudio renders with: the average over the images, or zeros. It may be empty."""
    embeddings = checkpoint.read_optional_tensor(f"{prefix}embedding_appearance.embedding.weight")
    if embeddings is None:
        return np.zeros(0)
    return embeddings.mean(axis=0, dtype=np.float64) * (1.0 if use_average else 0.0)


def _read_color_layers(
    checkpoint: Checkpoint, prefix: str, model_config: RunConfig, is_torch: bool, appearance: Doubles
) -> list[LinearParameters]:
    """Read the color MLP, and fold its last input, the constant `appearance`, into the bias of the first layer."""
    if is_torch:
        layers = read_linear_layers(checkpoint, prefix + "mlp_head.layers.{}")
    else:
        layers = _read_tcnn_color_layers(checkpoint, prefix, model_config, len(appearance))
    first_layer, *other_layers = layers
    input_width = first_layer.weight.shape[1] - len(appearance)
    weight, appearance_weight = np.split(first_layer.weight, [input_width], axis=1)
    signs = np.ones(weight.shape[1], int)
    if is_torch:
        # The SH basis of the PyTorch build lacks the minus sign of the functions with an odd index.
        signs[1:DIRECTION_ENCODING_WIDTH:2] = -1
    bias = first_layer.bias + appearance_weight @ appearance
    return [LinearParameters(weight * signs.astype(weight.dtype), bias), *other_layers]


def _read_tcnn_color_layers(
    checkpoint: Checkpoint, prefix: str, model_config: RunConfig, appearance_width: int
) -> list[LinearParameters]:
    name = f"{prefix}mlp_head.params"
    if name not in checkpoint:
        name = f"{prefix}mlp_head.tcnn_encoding.params"
    parameters = checkpoint[name]
    mlp_config = TcnnMlpConfig(
        input_width=DIRECTION_ENCODING_WIDTH + GEOMETRY_FEATURE_WIDTH + appearance_width,
        hidden_width=model_config.get_integer("hidden_dim_color", 64),
        hidden_layer_count=2,
        output_width=3,
    )
    for candidate in _list_mlp_width_candidates(mlp_config):
        if candidate.parameter_count == parameters.size:
            mlp_config = candidate
            break
    return mlp_config.unpack_layers(parameters, padded_with_ones=True)
