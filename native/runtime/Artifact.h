// Reads an artifact's `program.bin`, which python/berth/_runtime/flat_program.py writes.

#ifndef BERTH_ARTIFACT_H
#define BERTH_ARTIFACT_H

#include "Plan.h"

#include <map>

namespace berth {

/// Its views point into the bytes that it was read from.
struct Artifact {
  struct Tensor {
    std::string name;
    berth_dtype dtype;
    size_t elementSize;
    std::vector<int64_t> shape, typicalShape;
    std::vector<std::string> dimNames;
  };

  struct Variant {
    std::string_view target, features, code;
    std::vector<std::string_view> weights;
    Plan plan;
  };

  /// Checks every member's checksum. `name` is for messages.
  static Artifact read(std::string_view bytes, const std::string &name);

  std::vector<Tensor> inputs, outputs;
  std::map<std::string, std::string> metadata;
  std::vector<Variant> variants;
};

} // namespace berth

#endif
