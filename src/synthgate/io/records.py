from synthgate.io.feed import *  # noqa: F403
