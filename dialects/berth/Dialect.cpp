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

static ParseResult parseSize(AsmParser &parser, Attribute &size) {
  return parser.parseAttribute(size);
}

static void printSize(AsmPrinter &printer, Attribute size) {
  printer.printAttributeWithoutType(size);
}

static void printSize(OpAsmPrinter &printer, Operation *, Attribute size) {
  printSize(printer, size);
}

/// A list without an open size is an array of i64.
static ParseResult parseSizes(OpAsmParser &parser, Attribute &sizes) {
  ArrayAttr list;
  if (parser.parseAttribute(list))
    return failure();
  sizes = list;
  if (isSizeList(list) && llvm::all_of(list, llvm::IsaPred<IntegerAttr>))
    sizes = parser.getBuilder().getDenseI64ArrayAttr(llvm::map_to_vector(
        list.getAsRange<IntegerAttr>(), [](IntegerAttr size) { return size.getInt(); }));
  return success();
}

static void printSizes(OpAsmPrinter &printer, Operation *op, Attribute sizes) {
  auto fixed = dyn_cast<DenseI64ArrayAttr>(sizes);
  printer << (fixed ? Builder(op).getI64ArrayAttr(fixed.asArrayRef()) : sizes);
}

static ParseResult parseElement(OpAsmParser &parser, TypedAttr &element) {
  return parser.parseOptionalKeyword("undefined") ? parser.parseAttribute(element) : success();
}

static void printElement(OpAsmPrinter &printer, Operation *, TypedAttr element) {
  element ? printer << element : printer << "undefined";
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

extern "C" void berth_register_dialect(DialectRegistry *registry) {
  registry->insert<BerthDialect>();
}
