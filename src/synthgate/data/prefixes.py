from synthgate.data.schema import *  # noqa: F403
