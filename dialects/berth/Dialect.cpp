// Registers the dialect, and holds the code that ODS generates.

#include "Berth.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace berth;

static ParseResult parseKeyword(OpAsmParser &parser, StringAttr &keyword) {
  StringRef text;
  if (parser.parseKeyword(&text))
    return failure();
  keyword = parser.getBuilder().getStringAttr(text);
  return success();
}

static void printKeyword(OpAsmPrinter &printer, Operation *, StringAttr keyword) {
  printer << keyword.getValue();
}

#include "BerthDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "BerthAttrs.cpp.inc"

#define GET_OP_CLASSES
#include "BerthOps.cpp.inc"

void BerthDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "BerthAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "BerthOps.cpp.inc"
      >();
}

// Only its recipe knows where a packed weight's elements are.
AffineMap PackedAttr::getAffineMap() const { return AffineMap::get(getContext()); }

bool PackedAttr::isIdentity() const { return false; }

LogicalResult PackedAttr::verifyLayout(ArrayRef<int64_t>,
                                       function_ref<InFlightDiagnostic()>) const {
  return success();
}

LogicalResult PackedAttr::getStridesAndOffset(ArrayRef<int64_t>, SmallVectorImpl<int64_t> &,
                                              int64_t &) const {
  return failure();
}

extern "C" void berth_register_dialect(DialectRegistry *registry) {
  registry->insert<BerthDialect>();
}
