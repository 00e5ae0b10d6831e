"""Refusing a registered part that a config names wrongly."""

from inspect import signature

from fvcore.common.registry import Registry

from casd.errors import InputError


def check_part(registry: Registry, kind: str, name: str, /, *args: object, **settings: object) -> None:
    """Raise unless the part exists and takes these arguments. It is not built."""
    if name not in registry:
        raise InputError(f"There is no {kind} {name!r}. The {kind}s are: {', '.join(dict(registry))}.")
    try:
        signature(registry.get(name)).bind(*args, **settings)
    except TypeError as error:
        raise InputError(f"The settings of the {kind} {name} do not fit it: {error}.") from None
