#ifndef TFS_CC_IO_FILE_H_
#define TFS_CC_IO_FILE_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "cc/base/status.h"

namespace tfs {

// A new file that is written from front to back. Only a successful Close() means that it is whole.
class File {
 public:
  virtual ~File() = default;
  virtual Status Append(std::string_view bytes) = 0;
  virtual Status Close() = 0;
};

using FileOpener = std::function<Status(const std::string& path, std::unique_ptr<File>* file)>;

struct LocalFileOptions {
  // Close() waits until the bytes are on the disk. TensorFlow's own local files cannot.
  bool sync = false;
  // If false, the file is opened anew for each write, so there can be more files than descriptors.
  bool keep_open = true;
};

FileOpener LocalFileOpener(LocalFileOptions options);

// The status for a system call that has failed with this errno.
Status FileError(const std::string& path, int number);

}  // namespace tfs

#endif  // TFS_CC_IO_FILE_H_
