// MFMA and WMMA: D = A * B + C, with the matrices spread over the lanes of a wave.
#pragma once

#include <cstdint>

namespace berth {

// Lane `l` holds part of row `l % size` of A, and of that column of B, C and D.
struct MatrixLayout {
  uint32_t size, depth; // D is size x size, and A is size x depth
  uint32_t inputs, results; // elements per lane
  const uint8_t *ks; // [lane][input]
  const uint8_t *rows; // [lane][result]
};

// `lanes[l]` points to lane l's floats: those of A, of B, and of C, which D replaces.
// Throws a Fault if lanes that must repeat one another's inputs don't.
void multiply_matrices(const MatrixLayout &layout, float *const *lanes, uint32_t wave_size);

} // namespace berth
