"""How a torchdata Loader is built, and the words for it."""

from looptrace.libraries.nodes import LIBRARY
from looptrace.profile.chain import ChainModel


class Model(ChainModel):
    library = LIBRARY

    @property
    def phrases(self) -> dict[str, str]:
        mapper = self.links[self.busiest].name
        in_a_template = mapper.replace("{", "{{").replace("}", "}}")
        return super().phrases | {
            "library": "torchdata",
            "worker": f"{mapper} worker",
            "init": "the mapper's set-up",
            "raise": f"Raise num_workers from {{count}} in the ParallelMapper of {in_a_template}.",
            "parallel": "Have the source yield only keys, and do the reading in a ParallelMapper.",
            "pin less": "Pin less: return uint8 and convert on the GPU, or try without the PinMemory node.",
            "use processes": "Give that ParallelMapper method='process'",
        }
