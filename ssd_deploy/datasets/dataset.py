"""A folder of labels in any format -> a checked data set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ssd_deploy.datasets.conflicts import Entry, settled
from ssd_deploy.datasets.folder import Folder, folded
from ssd_deploy.datasets.formats import FORMATS, LabelFiles
from ssd_deploy.datasets.reading import Labels
from ssd_deploy.datasets.samples import EmptyPhoto, Sample, samples_of
from ssd_deploy.datasets.splits import SPLIT_WORDS
from ssd_deploy.errors import InputError
from ssd_deploy.files import PathLike, read_text
from ssd_deploy.images import SUFFIXES, image_size

PROBLEMS_SHOWN = 8
FORMAT_NAMES = ", ".join(form.name for form in FORMATS)


@dataclass
class Dataset:
    root: Path
    format: str
    samples: list[Sample]
    empty_photos: list[EmptyPhoto] = field(default_factory=list)

    @property
    def splits(self) -> list[str]:
        return sorted({sample.split for sample in self.samples if sample.split})

    def split(self, name: str | None) -> list[Sample]:
        """A folder that is not divided into splits is used whole, and so is any folder for "all".

        None means `val`, or `test` where there is no `val`.
        """
        members = self._members(name)
        if samples := [sample for sample in self.samples if sample.split in members]:
            return samples
        raise InputError(f"the '{self._meant(name)}' split of {self.root} is empty. It has: {', '.join(self.splits)}.")

    def empty_photos_in(self, name: str | None) -> list[EmptyPhoto]:
        """Those that go with `split(name)`."""
        members = self._members(name)
        return [photo for photo in self.empty_photos if photo.split in members]

    def _meant(self, name: str | None) -> str:
        name = name or ("test" if "test" in self.splits and "val" not in self.splits else "val")
        return SPLIT_WORDS.get(name.lower(), name)

    def _members(self, name: str | None) -> set[str | None]:
        """The values of `split` that a name stands for."""
        if name == "all" or not self.splits:
            return {None, *SPLIT_WORDS.values()}
        meant = self._meant(name)
        # Beside a `val` or `test` folder, what has no split is for training.
        takes_unsorted = meant == "train" and "train" not in self.splits and self.format != "FSC-147"
        return {meant, None} if takes_unsorted else {meant}


def read_dataset(root: PathLike, labels: Sequence[str] = ()) -> Dataset:
    """`labels` chooses among the label files: each is a format's name, a file or a folder."""
    return read_datasets([root], labels)[0]


def read_datasets(roots: Sequence[PathLike], labels: Sequence[str] = ()) -> list[Dataset]:
    """Each of `labels` applies to the folders in which it fits a label file, and must fit in one."""
    for root in roots:
        if not Path(root).is_dir():
            raise InputError(f"{root} is not a folder. Name the folder that holds the images and their labels.")
    folders = [Folder(Path(root)) for root in roots]
    files = [LabelFiles(folder, labels) for folder in folders]
    if unused := set(labels).difference(*(some.used_choices for some in files)):
        raise InputError(f"--labels {min(unused)} fits no label file. Give a file, a folder or one of {FORMAT_NAMES}.")
    return list(map(_dataset, folders, files))


def _dataset(folder: Folder, files: LabelFiles) -> Dataset:
    if not files.by_format:
        raise InputError(f"{folder.root} holds no labels in a known format: {FORMAT_NAMES}.")
    entries = settled(list(_entries(folder, files)), files, folder.root)
    if not any(entry.samples for entry in entries):
        raise InputError(f"{folder.root} has label files, but no labelled objects.")
    formats = dict.fromkeys(entry.format.name for entry in entries if entry.samples)
    dataset = Dataset(folder.root, " and ".join(formats), [])
    images_named = Counter(image.name for image in {entry.image for entry in entries})
    classes_in = Counter((entry.image, entry.split) for entry in entries for _ in entry.samples)
    for entry in entries:
        image = entry.image
        name = image.name if images_named[image.name] == 1 else image.relative_to(folder.root).as_posix()
        for sample in entry.samples:
            sample.split = entry.split
            sample.name = name + (f" [{sample.label}]" if classes_in[image, entry.split] > 1 else "")
        dataset.samples += entry.samples
        if not entry.samples:
            dataset.empty_photos.append(EmptyPhoto(image, entry.size, entry.split, name))
    return dataset


def _entries(folder: Folder, files: LabelFiles) -> Iterator[Entry]:
    """Raises at the end, with every fault that was found."""
    listed = _listed_splits(folder)
    spellings: dict[str, str] = {}
    problems = []
    for form, paths in files.by_format.items():
        for labels in form.read(folder, paths):
            try:
                image = _image_of(folder, labels)
                size = image_size(image)
                split = labels.split or folder.splits.of(folder.parts(image)[:-1]) or listed.get(folded(image.stem))
                yield Entry(form, labels, image, size, split, samples_of(labels, image, size, spellings))
            except InputError as error:
                problems.append(str(error))
    if problems:
        more = [f"and {len(problems) - PROBLEMS_SHOWN} more."] if len(problems) > PROBLEMS_SHOWN else []
        hint = ["It has labels in several formats; --labels chooses."] if len(files.by_format) > 1 else []
        raise InputError("\n  ".join([f"{folder.root} cannot be used:", *problems[:PROBLEMS_SHOWN], *more, *hint]))


def _listed_splits(folder: Folder) -> dict[str, str]:
    """Image stem -> split, from lists such as ImageSets/train.txt."""
    listed = {}
    for path in folder.named(*(f"{word}.txt" for word in SPLIT_WORDS)):
        if path.parent.name.lower() in ("layout", "segmentation", "action"):  # VOC's other tasks
            continue
        for line in filter(None, map(str.strip, read_text(path).splitlines())):
            entry = PurePosixPath(folded(line).replace("\\", "/"))
            listed[entry.stem if entry.suffix in SUFFIXES else entry.name] = SPLIT_WORDS[path.stem.lower()]
    return listed


def _image_of(folder: Folder, labels: Labels) -> Path:
    candidates = folder.find_image(labels)
    if not candidates:
        raise InputError(f"{labels.source.name} labels the image {labels.image}, which is missing.")
    if len(candidates) > 1:
        raise InputError(f"{labels.source.name} labels {labels.image}: is that {candidates[0]} or {candidates[1]}?")
    return candidates[0]
