// Works out every size of a run from its inputs' shapes, and then from its late dims.

#include "Plan.h"

#include <algorithm>
#include <cmath>

namespace berth {
namespace {

// Each of these returns false if the result doesn't fit in 64 bits.

/// The guard that rules out a divisor of 0 may come later, so that gives 0.
bool floorDivide(int64_t dividend, int64_t divisor, int64_t &result) {
  if (dividend == INT64_MIN && divisor == -1)
    return false;
  result = divisor ? dividend / divisor : 0;
  if (divisor && dividend % divisor && (dividend < 0) != (divisor < 0))
    --result;
  return true;
}

/// The product is an f32 and is rounded towards zero, as in ONNX Runtime's Resize.
bool scale(int64_t size, uint32_t bits, int64_t &result) {
  float factor;
  std::memcpy(&factor, &bits, sizeof factor);
  const float product = static_cast<float>(size) * factor;
  if (!(std::fabs(product) < 0x1p63f))
    return false;
  result = static_cast<int64_t>(product);
  return true;
}

} // namespace

std::optional<Refusal> Plan::bind(const int64_t *shapes, int64_t words, int64_t *sizes) const {
  return evaluate(0, shapes, words, sizes);
}

void Plan::enter(int64_t stage, int64_t *sizes) const {
  if (auto refusal = evaluate(stage, nullptr, 0, sizes))
    throw Failure{BERTH_INPUT_ERROR, std::move(refusal->message)};
}

std::optional<Refusal> Plan::evaluate(int64_t stage, const int64_t *shapes, int64_t words,
                                      int64_t *sizes) const {
  using Kind = Instruction::Kind;
  for (Slot slot : slice(schedule, stages[stage].schedule)) {
    const auto [kind, left, right] = instructions[slot];
    int64_t result = 0;
    bool fits = true;
    switch (kind) {
    case Kind::Constant:
      result = left;
      break;
    case Kind::Shape:
      result = isIndex(left, words) ? shapes[left] : -1;
      break;
    case Kind::Late:
      continue;
    case Kind::Copy:
      result = sizes[left];
      break;
    case Kind::Add:
      fits = !__builtin_add_overflow(sizes[left], sizes[right], &result);
      break;
    case Kind::Multiply:
      fits = !__builtin_mul_overflow(sizes[left], sizes[right], &result);
      break;
    case Kind::FloorDivide:
      fits = floorDivide(sizes[left], sizes[right], result);
      break;
    case Kind::Minimum:
      result = std::min(sizes[left], sizes[right]);
      break;
    case Kind::Maximum:
      result = std::max(sizes[left], sizes[right]);
      break;
    case Kind::Scale:
      fits = scale(sizes[left], right, result);
      break;
    case Kind::ExpectZero:
    case Kind::ExpectNotNegative:
      if (kind == Kind::ExpectZero ? sizes[left] != 0 : sizes[left] < 0)
        return refuse(right, sizes, slot);
      break;
    }
    if (!fits)
      return refuse(header.overflowGuard, sizes, slot);
    sizes[slot] = result;
  }
  return std::nullopt;
}

Refusal Plan::refuse(int64_t guard, const int64_t *sizes, int64_t knownSlots) const {
  std::string message;
  for (const Piece &piece : slice(pieces, guards[guard].message)) {
    message += piece.text;
    if (isIndex(piece.slot, knownSlots))
      message += std::to_string(sizes[piece.slot]);
  }
  return {guards[guard].isRequired != 0, std::move(message)};
}

} // namespace berth
