// The functions of berth.h.

#include "Files.h"
#include "State.h"

#include <algorithm>
#include <cstdlib>

using namespace berth;

namespace {

constexpr int32_t maxThreads = 1024;

void require(bool holds, const char *what) {
  if (!holds)
    throw Failure{BERTH_INPUT_ERROR, what};
}

/// A caller that was built with an older header has fewer fields.
berth_options readOptions(const berth_options *given) {
  berth_options options = BERTH_DEFAULT_OPTIONS;
  if (given) {
    require(given->struct_size >= offsetof(berth_options, allocator),
            "start the options from BERTH_DEFAULT_OPTIONS");
    std::memcpy(&options, given, std::min(given->struct_size, sizeof options));
  }
  require(0 <= options.threads && options.threads <= maxThreads, "threads must be from 0 to 1024");
  require(!options.allocator.allocate == !options.allocator.free,
          "an allocator needs both allocate and free");
  return options;
}

/// Tensors as the C API shows them. It points into `tensors`.
class TensorInfos {
public:
  explicit TensorInfos(const std::vector<Artifact::Tensor> &tensors) {
    for (const Artifact::Tensor &tensor : tensors) {
      if (tensor.shape.size() > BERTH_MAX_RANK)
        throw Failure{BERTH_ARTIFACT_ERROR,
                      "'" + tensor.name + "' has more axes than BERTH_MAX_RANK"};
      std::vector<const char *> &names = dimNames.emplace_back();
      for (const std::string &name : tensor.dimNames)
        names.push_back(name.c_str());
      infos.push_back({tensor.name.c_str(), tensor.dtype, tensor.elementSize, tensor.shape.size(),
                       tensor.shape.data(), names.data(), tensor.typicalShape.data()});
    }
  }

  const berth_tensor_info *at(size_t index) const {
    return index < infos.size() ? &infos[index] : nullptr;
  }

private:
  std::vector<std::vector<const char *>> dimNames;
  std::vector<berth_tensor_info> infos;
};

} // namespace

struct berth_session {
  berth_session(std::unique_ptr<Mapping> mapping, std::string_view bytes, const std::string &name,
                const berth_options &options)
      : file(std::move(mapping)), loaded(Artifact::read(bytes, name), options, file != nullptr),
        inputs(loaded.inputs), outputs(loaded.outputs) {
    if (!loaded.keepsBytes)
      file.reset();
  }

  void checkCounts(const berth_tensor *given, size_t inputCount, const berth_tensor *results,
                   size_t outputCount) const {
    if (inputCount != loaded.inputs.size() || outputCount != loaded.outputs.size())
      throw Failure{BERTH_INPUT_ERROR, "the model has " + std::to_string(loaded.inputs.size()) +
                                           " inputs and " + std::to_string(loaded.outputs.size()) +
                                           " outputs, but got " + std::to_string(inputCount) +
                                           " and " + std::to_string(outputCount)};
    require((given || !inputCount) && (results || !outputCount), "inputs or outputs is NULL");
  }

  std::unique_ptr<Mapping> file;
  Session loaded;
  const TensorInfos inputs, outputs;
};

struct berth_state {
  const berth_session &session;
  State contents;
  mutable std::mutex mutex;
};

uint32_t berth_abi_version(void) { return BERTH_ABI_VERSION; }

berth_status berth_open(const char *path, const berth_options *options, berth_session **session) {
  return reporting([&] {
    require(session, "session is NULL");
    *session = nullptr;
    require(path, "path is NULL");
    auto file = std::make_unique<Mapping>(path);
    const std::string_view bytes = file->bytes;
    *session = new berth_session(std::move(file), bytes, path, readOptions(options));
  });
}

berth_status berth_open_memory(const void *data, size_t nbytes, const berth_options *options,
                               berth_session **session) {
  return reporting([&] {
    require(session, "session is NULL");
    *session = nullptr;
    require(data || !nbytes, "data is NULL");
    const std::string_view bytes(static_cast<const char *>(data), nbytes);
    *session = new berth_session(nullptr, bytes, "the data", readOptions(options));
  });
}

void berth_close(berth_session *session) { delete session; }

const char *berth_target(const berth_session *session) {
  return session ? session->loaded.target.c_str() : nullptr;
}

size_t berth_input_count(const berth_session *session) {
  return session ? session->loaded.inputs.size() : 0;
}

size_t berth_output_count(const berth_session *session) {
  return session ? session->loaded.outputs.size() : 0;
}

const berth_tensor_info *berth_input(const berth_session *session, size_t index) {
  return session ? session->inputs.at(index) : nullptr;
}

const berth_tensor_info *berth_output(const berth_session *session, size_t index) {
  return session ? session->outputs.at(index) : nullptr;
}

const char *berth_metadata(const berth_session *session, const char *key) {
  if (session && key)
    for (const auto &[known, value] : session->loaded.metadata)
      if (known == key)
        return value.c_str();
  return nullptr;
}

berth_status berth_output_shapes(const berth_session *session, const berth_tensor *inputs,
                                 size_t input_count, berth_tensor *outputs, size_t output_count) {
  return reporting([&] {
    require(session, "session is NULL");
    session->checkCounts(inputs, input_count, outputs, output_count);
    session->loaded.describeOutputs(inputs, outputs);
  });
}

berth_status berth_run(berth_session *session, const berth_tensor *inputs, size_t input_count,
                       berth_tensor *outputs, size_t output_count) {
  return reporting([&] {
    require(session, "session is NULL");
    session->checkCounts(inputs, input_count, outputs, output_count);
    session->loaded.run(inputs, outputs);
  });
}

void berth_free(void *data) { std::free(data); }

berth_status berth_state_open(berth_session *session, const berth_pair *pairs, size_t pair_count,
                              int64_t capacity, int64_t batch, berth_state **state) {
  return reporting([&] {
    require(state, "state is NULL");
    *state = nullptr;
    require(session && (pairs || !pair_count), "session or pairs is NULL");
    *state = new berth_state{
        *session, {session->loaded, {pairs, pairs + pair_count}, capacity, batch}, {}};
  });
}

namespace {

template <typename Action> berth_status inTurn(berth_state *state, Action action) {
  return reporting([&] {
    require(state, "state is NULL");
    const std::lock_guard lock(state->mutex);
    action();
  });
}

} // namespace

berth_status berth_state_run(berth_state *state, const berth_tensor *inputs, size_t input_count,
                             berth_tensor *outputs, size_t output_count) {
  return inTurn(state, [&] {
    state->session.checkCounts(inputs, input_count, outputs, output_count);
    state->contents.run(inputs, outputs);
  });
}

int64_t berth_state_length(const berth_state *state) {
  if (!state)
    return 0;
  const std::lock_guard lock(state->mutex);
  return state->contents.length();
}

berth_status berth_state_truncate(berth_state *state, int64_t length) {
  return inTurn(state, [&] { state->contents.truncate(length); });
}

berth_status berth_state_reset(berth_state *state) {
  return inTurn(state, [&] { state->contents.reset(); });
}

void berth_state_close(berth_state *state) { delete state; }
