#include "Arguments.h"

#include <algorithm>

namespace berth {
namespace {

[[noreturn]] void refuse(const std::string &what, const std::string &problem) {
  throw Failure{BERTH_INPUT_ERROR, what + " " + problem};
}

} // namespace

void checkTypeAndShape(const Artifact::Tensor &declared, const berth_tensor &input) {
  auto title = [&] { return "input '" + declared.name + "'"; };
  if (input.dtype != declared.dtype)
    refuse(title(), "has the dtype " + std::to_string(input.dtype) + ", but the model takes " +
                        std::to_string(declared.dtype));
  if (input.rank > BERTH_MAX_RANK)
    refuse(title(), "has more axes than BERTH_MAX_RANK");
  if (std::any_of(input.shape, input.shape + input.rank, [](int64_t size) { return size < 0; }))
    refuse(title(), "has a negative size");
}

void Buffers::addInput(const Artifact::Tensor &declared, const berth_tensor &input) {
  size_t needed = declared.elementSize;
  for (size_t axis = 0; axis < input.rank; ++axis)
    if (__builtin_mul_overflow(needed, input.shape[axis], &needed))
      needed = SIZE_MAX; // unless a later size is 0
  const Buffer &buffer = add("input", declared, input, needed);
  const auto *bytes = static_cast<const uint8_t *>(input.data);
  if (input.dtype == BERTH_BOOL && std::any_of(bytes, bytes + needed, [](int b) { return b > 1; }))
    refuse(buffer.title(), "has a bool that is neither 0 nor 1");
}

void Buffers::addOutput(const Artifact::Tensor &declared, const berth_tensor &output,
                        size_t needed) {
  const Buffer &own = add("output", declared, output, needed);
  for (const Buffer &other : buffers)
    if (&other != &own && std::max(own.address, other.address) <
                              std::min(own.address + own.nbytes, other.address + other.nbytes))
      refuse(own.title(), "shares memory with " + other.title() + "; give it its own");
}

const Buffers::Buffer &Buffers::add(const char *role, const Artifact::Tensor &declared,
                                    const berth_tensor &tensor, size_t needed) {
  buffers.push_back({role, declared.name, reinterpret_cast<uintptr_t>(tensor.data), needed});
  const Buffer &buffer = buffers.back();
  const size_t available = tensor.data ? tensor.nbytes : 0;
  if (available < needed)
    refuse(buffer.title(), "has " + std::to_string(available) + " bytes, but its shape needs " +
                               std::to_string(needed));
  if (buffer.address % declared.elementSize)
    refuse(buffer.title(), "is not aligned to the size of its elements");
  return buffer;
}

std::vector<char *> Buffers::addresses() const {
  std::vector<char *> result;
  for (const Buffer &buffer : buffers)
    result.push_back(reinterpret_cast<char *>(buffer.address));
  return result;
}

} // namespace berth
