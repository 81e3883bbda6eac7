// What this machine offers. The compiler and both runtimes ask here.

#ifndef BERTH_MACHINE_H
#define BERTH_MACHINE_H

#include <string>
#include <string_view>
#include <vector>

namespace berth {

/// Those that this process can use, as /proc/cpuinfo spells them. The CPU itself is asked, since
/// under an emulator that file describes another one.
const std::vector<std::string> &cpuFeatures();

std::string cpuName();

/// Why a shared library that needs these features can't run here; empty if it can.
std::string whyUnfit(std::string_view binary, std::string_view features);

/// The physical cores among `cpus`, or the control groups' quota if that is less. `root` stands
/// before the paths of /proc and /sys.
int usableCores(const std::vector<int> &cpus, const std::string &root);

/// Of the CPUs that this thread may run on.
int usableCores();

std::vector<std::string> split(std::string_view text, char separator);

} // namespace berth

#endif
