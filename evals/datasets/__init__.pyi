from .dataset import Case, Dataset, Turn, load_dataset
from .dataset_file import DatasetFile, read_dataset_file
from .from_traces import AddedCases, add_traces

__all__ = ["AddedCases", "Case", "Dataset", "DatasetFile", "Turn", "add_traces", "load_dataset", "read_dataset_file"]
