"""The names that libraries import to describe a quantisation. Berth itself quantises nothing."""

from enum import Enum
from typing import NoReturn

import berth

QuantType = Enum("QuantType", "QInt8 QUInt8 QFLOAT8E4M3FN QInt16 QUInt16 QInt4 QUInt4", start=0)
QuantFormat = Enum("QuantFormat", "QOperator QDQ", start=0)
QuantizationMode = Enum("QuantizationMode", "IntegerOps QLinearOps", start=0)
CalibrationMethod = Enum("CalibrationMethod", "MinMax Entropy Percentile Distribution", start=0)


class CalibrationDataReader:
    """A base class that libraries extend when they are imported."""


class CalibraterBase:
    """A type that libraries name in annotations."""


def quantize_static(*arguments: object, **options: object) -> NoReturn:
    raise berth.UnsupportedError(
        "berth.ort can't quantise a model; do that with ONNX Runtime, in a process that doesn't "
        "call berth.ort.install(), and run the result here"
    )


quantize_dynamic = quantize = create_calibrator = quantize_static
