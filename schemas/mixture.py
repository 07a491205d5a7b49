"""The request to fit a mixture."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    Tag,
    model_validator,
)

from heterocell.schemas.base import (
    Formula,
    JobRequest,
    Label,
    Name,
    NumberOrFormula,
    Positive,
    Range,
    Request,
    Where,
    by_json_type,
    example,
)
from heterocell.schemas.mixture_results import FamilyName
from heterocell.schemas.observations import OnScale

MAX_COMPONENTS = 12
MAX_OBSERVED = 40
_BOUND = r"[<>]=? *[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?"
FieldName = Literal["mu", "sigma", "shape", "rate", "scale", "df", "gamma", "delta", "xi", "lambda"]
_ALL_BUT_NEVER: Any = Literal[tuple(name for name in get_args(FamilyName) if name != "never")]
NumberOrColumn = Annotated[
    Annotated[float, Tag("number")] | Annotated[Name, Tag("text")],
    by_json_type("a number or a column"),
]
ColumnOrColumns = Annotated[
    Annotated[Name, Tag("text")]
    | Annotated[list[Name], Field(min_length=1, max_length=10), Tag("list")],
    by_json_type("a column, or a list of columns"),
]


class Limits(Request):
    """The lowest and the highest value that the assay can read."""

    lower: float | None = None
    upper: float | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError("lower must be below upper.")
        return self


class Truncation(Request):
    """Cells with a value outside this window never entered the data. Give one end or both."""

    lower: NumberOrColumn | None = None
    upper: NumberOrColumn | None = None


class Fates(Request):
    column: Name = Field(description="The column that says what happened to each cell.")
    observed: list[Label] = Field(
        min_length=1,
        description="The labels of the event whose time is fitted.",
        examples=[["died"]],
    )
    competing: list[Label] = Field(
        [], description="The labels of other fates, after which the event cannot happen."
    )
    censored: list[Label] = Field(
        [],
        description="The labels of cells that were lost, or still waiting when recording stopped.",
    )


_ColumnOrFates = Annotated[
    Annotated[Name, Tag("text")] | Annotated[Fates, Tag("object")],
    by_json_type('a column, or its labels as in {"column": "fate", "observed": ["died"]}'),
]


class Observe(OnScale):
    """Which columns hold what is known of each cell's value."""

    value: Name | None = Field(None, description="The column of measured values.")
    lower: Name | None = Field(
        None,
        description="In place of `value`: a column of lower bounds. An empty one means no bound.",
    )
    upper: Name | None = Field(
        None,
        description="In place of `value`: a column of upper bounds. An empty one means no bound.",
    )
    event: _ColumnOrFates | None = Field(
        None,
        description="A column that is true or 1 if the event was seen, and false or 0 if "
        "recording stopped first.",
    )
    interval: float | None = Field(
        None,
        ge=0,
        description="The time between frames: an event seen at 20, with an interval of 5, "
        "happened between 15 and 20. Give 0 if the values are exact.",
    )
    count: Name | None = Field(
        None, description="A column that says how many cells each row stands for."
    )
    limits: Limits | None = Field(
        None,
        description="Detection limits. Of a value at or beyond one, only that much is known. Give "
        "{} if there are none, even where many cells share the lowest or highest "
        "value.",
        examples=[{"lower": 0.5, "upper": 1000}],
    )
    truncation: Truncation | None = Field(
        None,
        description="The range outside which cells never entered the data. Give {} to take gated "
        "cells as the whole population.",
        examples=[{"lower": 500}],
    )
    censored: dict[Name, Name] = Field(
        {},
        max_length=100,
        description="Words in the column `value`, each with the bound that it stands for.",
        examples=[{"Undetermined": ">40"}],
    )

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        bounds = (self.lower is not None) + (self.upper is not None)
        if bounds != (2 if self.value is None else 0):
            raise ValueError("give either value, or both lower and upper. Each names a column.")
        if self.value is None and self.interval:
            raise ValueError("interval goes with value. With lower and upper, leave it out.")
        for word, bound in self.censored.items():
            if self.value is None or not re.fullmatch(_BOUND, bound):
                raise ValueError(f"censored: give {word!r} of column value a bound such as '>40'.")
        return self


def _as_value(given: Any) -> Any:
    return {"value": given} if isinstance(given, str) else given


ObserveOrColumn = Annotated[Observe, BeforeValidator(_as_value, Observe | Name)]


class Distribution(Request):
    """The fields of all families. Give only those of the family that you use."""

    model_config = ConfigDict(serialize_by_alias=True)

    mu: NumberOrFormula | None = None
    sigma: NumberOrFormula | None = None
    shape: NumberOrFormula | None = None
    rate: NumberOrFormula | None = None
    scale: NumberOrFormula | None = None
    df: NumberOrFormula | None = None
    gamma: NumberOrFormula | None = None
    delta: NumberOrFormula | None = None
    xi: NumberOrFormula | None = None
    lambda_: NumberOrFormula | None = Field(None, alias="lambda")

    def stated(self) -> dict[str, float | str]:
        """Return the fields that are given, and the weight if it is, by name."""
        return self.model_dump(exclude={"name", "family", "side"}, exclude_none=True)


class Component(Distribution):
    """One curve of the mixture. A field that you leave out is estimated in each condition."""

    name: Name | None = None
    family: FamilyName | None = Field(None, description="By default, the request's `family`.")
    weight: NumberOrFormula | None = Field(
        None, description="Its share of the cells. Estimated if left out."
    )


class CensoringModel(Distribution):
    """How censoring times are distributed. Fields left out are estimated once for all cells."""

    family: Annotated[FamilyName, GetPydanticSchema(lambda _, handler: handler(_ALL_BUT_NEVER))]
    side: Literal["right", "left"] = "right"


class NormalPrior(Request):
    distribution: Literal["normal"]
    mean: float
    sd: float = Field(ge=1e-100, le=1e100)


class LogNormalPrior(Request):
    distribution: Literal["lognormal"]
    median: Positive
    cv: float = Field(ge=1e-100, le=1e100)


Prior = Annotated[NormalPrior | LogNormalPrior, Field(discriminator="distribution")]


class Parameter(Range):
    """An unknown number that the fit estimates. `min` and `max` bound it."""

    start: float | None = Field(None, description="A first guess.")
    fixed: float | None = Field(
        None, description="Holds it at this value, so that it is not estimated."
    )
    scale: Literal["linear", "log"] | None = Field(
        None, description="Choose log for a positive number whose order of magnitude is unknown."
    )
    prior: Prior | None = Field(
        None,
        description="What you know of it beforehand.",
        examples=[{"distribution": "lognormal", "median": 2, "cv": 0.3}],
    )

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        given = {"min": self.min, "max": self.max, "start": self.start, "fixed": self.fixed}
        if self.min is not None and self.min == self.max:
            raise ValueError("min equals max. To hold a parameter still, give fixed.")
        for field, value in given.items():
            if value is None:
                continue
            if self.scale == "log" and value <= 0:
                raise ValueError(f"{field} must be above 0 on the log scale.")
            if isinstance(self.prior, LogNormalPrior) and value <= 0 and field != "min":
                raise ValueError(f"{field} must be above 0 with a log-normal prior.")
            below = self.min is not None and value < self.min
            if below or (self.max is not None and value > self.max):
                raise ValueError(f"{field} ({value:g}) must lie between min and max.")
        return self


class Replicates(Request):
    """A replicate's values are its `scale` times those of the first replicate, plus `offset`."""

    column: Name = Field(description="The column that names each cell's dish, animal or day.")
    scale: bool = False
    offset: bool = False


_ColumnOrReplicates = Annotated[
    Annotated[Name, Tag("text")] | Annotated[Replicates, Tag("object")],
    by_json_type('one column, or more about it as in {"column": "day", "scale": true}'),
]


class OdeOutput(Request):
    of: Formula = Field(description="A name of the model, or a formula of its names.")
    set: dict[Name, NumberOrFormula] = Field(
        {}, description="Values for this output alone, besides those in `ode.set`."
    )


class Ode(Request):
    """Quantities of an uploaded model, which the formulas of fields can use by name."""

    model: Name = Field(
        description="The id of an uploaded model, or the name of a built-in one such as caspase."
    )
    time: NumberOrColumn = Field(description="When the outputs are read: a number or a column.")
    set: dict[Name, NumberOrFormula] = Field(
        {},
        max_length=100,
        description="Values for names of the model, as numbers or as formulas of parameters and "
        "columns.",
    )
    outputs: dict[Name, OdeOutput] = Field(
        min_length=1,
        max_length=24,
        description="The quantities to read, each under a name of your choice.",
        examples=[{"erk": {"of": "pErk"}}],
    )


class MixtureRequest(JobRequest):
    model_config = example(
        {
            "kind": "mixture",
            "dataset": "dataset_0a1b2c3d4e5f60718293",
            "observe": {"value": "minutes", "event": "exited"},
            "family": "lognormal",
            "components": 2,
            "seed": 1,
        }
    )

    kind: Literal["mixture"] = "mixture"
    dataset: Name = Field(description="The id of a dataset, or of a job that makes one.")
    where: Where | None = Field(
        None,
        description="Keeps only some rows, chosen by their values or by a formula.",
        examples=[{"dose": {"min": 1}}],
    )
    condition: ColumnOrColumns | None = Field(
        None,
        description="The column that names each cell's treatment. With a list of columns, each "
        "combination is a condition, named like `wt/10`.",
    )
    observe: Annotated[
        Annotated[ObserveOrColumn, Tag("one")]
        | Annotated[
            list[ObserveOrColumn], Field(min_length=1, max_length=MAX_OBSERVED), Tag("list")
        ],
        Discriminator(lambda given: "list" if isinstance(given, list | tuple) else "one"),
    ] = Field(
        description="The column to fit, with any censoring. A list fits several columns at once.",
        examples=[{"value": "minutes", "event": "died"}],
    )
    family: FamilyName | None = Field(
        None, description="The shape of each component. lognormal suits most times and signals."
    )
    covariance: Literal["full", "diagonal", "shared"] = Field(
        "full",
        description="With several columns: each component has its own correlations (full), has "
        "none (diagonal), or has the spreads and correlations of all others (shared).",
    )
    components: Annotated[
        Annotated[int, Field(ge=1, le=MAX_COMPONENTS), Tag("number")]
        | Annotated[Literal["auto"], Tag("text")]
        | Annotated[list[Component], Field(min_length=1, max_length=MAX_COMPONENTS), Tag("list")],
        by_json_type("a number such as 2, a list of components, or 'auto'"),
    ] = Field(
        description="How many components to fit, or `auto` to find that out, or a list of them.",
        examples=[[{"name": "low"}, {"name": "high"}]],
    )
    max_components: int = Field(
        6, ge=1, le=MAX_COMPONENTS, description="The most components that `auto` tries."
    )
    shared: list[Literal["weight", FieldName]] = Field(
        [],
        description="Fields that are estimated once for all conditions, not once in each.",
        examples=[["sigma"]],
    )
    structure: dict[str, Annotated[list[Name], Field(min_length=1)]] = Field(
        {},
        description="Which components a condition has. One that is not listed has all.",
        examples=[{"untreated": ["low"]}],
    )
    parameters: dict[Name, Parameter] = Field(
        {},
        max_length=100,
        description="The unknown numbers that your formulas use.",
        examples=[{"K": {"min": 0}}],
    )
    censoring: CensoringModel | None = Field(
        None,
        description="Also fits the times at which cells were censored.",
        examples=[{"family": "lognormal"}],
    )
    ode: Ode | None = None
    by: Name | None = Field(None, description="Makes a separate fit for each value of this column.")
    replicate: _ColumnOrReplicates | None = Field(
        None, description="The column that names each cell's dish, animal or day."
    )
    outliers: Literal["set_aside", "keep"] = Field(
        "set_aside", description="What becomes of a few cells that no component explains."
    )
    starts: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description="How many first guesses the search starts from. By default, more for harder "
        "models.",
    )

    @property
    def observed(self) -> list[Observe]:
        """Return `observe` as a list, also if it is one item."""
        return self.observe if isinstance(self.observe, list) else [self.observe]

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.components == "auto" and self.structure:
            raise ValueError("structure needs known components. Give them in place of 'auto'.")
        if self.covariance != "full" and not isinstance(self.observe, list):
            raise ValueError("covariance goes with several columns. Give observe as a list.")
        if self.censoring and self.observed[0].truncation not in (None, Truncation()):
            raise ValueError("censoring cannot be modelled in truncated data. Leave it out.")
        return self
