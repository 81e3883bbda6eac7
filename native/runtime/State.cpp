#include "State.h"

#include "Arguments.h"

#include <algorithm>
#include <utility>

namespace berth {
namespace {

void require(bool holds, const std::string &what) {
  if (!holds)
    throw Failure{BERTH_INPUT_ERROR, what};
}

size_t product(size_t result, const int64_t *begin, const int64_t *end) {
  for (const int64_t *size = begin; size < end; ++size)
    if (__builtin_mul_overflow(result, *size, &result))
      throw std::bad_alloc();
  return result;
}

bool isFed(const berth_tensor &input) { return input.dtype != 0; }

bool isEmpty(const berth_tensor &tensor) {
  return std::count(tensor.shape, tensor.shape + tensor.rank, 0);
}

Artifact::Pair ownPair(const Session &session, const berth_pair &given) {
  require(given.input < session.inputs.size() && given.output < session.outputs.size(),
          "a pair names an input or output that the model lacks");
  const Artifact::Tensor &input = session.inputs[given.input];
  require(input.dtype == session.outputs[given.output].dtype,
          "input '" + input.name + "' can't take an output of another type");
  Artifact::Pair pair{int64_t(given.input), int64_t(given.output), given.growing_axis, input.shape};
  if (pair.axis != -1) {
    require(isIndex(pair.axis, pair.start.size()) && pair.start[pair.axis] < 0,
            "the growing axis of input '" + input.name + "' must be an open one, or -1");
    pair.start[pair.axis] = 0;
  }
  return pair;
}

} // namespace

State::State(Session &session, Span<berth_pair> own, int64_t capacity, int64_t batch)
    : session(session), capacity(capacity) {
  require(capacity >= 0 && batch >= 0, "capacity and batch must not be negative");
  for (const berth_pair &pair : own)
    stores.push_back({ownPair(session, pair), {}, {}});
  if (stores.empty())
    for (const Artifact::Pair &pair : session.pairs)
      stores.push_back({pair, {}, {}});
  require(!stores.empty(), "a state needs pairs, since no input's name has a `past` where an "
                           "output's has a `present`");
  for (Store &store : stores) {
    for (const Store &other : stores)
      require(&other == &store ||
                  (other.pair.input != store.pair.input && other.pair.output != store.pair.output),
              "two pairs name the same input or output");
    std::replace(store.pair.start.begin(), store.pair.start.end(), int64_t(-1), batch);
  }
  reset();
}

int64_t State::rowsOf(const Store &store, const Shape &shape) const {
  return store.pair.axis < 0 ? 0 : shape[store.pair.axis];
}

int64_t State::length() const {
  int64_t rows = 0;
  for (const Store &store : stores)
    rows = std::max(rows, rowsOf(store, store.held.shape));
  return rows;
}

void State::truncate(int64_t rows) {
  require(0 <= rows && rows <= length(), "can't truncate a state of length " +
                                             std::to_string(length()) + " to " +
                                             std::to_string(rows));
  for (Store &store : stores)
    if (rowsOf(store, store.held.shape) > rows)
      store.held.shape[store.pair.axis] = rows;
}

void State::reset() {
  for (Store &store : stores) {
    prepare(store, store.held, store.pair.start, store.pair.axis < 0 ? 0 : capacity);
    if (store.pair.axis < 0)
      std::memset(store.held.block.get(), 0, store.held.blockBytes);
  }
}

/// Its contents become undefined. It keeps its block if that has room to grow to the capacity.
void State::prepare(const Store &store, Contents &contents, const Shape &shape,
                    int64_t room) const {
  Shape most = shape;
  if (store.pair.axis >= 0)
    most[store.pair.axis] = std::max(room, capacity);
  const size_t nbytes =
      product(session.inputs[store.pair.input].elementSize, most.data(), most.data() + most.size());
  if (!contents.block || contents.blockBytes < nbytes) {
    contents.block = session.memory.allocate(nbytes, BERTH_STATE);
    contents.blockBytes = nbytes;
  }
  contents.shape = shape;
  contents.room = room;
}

void State::copyRows(const Store &store, const char *source, int64_t sourceRoom,
                     Contents &copy) const {
  const int64_t axis = store.pair.axis, *shape = copy.shape.data();
  const size_t elementSize = session.inputs[store.pair.input].elementSize;
  const size_t rowBytes = product(elementSize, shape + axis + 1, shape + copy.shape.size());
  const size_t nbytes = axis < 0 ? rowBytes : rowBytes * shape[axis];
  for (size_t part = 0, parts = product(1, shape, shape + std::max<int64_t>(axis, 0));
       nbytes && part < parts; ++part)
    std::memcpy(copy.block.get() + part * copy.room * rowBytes,
                source + part * sourceRoom * rowBytes, nbytes);
}

/// This changes nothing that a caller can see, so it needn't wait for a run's end.
void State::layOut(Store &store, int64_t room) const {
  if (store.held.room == room || !rowsOf(store, store.held.shape)) {
    prepare(store, store.held, store.held.shape, room);
    return;
  }
  prepare(store, store.spare, store.held.shape, room);
  copyRows(store, store.held.block.get(), store.held.room, store.spare);
  store.held = std::exchange(store.spare, {});
}

/// How many rows are held, if the state has all that the variant can extend.
std::optional<int64_t> State::rowsInPlace(const Session::Bound &bound,
                                          const berth_tensor *given) const {
  std::optional<int64_t> rows;
  for (const Artifact::Growth &growth : bound.variant.growths) {
    const auto store = std::find_if(stores.begin(), stores.end(), [&](const Store &each) {
      return each.pair.input == growth.input && each.pair.output == growth.output &&
             each.pair.axis == growth.axis;
    });
    if (store == stores.end() || isFed(given[growth.input]) ||
        (rows && rows != rowsOf(*store, store->held.shape)))
      return std::nullopt;
    rows = rowsOf(*store, store->held.shape);
  }
  return rows;
}

void State::checkFits(const Store &store, const Shape &shape) const {
  auto refuse = [&](const std::string &problem) {
    require(false, "output '" + session.outputs[store.pair.output].name + "' " + problem);
  };
  if (shape.size() != store.pair.start.size())
    refuse("has another rank than the input that it is paired with");
  if (const int64_t rows = rowsOf(store, shape); rows > capacity)
    refuse("would have " + std::to_string(rows) + " rows, but the state's capacity is " +
           std::to_string(capacity) + "; truncate it, or make a state with a larger capacity");
}

void State::run(const berth_tensor *given, berth_tensor *results) {
  std::vector<berth_tensor> inputs(given, given + session.inputs.size());
  std::vector<berth_tensor> outputs(results, results + session.outputs.size());
  for (const auto &[pair, held, spare] : stores) {
    if (isFed(given[pair.input]))
      continue;
    berth_tensor &input = inputs[pair.input];
    input = {nullptr, 0, session.inputs[pair.input].dtype, held.shape.size(), {}};
    std::copy(held.shape.begin(), held.shape.end(), input.shape);
  }
  // The variant is chosen as if the state's tensors were fed.
  Session::Bound bound = session.bind(inputs.data());
  const std::optional<int64_t> heldRows = rowsInPlace(bound, given);
  const std::vector<Artifact::Growth> &growths = bound.variant.growths;

  enum class Ending { Extended, Replaced, Kept };
  std::vector<Ending> endings;
  for (Store &store : stores) {
    berth_tensor &input = inputs[store.pair.input], &output = outputs[store.pair.output];
    output = session.describe(bound, store.pair.output);
    const Shape shape(output.shape, output.shape + output.rank);
    checkFits(store, shape);
    const bool extends = heldRows && std::any_of(growths.begin(), growths.end(), [&](auto growth) {
                           return growth.input == store.pair.input;
                         });
    if (!isFed(given[store.pair.input])) {
      layOut(store, extends ? capacity : rowsOf(store, store.held.shape));
      input.data = store.held.block.get();
      input.nbytes = store.held.blockBytes;
    }
    // Exporters leave an encoder's cache empty in the runs that don't compute it.
    const bool keeps = !extends && isEmpty(output) && !isEmpty(input);
    if (extends)
      input.shape[store.pair.axis] = 0;
    else if (!keeps)
      prepare(store, store.spare, shape, rowsOf(store, shape));
    const Contents &written = extends || keeps ? store.held : store.spare;
    output.data = written.block.get();
    output.nbytes = written.blockBytes;
    endings.push_back(extends ? Ending::Extended : keeps ? Ending::Kept : Ending::Replaced);
    if (keeps && isFed(given[store.pair.input])) {
      const Shape fed(input.shape, input.shape + input.rank);
      Buffers().addInput(session.inputs[store.pair.input], input);
      checkFits(store, fed);
      prepare(store, store.spare, fed, rowsOf(store, fed));
      copyRows(store, static_cast<char *>(input.data), store.spare.room, store.spare);
      endings.back() = Ending::Replaced;
    }
  }
  if (heldRows)
    session.bindAgain(bound, inputs.data(), *heldRows, capacity);
  session.run(bound, inputs.data(), outputs.data());

  for (size_t number = 0; number < stores.size(); ++number) {
    Store &store = stores[number];
    berth_tensor &output = outputs[store.pair.output];
    if (endings[number] == Ending::Extended)
      store.held.shape[store.pair.axis] = output.shape[store.pair.axis];
    else if (endings[number] == Ending::Replaced)
      std::swap(store.held, store.spare);
    output.data = nullptr;
    output.nbytes = 0;
  }
  std::copy(outputs.begin(), outputs.end(), results);
}

} // namespace berth
