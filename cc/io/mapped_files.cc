#include "cc/io/mapped_files.h"

#include <algorithm>

namespace tfs {

bool MappedFiles::Has(const void* address) const {
  const auto at = reinterpret_cast<uintptr_t>(address);
  const auto range = std::partition_point(ranges_.begin(), ranges_.end(),
                                          [at](AddressRange range) { return range.end <= at; });
  return ranges_.empty() || (range != ranges_.end() && range->start <= at);
}

}  // namespace tfs
