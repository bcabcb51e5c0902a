"""Pascal VOC: one XML file for each image, in the development kit's folders or beside the images."""

import math
from dataclasses import replace
from pathlib import Path

from uavjax import images
from uavjax.data import listed, markup, text
from uavjax.data.splits import with_classes
from uavjax.data.survey import Survey, beside, key, split_name
from uavjax.types import Kind, Sample, Split

_LISTS = ("train", "training", "val", "valid", "validation", "trainval", "test", "default")


def marks(survey: Survey) -> list[Path]:
    """A label file from each folder."""
    folders = (survey.files(".xml", folder=folder) for folder in survey.tree)
    found = (next((file for file in files[:8] if markup.has_root(file, "annotation")), None) for files in folders)
    return list(filter(None, found))


def read(survey: Survey, marks: list[Path]) -> list[Split]:
    """2007 and 2012 are joined split by split. 2012 goes first, so what they share is scored by its rules."""
    folders = sorted((mark.parent for mark in marks), key=_is_2007)
    labels = dict(_label_map(folders[0]))
    declared = len(labels)
    parts = []
    for folder in folders:
        samples = _folder(survey, folder, labels)
        protocol = "voc07" if _is_2007(folder) else "voc12"
        parts += [(name, members, protocol) for name, members in _divide(survey, folder, samples).items()]
    found = tuple(labels)
    classes = found[:declared] + tuple(sorted(found[declared:]))
    return [
        replace(with_classes(Split(name, samples, found, protocol), classes), category_ids=None)
        for name, samples, protocol in parts
    ]


def _is_2007(folder: Path) -> bool:
    return "2007" in folder.parent.name


def _label_map(folder: Path) -> dict[str, int]:
    """The classes that CVAT declares, in its order."""
    file = folder.parent / "labelmap.txt"
    lines = text.read_lines(file) if file.is_file() else []
    names = dict.fromkeys(line.split(":")[0].strip() for _, line in lines if not line.startswith("#"))
    return {name: label for label, name in enumerate(name for name in names if name != "background")}


def _folder(survey: Survey, folder: Path, labels: dict[str, int]) -> dict[str, Sample | None]:
    """The sample of each label file, by its stem; None where it has a fault or no image."""
    files = survey.files(".xml", folder=folder)
    # Renaming files leaves <filename> stale, so it counts only where no image has a label file's own name.
    by_stem = any(listed.locate(survey, [_usual(file) for file in files], folder))
    entries = {}
    for file in files:
        with survey.attempt(file):
            entries[key(file.stem)] = _entry(survey, file, by_stem, labels)
    samples = dict(zip(entries, listed.samples(survey, list(entries.values()), folder), strict=True))
    return {key(file.stem): samples.get(key(file.stem)) for file in files}


def _usual(file: Path) -> str:
    return f"JPEGImages/{file.stem}.jpg"


def _entry(survey: Survey, file: Path, by_stem: bool, labels: dict[str, int]) -> listed.Entry:
    root = markup.parse(file)
    if root.tag != "annotation":
        raise ValueError(f"not VOC labels: the file starts with <{root.tag}>, not <annotation>")
    height, width = (text.number(markup.child(root, f"size/{side}", "0")) for side in ("height", "width"))
    name = _usual(file) if by_stem else markup.child(root, "filename", _usual(file))
    entry = listed.Entry(name, str(file), (height, width), prefix=f"{file}:")
    for item in root.iterfind("object"):
        line = item.get(markup.LINE)
        with survey.attempt(f"{file}:{line}"):
            corners = (markup.child(item, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
            left, top, right, bottom = map(text.number, corners)
            kind = Kind.DIFFICULT if markup.is_set(markup.child(item, "difficult", "0")) else Kind.OBJECT
            label = labels.setdefault(markup.child(item, "name"), len(labels))
            entry.rows.append((left - 1, top - 1, right, bottom, label, kind, math.nan))  # From 1-based and inclusive.
            entry.places.append(line)
    return entry


def _divide(survey: Survey, folder: Path, samples: dict[str, Sample | None]) -> dict[str, list[Sample]]:
    """The members of each split: those that `ImageSets/Main` lists, or else every image."""
    homes = {each.source.parent for each in samples.values() if each and isinstance(each.source, Path)}
    used = {each.source for each in samples.values() if each}
    pictures = (picture for home in sorted(homes) for picture in survey.pictures(home) if picture.parent == home)
    bare = {key(each.stem): each for each in pictures if each not in used and key(each.stem) not in samples}
    main = beside(folder, "ImageSets") / "Main"
    lists = [file for file in sorted(main.glob("*")) if file.stem.lower() in _LISTS and file.suffix.lower() == ".txt"]
    if not lists:
        # A folder of images that is not the labels' own may serve other splits too.
        spare = bare.values() if len(survey.files(".xml")) == len(samples) or homes == {folder} else []
        return {survey.split_of(folder): [*filter(None, samples.values()), *survey.backgrounds(spare)]}
    splits: dict[str, list[Sample]] = {}
    for file in lists:
        name = split_name(file.stem) or "train"
        lines = {key(Path(id).stem if images.is_image(id) else id): line for line, id in text.read_lines(file)}
        missing = [id for id in lines if id not in samples]
        if name == "test" and missing and ("2012" in folder.parent.name or len(missing) == len(lines)):
            survey.notes.append(f"{file}: {len(missing)} of its {len(lines)} images have no labels; split left out")
        elif missing and len(missing) == len(lines):
            survey.errors.append(f"{file}: none of its {len(lines)} images has a label file in {folder}")
        else:
            lost = (id for id in missing if id not in bare)
            survey.notes += [f"{file}:{lines[id]}: no image or label file for {id!r}; left out" for id in lost]
            backgrounds = survey.backgrounds(bare[id] for id in missing if id in bare)
            splits.setdefault(name, []).extend([*filter(None, map(samples.get, lines)), *backgrounds])
    return splits
