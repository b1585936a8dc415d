from synthgate.spec.sections import *  # noqa: F403
