#include "Session.h"

#include "Arguments.h"
#include "Machine.h"

#include <algorithm>
#include <ctime>
#include <unistd.h>

namespace berth {
namespace {

struct Candidate {
  std::string target;
  size_t features = 0;
  std::string unfitness;
};

/// Of those that this CPU can run, the one that uses most of its features.
std::string bestTarget(const std::vector<Artifact::Variant> &variants) {
  std::vector<Candidate> candidates;
  for (const Artifact::Variant &variant : variants) {
    if (variant.target.substr(0, 3) != "cpu")
      continue;
    if (candidates.empty() || candidates.back().target != variant.target)
      candidates.push_back({std::string(variant.target), 0, ""});
    Candidate &candidate = candidates.back();
    candidate.features = std::max(candidate.features, split(variant.features, ' ').size());
    if (candidate.unfitness.empty())
      candidate.unfitness = whyUnfit(variant.code, variant.features);
  }
  if (candidates.empty())
    throw Failure{BERTH_ARTIFACT_ERROR,
                  "the program is for " + std::string(variants[0].target) +
                      ", but the C library runs only code for the CPU; compile for a cpu target"};
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const Candidate &a, const Candidate &b) { return a.features > b.features; });
  for (const Candidate &candidate : candidates)
    if (candidate.unfitness.empty())
      return candidate.target;
  throw Failure{BERTH_ARTIFACT_ERROR, candidates.back().unfitness};
}

/// Gives the block new memory, at least twice as much, with what it held.
Block grow(LateBlock &block, Memory &memory) {
  const int64_t capacity = std::max(block.wanted, 2 * block.capacity);
  Block larger = memory.allocate(capacity, BERTH_SCRATCH);
  std::copy_n(block.address, block.used, larger.get());
  block.address = larger.get();
  block.capacity = capacity;
  return larger;
}

uint64_t newSeed() {
  uint64_t seed;
  return getentropy(&seed, sizeof seed) ? time(nullptr) : seed;
}

} // namespace

Session::Session(Artifact artifact, const berth_options &options, bool mayKeep)
    : inputs(std::move(artifact.inputs)), outputs(std::move(artifact.outputs)),
      metadata(std::move(artifact.metadata)), pairs(std::move(artifact.pairs)),
      target(bestTarget(artifact.variants)), takesSeeds(artifact.takesSeeds),
      seed(options.seed < 0 && takesSeeds ? newSeed() : options.seed),
      threads(options.threads ? options.threads : usableCores()), pool(threads),
      memory(options.allocator) {
  for (Artifact::Variant &stored : artifact.variants) {
    if (stored.target != target)
      continue;
    Variant variant{std::move(stored.plan),
                    std::make_unique<Library>(stored.code),
                    {},
                    {},
                    std::move(stored.growths),
                    std::move(stored.flags)};
    for (const Plan::Entry &entry : variant.plan.entries)
      variant.entries.push_back(reinterpret_cast<Entry>(variant.library->address(entry.symbol)));
    for (std::string_view weight : stored.weights)
      variant.weights.push_back(place(weight, mayKeep));
    variants.push_back(std::move(variant));
  }
}

char *Session::place(std::string_view weight, bool mayKeep) {
  const bool isAligned = reinterpret_cast<uintptr_t>(weight.data()) % BERTH_ALIGNMENT == 0;
  if (mayKeep && isAligned && !memory.isUsers()) {
    keepsBytes = true;
    return const_cast<char *>(weight.data());
  }
  Block &copy = copiedWeights[{weight.data(), weight.size()}];
  if (!copy) {
    copy = memory.allocate(weight.size(), BERTH_WEIGHT);
    weight.copy(copy.get(), weight.size());
  }
  return copy.get();
}

std::vector<int64_t> Session::shapeWords(const berth_tensor *given, int64_t held,
                                         int64_t reserved) const {
  std::vector<int64_t> shapes{held, reserved};
  for (size_t number = 0; number < inputs.size(); ++number) {
    const berth_tensor &input = given[number];
    checkTypeAndShape(inputs[number], input);
    shapes.push_back(input.rank);
    shapes.insert(shapes.end(), input.shape, input.shape + input.rank);
  }
  if (takesSeeds)
    shapes.insert(shapes.end(), {1, 2});
  return shapes;
}

void Session::bindAgain(Bound &bound, const berth_tensor *given, int64_t held,
                        int64_t reserved) const {
  const std::vector<int64_t> shapes = shapeWords(given, held, reserved);
  if (auto refusal = bound.variant.plan.bind(shapes.data(), shapes.size(), bound.sizes.data()))
    throw Failure{BERTH_INPUT_ERROR, refusal->message};
}

Session::Bound Session::bind(const berth_tensor *given) const {
  const std::vector<int64_t> shapes = shapeWords(given, 0, 0);
  auto holds = [&](const Artifact::Flag &flag) {
    const berth_tensor &input = given[flag.input];
    if (!input.data || !input.nbytes)
      throw Failure{BERTH_INPUT_ERROR,
                    "input '" + inputs[flag.input].name + "' decides shapes, so it needs its data"};
    return (*static_cast<const char *>(input.data) != 0) == (flag.value != 0);
  };
  std::string reason = "the model can't run with these values of its bool inputs";
  for (const Variant &variant : variants) {
    if (!std::all_of(variant.flags.begin(), variant.flags.end(), holds))
      continue;
    std::vector<int64_t> sizes(variant.plan.slots());
    const auto refusal = variant.plan.bind(shapes.data(), shapes.size(), sizes.data());
    if (!refusal)
      return {variant, std::move(sizes)};
    if (refusal->isFinal)
      throw Failure{BERTH_INPUT_ERROR, refusal->message};
    reason = refusal->message;
  }
  throw Failure{BERTH_INPUT_ERROR, "no variant was compiled for these shapes: " + reason};
}

berth_tensor Session::describe(const Bound &bound, size_t output) const {
  const auto &[nbytes, shape, block] = bound.variant.plan.outputs[output];
  if (shape.count > BERTH_MAX_RANK)
    throw Failure{BERTH_ARTIFACT_ERROR,
                  "output '" + outputs[output].name + "' has more axes than BERTH_MAX_RANK"};
  berth_tensor tensor{};
  tensor.nbytes = bound.sizes[nbytes];
  tensor.dtype = outputs[output].dtype;
  tensor.rank = shape.count;
  std::copy_n(bound.sizes.begin() + shape.first, shape.count, tensor.shape);
  return tensor;
}

void Session::describeOutputs(const berth_tensor *given, berth_tensor *results) const {
  const Bound bound = bind(given);
  for (size_t number = 0; number < outputs.size(); ++number)
    if (bound.variant.plan.outputs[number].block >= 0)
      throw Failure{BERTH_INPUT_ERROR, "the shape of output '" + outputs[number].name +
                                           "' depends on the data; let berth_run allocate it"};
  for (size_t number = 0; number < outputs.size(); ++number)
    results[number] = describe(bound, number);
}

void Session::run(const berth_tensor *given, berth_tensor *results) {
  Bound bound = bind(given);
  run(bound, given, results);
}

void Session::run(Bound &bound, const berth_tensor *given, berth_tensor *results) {
  Buffers buffers;
  for (size_t number = 0; number < inputs.size(); ++number)
    buffers.addInput(inputs[number], given[number]);
  std::vector<char *> tensors = buffers.addresses();
  uint64_t seeds[] = {seed, 0};
  if (takesSeeds) {
    seeds[1] = runs++;
    tensors.push_back(reinterpret_cast<char *>(seeds));
  }
  std::vector<berth_tensor> written(outputs.size());
  std::vector<Block> allocated;
  auto placeOutput = [&](size_t number) {
    berth_tensor &output = written[number] = describe(bound, number);
    const size_t needed = output.nbytes;
    if (results[number].data) {
      output.data = results[number].data;
      output.nbytes = results[number].nbytes;
    } else {
      output.data = allocated.emplace_back(systemBlock(needed)).get();
    }
    buffers.addOutput(outputs[number], output, needed);
    return static_cast<char *>(output.data);
  };
  for (size_t number = 0; number < outputs.size(); ++number)
    tensors.push_back(bound.variant.plan.outputs[number].block < 0 ? placeOutput(number) : nullptr);
  execute(bound, std::move(tensors), placeOutput);
  std::copy(written.begin(), written.end(), results);
  for (Block &block : allocated)
    block.release();
}

void Session::execute(Bound &bound, std::vector<char *> tensors,
                      const std::function<char *(size_t)> &placeOutput) {
  const auto &[plan, library, entries, weights, growths, flags] = bound.variant;
  const size_t statusBytes = (4 * plan.header.statusWords + BERTH_ALIGNMENT - 1) & -BERTH_ALIGNMENT;
  size_t extraBytes, nbytes;
  if (__builtin_mul_overflow(bound.sizes[plan.header.threadScratchBytes], threads - 1,
                             &extraBytes) ||
      __builtin_add_overflow(bound.sizes[plan.header.arenaBytes], extraBytes, &nbytes) ||
      __builtin_add_overflow(nbytes, statusBytes, &nbytes))
    throw std::bad_alloc();
  const Block scratch = memory.allocate(nbytes, BERTH_SCRATCH);
  char *status = scratch.get(), *extra = status + statusBytes, *arena = extra + extraBytes;
  std::memset(status, 0, statusBytes);
  tensors.insert(tensors.end(), weights.begin(), weights.end());
  std::vector<LateBlock> blocks(plan.blocks.size());
  std::vector<Block> owned(blocks.size());
  const Run run{entries.data(), &pool,  threads, &plan,        bound.sizes.data(),
                arena,          status, extra,   blocks.data()};
  for (int64_t next = 0, end = plan.steps.size(); next < end;) {
    next = run.execute(tensors.data(), next, end);
    for (size_t number = 0; number < outputs.size(); ++number) {
      const int64_t block = plan.outputs[number].block;
      if (block >= 0 && blocks[block].wanted > blocks[block].capacity)
        blocks[block] = {placeOutput(number), blocks[block].wanted, 0, 0};
    }
    for (size_t number = 0; number < blocks.size(); ++number)
      if (blocks[number].wanted > blocks[number].capacity)
        owned[number] = grow(blocks[number], memory);
  }
  plan.checkStatus(reinterpret_cast<int32_t *>(status));
}

} // namespace berth
