"""How cells differ."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from heterocell.schemas.base import Name, Positive, Range, Request

MAX_VARIED = 2000
Cv = Annotated[float, Field(ge=0, le=1e6, description="Standard deviation over mean.")]
_DISTRIBUTION_WITH = {"sd": "normal", "shape": "gamma", "min": "uniform", "fit": "mixture"}


class LogNormal(Request):
    """With neither `mean` nor `median`, the model's value is the median."""

    distribution: Literal["lognormal"] = "lognormal"
    mean: Positive | None = None
    median: Positive | None = None
    cv: Cv = Field(
        description="The standard deviation divided by the mean: 0.2 is a spread of 20%."
    )

    @model_validator(mode="after")
    def _check_one_centre(self) -> Self:
        if self.mean is not None and self.median is not None:
            raise ValueError("give mean or median, not both.")
        return self


class Normal(Range):
    """A normal distribution, cut off at `min` and `max`.

    `min` is 0 by default. There is none if the mean is 0 or less, or if the name is a parameter
    whose value in the model is.
    """

    distribution: Literal["normal"]
    mean: float | None = Field(
        None, description="The mean before any cut at `min` or `max`. By default the model's value."
    )
    sd: Positive | None = None
    cv: Positive | None = None

    @model_validator(mode="after")
    def _check_one_spread(self) -> Self:
        if (self.sd is None) == (self.cv is None):
            raise ValueError("give either sd or cv.")
        return self


class Gamma(Request):
    distribution: Literal["gamma"]
    mean: Positive | None = Field(None, description="Goes with `cv`. By default the model's value.")
    cv: float | None = Field(None, ge=1e-6, le=1e3)
    shape: Positive | None = None
    rate: Positive | None = None

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        given = {field for field in ("mean", "cv", "shape", "rate") if getattr(self, field)}
        if given not in ({"cv"}, {"mean", "cv"}, {"shape", "rate"}):
            raise ValueError("give cv, with or without mean; or shape and rate.")
        return self


class Uniform(Range):
    distribution: Literal["uniform", "loguniform"]
    min: float = Field(description="The lowest value that a cell can have.")
    max: float = Field(description="The highest value that a cell can have.")

    @model_validator(mode="after")
    def _check_positive(self) -> Self:
        if self.distribution == "loguniform" and self.min <= 0:
            raise ValueError("min must be above 0 for loguniform.")
        return self


class Fitted(Request):
    """A mixture that this service has fitted."""

    distribution: Literal["mixture"]
    fit: Name = Field(description="The id of a mixture job.")
    condition: str | None = Field(
        None, description="Which of the fit's conditions to draw from, if it has several."
    )


def _lognormal_by_default(given: Any) -> Any:
    if not isinstance(given, dict) or "distribution" in given:
        return given
    for field in sorted(given.keys() & _DISTRIBUTION_WITH.keys()):
        other = _DISTRIBUTION_WITH[field]
        raise ValueError(f"a log-normal has no {field}. Give cv, or the distribution {other!r}.")
    return {"distribution": "lognormal", **given}


Distribution = Annotated[
    LogNormal | Normal | Gamma | Uniform | Fitted,
    Field(discriminator="distribution"),
    BeforeValidator(_lognormal_by_default),
]


class VaryAll(Request):
    """One distribution for many names, each of which is drawn on its own."""

    parameters: Distribution | None = Field(None, description="How every rate constant varies.")
    species: Distribution | None = Field(
        None, description="How every initial amount above 0 varies."
    )

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if self.parameters is None and self.species is None:
            raise ValueError('give parameters or species, such as {"parameters": {"cv": 0.2}}.')
        return self


Reason = Literal["zero", "negative", "no value", "rule", "exponent", "switch", "stoichiometry"]


class VariedNames(BaseModel):
    """What `vary_all` varied. Names that the request gives in another way are not listed."""

    parameters: list[str] = []
    species: list[str] = []
    left_alone: dict[str, Reason] = {}


class Correlation(Request):
    """Makes two varied names rise and fall together."""

    between: tuple[Name, Name] = Field(description="The two names.", examples=[["k1", "k2"]])
    rho: float = Field(
        ge=-1,
        le=1,
        description="From -1 to 1. For log-normal names, it is the correlation of their "
        "logarithms.",
    )


class Cells(Request):
    set: dict[Name, float] = Field(
        {}, description="Values that are the same in every cell.", examples=[{"dose": 10}]
    )
    vary: dict[Name, Distribution] = Field(
        {},
        max_length=MAX_VARIED,
        description="Names that differ between cells, and by how much.",
        examples=[{"k1": {"cv": 0.2}}],
    )
    correlations: list[Correlation] = Field(
        [], max_length=100_000, examples=[[{"between": ["k1", "k2"], "rho": 0.5}]]
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_wildcard(cls, given: Any) -> Any:
        vary = given.get("vary") if isinstance(given, dict) else None
        if isinstance(vary, dict) and "*" in vary:
            raise ValueError(
                "vary takes each name in full. To vary all rate constants, give vary_all, "
                'such as "vary_all": {"parameters": {"cv": 0.2}}.'
            )
        return given

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        if both := sorted(self.set.keys() & self.vary.keys()):
            raise ValueError(f"{both[0]!r} is in both set and vary. Keep one.")
        return self


class Subpopulation(Cells):
    """A group of cells. What it says of a name replaces what the whole request says of it."""

    weight: Positive = Field(
        description="Its share of the cells. The weights are scaled to add up to 1."
    )
