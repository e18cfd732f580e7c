from .dataset import Case, Dataset, Turn, load_dataset
from .from_traces import AddedCases, add_traces

__all__ = ["AddedCases", "Case", "Dataset", "Turn", "add_traces", "load_dataset"]
