"""ONNX Runtime's names for the errors that Berth raises in the same cases."""

# Not a relative import: this package may be standing in for `onnxruntime` in `sys.modules`.
import berth

InvalidArgument = berth.InputError
InvalidGraph = InvalidProtobuf = NoSuchFile = berth.ModelError
NotImplemented = berth.UnsupportedError
EPFail = berth.DeviceError
Fail = RuntimeException = berth.Error
