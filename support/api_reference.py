"""Reads the public API for the manual, and finds what the manual leaves undocumented."""

import re
from collections.abc import Iterator
from pathlib import Path

import griffe

DIRECTIVE = re.compile(r"^::: (\S+)$", re.MULTILINE)

_NOT_API = ("cli", "contrib.django.tasks.api", "core", "exports", "platforms", "store", "worker")
"""In these modules and below them, `__all__` is for the package's own use."""


class Reference(griffe.Extension):
    """Shows the source as a user meets it."""

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        if made := re.fullmatch(r"awaitable\((\w+)\)", str(attr.value)):
            attr.docstring = griffe.Docstring(f"The async form of `{made[1]}`.", parent=attr)
            attr.value, attr.labels = None, {"async"}
        elif attr.parent.is_class and "class-attribute" not in attr.labels:
            attr.value = None  # What `__init__` assigns is not a default.
        if str(attr.annotation).startswith("Annotated["):
            attr.annotation = attr.annotation.slice.elements[0]


def undocumented(source: Path, reference: str) -> list[str]:
    """A sentence for each public name or option that lacks its docstring or its entry."""
    extensions = griffe.load_extensions(Reference, "unpack_typeddict")
    package = griffe.load(
        "backwave", search_paths=[source], extensions=extensions, docstring_parser="google"
    )
    listed = {
        package.modules_collection[path].canonical_path for path in DIRECTIVE.findall(reference)
    }
    faults = []
    for path, member in {m.canonical_path: (p, m) for p, m in _exported(package)}.values():
        if member.canonical_path not in listed:
            faults.append(f"{path} is not in the API reference: add `::: {path}` to a page.")
        faults += _gaps(path, member)
    return faults


def _exported(module: griffe.Module) -> Iterator[tuple[str, griffe.Object]]:
    if module.path.removeprefix("backwave.") in _NOT_API:
        return
    for child in module.members.values():
        if not child.is_alias and child.is_module:
            yield from _exported(child)
    source = module["exports"] if module.path == "backwave" else module
    for name in source.exports or ():
        yield f"{module.path}.{name}", source[name]


def _gaps(path: str, member: griffe.Object) -> Iterator[str]:
    if not member.docstring:
        yield f"{path} has no docstring."
    elif not member.docstring.value.startswith("The async form of"):
        described = {
            parameter.name
            for section in member.docstring.parsed
            if section.kind is griffe.DocstringSectionKind.parameters
            for parameter in section.value
            if parameter.description
        }
        for option in _options(member):
            if option not in described:
                yield f"{path} has no paragraph for its option `{option}`: add one under `Args:`."
    if member.is_class:
        is_enum = any(str(base).endswith("Enum") for base in member.bases)
        for name, child in member.all_members.items():
            # A record's field shows its name and its type, and often needs no more.
            is_field = child.is_attribute and "property" not in child.labels and not is_enum
            if not name.startswith("_") and not is_field:
                yield from _gaps(f"{path}.{name}", child)


def _options(member: griffe.Object) -> list[str]:
    """A function's keyword-only parameters, and a constructor's optional ones too."""
    if member.is_attribute or (member.is_class and _is_error(member)):
        return []
    return [
        parameter.name
        for parameter in member.parameters
        if parameter.kind is griffe.ParameterKind.keyword_only
        or (member.is_class and parameter.default and not parameter.kind.name.startswith("var_"))
    ]


def _is_error(member: griffe.Class) -> bool:
    return any(base.name == "BackwaveError" for base in member.mro())
