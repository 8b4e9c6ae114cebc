"""Generated radiance fields, and a slow float64 reference evaluator that follows spec/fields.md."""

from itertools import product

import numpy as np

import pysplatio as sio
from pysplatio.fields import OccupancyGrid, SupportGrid
from pysplatio.geometry.spherical_harmonics import evaluate_sh_basis
from pysplatio.geometry.vectors import normalize_vectors

CUBE_BOUNDS = np.array([[-1.0] * 3, [1.0] * 3])
FIELD_CAMERA = sio.Camera.look_at((1.6, -2.2, 1.2), (0, 0, 0), up=(0, 0, 1), fov=40, size=(36, 28))
FORWARD_FACING_CAMERA = sio.Camera.look_at((0.1, 0, 0), (0, 0, -3), up=(0, 1, 0), fov=40, size=(36, 28))
REFERENCE_ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "softplus": lambda x: np.logaddexp(0, x),
    "exp": np.exp,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def make_random_network(seed=0, width=40, position=None, direction=None, density="relu"):
    """Return an MLP with a skip connection and one hidden layer without an activation.

    `density` is the activation of the density layer. The layer names and the order of the random numbers are those of
    spec/samples/v1-field.splatio.
    """
    rng = np.random.default_rng(seed)
    position = position or sio.Frequencies.from_octaves(4)
    direction = direction or sio.Frequencies.from_octaves(2)
    widths = {"position": position.width, "direction": direction.width}
    layers = {}

    def add_layer(name, inputs, output_width, activation):
        fan_in = sum(widths[input_name] for input_name in inputs)
        weight = rng.normal(0, (2 / fan_in) ** 0.5, (output_width, fan_in))
        layers[name] = sio.Layer(inputs, weight, rng.normal(0, 0.1, output_width), activation)
        widths[name] = output_width

    add_layer("a", ["position"], width, "relu")
    add_layer("b", ["a"], width, "relu")
    add_layer("c", ["position", "b"], width, "relu")
    add_layer("density", ["c"], 1, density)
    add_layer("feature", ["c"], width, "none")
    add_layer("view", ["feature", "direction"], width // 2 + 1, "relu")
    add_layer("color", ["view"], 3, "sigmoid")
    return sio.Network(position, direction, layers)


def make_random_hash_grid(seed=0, feature_count=2, box=CUBE_BOUNDS):
    """Return a hash grid with two dense levels and two hashed levels."""
    sizes = [64, 216, 256, 256]
    table = np.random.default_rng(seed).normal(size=(sum(sizes), feature_count))
    return sio.HashGrid(table, box, scales=[3, 4.6, 11.2, 40], sides=[4, 6, 0, 0], sizes=sizes)


def make_polyhedron_field(half_spaces, density=60.0, sharpness=2000.0, **field_options):
    """Return the convex body in which (x, y, z, 1) has a negative dot product with each row of `half_spaces`.

    Outside, the density falls by `sharpness` per unit of distance. The color varies with position and view direction.
    """
    half_spaces = np.asarray(half_spaces, float)
    layers = {
        "outside": sio.Layer("position", half_spaces[:, :3], half_spaces[:, 3]),
        "density": sio.Layer("outside", np.full((1, len(half_spaces)), -sharpness), [density]),
        "color": sio.Layer(["position", "direction"], np.hstack([3 * np.eye(3), np.eye(3)]), None, "sigmoid"),
    }
    network = sio.Network(sio.Frequencies([]), sio.Frequencies([]), layers)
    default_options = {"bounds": CUBE_BOUNDS, "sampling": sio.Sampling(counts=(128, 128))}
    return sio.Field(network, **(default_options | field_options))


def make_box_field(half_extents=(0.5, 0.3, 0.2), center=(0, 0, 0), **options):
    """Return an axis-aligned box. `options` are those of `make_polyhedron_field`."""
    normals = np.vstack([np.eye(3), -np.eye(3)])
    offsets = -np.tile(half_extents, 2) - normals @ center
    return make_polyhedron_field(np.column_stack([normals, offsets]), **options)


def make_full_featured_field():
    """Return the field of spec/samples/v1-field.splatio, which has every optional part."""
    masks = np.random.default_rng(0).random((3, 4, 5, 6)) < 0.5
    field = sio.Field(
        make_random_network(0, 6, make_random_hash_grid(box=2 * CUBE_BOUNDS), sio.Harmonics(2, 0.5, 0.5), "exp"),
        bounds=9 * CUBE_BOUNDS,
        sampling=sio.Sampling(0.1, 9, (8, 6), "intervals", "piecewise", merged=False),
        to_model=np.diag([2, 2, -2, 1]),
        warp="contraction",
        backdrop=True,
        background=(1, 0.5, 0),
        proposals=[make_random_network(1, 4)],
        support=SupportGrid(masks[:2], CUBE_BOUNDS),
    )
    occupancy = OccupancyGrid(masks[2], corner=(-2, -2, -2), cell=1, step=0.05, cutout=masks[2] & masks[1])
    return field.set_occupancy_grid(occupancy)


def make_field_scene(field):
    """Return a Z-up scene that contains `field`."""
    return sio.Scene(field=field, up=(0, 0, 1))


def make_query_samples(count=203, seed=0):
    """Return random float32 points inside CUBE_BOUNDS and random unit directions, each of shape (count, 3)."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(-0.99, 0.99, (count, 3)).astype(np.float32)
    return points, normalize_vectors(rng.normal(size=(count, 3)))


def compute_reference_encoding(encoding, vectors):
    """Encode `vectors` of shape (N, 3), and return shape (N, encoding.width)."""
    if isinstance(encoding, sio.Frequencies):
        sinusoids = [function(frequency * vectors) for frequency in encoding.values for function in (np.sin, np.cos)]
        return np.hstack([vectors, *sinusoids])
    if isinstance(encoding, sio.Harmonics):
        return evaluate_sh_basis(vectors * encoding.scale + encoding.shift, encoding.degree)
    return _compute_reference_hash_encoding(encoding, vectors)


def _compute_reference_hash_encoding(grid, points):
    box_min, box_max = grid.box
    unit_points = (points - box_min) / (box_max - box_min)
    level_features = []
    first_entry = 0
    for scale, side, size in zip(grid.scales, grid.sides, grid.sizes, strict=True):
        coordinates = unit_points * scale + grid.shift
        fractions = coordinates % 1
        features = 0
        for corner in product((0, 1), repeat=3):
            x, y, z = (np.floor(coordinates).astype(np.int64) + corner).T
            index = x + y * side + z * side * side if side else (x ^ y * 2654435761 ^ z * 805459861) % 2**32
            weight = np.where(corner, fractions, 1 - fractions).prod(axis=1, keepdims=True)
            features = features + weight * grid.table[first_entry + index % size]
        level_features.append(features)
        first_entry += size
    return np.hstack(level_features)


def evaluate_reference_network(network, points, directions):
    """Return the density (N,) and color (N, 3) for `points` and `directions` of shape (N, 3)."""
    activations = {
        "position": compute_reference_encoding(network.position, points),
        "direction": compute_reference_encoding(network.direction, directions),
    }
    for name, layer in network.layers.items():
        outputs = np.hstack([activations[input_name] for input_name in layer.inputs]) @ layer.weight.T.astype(float)
        if layer.bias is not None:
            outputs = outputs + layer.bias
        activations[name] = REFERENCE_ACTIVATIONS[layer.activation](outputs)
    return activations["density"][:, 0] * network.density_scale, activations["color"]
