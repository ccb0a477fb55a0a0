"""Loading runs in one thread, where no number of workers reaches it."""

from looptrace import words
from looptrace.findings.cause import Cause
from looptrace.findings.finding import Finding
from looptrace.profile.graph import Cut
from looptrace.simulate.changes import Change


class SerialSource(Cause):
    order, role, is_told_beside_others = 40, "source", True

    def lever(self) -> Change | None:
        return Change(cuts=(Cut("source"), self.loader.serial.feeding)) if self.model.has_role("source") else None

    def describe(self) -> Finding:
        loader, serial, share, rewrite = self.loader, self.loader.serial, self.loader.wait_share("source"), None
        if serial.source and serial.all_sources_seconds > serial.feeding_seconds:
            name, seconds = serial.source, serial.source_seconds
            what = f"The source {name} is not parallel, so it is called"
            rewrite = (loader.phrases["spread"], Change(reliefs=("shards",)))
        else:
            name, seconds = (
                serial.fed_by or loader.phrases["feeding hook"],
                serial.feeding_seconds + share * loader.seconds,
            )
            what = f"Part of the step is loading: the script reads each batch for {name}()"
        thread = loader.phrases["source's thread"]
        return Finding(
            "serial-source",
            f"{what} in {thread}, for {words.duration(seconds / loader.batches)} a batch. "
            "No number of workers or threads touches it.",
            loader.phrases["parallel"],
            {"source": name, "share_of_time": share + serial.feeding_seconds / loader.seconds},
            reason=f"loading runs in {thread}, and not in workers",
            rewrite=rewrite,
        )
