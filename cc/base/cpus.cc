#include "cc/base/cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>

namespace tfs {
namespace {

int ReadQuota() {
  std::FILE* const file = std::fopen("/sys/fs/cgroup/cpu.max", "re");
  if (file == nullptr) return INT_MAX;
  long quota, period;
  const bool limited = std::fscanf(file, "%ld %ld", &quota, &period) == 2 && period > 0;
  std::fclose(file);
  return limited ? (quota + period - 1) / period : INT_MAX;
}

}  // namespace

int AvailableCpus() {
  static const int quota = ReadQuota();
  cpu_set_t cpus;
  const int allowed = sched_getaffinity(0, sizeof(cpus), &cpus) == 0
                          ? CPU_COUNT(&cpus)
                          : sysconf(_SC_NPROCESSORS_ONLN);
  return std::max(std::min(allowed, quota), 1);
}

}  // namespace tfs
