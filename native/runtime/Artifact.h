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

  /// An output that is an input with more rows on an axis. A state lets it grow in place.
  struct Growth {
    int64_t input, output, axis;
  };

  /// An output that a state keeps as the next run's input.
  struct Pair {
    int64_t input, output;
    int64_t axis;               // on which it grows, or -1
    std::vector<int64_t> start; // its shape in a new state, with -1 for the batch
  };

  /// A bool input that decides shapes, and the value for which a variant was compiled.
  struct Flag {
    int64_t input, value;
  };

  struct Variant {
    std::string_view target, features, code;
    std::vector<std::string_view> weights;
    std::vector<Growth> growths;
    std::vector<Flag> flags;
    Plan plan;
  };

  /// Checks every member's checksum. `name` is for messages.
  static Artifact read(std::string_view bytes, const std::string &name);

  std::vector<Tensor> inputs, outputs;
  bool takesSeeds; // after those inputs: `SEED_INPUT` in python/berth/_plan.py
  std::map<std::string, std::string> metadata;
  std::vector<Pair> pairs;
  std::vector<Variant> variants;
};

} // namespace berth

#endif
