"""Chooses among the tuned emitters."""

from ..backend import Emitter, Site
from .machine import Machine


def tuned_emitter(site: Site, machine: Machine) -> Emitter | None:
    return None
