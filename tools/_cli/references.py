"""The other runtimes that `verify` and `bench` compare with."""

import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from berth import Error

from .text import note

Feeds = Mapping[str, np.ndarray]
NAMES = {"reference": "ONNX's reference evaluator", "onnxruntime": "ONNX Runtime"}
_FATAL_ONLY = 4


def reference_values(
    against: str, model: Path, feed: Feeds, names: Collection[str]
) -> dict[str, Any]:
    """Those of the named values that the model's main graph has, outputs or not."""
    import onnx

    (other,) = NAMES.keys() - {against}
    with _failing_as(against, f"; try --against {other}"), np.errstate(all="ignore"):
        proto = onnx.load(model, "protobuf", load_external_data=False)
        outputs = {value.name for value in proto.graph.output}
        known = outputs.union(*(node.output for node in proto.graph.node))
        wanted = [name for name in dict.fromkeys(names) if name in known]
        proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in wanted if n not in outputs)
        if against == "reference" or model.is_symlink():
            _load_external_data(proto, model.absolute().parent)
        if against == "reference":
            from onnx.reference import ReferenceEvaluator

            runner: Any = ReferenceEvaluator(proto)
        else:
            runner = _onnxruntime_session(proto.SerializeToString(), model, "ORT_DISABLE_ALL")
        values = runner.run(wanted, dict(feed))
        arrays = (v if isinstance(v, list | None) else np.asarray(v) for v in values)
        return dict(zip(wanted, arrays, strict=True))


def _load_external_data(proto: Any, folder: Path) -> None:
    """Berth has checked the paths. Both references refuse the links in a model hub's cache."""
    from onnx import external_data_helper as external

    for tensor in filter(external.uses_external_data, proto.graph.initializer):
        place = external.ExternalDataInfo(tensor)
        with open(folder / place.location, "rb") as file:
            file.seek(place.offset or 0)
            tensor.raw_data = file.read(place.length)
        tensor.ClearField("data_location")
    external.load_external_data_for_model(proto, str(folder))  # of subgraphs and attributes


def onnxruntime_runner(model: Path, feed: Feeds, threads: int) -> Callable[[], object]:
    """At the highest level of optimisation that can load the model."""
    with _failing_as("onnxruntime"):
        try:
            session = _onnxruntime_session(str(model), model, "ORT_ENABLE_ALL", threads)
        except Exception:
            session = _onnxruntime_session(str(model), model, "ORT_ENABLE_BASIC", threads)
            note("ONNX Runtime can load this model only with its basic optimisations")
        run = functools.partial(session.run, None, dict(feed))
        run()
    return run


def require_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise Error("ONNX Runtime is not installed; run `pip install onnxruntime`") from None
    return onnxruntime


def _onnxruntime_session(source: str | bytes, path: Path, level: str, threads: int = 0) -> Any:
    onnxruntime = require_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
    # Its idle threads would otherwise take the cores from Berth's next run.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if isinstance(source, bytes):
        setting = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(setting, str(path.absolute().parent))
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


@contextmanager
def _failing_as(against: str, advice: str = "") -> Iterator[None]:
    """Neither runtime's exceptions have a base class of their own."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:500] or type(error).__name__
        raise Error(f"{NAMES[against]} can't run this model: {reason}{advice}") from None
