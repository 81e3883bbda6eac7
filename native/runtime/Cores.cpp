#include "Files.h"
#include "Machine.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include <sched.h>

namespace berth {
namespace {

/// `limits` is a quota and its period. No limit is written "max" or -1.
double coresOf(const std::string &limits) {
  char *rest;
  const double quota = std::strtoll(limits.c_str(), &rest, 10);
  const double period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

/// The tightest limit of this process's control groups and those above them, in either version. In
/// a container the group's own folder may be mounted as the top one, which is tried last.
double quota(const std::string &root) {
  const std::string mount = root + "/sys/fs/cgroup";
  double cores = INFINITY;
  for (const std::string &line : split(readText(root + "/proc/self/cgroup"), '\n')) {
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == line.npos)
      continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == line.npos)
      continue;
    for (std::string group = line.substr(second + 1) + "/"; !group.empty();) {
      group.erase(std::min(group.rfind('/'), group.size() - 1));
      if (controllers.empty()) {
        cores = std::min(cores, coresOf(readText(mount + group + "/cpu.max")));
        continue;
      }
      for (const std::string &name : {controllers, std::string("cpu")}) {
        const std::string stem = mount + "/" + name + group + "/cpu.cfs_";
        cores = std::min(cores,
                         coresOf(readText(stem + "quota_us") + " " + readText(stem + "period_us")));
      }
    }
  }
  return cores;
}

/// Two threads of one core share its vector units, so the second adds little to a product.
int physicalCores(const std::vector<int> &cpus, const std::string &root) {
  std::set<std::string> cores;
  for (int cpu : cpus) {
    const std::string folder = root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    const std::string siblings = readText(folder + "/topology/thread_siblings_list");
    cores.insert(siblings.empty() ? folder : siblings);
  }
  return cores.size();
}

} // namespace

int usableCores(const std::vector<int> &cpus, const std::string &root) {
  return std::max(1.0, std::ceil(std::min<double>(physicalCores(cpus, root), quota(root))));
}

int usableCores() {
  cpu_set_t allowed[8] = {}; // one set holds 1,024 CPUs
  sched_getaffinity(0, sizeof allowed, allowed);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < int(8 * sizeof allowed); ++cpu)
    if (CPU_ISSET_S(cpu, sizeof allowed, allowed))
      cpus.push_back(cpu);
  return usableCores(cpus, "");
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end)
      parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

} // namespace berth
