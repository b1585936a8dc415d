from synthgate.storage.home import *  # noqa: F403
