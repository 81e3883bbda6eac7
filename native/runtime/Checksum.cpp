#include "Checksum.h"

#include <cstring>

namespace berth {
namespace {

constexpr uint64_t primes[] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                               0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5};

uint64_t rotate(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

uint64_t mix(uint64_t state, uint64_t word) {
  return rotate(state + word * primes[1], 31) * primes[0];
}

template <typename Word> uint64_t take(std::string_view &bytes) {
  Word word;
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes.remove_prefix(sizeof word);
  return word;
}

/// Takes all whole stripes of 32 bytes.
uint64_t takeStripes(std::string_view &bytes) {
  uint64_t a = primes[0] + primes[1], b = primes[1], c = 0, d = -primes[0];
  while (bytes.size() >= 32) {
    a = mix(a, take<uint64_t>(bytes));
    b = mix(b, take<uint64_t>(bytes));
    c = mix(c, take<uint64_t>(bytes));
    d = mix(d, take<uint64_t>(bytes));
  }
  uint64_t hash = rotate(a, 1) + rotate(b, 7) + rotate(c, 12) + rotate(d, 18);
  for (uint64_t lane : {a, b, c, d})
    hash = (hash ^ mix(0, lane)) * primes[0] + primes[3];
  return hash;
}

} // namespace

uint64_t checksum(std::string_view bytes) {
  uint64_t hash = bytes.size();
  hash += bytes.size() >= 32 ? takeStripes(bytes) : primes[4];
  while (bytes.size() >= 8)
    hash = rotate(hash ^ mix(0, take<uint64_t>(bytes)), 27) * primes[0] + primes[3];
  if (bytes.size() >= 4)
    hash = rotate(hash ^ take<uint32_t>(bytes) * primes[0], 23) * primes[1] + primes[2];
  while (!bytes.empty())
    hash = rotate(hash ^ take<uint8_t>(bytes) * primes[4], 11) * primes[0];
  hash = (hash ^ hash >> 33) * primes[1];
  hash = (hash ^ hash >> 29) * primes[2];
  return hash ^ hash >> 32;
}

} // namespace berth
