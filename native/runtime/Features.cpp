#include "Machine.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include <elf.h>
#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include "Files.h"
#include <sys/auxv.h>
#endif

namespace berth {
namespace {

#if defined(__x86_64__)

constexpr uint16_t ownMachine = EM_X86_64;

enum Register { Eax, Ebx, Ecx, Edx };
// The registers that the system must save for a thread, as bits of XCR0.
constexpr uint32_t any = 0, ymm = 0x6, zmm = 0xE6, tiles = 0x60000;

constexpr struct {
  const char *name;
  uint32_t leaf, subleaf;
  Register where;
  int bit;
  uint32_t state;
} knownFeatures[] = {
    {"sse2", 1, 0, Edx, 26, any},        {"pni", 1, 0, Ecx, 0, any},
    {"ssse3", 1, 0, Ecx, 9, any},        {"fma", 1, 0, Ecx, 12, ymm},
    {"cx16", 1, 0, Ecx, 13, any},        {"sse4_1", 1, 0, Ecx, 19, any},
    {"sse4_2", 1, 0, Ecx, 20, any},      {"movbe", 1, 0, Ecx, 22, any},
    {"popcnt", 1, 0, Ecx, 23, any},      {"avx", 1, 0, Ecx, 28, ymm},
    {"f16c", 1, 0, Ecx, 29, ymm},        {"bmi1", 7, 0, Ebx, 3, any},
    {"avx2", 7, 0, Ebx, 5, ymm},         {"bmi2", 7, 0, Ebx, 8, any},
    {"avx512f", 7, 0, Ebx, 16, zmm},     {"avx512dq", 7, 0, Ebx, 17, zmm},
    {"avx512cd", 7, 0, Ebx, 28, zmm},    {"avx512bw", 7, 0, Ebx, 30, zmm},
    {"avx512vl", 7, 0, Ebx, 31, zmm},    {"avx512vbmi", 7, 0, Ecx, 1, zmm},
    {"avx512_vbmi2", 7, 0, Ecx, 6, zmm}, {"avx512_vnni", 7, 0, Ecx, 11, zmm},
    {"avx512_fp16", 7, 0, Edx, 23, zmm}, {"avx_vnni", 7, 1, Eax, 4, ymm},
    {"avx512_bf16", 7, 1, Eax, 5, zmm},  {"lahf_lm", 0x80000001, 0, Ecx, 0, any},
    {"abm", 0x80000001, 0, Ecx, 5, any},    {"amx_bf16", 7, 0, Edx, 22, tiles},
    {"amx_int8", 7, 0, Edx, 25, tiles},
};

uint32_t cpuid(uint32_t leaf, uint32_t subleaf, Register where) {
  uint32_t words[4] = {};
  __get_cpuid_count(leaf, subleaf, &words[Eax], &words[Ebx], &words[Ecx], &words[Edx]);
  return words[where];
}

uint32_t savedState() {
  constexpr int hasXgetbv = 27;
  uint32_t low = 0, high = 0;
  if (cpuid(1, 0, Ecx) >> hasXgetbv & 1)
    asm("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  // Linux ends a process that uses AMX's registers without having asked for them.
  constexpr int requestState = 0x1023, tileData = 18;
  if (low & tiles && syscall(SYS_arch_prctl, requestState, tileData) != 0)
    low &= ~tiles;
  return low;
}

std::vector<std::string> probeFeatures() {
  const uint32_t saved = savedState();
  std::vector<std::string> names;
  for (const auto &[name, leaf, subleaf, where, bit, state] : knownFeatures)
    if ((saved & state) == state && cpuid(leaf, subleaf, where) >> bit & 1)
      names.push_back(name);
  return names;
}

std::string probeName() {
  uint32_t words[13] = {};
  for (int word = 0; word < 12; ++word)
    words[word] = cpuid(0x80000002 + word / 4, 0, Register(word % 4));
  return reinterpret_cast<const char *>(words);
}

#else

constexpr uint16_t ownMachine = EM_AARCH64;

constexpr struct {
  const char *name;
  unsigned long word;
  int bit;
} knownFeatures[] = {
    {"fp", AT_HWCAP, 0},       {"asimd", AT_HWCAP, 1}, {"asimdhp", AT_HWCAP, 10},
    {"asimddp", AT_HWCAP, 20}, {"sve", AT_HWCAP, 22},  {"i8mm", AT_HWCAP2, 13},
    {"bf16", AT_HWCAP2, 14},
};

std::vector<std::string> probeFeatures() {
  std::vector<std::string> names;
  for (const auto &[name, word, bit] : knownFeatures)
    if (getauxval(word) >> bit & 1)
      names.push_back(name);
  return names;
}

std::string probeName() {
  return "aarch64 " + readText("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
}

#endif

std::string machineName(uint16_t machine) {
  return machine == EM_X86_64 ? "x86_64" : machine == EM_AARCH64 ? "aarch64" : "another CPU";
}

} // namespace

const std::vector<std::string> &cpuFeatures() {
  static const std::vector<std::string> names = probeFeatures();
  return names;
}

std::string cpuName() {
  std::string name = probeName();
  name.erase(name.find_last_not_of(" \n") + 1);
  return name.erase(0, name.find_first_not_of(' '));
}

std::string whyUnfit(std::string_view binary, std::string_view features) {
  Elf64_Ehdr header;
  if (binary.size() >= sizeof header) {
    std::memcpy(&header, binary.data(), sizeof header);
    if (header.e_machine != ownMachine)
      return "the program was compiled for " + machineName(header.e_machine) +
             ", but this machine is " + machineName(ownMachine) + "; compile the model again here";
  }
  std::string missing;
  for (const std::string &name : split(features, ' '))
    if (!std::count(cpuFeatures().begin(), cpuFeatures().end(), name))
      missing += (missing.empty() ? "" : ", ") + name;
  if (missing.empty())
    return "";
  return "the program needs " + missing + ", which this CPU lacks; compile the model again here, " +
         "or for an older target such as cpu:x86-64-v2";
}

} // namespace berth
