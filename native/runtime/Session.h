// An artifact's best target, loaded: what a `berth_session` is.

#ifndef BERTH_SESSION_H
#define BERTH_SESSION_H

#include "Artifact.h"
#include "Library.h"
#include "Memory.h"
#include "Run.h"

#include <atomic>

namespace berth {

class Session {
public:
  /// With `mayKeep`, weights may stay in the artifact's bytes.
  Session(Artifact artifact, const berth_options &options, bool mayKeep);

  /// Whether some do, so that those bytes must outlive the session.
  bool keepsBytes = false;

  void describeOutputs(const berth_tensor *given, berth_tensor *results) const;
  void run(const berth_tensor *given, berth_tensor *results);

  const std::vector<Artifact::Tensor> inputs, outputs;
  const std::map<std::string, std::string> metadata;
  const std::vector<Artifact::Pair> pairs;
  const std::string target;

private:
  friend class State;

  struct Variant {
    Plan plan;
    std::unique_ptr<Library> library;
    std::vector<Entry> entries;
    std::vector<char *> weights;
    std::vector<Artifact::Growth> growths;
    std::vector<Artifact::Flag> flags;
  };

  struct Bound {
    const Variant &variant;
    std::vector<int64_t> sizes;
  };

  char *place(std::string_view weight, bool mayKeep);
  std::vector<int64_t> shapeWords(const berth_tensor *given, int64_t held, int64_t reserved) const;
  Bound bind(const berth_tensor *given) const;
  /// For the same variant, with a state that holds some rows of the outputs that grow.
  void bindAgain(Bound &bound, const berth_tensor *given, int64_t held, int64_t reserved) const;
  void run(Bound &bound, const berth_tensor *given, berth_tensor *results);
  berth_tensor describe(const Bound &bound, size_t output) const;
  /// `placeOutput` gives the address of an output whose shape has become known.
  void execute(Bound &bound, std::vector<char *> tensors,
               const std::function<char *(size_t)> &placeOutput);

  const bool takesSeeds;
  const uint64_t seed;
  std::atomic<uint64_t> runs{0};
  const int threads;
  ThreadPool pool;
  Memory memory;
  std::map<std::pair<const char *, size_t>, Block> copiedWeights; // by where they came from
  std::vector<Variant> variants;
};

} // namespace berth

#endif
