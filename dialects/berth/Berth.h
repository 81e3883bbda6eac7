#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

namespace berth {
/// Whether `type` is a memref with a static offset and static strides, none of them negative.
bool isBuffer(mlir::Type type);
bool isPacked(mlir::Type type);
} // namespace berth

#include "BerthDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "BerthAttrs.h.inc"

#define GET_OP_CLASSES
#include "BerthOps.h.inc"
