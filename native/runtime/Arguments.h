// Checks the tensors that a caller of the C API gives.

#ifndef BERTH_ARGUMENTS_H
#define BERTH_ARGUMENTS_H

#include "Artifact.h"

namespace berth {

void checkTypeAndShape(const Artifact::Tensor &declared, const berth_tensor &input);

/// The memory of a run's inputs and then of its outputs. Adding one checks it.
class Buffers {
public:
  void addInput(const Artifact::Tensor &declared, const berth_tensor &input);
  void addOutput(const Artifact::Tensor &declared, const berth_tensor &output, size_t needed);
  std::vector<char *> addresses() const;

private:
  struct Buffer {
    const char *role;
    const std::string &name;
    uintptr_t address;
    size_t nbytes;

    std::string title() const { return role + (" '" + name + "'"); }
  };

  const Buffer &add(const char *role, const Artifact::Tensor &declared, const berth_tensor &tensor,
                    size_t needed);

  std::vector<Buffer> buffers;
};

} // namespace berth

#endif
