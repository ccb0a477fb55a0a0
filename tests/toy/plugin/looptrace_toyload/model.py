"""How a toyload Loader is built, and the words for it."""

from looptrace.profile.chain import ChainModel
from looptrace_toyload import LIBRARY


class Model(ChainModel):
    library = LIBRARY

    @property
    def phrases(self):
        return super().phrases | {"library": "toyload", "raise": "Raise {setting} from {count} in toyload.Loader."}
