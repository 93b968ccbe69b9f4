#ifndef TFS_CC_IO_READ_AHEAD_H_
#define TFS_CC_IO_READ_AHEAD_H_

#include <memory>

#include "cc/io/readable_file.h"

namespace tfs {

// Suits a file to one thread that goes through it from front to back in small reads. A remote file
// is then fetched in large pieces, several at once and ahead of need. A local one stays as it is.
std::unique_ptr<ReadableFile> ReadingAhead(std::unique_ptr<ReadableFile> file);

}  // namespace tfs

#endif  // TFS_CC_IO_READ_AHEAD_H_
