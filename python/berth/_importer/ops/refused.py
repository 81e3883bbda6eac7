"""Standard ops that Berth won't compile, with the reason that the error gives."""

from ..registry import refuse

refuse("image files", "ImageDecoder")
refuse("strings", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit")
refuse("training", "Adagrad", "Adam", "Gradient", "Momentum")
