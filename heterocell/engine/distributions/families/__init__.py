"""The families of distributions: each name in `FamilyName` has a module here with a `FAMILY`."""

from importlib import import_module
from typing import get_args

from heterocell.engine.distributions.family import Family
from heterocell.schemas.mixture_results import FamilyName

FAMILIES: dict[str, Family] = {
    name: import_module(f"{__name__}.{name}").FAMILY for name in get_args(FamilyName)
}
NEVER = FAMILIES["never"]
