include "BufferOps.td"
include "ControlOps.td"
include "KernelOps.td"
