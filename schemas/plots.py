"""What is shown of jobs and datasets: plots, flat tables and pictures of the cells."""

import base64
import re
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    Json,
    JsonValue,
    RootModel,
    field_validator,
)

from heterocell.schemas.base import Request, example
from heterocell.schemas.problems import InvalidInputError

MAX_AXES = 40
AxisScale = Literal["linear", "log", "asinh"]
PlotFormat = Literal["png", "svg", "pdf"]
MAX_PIXELS = 50_000_000
_MILLIMETRES = {"mm": 1, "cm": 10, "in": 25.4}
_JOURNAL_COLUMNS = {"single": "85mm", "double": "175mm"}
_SHORTEST_MM, _LONGEST_MM = 20, 1000
_Text = Annotated[str, Field(max_length=300)]


def inches(length: str) -> float:
    """Return a length such as `85mm`, `8.5 cm`, `3.5in` or `single` in inches."""
    text = length.strip().lower()
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(mm|cm|in)", _JOURNAL_COLUMNS.get(text, text))
    if not found:
        raise ValueError(
            "give a length with its unit, such as 85mm, 8.5cm or 3.5in, or else single or double "
            "for that many columns of a journal"
        )
    return float(found[1]) * _MILLIMETRES[found[2]] / _MILLIMETRES["in"]


def check_pixels(width: float, height: float, dpi: int) -> None:
    """Refuse a picture of this size in inches if it has too many pixels."""
    if width * height * dpi**2 > MAX_PIXELS:
        raise InvalidInputError(
            f"dpi: {round(width * dpi):,} by {round(height * dpi):,} pixels are over the "
            f"{MAX_PIXELS:,} that a plot may have. Lower dpi, or the size."
        )


class PlotOptions(Request):
    """How a plot is labelled, and how large it is. What is left out suits the plot."""

    title: _Text | None = Field(None, description="Empty for none.")
    x_label: _Text | None = Field(None, description="Empty for none.")
    y_label: _Text | None = Field(None, description="Empty for none.")
    x_unit: _Text | None = Field(None, description="Written in brackets after the label.")
    y_unit: _Text | None = Field(None, description="Written in brackets after the label.")
    names: Json[Annotated[dict[_Text, _Text], Field(max_length=500)]] | None = Field(
        None,
        description="New names of conditions, columns and legend entries, as a JSON object such "
        'as {"c1": "Slow"}.',
    )
    order: list[_Text] = Field(
        [], max_length=500, description="A condition that comes first. Repeat it for the next."
    )
    legend: Literal["above", "right", "none"] | None = None
    legend_title: _Text | None = Field(None, description="Empty for none.")
    width: _Text | None = Field(
        None, description="Such as 85mm or 3.5in. `single` is 85 mm, and `double` 175 mm."
    )
    height: _Text | None = Field(None, description="By default, as much as the plot needs.")
    dpi: int | None = Field(
        None, ge=50, le=1200, description="By default 200, and 300 for the dense layers of a PDF."
    )
    font_size: float | None = Field(None, ge=4, le=36, description="Of all text, in points.")

    @field_validator("width", "height")
    @classmethod
    def _check_length(cls, length: str | None) -> str | None:
        if length is not None and not _SHORTEST_MM <= round(inches(length) * 25.4) <= _LONGEST_MM:
            raise ValueError(f"give from {_SHORTEST_MM} mm to {_LONGEST_MM:,} mm")
        return length


class PlotNames(RootModel[list[str]]):
    model_config = ConfigDict(json_schema_extra={"examples": [["parallel", "histogram-t_death"]]})


class FlatTable(BaseModel):
    """A part of a result. A column of nested values has their names joined by dots."""

    name: str
    columns: list[str]
    main_columns: list[str] = Field(description="The few that a person reads.")
    n_rows: int
    rows: list[dict[str, JsonValue]] = Field(description="The first ones, up to `limit`.")


class FlatTables(RootModel[list[FlatTable]]):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                [
                    {
                        "name": "scores",
                        "columns": ["auc"],
                        "main_columns": ["auc"],
                        "n_rows": 1,
                        "rows": [{"auc": 0.92}],
                    }
                ]
            ]
        }
    )


class Tick(BaseModel):
    at: float = Field(description="From 0 at the foot of the image to 1 at its top.")
    label: str


class Span(BaseModel):
    """The least and the greatest value, and their heights in the image."""

    min: float
    max: float
    min_at: float
    max_at: float


class ParallelAxis(BaseModel):
    name: str
    scale: AxisScale | Literal["labels"]
    cofactor: float | None = Field(None, description="The scale is asinh(value / cofactor).")
    can_log: bool
    span: Span | None = Field(description="Null for labels.")
    ticks: list[Tick] = Field(description="For labels, one for each.")
    slots: list[Tick] = Field(description="Where cells pass that have no value on the scale.")


class ColourClass(BaseModel):
    label: str
    colour: str
    cells: int
    brushed: int


class Density(BaseModel):
    model_config = example(
        {
            "cells": 100000,
            "brushed": 8125,
            "failed": 0,
            "axes": [
                {
                    "name": "km8",
                    "scale": "log",
                    "can_log": True,
                    "span": {"min": 84.1, "max": 2377, "min_at": 0.01, "max_at": 0.99},
                    "ticks": [{"at": 0.06, "label": "100"}, {"at": 0.74, "label": "1,000"}],
                    "slots": [],
                }
            ],
            "colour": "died",
            "classes": [
                {"label": "false", "colour": "#0072b2", "cells": 36500, "brushed": 6904},
                {"label": "true", "colour": "#d55e00", "cells": 63500, "brushed": 1221},
            ],
            "image": "data:image/jpeg;base64,/9j/4AAQ",
        }
    )

    cells: int = Field(description="Without those whose simulation failed.")
    brushed: int = Field(description="Those that `where` and `gate` keep.")
    failed: int
    axes: list[ParallelAxis]
    colour: str | None = Field(description="The column that sets the classes.")
    classes: list[ColourClass]
    histograms: list[list[int]] = Field(
        [], description="With `bins`: for each axis, the brushed cells by height, from its foot up."
    )
    image: str = Field(description="The brushed cells on white, as a data URL.")

    def _repr_jpeg_(self) -> bytes:
        return base64.b64decode(self.image.partition(",")[2])
