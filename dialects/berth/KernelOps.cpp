// Verifiers of the ops in KernelOps.td.

#include "Berth.h"

using namespace mlir;
using namespace berth;

static ArrayRef<int64_t> shapeOf(Value value) {
  return cast<ShapedType>(value.getType()).getShape();
}

static LogicalResult verifyAxis(Operation *op, int64_t axis, Value tensor) {
  if (axis < 0 || axis >= int64_t(shapeOf(tensor).size()))
    return op->emitOpError() << "names axis " << axis << " of " << tensor.getType();
  return success();
}

static LogicalResult verifyCombiner(Operation *op, Type element) {
  Block &block = op->getRegion(0).front();
  auto yield = block.empty() ? YieldOp() : dyn_cast<YieldOp>(block.back());
  if (!yield || !llvm::equal(block.getArgumentTypes(), SmallVector<Type>(2, element)) ||
      !llvm::equal(yield.getOperandTypes(), SmallVector<Type>(1, element)))
    return op->emitOpError() << "needs a region that takes two of " << element << " and yields one";
  return success();
}

LogicalResult SplatOp::verify() {
  if (getValue() && getValue()->getType() != getType().getElementType())
    return emitOpError() << "needs a value of type " << getType().getElementType();
  return success();
}

LogicalResult CheckIndexOp::verify() {
  if (auto size = dyn_cast<IntegerAttr>(getSize()); size && size.getInt() < 1)
    return emitOpError("needs a size whose value is positive");
  return success();
}

LogicalResult AttentionOp::verify() {
  ArrayRef<int64_t> query = shapeOf(getQuery()), value = shapeOf(getValue());
  auto has = [&](Value tensor, int64_t rows, int64_t columns) {
    SmallVector<int64_t> shape(query.drop_back(2));
    shape.append({rows, columns});
    return shapeOf(tensor) == ArrayRef(shape);
  };
  if (query.size() >= 2 && value.size() == query.size()) {
    int64_t m = query.end()[-2], d = query.back(), n = value.end()[-2], e = value.back();
    if (has(getKey(), n, d) && has(getValue(), n, e) && has(getResult(), m, e) &&
        (!getBias() || has(getBias(), m, n)))
      return success();
  }
  return emitOpError("needs the shapes [*B, M, D], [*B, N, D], [*B, N, E], [*B, M, N] -> [*B, M, E]");
}

LogicalResult ScatterOp::verify() {
  for (int64_t axis : getIndependent())
    if (failed(verifyAxis(*this, axis, getUpdates())))
      return failure();
  return verifyCombiner(*this, getElementTypeOrSelf(getResult()));
}

LogicalResult ScanOp::verify() {
  Type element = getElementTypeOrSelf(getResult());
  if (getIdentity().getType() != element)
    return emitOpError() << "needs an identity of type " << element;
  if (failed(verifyAxis(*this, getAxis(), getInput())))
    return failure();
  return verifyCombiner(*this, element);
}

LogicalResult TopKOp::verify() {
  if (failed(verifyAxis(*this, getAxis(), getInput())))
    return failure();
  SmallVector<int64_t> shape(shapeOf(getInput()));
  ArrayRef<int64_t> kept = shapeOf(getValues());
  int64_t &length = shape[getAxis()];
  if (kept.size() == shape.size() && (ShapedType::isDynamic(length) || kept[getAxis()] < length))
    length = kept[getAxis()];
  if (kept != ArrayRef(shape))
    return emitOpError("needs results of the input's shape, but no longer on the axis");
  return success();
}
