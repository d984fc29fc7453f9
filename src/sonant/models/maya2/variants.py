"""The one published model: its three components, each pinned, and its named voices."""

from typing import NamedTuple

from sonant.models.files import Repo

FAMILY = "maya2"
NAMES = (
    *("Ahana", "Vaidehi", "Malini", "Charvi", "Jahnavi"),
    *("Nivedita", "Ishwari", "Vrinda", "Kayal", "Tanushree"),
    *("Anirban", "Nakul", "Vasant", "Siddhant", "Satvik"),
    *("Abhay", "Ritvik", "Sreekar", "Shaunak", "Akshat"),
)


class Component(NamedTuple):
    folder: str
    repo: Repo


RELEASE = Component(
    "maya2-native", Repo("maya-research/maya2-native", "1403b841a6af0f920781319e851d4d6bdeb596c6")
)
MIMI = Component("mimi", Repo("kyutai/mimi", "89091b3e466eb6a9d11e537bf26b144f194978f7"))
ECAPA = Component(
    "ecapa", Repo("speechbrain/spkrec-ecapa-voxceleb", "0f99f2d0ebe89ac095bcc5903c4dd8f72b367286")
)
