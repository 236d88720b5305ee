"""The abuses of the `neighbours` scenario, and the turn in which one is measured."""

from . import crowding, hoarding, piping, stalling
from .stage import Abuse

ABUSES: dict[str, Abuse] = crowding.ABUSES | stalling.ABUSES | hoarding.ABUSES | piping.ABUSES
