#ifndef TFS_CC_EXAMPLE_RECORD_SINK_H_
#define TFS_CC_EXAMPLE_RECORD_SINK_H_

#include <cstddef>
#include <string_view>

#include "cc/base/status.h"

namespace tfs {

// Takes records whose CRCs have been checked. Each has kReadSlack readable bytes after it.
class RecordSink {
 public:
  virtual ~RecordSink() = default;
  // After an error, `refused` is the number of the record at fault among these.
  virtual Status Add(const std::string_view* records, size_t count, size_t* refused) = 0;
  // Whether it goes on looking at the records' memory after Add() has returned.
  virtual bool keeps_views() const = 0;
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_RECORD_SINK_H_
