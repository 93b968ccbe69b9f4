#ifndef TFS_CC_IO_READABLE_FILE_H_
#define TFS_CC_IO_READABLE_FILE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "cc/base/bytes.h"
#include "cc/base/status.h"

namespace tfs {

// A request for a remote file costs as much time as megabytes of it do.
inline constexpr uint64_t kRemoteReadBytes = 4 << 20;

// A file that any number of threads read at any offsets. It is never mapped, so a file that
// shrinks gives a short read and not a signal.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  virtual bool is_remote() const { return false; }
  // Sets `count` to less than `size` only where the file ends.
  virtual Status Read(uint64_t offset, size_t size, char* out, size_t* count) const = 0;
};

// Opening does no I/O. A file that is missing fails at its first read.
using ReadableOpener = std::function<std::unique_ptr<ReadableFile>(const std::string& path)>;

std::unique_ptr<ReadableFile> OpenLocalForReading(const std::string& path);

std::unique_ptr<ReadableFile> FileInMemory(Buffer bytes);

}  // namespace tfs

#endif  // TFS_CC_IO_READABLE_FILE_H_
