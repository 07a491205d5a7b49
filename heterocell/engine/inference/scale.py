"""The scales of parameters. Compiled code imports this module, so it imports nothing of ours."""

from enum import IntEnum


class Scale(IntEnum):
    """The scale on which a parameter is searched, or on which an interval is symmetric.

    A parameter on the LOGIT scale is itself a logit, so only LOG changes a parameter's value.
    """

    LINEAR = 0
    LOG = 1
    LOGIT = 2
