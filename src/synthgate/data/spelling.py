from synthgate.data.types import *  # noqa: F403
