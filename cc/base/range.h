// A run of consecutive numbers, such as those of rows or of records.

#ifndef TFS_CC_BASE_RANGE_H_
#define TFS_CC_BASE_RANGE_H_

#include <cstdint>

namespace tfs {

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

}  // namespace tfs

#endif  // TFS_CC_BASE_RANGE_H_
