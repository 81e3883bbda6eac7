#ifndef BERTH_CHECKSUM_H
#define BERTH_CHECKSUM_H

#include <cstdint>
#include <string_view>

namespace berth {

/// XXH64 with the seed 0. It is nearly as fast as memory, and takes far less code than XXH3.
uint64_t checksum(std::string_view bytes);

} // namespace berth

#endif
