#ifndef TFS_CC_IO_MAPPED_FILES_H_
#define TFS_CC_IO_MAPPED_FILES_H_

#include <vector>

#include "cc/base/system.h"

namespace tfs {

// The parts of the process's memory that were files when this was made. A file may be larger than
// the RAM, and reading it at random would then wait for the disk at each row.
class MappedFiles {
 public:
  // It is true of any address if the system does not tell.
  bool Has(const void* address) const;

 private:
  std::vector<AddressRange> ranges_ = FileMappings();
};

}  // namespace tfs

#endif  // TFS_CC_IO_MAPPED_FILES_H_
