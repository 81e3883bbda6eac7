// Verifiers and effects of the ops in BufferOps.td.

#include "Berth.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace berth;

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;
using Strides = SmallVector<int64_t>;

bool berth::isBuffer(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  Strides strides;
  int64_t offset;
  if (!memref || !memref.getElementType().isIntOrFloat())
    return false;
  if (isOpen(memref) || !memref.hasStaticShape())
    return isOpen(memref);
  // Far below 2^63, so that no address arithmetic on a buffer overflows.
  constexpr double mostElements = 1e17;
  double elements = 1;
  for (int64_t size : memref.getShape())
    elements *= std::max<int64_t>(size, 1);
  if (elements > mostElements)
    return false;
  // Upstream gives an empty row-major memref dynamic strides.
  if (memref.getLayout().isIdentity())
    return true;
  if (!isa<StridedLayoutAttr>(memref.getLayout()) ||
      failed(memref.getStridesAndOffset(strides, offset)) || offset < 0 ||
      llvm::any_of(strides, [](int64_t stride) { return stride < 0; }))
    return false;
  double end = offset;
  for (auto [stride, size] : llvm::zip(strides, memref.getShape()))
    end += double(stride) * size;
  return end <= mostElements;
}

bool berth::isPacked(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  return memref && memref.hasStaticShape() && isa<PackedAttr>(memref.getLayout());
}

/// Whether two indices can have one address. Strides that interleave count as overlapping.
static bool overlapsItself(MemRefType type) {
  if (type.getNumElements() == 0)
    return false;
  SmallVector<std::pair<int64_t, int64_t>> dimensions;
  for (auto [stride, size] : llvm::zip(type.getStridesAndOffset().first, type.getShape()))
    if (size > 1)
      dimensions.emplace_back(stride, size);
  llvm::sort(dimensions);
  int64_t reach = 0;
  for (auto [stride, size] : dimensions) {
    if (stride <= reach)
      return true;
    reach += stride * (size - 1);
  }
  return false;
}

static LogicalResult verifyWritable(Operation *op, MemRefType type) {
  if (!isOpen(type) && overlapsItself(type))
    return op->emitOpError() << "writes " << type << ", whose elements overlap each other";
  return success();
}

LogicalResult AllocOp::verify() {
  if (getOffset() && getSlot())
    return emitOpError("takes an offset or a slot, not both");
  for (int64_t lower : getAbove().value_or(ArrayRef<int64_t>()))
    if (!getSlot() || lower < 0 || uint64_t(lower) >= *getSlot())
      return emitOpError("can lie only above slots with lower numbers than its own");
  if (!llvm::is_contained(getType().getShape(), 0) && getType().getStridesAndOffset().second != 0)
    return emitOpError() << "must start at offset 0, but has type " << getType();
  return success();
}

LogicalResult FillOp::verify() {
  if (getValue().getType() != getType().getElementType())
    return emitOpError() << "fills a buffer of " << getType().getElementType()
                         << " with a value of " << getValue().getType();
  return verifyWritable(*this, getType());
}

/// The strides that give `source` another shape without moving data, if there are any.
static std::optional<Strides> reshapedStrides(MemRefType source, ArrayRef<int64_t> shape) {
  Strides old = source.getStridesAndOffset().first, strides(shape.size(), 0);
  int64_t next = source.getRank() - 1, run = 1, stride = 0;
  for (int64_t dim = shape.size() - 1; dim >= 0; --dim) {
    // Take in source dimensions until this one divides the run of evenly spaced elements.
    for (; run % shape[dim] != 0; --next) {
      if (source.getDimSize(next) == 1)
        continue;
      if (run == 1)
        stride = old[next];
      else if (old[next] != stride * run)
        return std::nullopt;
      run *= source.getDimSize(next);
    }
    strides[dim] = stride;
    stride *= shape[dim];
    run /= shape[dim];
  }
  return strides;
}

/// The starts of a slice; those that are open count as 0.
static Strides leastStarts(ViewOp op) {
  if (auto fixed = dyn_cast<DenseI64ArrayAttr>(*op.getStarts()))
    return Strides(fixed.asArrayRef());
  return llvm::map_to_vector(cast<ArrayAttr>(*op.getStarts()), [](Attribute start) -> int64_t {
    return isa<IntegerAttr>(start) ? cast<IntegerAttr>(start).getInt() : 0;
  });
}

static LogicalResult verifyViewShape(ViewOp op, ShapedType source, ShapedType result) {
  bool isStatic = source.hasStaticShape() && result.hasStaticShape();
  StringRef kind = op.getKind();
  int64_t rank = source.getRank();
  if (op.getPermutation().has_value() != (kind == "transpose") ||
      op.getStarts().has_value() != (kind == "slice") ||
      op.getSteps().has_value() != (kind == "slice"))
    return op.emitOpError("takes `by` for a transpose only, and `from` and `step` for a slice only");
  bool fits = true;
  if (kind == "reshape") {
    fits = !isStatic || source.getNumElements() == result.getNumElements();
  } else if (kind == "transpose") {
    ArrayRef<int64_t> order = *op.getPermutation();
    auto dimensions = llvm::to_vector(llvm::seq<int64_t>(rank));
    if (!std::is_permutation(order.begin(), order.end(), dimensions.begin(), dimensions.end()))
      return op.emitOpError() << "needs a permutation of " << rank << " dimensions";
    fits = result.getRank() == rank && llvm::all_of(dimensions, [&](int64_t dim) {
             return result.getDimSize(dim) == source.getDimSize(order[dim]);
           });
  } else if (kind == "slice") {
    Strides starts = leastStarts(op), steps(*op.getSteps());
    if (int64_t(starts.size()) != rank || int64_t(steps.size()) != rank ||
        llvm::any_of(starts, [](int64_t start) { return start < 0; }) ||
        llvm::any_of(steps, [](int64_t step) { return step < 1; }))
      return op.emitOpError("needs a start of at least 0 and a step of at least 1 per dimension");
    fits = result.getRank() == rank;
    if (fits && isStatic && isa<TensorType>(source) && result.getNumElements() > 0)
      for (int64_t dim = 0; dim < rank; ++dim)
        fits &= starts[dim] + steps[dim] * (result.getDimSize(dim) - 1) < source.getDimSize(dim);
  } else if (kind == "broadcast") {
    fits = result.getRank() >= rank;
    for (auto [from, to] :
         llvm::zip(llvm::reverse(source.getShape()), llvm::reverse(result.getShape())))
      fits &= from == 1 || from == to || ShapedType::isDynamic(from);
  } else {
    return op.emitOpError() << "must be a reshape, transpose, slice or broadcast, not " << kind;
  }
  if (!fits)
    return op.emitOpError() << "can't " << kind << " " << source << " to " << result;
  return success();
}

static LogicalResult verifyViewLayout(ViewOp op, MemRefType source, MemRefType result) {
  auto [old, offset] = source.getStridesAndOffset();
  Strides strides(result.getRank(), 0);
  if (op.getKind() == "reshape") {
    std::optional<Strides> reshaped = reshapedStrides(source, result.getShape());
    if (!reshaped)
      return op.emitOpError() << "can't reshape " << source << " without a copy";
    strides = *reshaped;
  } else if (op.getKind() == "transpose") {
    for (auto [stride, dim] : llvm::zip(strides, *op.getPermutation()))
      stride = old[dim];
  } else if (op.getKind() == "slice") {
    for (auto [dim, stride] : llvm::enumerate(old)) {
      offset += stride * leastStarts(op)[dim];
      strides[dim] = stride * (*op.getSteps())[dim];
    }
  } else {
    for (auto [dim, stride] : llvm::enumerate(old))
      if (source.getDimSize(dim) != 1)
        strides[result.getRank() - source.getRank() + dim] = stride;
  }
  auto [stated, statedOffset] = result.getStridesAndOffset();
  bool matches = statedOffset == offset;
  for (auto [size, expected, found] : llvm::zip(result.getShape(), strides, stated))
    matches &= size == 1 || expected == found;
  if (!matches)
    return op.emitOpError() << "has type " << result << ", but its source gives it the layout "
                            << StridedLayoutAttr::get(op.getContext(), offset, strides);
  return success();
}

LogicalResult ViewOp::verify() {
  auto source = cast<ShapedType>(getSource().getType()), result = cast<ShapedType>(getType());
  if (source.getTypeID() != result.getTypeID() ||
      source.getElementType() != result.getElementType())
    return emitOpError("must keep the element type, and stay a tensor or a memref");
  if (failed(verifyViewShape(*this, source, result)))
    return failure();
  if (isa<TensorType>(source) || isOpen(source) || isOpen(result) ||
      isa_and_present<ArrayAttr>(getStartsAttr()))
    return success();
  if (source.getNumElements() == 0 || result.getNumElements() == 0)
    return success();
  return verifyViewLayout(*this, cast<MemRefType>(source), cast<MemRefType>(result));
}

Value ViewOp::getViewSource() { return getSource(); }

LogicalResult CopyOp::verify() {
  MemRefType source = getSource().getType();
  if (source.hasStaticShape() && getType().hasStaticShape() &&
      source.getNumElements() != getType().getNumElements())
    return emitOpError() << "copies " << source.getNumElements() << " elements to "
                         << getType().getNumElements();
  if (isa<FloatType>(source.getElementType()) != isa<FloatType>(getType().getElementType()))
    return emitOpError("can't convert between floats and integers");
  return verifyWritable(*this, getType());
}

LogicalResult LaunchOp::verify() {
  int64_t count = getDestinations().size(), previous = -1;
  if (count != getNumResults())
    return emitOpError() << "needs one result per destination, but has " << getNumResults()
                         << " for " << count;
  for (int64_t index : getAccumulates().value_or(ArrayRef<int64_t>())) {
    if (index <= previous || index >= count)
      return emitOpError("must list destinations in `accumulates`, in rising order");
    previous = index;
  }
  if (getValues() && int64_t(getValues()->size()) != count)
    return emitOpError("needs one name in `values` per result");
  for (Type type : getResultTypes())
    if (failed(verifyWritable(*this, cast<MemRefType>(type))))
      return failure();
  return success();
}

static Type logicalType(Type buffer) {
  auto memref = cast<MemRefType>(buffer);
  ShapeAttr sizes;
  if (!memref.hasStaticShape())
    sizes = ShapeAttr::get(buffer.getContext(), cast<LayoutAttr>(memref.getLayout()).getSizes());
  return RankedTensorType::get(memref.getShape(), memref.getElementType(), sizes);
}

LogicalResult LaunchOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(*this, getKernelAttr());
  if (!kernel)
    return emitOpError() << "names " << getKernelAttr() << ", which is not a function";
  auto arguments = llvm::map_to_vector(getInputs().getTypes(), logicalType);
  auto results = llvm::map_to_vector(getResultTypes(), logicalType);
  for (int64_t index : getAccumulates().value_or(ArrayRef<int64_t>()))
    arguments.push_back(results[index]);
  Type expected = FunctionType::get(getContext(), arguments, results);
  if (kernel.getFunctionType() != expected)
    return emitOpError() << "needs a kernel of type " << expected << ", but " << getKernelAttr()
                         << " has type " << kernel.getFunctionType();
  return success();
}

void LaunchOp::getEffects(Effects &effects) {
  for (OpOperand &operand : getOperation()->getOpOperands()) {
    int64_t written = int64_t(operand.getOperandNumber()) - int64_t(getInputs().size());
    if (written >= 0)
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    if (written < 0 || llvm::is_contained(getAccumulates().value_or(ArrayRef<int64_t>()), written))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

LogicalResult IfOp::verify() {
  MemRefType condition = getCondition().getType();
  if (!condition.hasStaticShape() || condition.getNumElements() != 1 ||
      !condition.getElementType().isInteger(8))
    return emitOpError() << "needs a condition of one i8, not " << condition;
  if (!llvm::equal(getDestinations().getTypes(), getResultTypes()))
    return emitOpError("needs one result per destination, of the same type");
  for (Region &branch : getOperation()->getRegions()) {
    auto yield = branch.front().empty() ? YieldOp() : dyn_cast<YieldOp>(branch.front().back());
    if (!yield || yield.getNumOperands() != getNumResults())
      return emitOpError("needs each branch to yield one value per destination");
  }
  return success();
}

// A branch may read and write any buffer in scope.
void IfOp::getEffects(Effects &effects) {
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult WeightOp::verify() {
  if (isOpen(getType()))
    return emitOpError("needs static sizes and strides");
  if (!getStrides())
    return success();
  if (int64_t(getStrides()->size()) != cast<ShapedType>(getType()).getRank() ||
      llvm::any_of(*getStrides(), [](int64_t stride) { return stride < 0; }))
    return emitOpError("needs one stride of at least 0 per dimension");
  return success();
}
