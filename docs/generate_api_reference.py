"""Generates docs/reference/api.md from the docstrings of the public API.

Run `python docs/generate_api_reference.py` after changing one. A test fails if the page is out of date.
"""

import ast
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import griffe

REPOSITORY_ROOT = Path(__file__).parents[1]
OUTPUT_PATH = REPOSITORY_ROOT / "docs" / "reference" / "api.md"
INTRODUCTION = """\
# Python API

<!-- Generated from docstrings by docs/generate_api_reference.py. Edit the docstrings, not this page. -->

Every name is imported from the top-level package, as in `import pysplatio as sio`. [Conventions](conventions.md)
defines the axes, units and array layouts. `ReadOptions` only lists the keywords that `**reading` accepts.
"""
NAMES_BY_TOPIC = {
    "Loading and saving": "load load_chunks load_column load_cameras ReadOptions save convert info validate Finding",
    "Scenes": "Scene Splats Camera DrawingMode demo_scene",
    "Editing": "merge repair crop select remove_floaters spatially_ordered with_sh_degree transform mirror scale "
    "rotate translate recenter upright",
    "Rendering": "render Renderer Frame render_file turntable auto_camera turntable_cameras demo warm",
    "Compression, fitting and meshing": "compress compare fit bake mesh",
    "Radiance fields": "Field Network Layer Frequencies Harmonics HashGrid Sampling",
    "Batches": "batch Outcome",
    "Errors": "SplatioError FileError UsageError ContentError DeviceError ErrorCode",
}
# Other modules of the package call these members of public classes. They are not part of the supported API.
INTERNAL_MEMBERS = {
    "Field": "apply_transform evaluator is_object_centric marching_to_scene_space position_warp "
    "scene_to_marching_space set_occupancy_grid",
    "Network": "find_dependencies get_output_widths",
    "ReadOptions": "background has_field_overrides list_format_specific_options",
    "Sampling": "interpolate_distance",
    "Scene": "copy_and_validate",
    "Splats": "allocate_rows create_empty get_attributes get_columns",
}
SECTION_TITLES = {
    "parameters": "Arguments",
    "attributes": "Attributes",
    "returns": "Returns",
    "yields": "Yields",
    "raises": "Raises",
}


def load_public_objects() -> dict[str, Any]:
    """Return the definition of each public function and class, by name."""
    loader = griffe.GriffeLoader(search_paths=[REPOSITORY_ROOT])
    package = loader.load("pysplatio")
    stub = ast.parse((REPOSITORY_ROOT / "pysplatio" / "__init__.pyi").read_text("utf-8"))
    definitions = {
        alias.name: package[f"{statement.module}.{alias.name}"]
        for statement in stub.body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
        if alias.name != "__version__"
    }
    # It is not exported, but it documents the keywords that `**reading` stands for.
    return definitions | {"ReadOptions": package["converters.options.ReadOptions"]}


def list_public_methods(definition: Any) -> list[Any]:
    """Return the methods and properties of a class that are part of the supported API."""
    if not definition.is_class:
        return []
    internal_names = INTERNAL_MEMBERS.get(definition.name, "").split()
    return [
        member
        for name, member in definition.members.items()
        if (member.is_function or "property" in member.labels)
        and not name.startswith("_")
        and name not in internal_names
    ]


def list_parameters(definition: Any) -> list[Any]:
    """Return the parameters of a function or of a class's own constructor, without `self` and `cls`."""
    if definition.is_class and "__init__" not in definition.members:
        return []
    return [parameter for parameter in getattr(definition, "parameters", ()) if parameter.name not in ("self", "cls")]


def parse_docstring(definition: Any) -> list[Any]:
    """Return the sections of a Google-style docstring."""
    return definition.docstring.parse("google", warnings=False, returns_multiple_items=False, returns_named_value=False)


def format_default(parameter: Any, definition: Any) -> str:
    """Format a default value. A named constant is replaced by its value, because readers cannot import it."""
    expression = str(parameter.default)
    return (
        repr(getattr(import_module(definition.module.path), expression))
        if expression.isupper() and expression.isidentifier()
        else expression
    )


def format_signature(name: str, definition: Any) -> str:
    """Format a call with its defaults, with one parameter per line if it is long."""
    parts: list[str] = []
    for parameter in list_parameters(definition):
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        if parameter.kind is griffe.ParameterKind.var_keyword:
            parts.append(f"**{parameter.name}")
        elif parameter.default is None:
            parts.append(parameter.name)
        else:
            parts.append(f"{parameter.name}={format_default(parameter, definition)}")
    one_line = f"{name}({', '.join(parts)})"
    return one_line if len(one_line) <= 100 else "".join([f"{name}(\n", *(f"    {part},\n" for part in parts), ")"])


def format_docstring(definition: Any) -> Iterator[str]:
    """Yield the Markdown paragraphs of a docstring."""
    for section in parse_docstring(definition):
        section_type = section.kind.value
        if section_type == "text":
            yield section.value
        elif section_type in ("returns", "yields"):
            yield f"**{SECTION_TITLES[section_type]}:** {' '.join(section.value[0].description.split())}"
        else:
            yield f"**{SECTION_TITLES[section_type]}**"
            yield "\n".join(
                f"- `{getattr(item, 'name', item.annotation)}`: {' '.join(item.description.split())}"
                for item in section.value
            )


def format_definition(name: str, definition: Any, heading: str) -> Iterator[str]:
    """Yield the Markdown paragraphs of a function, a property, or a class with its methods."""
    yield f"{heading} `{name}`"
    if list_parameters(definition) or definition.is_function:
        yield f"```text\n{format_signature(name, definition)}\n```"
    yield from format_docstring(definition)
    for method in list_public_methods(definition):
        yield from format_definition(f"{name}.{method.name}", method, heading + "#")


def generate_api_reference() -> str:
    """Return the text of the page."""
    definitions = load_public_objects()
    index = ["| Topic | Names |", "|---|---|"]
    paragraphs = []
    for topic, names in NAMES_BY_TOPIC.items():
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in names.split())
        index.append(f"| {topic} | {links} |")
        paragraphs.append(f"## {topic}")
        for name in names.split():
            paragraphs += format_definition(name, definitions.pop(name), "###")
    if definitions:
        raise ValueError(f"NAMES_BY_TOPIC has no topic for {', '.join(definitions)}")
    return INTRODUCTION + "\n" + "\n\n".join(["\n".join(index), *paragraphs]) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_api_reference(), "utf-8")
