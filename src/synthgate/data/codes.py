from synthgate.data.parsing import *  # noqa: F403
