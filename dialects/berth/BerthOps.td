include "BufferOps.td"
include "KernelOps.td"
