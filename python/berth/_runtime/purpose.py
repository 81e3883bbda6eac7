"""The kinds of memory that a session needs."""

from enum import StrEnum


class Purpose(StrEnum):
    """Why a session asks for memory."""

    WEIGHT = "weight"  # kept until the last session that uses the weight closes
    SCRATCH = "scratch"  # the arena of one run
    STAGING = "staging"  # one run's inputs and outputs, where kernels can't use the caller's arrays
    STATE = "state"  # kept until its state closes
