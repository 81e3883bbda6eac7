// Walks from one member's own header to the next, and so needs no central directory.

#include "Zip.h"

#include "Failure.h"

#include <cstring>

namespace berth {
namespace {

constexpr std::string_view memberMagic("PK\3\4"), endMagic("PK\5\6");
constexpr size_t headerBytes = 30, endBytes = 22;
// Where a header has each field.
constexpr size_t methodAt = 8, sizeAt = 22, nameLengthAt = 26, extraLengthAt = 28;
constexpr uint16_t zip64Field = 1;

[[noreturn]] void fail(const char *reason) { throw Failure{BERTH_ARTIFACT_ERROR, reason}; }

std::string_view take(std::string_view &bytes, uint64_t count) {
  if (count > bytes.size())
    fail("a member ends early");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <typename Number> Number numberAt(std::string_view bytes, size_t offset) {
  Number number;
  take(bytes, offset);
  std::memcpy(&number, take(bytes, sizeof number).data(), sizeof number);
  return number;
}

uint64_t largeSize(std::string_view extra) {
  while (true) {
    const std::string_view header = take(extra, 4);
    const std::string_view field = take(extra, numberAt<uint16_t>(header, 2));
    if (numberAt<uint16_t>(header, 0) == zip64Field)
      return numberAt<uint64_t>(field, 0);
  }
}

} // namespace

bool looksLikeZip(std::string_view bytes) { return bytes.substr(0, 4) == memberMagic; }

Members readZip(std::string_view bytes) {
  if (bytes.size() < endBytes || bytes.substr(bytes.size() - endBytes, 4) != endMagic)
    fail("its end is missing");
  Members members;
  while (looksLikeZip(bytes)) {
    const std::string_view header = take(bytes, headerBytes);
    const std::string_view name = take(bytes, numberAt<uint16_t>(header, nameLengthAt));
    const std::string_view extra = take(bytes, numberAt<uint16_t>(header, extraLengthAt));
    if (numberAt<uint16_t>(header, methodAt) != 0)
      fail("a member is compressed");
    const uint32_t size = numberAt<uint32_t>(header, sizeAt);
    members[name] = take(bytes, size == UINT32_MAX ? largeSize(extra) : size);
  }
  return members;
}

} // namespace berth
