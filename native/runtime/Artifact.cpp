#include "Artifact.h"

#include "Checksum.h"
#include "Zip.h"

namespace berth {
namespace {

constexpr int64_t formatVersion = 2, runtimeAbi = 2;

struct Versions {
  int64_t format, abi;
};

struct StoredMember {
  Range name;
  uint64_t checksum;
};

struct StoredAxis {
  int64_t size, typical;
  Range name;
};

struct StoredTensor {
  Range name;
  int64_t dtype, elementSize;
  Range axes;
};

struct StoredProperty {
  Range key, value;
};

struct StoredPair {
  int64_t input, output, axis;
  Range start;
};

struct StoredVariant {
  Range target, features, codeMember, weights, growths, flags, plan;
};

/// Another release could read it, so it must not be called damaged.
struct OtherVersion {
  std::string message;
};

std::string_view member(const Members &members, std::string_view name) {
  const auto found = members.find(name);
  if (found == members.end())
    throw Failure{BERTH_ARTIFACT_ERROR, "it has no " + std::string(name)};
  return found->second;
}

void verify(std::string_view name, std::string_view contents, uint64_t expected) {
  if (checksum(contents) != expected)
    throw Failure{BERTH_ARTIFACT_ERROR, std::string(name) + " doesn't match its checksum"};
}

/// They end in their own checksum.
std::string_view programTables(const Members &members) {
  const auto manifest = members.find("manifest.json");
  if (manifest != members.end() && manifest->second.rfind("{\"format_version\":1,", 0) == 0)
    throw OtherVersion{" has format_version 1, which only Python reads; convert it there, with "
                       "berth.load(path).save(path)"};
  std::string_view tables = member(members, "program.bin");
  uint64_t expected;
  expect(tables.size() >= sizeof expected, "program.bin");
  std::memcpy(&expected, tables.data() + tables.size() - sizeof expected, sizeof expected);
  tables.remove_suffix(sizeof expected);
  verify("program.bin", tables, expected);
  return tables;
}

std::string_view part(std::string_view bytes, Range range, const char *what) {
  expect(isWithin(range, bytes.size()), what);
  return bytes.substr(range.first, range.count);
}

std::vector<Artifact::Tensor> readTensors(TableReader &reader,
                                          const std::vector<StoredAxis> &axes) {
  std::vector<Artifact::Tensor> tensors;
  for (const StoredTensor &stored : reader.table<StoredTensor>()) {
    expect(isWithin(stored.axes, axes.size()) && stored.elementSize > 0, "tensor");
    Artifact::Tensor &tensor = tensors.emplace_back();
    tensor.name = reader.text(stored.name);
    tensor.dtype = stored.dtype;
    tensor.elementSize = stored.elementSize;
    for (const StoredAxis &axis : slice(axes, stored.axes)) {
      tensor.shape.push_back(axis.size);
      tensor.typicalShape.push_back(axis.typical);
      tensor.dimNames.emplace_back(reader.text(axis.name));
    }
  }
  return tensors;
}

void readPairs(TableReader &reader, Artifact &artifact) {
  const auto sizes = reader.table<int64_t>();
  for (const auto &[input, output, axis, start] : reader.table<StoredPair>()) {
    expect(isIndex(input, artifact.inputs.size()) && isIndex(output, artifact.outputs.size()) &&
               isWithin(start, sizes.size()) && start.count <= BERTH_MAX_RANK &&
               (axis == -1 || isIndex(axis, start.count)),
           "pair");
    const Span<int64_t> shape = slice(sizes, start);
    artifact.pairs.push_back({input, output, axis, {shape.begin(), shape.end()}});
  }
}

void readVariants(TableReader &reader, const Members &members, Artifact &artifact) {
  const auto places = reader.table<Range>();
  const auto growths = reader.table<Artifact::Growth>();
  const auto flags = reader.table<Artifact::Flag>();
  const auto variants = reader.table<StoredVariant>();
  const std::string_view plans = reader.bytes(), allWeights = member(members, "weights.bin");
  expect(!variants.empty(), "list of variants");
  for (const StoredVariant &stored : variants) {
    expect(isWithin(stored.weights, places.size()), "list of weights");
    std::vector<std::string_view> weights;
    for (Range place : slice(places, stored.weights))
      weights.push_back(part(allWeights, place, "weight"));
    expect(isWithin(stored.growths, growths.size()), "list of growths");
    const Span<Artifact::Growth> own = slice(growths, stored.growths);
    for (const Artifact::Growth &growth : own)
      expect(isIndex(growth.input, artifact.inputs.size()) && growth.axis >= 0, "growth");
    expect(isWithin(stored.flags, flags.size()), "list of flags");
    const Span<Artifact::Flag> ownFlags = slice(flags, stored.flags);
    for (const Artifact::Flag &flag : ownFlags)
      expect(isIndex(flag.input, artifact.inputs.size()), "flag");
    Plan plan(part(plans, stored.plan, "plan"));
    expect(size_t(plan.header.inputs) == artifact.inputs.size() + artifact.takesSeeds &&
               plan.outputs.size() == artifact.outputs.size() &&
               size_t(plan.header.weights) == weights.size(),
           "variant");
    artifact.variants.push_back({reader.text(stored.target),
                                 reader.text(stored.features),
                                 member(members, reader.text(stored.codeMember)),
                                 std::move(weights),
                                 {own.begin(), own.end()},
                                 {ownFlags.begin(), ownFlags.end()},
                                 std::move(plan)});
  }
}

Artifact readMembers(const Members &members) {
  TableReader reader(programTables(members));
  const auto [format, abi] = reader.only<Versions>();
  if (format != formatVersion || abi != runtimeAbi)
    throw OtherVersion{" has format_version " + std::to_string(format) + " and runtime_abi " +
                       std::to_string(abi) + ", but this library reads " +
                       std::to_string(formatVersion) + " and " + std::to_string(runtimeAbi) +
                       "; use the library of the Berth that compiled it"};
  for (const auto &[name, expected] : reader.table<StoredMember>())
    verify(reader.text(name), member(members, reader.text(name)), expected);

  Artifact artifact;
  const auto axes = reader.table<StoredAxis>();
  artifact.inputs = readTensors(reader, axes);
  artifact.takesSeeds = !artifact.inputs.empty() && artifact.inputs.back().name == "berth.seed";
  if (artifact.takesSeeds)
    artifact.inputs.pop_back();
  artifact.outputs = readTensors(reader, axes);
  for (const auto &[key, value] : reader.table<StoredProperty>())
    artifact.metadata.emplace(reader.text(key), reader.text(value));
  readPairs(reader, artifact);
  readVariants(reader, members, artifact);
  return artifact;
}

} // namespace

Artifact Artifact::read(std::string_view bytes, const std::string &name) {
  if (!looksLikeZip(bytes))
    throw Failure{BERTH_ARTIFACT_ERROR,
                  name + " is not a Berth artifact; `berth compile` makes one"};
  try {
    return readMembers(readZip(bytes));
  } catch (const OtherVersion &other) {
    throw Failure{BERTH_ARTIFACT_ERROR, name + other.message};
  } catch (const Failure &failure) {
    throw Failure{failure.status, name + " is cut short or damaged (" + failure.message +
                                      "); copy it or compile it again"};
  }
}

} // namespace berth
