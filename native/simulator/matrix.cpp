#include "matrix.h"

#include "launch.h"

#include <cstring>

namespace berth {
namespace {

constexpr uint32_t kMaxDepth = 64;

template <uint32_t Size>
void multiply(const MatrixLayout &layout, float *const *lanes, uint32_t distinct_lanes,
              uint32_t wave_size) {
  float a[kMaxDepth][Size], b[kMaxDepth][Size], product[Size][Size];
  const uint32_t inputs = layout.inputs, results = layout.results;
  for (uint32_t lane = 0; lane < distinct_lanes; ++lane)
    for (uint32_t input = 0; input < inputs; ++input) {
      uint32_t k = layout.ks[lane * inputs + input];
      a[k][lane % Size] = lanes[lane][input];
      b[k][lane % Size] = lanes[lane][inputs + input];
    }

  using Vector = float __attribute__((vector_size(16)));
  constexpr uint32_t kVectors = Size / 4;
  for (uint32_t row = 0; row < Size; ++row) {
    Vector totals[kVectors] = {};
    for (uint32_t k = 0; k < layout.depth; ++k)
      for (uint32_t part = 0; part < kVectors; ++part) {
        Vector factor;
        std::memcpy(&factor, &b[k][4 * part], sizeof factor);
        totals[part] += a[k][row] * factor;
      }
    std::memcpy(product[row], totals, sizeof totals);
  }

  for (uint32_t lane = 0; lane < wave_size; ++lane)
    for (uint32_t result = 0; result < results; ++result)
      lanes[lane][2 * inputs + result] += product[layout.rows[lane * results + result]][lane % Size];
}

} // namespace

void multiply_matrices(const MatrixLayout &layout, float *const *lanes, uint32_t wave_size) {
  uint32_t distinct_lanes = layout.size * layout.depth / layout.inputs;
  for (uint32_t lane = distinct_lanes; lane < wave_size; ++lane)
    if (std::memcmp(lanes[lane], lanes[lane - distinct_lanes], 2 * layout.inputs * sizeof(float)))
      fail("runs a matrix instruction for which lane %u does not repeat the inputs of lane %u", lane,
           lane - distinct_lanes);
  (layout.size == 16 ? multiply<16> : multiply<32>)(layout, lanes, distinct_lanes, wave_size);
}

} // namespace berth
