from .model import SimulatedModel

__all__ = ["SimulatedModel"]
