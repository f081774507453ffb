"""Saves a comparison's best model, with instructions for using it without this package."""

from pathlib import Path
from typing import Any

from boostproper.atomic_write import write_atomically
from boostproper.comparison.result import Comparison
from boostproper.data.feature_encoder import ColumnEncoder

_MAX_LISTED_CATEGORIES = 12


def save_best_model(result: Comparison, path: Path) -> dict[str, Any]:
    """Write the native model file, and return the metadata that is needed to use it."""
    model = result.model()
    if is_xgboost := hasattr(model, "get_booster"):
        write_atomically(path, bytes(model.get_booster().save_raw("ubj" if path.suffix.lower() == ".ubj" else "json")))
    else:
        write_atomically(path, model.booster_.model_to_string().encode())
    labels = model.labels_.tolist()
    return {
        "name": result.contenders[0],
        "path": str(path),
        "booster": "xgboost" if is_xgboost else "lightgbm",
        "columns": labels[1:] if len(labels) == 2 else labels,
        "features": list(map(_describe_feature, model.coding_.features)),
    }


def format_instructions(metadata: dict[str, Any]) -> list[str]:
    booster = metadata["booster"]
    path = metadata["path"]
    columns = metadata["columns"]
    input_expression = "xgboost.DMatrix(X, enable_categorical=True)" if booster == "xgboost" else "X"
    output_description = "a column of probabilities per class: " + ", ".join(
        f"{index} for {label!r}" for index, label in enumerate(columns)
    )
    output_description = f"the probability of {columns[0]!r}" if len(columns) == 1 else output_description
    return [
        f"Wrote {path}: {metadata['name']}, cross-fitted on all rows.",
        f"{booster}.Booster(model_file={path!r}).predict({input_expression}) gives {output_description}.",
        "X is a pandas DataFrame with these columns, in this order, and NaN for a missing value or a new category:",
        *(f"  {feature['name']}: {_format_feature(feature)}" for feature in metadata["features"]),
    ]


def _describe_feature(feature: ColumnEncoder) -> dict[str, Any]:
    common = {"name": feature.name, "column": feature.source, "kind": feature.kind}
    if feature.levels is not None:
        return common | {"values": feature.levels, "categories": feature.categories}
    return common | ({} if feature.origin is None else {"since": str(feature.origin)})


def _format_feature(feature: dict[str, Any]) -> str:
    source = "" if feature["column"] == feature["name"] else f"the column {feature['column']!r} as "
    if feature["kind"] != "category":
        return source + (f"seconds since {feature['since']}" if "since" in feature else "a number")
    values = feature["values"]
    codes = feature["categories"]
    if values != codes:  # The model holds only the codes, so the full mapping must be printed.
        return (
            source
            + "a pandas category of the codes "
            + ", ".join(map("{} for {!r}".format, codes, values, strict=True))
        )
    suffix = f" and {len(values) - _MAX_LISTED_CATEGORIES} more, which the model and --json list" * (
        len(values) > _MAX_LISTED_CATEGORIES
    )
    return source + f"a pandas category of {', '.join(map(repr, values[:_MAX_LISTED_CATEGORIES]))}{suffix}"
