#ifndef TFS_CC_READ_INFLATED_FILE_H_
#define TFS_CC_READ_INFLATED_FILE_H_

#include <memory>

#include "cc/frame/seek_index.h"

namespace tfs {

// What a damaged shard inflates to, by the full flushes that its stored index lists. From any
// damage up to the next flush, the bytes are wrong or zero. They are the same however they are
// read.
std::unique_ptr<ReadableFile> InflatedFile(std::unique_ptr<ReadableFile> file,
                                           Compression compression,
                                           std::unique_ptr<SeekIndex> index);

}  // namespace tfs

#endif  // TFS_CC_READ_INFLATED_FILE_H_
