"""What loading did to the dataset, and what its workers sent, by the probes' notes."""

from typing import Any

from looptrace.profile.evidence import Growth, Mutation, Tensors
from looptrace.reduce.trace import LoaderTrace

Note = dict[str, Any]

_FEWEST_ENTRIES = 32
_STEADY = 0.8  # of its earlier pace
_MOST_WORKERS = 16


def _notes(loader: LoaderTrace, topic: str) -> list[list[Note]]:
    """For each process that has any."""
    of_workers = ([x for x in each.notes if x["topic"] == topic and "loader" not in x] for each in loader.workers)
    return list(filter(None, [loader.noted(topic), *of_workers]))


def find_mutation(loader: LoaderTrace) -> Mutation | None:
    for note, *_ in _notes(loader, "mutated"):
        place = note["place"] and tuple(note["place"])
        return Mutation(name=note["name"], length=note["length"], how=note["how"], place=place)
    return None


def tensors_sent(loader: LoaderTrace) -> Tensors:
    """Of the middle worker, by the bytes that it sent unseen."""
    last = (notes[-1] for notes in _notes(loader, "tensors")[:_MOST_WORKERS])
    sent = sorted((Tensors(x["elements"], x["shown"], x["hidden"]) for x in last), key=lambda each: each.hidden)
    return sent[len(sent) // 2] if sent else Tensors()


def find_growth(loader: LoaderTrace) -> Growth | None:
    """Of several containers, one that holds more than numbers is blamed, and then the one that gained most."""
    found = [
        (not container["is_light"], growth.entries, growth)
        for notes in _notes(loader, "growth")[:_MOST_WORKERS]
        for name, container in notes[-1]["containers"].items()
        if (growth := _steady_growth(name, notes))
    ]
    return max(found, key=lambda each: each[:2])[2] if found else None


def _steady_growth(name: str, notes: list[Note]) -> Growth | None:
    """Its cost is measured over the later half or more of what was seen, since the first batches grow the heap too."""
    *earlier, last = notes = [note for note in notes if name in note["containers"]]
    if (since := next((x for x in reversed(earlier) if 2 * x["fetches"] <= last["fetches"]), None)) is None:
        return None
    container = last["containers"][name]

    def gained_since(note: Note) -> int:
        return int(container["gained"] - note["containers"][name]["gained"])

    pace = since["containers"][name]["gained"] / since["fetches"]
    # An epoch's last fetch may have brought few samples, or none.
    expected = ((x, pace * (last["fetches"] - x["fetches"] - 1)) for x in (since, notes[-2]))
    is_steady = all(gained_since(note) >= _STEADY * gain for note, gain in expected)
    if not is_steady or container["gained"] < _FEWEST_ENTRIES or gained_since(since) <= 0:
        return None

    def per_entry(resource: str) -> float:
        return float(max(0, last.get(resource, 0) - since.get(resource, last.get(resource, 0))) / gained_since(since))

    return Growth(
        name=name,
        entries=container["gained"],
        fetches=last["fetches"],
        bytes_per_entry=0.0 if container["is_light"] else per_entry("memory"),
        descriptors_per_entry=per_entry("descriptors"),
        descriptors=last.get("descriptors", 0),
        place=container["place"] and tuple(container["place"]),
    )
