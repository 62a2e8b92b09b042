"""Labelled data sets, read as they are downloaded or exported. Nothing here needs torch."""

from ssd_deploy.datasets.dataset import Dataset, read_dataset, read_datasets
from ssd_deploy.datasets.samples import EmptyPhoto, Sample

__all__ = ["Dataset", "EmptyPhoto", "Sample", "read_dataset", "read_datasets"]
