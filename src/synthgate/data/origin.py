from synthgate.data.source import *  # noqa: F403
