"""What can be wrong with a row or with its prediction."""

from enum import IntEnum


class Condition(IntEnum):
    """Where several apply, the highest counts. `pipeline.inference.status` maps each to a status and a reason."""

    NORMAL = 0
    WEAK_VERSION = 1
    LAB_SILENT = 2
    LAB_MISSES = 3
    CORRECTION_LIMITED = 4
    LAB_JUMP = 5
    PREDICTION_OUTSIDE = 6
    TAGS_INCONSISTENT = 7
    TAG_OUTSIDE = 8
    NEW_GRADE = 9
    RECOVERING = 10
    TAG_MISSING = 11
    TAG_SPIKING = 12
    TAG_FROZEN = 13
    TAG_UNDEFINED = 14
    SHORT_HISTORY = 15
    EARLY_STAGE = 16
    BATCH_START_UNSEEN = 17
    LAB_ONLY = 18
    TAGS_LOST = 19
    STOPPED = 20
