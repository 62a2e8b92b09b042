"""Labelled data sets, read as they are downloaded or exported. Nothing here needs torch."""

from ssd_deploy.datasets.dataset import Dataset, Sample, read_dataset

__all__ = ["Dataset", "Sample", "read_dataset"]
