"""Labels as strings, however a file or a dataset holds them."""

from typing import Any

from .files import Row, find_column


def cell_label(row: Row, column: str, place: str) -> str:
    label = row[find_column(row, column, place, "--label_column")]
    if not isinstance(label, str | int | float) or label != label or not str(label).strip():
        raise ValueError(f"{place}: its {column} is {label!r:.40}. Each row needs one label: a string or a number.")
    return label_name(label)


def label_name(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label).strip()


def class_names(rows: Any) -> dict[str, list[str]]:
    """Of each `ClassLabel` column. Filling does not import `datasets`, so they are known by their looks."""
    features = (getattr(rows, "features", None) or {}) if hasattr(rows, "column_names") else {}
    return {name: feature.names for name, feature in features.items() if hasattr(feature, "int2str")}


def with_class_names(row: Row, classes: dict[str, list[str]]) -> Row:
    return row | {name: None if row[name] in (None, -1) else names[row[name]] for name, names in classes.items()}
