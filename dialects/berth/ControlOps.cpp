// Verifiers of the ops in ControlOps.td.

#include "Berth.h"

using namespace mlir;
using namespace berth;

static bool isOneInteger(Type type, unsigned width) {
  auto shaped = cast<ShapedType>(type);
  return shaped.hasStaticShape() && shaped.getNumElements() == 1 &&
         shaped.getElementType().isInteger(width);
}

LogicalResult MeasureOp::verify() {
  if (getDims().empty() || getDims().size() != getNumbers().size())
    return emitOpError("needs one number for each dim, and at least one");
  for (Type type : getNumbers().getTypes())
    if (!isOneInteger(type, 64))
      return emitOpError() << "needs one i64 for a dim, not " << type;
  return success();
}

/// What the two loops have in common. The first `carried` results are the carried ones.
template <typename Loop> static LogicalResult verifyLoop(Loop op, size_t carried) {
  Block &body = op.getStep().front();
  auto yield = body.empty() ? YieldOp() : dyn_cast<YieldOp>(body.back());
  if (!yield || yield.getNumOperands() != op.getNumResults())
    return op.emitOpError("needs its body to yield one value per result");
  if (carried > op.getNumResults())
    return op.emitOpError("carries more values than it has results");
  for (Type type : op.getResults().drop_front(carried).getTypes())
    if (cast<ShapedType>(type).getRank() == 0)
      return op.emitOpError() << "needs a row for each trip in " << type;
  if (op.getConditional() &&
      (!carried || carried != op.getNumResults() || !isOneInteger(op.getType(0), 8)))
    return op.emitOpError("is conditional, so it must carry all its results, the first of one i8");
  return success();
}

LogicalResult IterateOp::verify() {
  size_t carried = getInitial().size();
  if (failed(verifyLoop(*this, carried)))
    return failure();
  Block &body = getStep().front();
  auto types = getInitial().getTypes();
  if (!llvm::equal(types, body.getArgumentTypes()) ||
      !llvm::equal(types, body.back().getOperands().take_front(carried).getTypes()) ||
      !llvm::equal(types, getResults().take_front(carried).getTypes()))
    return emitOpError("needs each carried value to keep its type");
  return success();
}

LogicalResult LoopOp::verify() {
  if (!llvm::equal(getDestinations().getTypes(), getResultTypes()))
    return emitOpError("needs one result per destination, of the same type");
  return verifyLoop(*this, getCarried());
}

LogicalResult TakeOp::verify() {
  if (getDestination() ? getDestination().getType() != getType() : !isa<TensorType>(getType()))
    return emitOpError("gives a tensor, or else a buffer of its destination's type");
  return success();
}
