#include "cc/io/mapped_files.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <memory>

namespace tfs {

MappedFiles::MappedFiles() {
  const auto close = [](FILE* file) { std::fclose(file); };
  const std::unique_ptr<FILE, decltype(close)> maps(std::fopen("/proc/self/maps", "re"), close);
  // A line has a range, rights, an offset, a device, an inode and a name.
  constexpr char kLine[] = "%" SCNxPTR "-%" SCNxPTR " %*s %*s %*s %" SCNu64 "%*[^\n]";
  uintptr_t start, end;
  uint64_t inode;
  while (maps != nullptr && std::fscanf(maps.get(), kLine, &start, &end, &inode) == 3) {
    if (inode != 0) ranges_.emplace_back(end, start);
  }
}

bool MappedFiles::Has(const void* address) const {
  const auto at = reinterpret_cast<uintptr_t>(address);
  const auto range = std::upper_bound(ranges_.begin(), ranges_.end(), std::pair(at, UINTPTR_MAX));
  return ranges_.empty() || (range != ranges_.end() && range->second <= at);
}

}  // namespace tfs
