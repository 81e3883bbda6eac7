#ifndef BERTH_ZIP_H
#define BERTH_ZIP_H

#include <map>
#include <string_view>

namespace berth {

using Members = std::map<std::string_view, std::string_view>;

bool looksLikeZip(std::string_view bytes);

/// The contents of an uncompressed zip file's members, by their names.
Members readZip(std::string_view bytes);

} // namespace berth

#endif
