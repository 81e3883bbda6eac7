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
/// Whether `type` is a memref that says where its elements are, with no negative stride.
bool isBuffer(mlir::Type type);
bool isPacked(mlir::Type type);
/// Whether `type` is a tensor that says what its sizes are.
bool isTensor(mlir::Type type);
/// Whether some size, stride or offset of `type` is known only at run time.
bool isOpen(mlir::Type type);
bool isSize(mlir::Attribute attribute);
bool isSizeList(mlir::Attribute attribute);
} // namespace berth

#include "BerthDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "BerthAttrs.h.inc"

#define GET_OP_CLASSES
#include "BerthOps.h.inc"
