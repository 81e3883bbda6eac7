// The dialect's attributes, the verifier of those named `berth.*`, and Python's access to them.

#include "Berth.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace berth;

static bool isNumber(Attribute attribute) {
  auto number = dyn_cast<IntegerAttr>(attribute);
  return number && number.getType().isSignlessInteger(64);
}

static bool isCount(Attribute attribute) {
  auto number = dyn_cast<IntegerAttr>(attribute);
  return number && !isa<BoolAttr>(attribute) && number.getValue().isNonNegative();
}

bool berth::isSize(Attribute attribute) { return isNumber(attribute) || isa<StringAttr>(attribute); }

bool berth::isSizeList(Attribute attribute) {
  auto list = dyn_cast<ArrayAttr>(attribute);
  return list ? llvm::all_of(list, isSize) : isa<DenseI64ArrayAttr>(attribute);
}

/// As builtin types have it: an open size is dynamic.
static int64_t builtinSize(Attribute size) {
  return isNumber(size) ? cast<IntegerAttr>(size).getInt() : ShapedType::kDynamic;
}

static bool describes(ArrayAttr sizes, ArrayRef<int64_t> shape) {
  return isSizeList(sizes) && llvm::equal(llvm::map_range(sizes, builtinSize), shape);
}

bool berth::isTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return false;
  if (auto shape = dyn_cast_if_present<ShapeAttr>(tensor.getEncoding()))
    return describes(shape.getSizes(), tensor.getShape());
  return tensor.hasStaticShape();
}

bool berth::isOpen(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  return memref ? isa<LayoutAttr>(memref.getLayout()) : !cast<ShapedType>(type).hasStaticShape();
}

// No affine map can say where the elements of these two layouts are.
AffineMap LayoutAttr::getAffineMap() const { return AffineMap::get(getContext()); }

bool LayoutAttr::isIdentity() const { return false; }

LogicalResult LayoutAttr::verifyLayout(ArrayRef<int64_t> shape,
                                       function_ref<InFlightDiagnostic()> emitError) const {
  auto isStep = [](Attribute size) { return isa<StringAttr>(size) || builtinSize(size) >= 0; };
  if (!describes(getSizes(), shape))
    return emitError() << "needs the memref's sizes in its layout, with a text for each `?`";
  if (getStrides().size() != shape.size() || !llvm::all_of(getStrides(), isStep) ||
      !isStep(getOffset()))
    return emitError() << "needs an offset and one stride per dimension, none of them negative";
  return success();
}

LogicalResult LayoutAttr::getStridesAndOffset(ArrayRef<int64_t>, SmallVectorImpl<int64_t> &strides,
                                              int64_t &offset) const {
  llvm::append_range(strides, llvm::map_range(getStrides(), builtinSize));
  offset = builtinSize(getOffset());
  return success();
}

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

namespace {
/// Where an attribute may stand (anywhere, if that is empty), and what it must be.
struct Rule {
  StringRef op;
  bool (*fits)(Attribute);
  StringRef kind;
};
} // namespace

template <typename Kind> static bool is(Attribute attribute) { return isa<Kind>(attribute); }

static bool isTable(Attribute attribute) {
  auto rows = dyn_cast<ArrayAttr>(attribute);
  return rows && llvm::all_of(rows, is<DictionaryAttr>);
}

static bool isTuning(Attribute attribute) {
  auto choices = dyn_cast<DictionaryAttr>(attribute);
  return choices && llvm::all_of(choices, [](auto choice) { return isCount(choice.getValue()); });
}

LogicalResult BerthDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  auto rule = llvm::StringSwitch<std::optional<Rule>>(attribute.getName())
                  .Case("berth.target", Rule{"builtin.module", is<StringAttr>, "a string"})
                  .Case("berth.precision", Rule{"builtin.module", is<StringAttr>, "a string"})
                  .Case("berth.tuning", Rule{"builtin.module", isTuning, "a dictionary of counts"})
                  .Case("berth.weights", Rule{"builtin.module", is<Attribute>, ""})
                  .Case("berth.dims", Rule{"builtin.module", isTable, "a list of dictionaries"})
                  .Case("berth.guards", Rule{"builtin.module", isTable, "a list of dictionaries"})
                  .Case("berth.arena_bytes", Rule{"func.func", isCount, "a count of bytes"})
                  .Case("berth.lower_bound_bytes", Rule{"func.func", isCount, "a count of bytes"})
                  .Case("berth.planned", Rule{"func.func", is<UnitAttr>, "without a value"})
                  .Case("berth.integer_bits", Rule{"arith.extf", isCount, "a count of bits"})
                  .Case("berth.is_e4m3", Rule{"arith.extf", is<UnitAttr>, "without a value"})
                  .Case("berth.may_quantize", Rule{"arith.mulf", is<UnitAttr>, "without a value"})
                  .Case("berth.code", Rule{"berth.launch", is<FlatSymbolRefAttr>, "a symbol"})
                  .Case("berth.fills", Rule{"berth.launch", is<TypedAttr>, "a number"})
                  .Case("berth.kernel", Rule{"", is<Attribute>, ""})
                  .Case("berth.index_bits", Rule{"gpu.module", isCount, "a count of bits"})
                  .Default(std::nullopt);
  if (!rule || !(rule->op.empty() || rule->op == op->getName().getStringRef()))
    return op->emitOpError() << "can't have the attribute " << attribute.getName();
  if (!rule->fits(attribute.getValue()))
    return op->emitOpError() << "needs " << attribute.getName() << " to be " << rule->kind;
  return success();
}

LogicalResult BerthDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned argument,
                                                     NamedAttribute attribute) {
  if (attribute.getName() == "berth.state") {
    auto fields = dyn_cast<DictionaryAttr>(attribute.getValue());
    auto has = [&](StringRef name, bool (*fits)(Attribute)) {
      return fields.get(name) && fits(fields.get(name));
    };
    if (fields && fields.size() == 6 && has("input", isCount) && has("output", isCount) &&
        has("axis", isCount) && has("held", isSize) && has("length", isSize) &&
        has("capacity", isSize))
      return success();
    return op->emitOpError("needs an input, output, axis, held, length and capacity in berth.state");
  }
  if (attribute.getName() != "berth.output")
    return op->emitOpError() << "can't have the attribute " << attribute.getName()
                             << " on argument " << argument;
  auto flag = dyn_cast<BoolAttr>(attribute.getValue());
  if (!isa<UnitAttr>(attribute.getValue()) && !(flag && flag.getValue()))
    return op->emitOpError() << "needs \"berth.output\" to be without a value; leave it out if "
                             << "argument " << argument << " is an input";
  return success();
}

// The bindings have no class for a dialect's own attribute, so Python takes one apart, and puts one
// together, as an array of its mnemonic and its parameters.

extern "C" const void *berth_attribute_parts(const void *pointer) {
  Attribute attribute = Attribute::getFromOpaquePointer(pointer);
  Builder builder(attribute.getContext());
  auto parts = [&](auto own, auto... parameters) {
    Attribute mnemonic = builder.getStringAttr(own.getMnemonic());
    return builder.getArrayAttr({mnemonic, parameters...}).getAsOpaquePointer();
  };
  if (auto shape = dyn_cast<ShapeAttr>(attribute))
    return parts(shape, shape.getSizes());
  if (auto layout = dyn_cast<LayoutAttr>(attribute))
    return parts(layout, layout.getSizes(), layout.getStrides(), layout.getOffset());
  if (auto packed = dyn_cast<PackedAttr>(attribute))
    return parts(packed, builder.getStringAttr(packed.getRecipe()), packed.getParameters());
  if (auto flags = dyn_cast<arith::FastMathFlagsAttr>(attribute))
    return parts(flags, builder.getI64IntegerAttr(int64_t(flags.getValue())));
  return builder.getArrayAttr({}).getAsOpaquePointer();
}

extern "C" const void *berth_attribute_from_parts(const void *pointer) {
  auto parts = cast<ArrayAttr>(Attribute::getFromOpaquePointer(pointer));
  MLIRContext *context = parts.getContext();
  auto mnemonic = cast<StringAttr>(parts[0]);
  if (mnemonic == ShapeAttr::getMnemonic())
    return ShapeAttr::get(context, cast<ArrayAttr>(parts[1])).getAsOpaquePointer();
  if (mnemonic == LayoutAttr::getMnemonic())
    return LayoutAttr::get(context, cast<ArrayAttr>(parts[1]), cast<ArrayAttr>(parts[2]), parts[3])
        .getAsOpaquePointer();
  return PackedAttr::get(context, cast<StringAttr>(parts[1]), cast<DenseI64ArrayAttr>(parts[2]))
      .getAsOpaquePointer();
}
